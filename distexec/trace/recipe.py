"""A recipe: the steps that a call was recorded as, ready to be recorded again on other operands of the same forms."""

from __future__ import annotations

import operator
import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from distexec.graph import Array, ArrayType, Op, Pin, Types, View
from distexec.trace.cell import Cell, update_of
from distexec.trace.frames import Site
from distexec.trace.lazy import ArrayRecorder, LazyArray
from distexec.trace.registry import REJECTIONS
from distexec.trace.values import Step, StepForm, Value, target_of

Starts = tuple[int, ...]

DECLINED: Any = object()
"""In place of a result: nothing was recorded, and the call is left to its spelling."""
_SCALAR = View.whole(())


class Replayer(ArrayRecorder, Protocol):
    """The tracer, as a recipe knows it."""

    site: Site
    pins: list[Pin]
    cells: list[weakref.ref[Cell]]

    def number_steps(self, count: int) -> int: ...
    def note_fallible(self, step: Step) -> None: ...


class Read(NamedTuple):
    slot: int
    view: View | None
    """`None` for the slot's own."""
    origin: Starts | None
    """Where the operand started when the recipe was made, if the view moves with it."""


class Line(NamedTuple):
    """One step."""

    op: Op
    reads: tuple[Read, ...]
    types: Types
    form: StepForm
    can_raise: bool


@dataclass(slots=True)
class Result:
    slot: int
    is_fresh: bool
    """Whether it is a new array with the slot's value, and not a view of the operand there."""
    selection: View | None
    """`None` for the operand itself."""
    is_scalar: bool
    writable: bool
    form: object


@dataclass(slots=True)
class Recipe:
    """It names values by slots: first the operands, then its constants, then the results of its steps."""

    origins: list[Starts]
    """Those of the operands that it was made from."""
    types: list[ArrayType]
    """Those of the operands. A number is converted to its."""
    constants: list[tuple[ArrayType, Array]]
    lines: list[Line]
    target: int | None
    """The operand that it writes to."""
    written: int
    """The slot of the target's new value."""
    updates: bool
    """Whether its last step writes a part of the target, which moves with it."""
    result: Result | None

    def replay(self, t: Replayer, operands: list[Any]) -> Any:
        """The operands are lazy arrays and numbers."""
        slots: list[tuple[Value, View]] = []
        for x in operands:
            if type(x) is LazyArray:
                slots.append((x.cell.value or x.cell.read(), x.selection))  # type: ignore[arg-type]
            else:
                scalar = self.types[len(slots)]
                try:
                    slots.append((Value(scalar, None, 0, np.array(x, scalar.dtype)), _SCALAR))
                except REJECTIONS:
                    return DECLINED
        for scalar, constant in self.constants:
            slots.append((Value(scalar, None, 0, constant.copy()), _SCALAR))

        if self.lines:
            site, number, pin = t.site, t.number_steps(len(self.lines)), t.pins[-1]
            for op, reads, types, form, can_raise in self.lines:
                inputs = []
                for slot, view, origin in reads:
                    if view is None:
                        inputs.append(slots[slot])
                    else:
                        value, given = slots[slot]
                        is_in_place = origin is None or origin == given.starts
                        inputs.append((value, view if is_in_place else _moved(view, origin, given.starts)))
                step = Step(op, inputs, types, site, number, pin, form)
                number += 1
                if can_raise:
                    t.note_fallible(step)
                slots.append((Value(types[0], step), _SCALAR))
                if len(types) > 1:
                    slots += [(Value(types[index], step, index), _SCALAR) for index in range(1, len(types))]

        if (target := self.target) is not None:
            origin, starts = self.origins[target], slots[target][1].starts
            if self.updates and starts != origin:
                step.op = update_of(types[0], _moved(target_of(op), origin, starts))
            operands[target].cell.write(slots[self.written][0])

        if (result := self.result) is None:
            return None
        slot, selection = result.slot, result.selection
        if selection is None:
            return operands[slot]
        if result.is_fresh:
            value = slots[slot][0]
            cell = Cell(t, value.type, value)
            t.cells.append(weakref.ref(cell))
        else:
            cell, origin, starts = operands[slot].cell, self.origins[slot], slots[slot][1].starts
            selection = selection if starts == origin else _moved(selection, origin, starts)
        return LazyArray(cell, selection, result.is_scalar, result.writable, result.form)


def _moved(view: Any, origin: Any, starts: Starts) -> View:
    """A view of an operand that started at `origin`, for one that has these `starts`."""
    if view.starts != origin:
        starts = tuple(map(operator.add, view.starts, map(operator.sub, starts, origin)))
    return View(view.shape, view.axes, view.steps, starts)
