"""Making a recipe, by running the call's spelling on stand-ins that have their operands' forms and nothing else."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any, cast

import numpy as np

from distexec.graph import Array, ArrayType, Op, Types, View
from distexec.trace import registry
from distexec.trace.cell import Cell, Recorder
from distexec.trace.fallback import nested_map
from distexec.trace.forms import form_of_array
from distexec.trace.lazy import LazyArray
from distexec.trace.recipe import Line, Read, Recipe, Result
from distexec.trace.recording import Recording
from distexec.trace.rules import Rules
from distexec.trace.values import Step, Value, target_of

_NOWHERE = (Recording.lift.__code__, 0)


class _Unrepeatable(Exception):
    """The call depends on more than forms, or does more than a recipe can."""


class _Blank(Value):
    """An operand's value. It may be pending at one call, and at hand at the next."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        raise _Unrepeatable

    def __init__(self, type: ArrayType) -> None:
        self.type, self.step, self.holders, self.borrowed, self.is_selected = type, None, 0, False, False


def draft_recipe(
    rules: Rules,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    operands: list[Any],
    shared: Cell | None = None,
) -> Recipe | None:
    """`operands` are the call's lazy arrays, and its numbers that may change. Only those on `shared` stay aliases."""
    draft = _Draft(rules, operands, shared)
    stand_ins = iter([x for x in draft.operands if type(x) is LazyArray])
    args, keywords = nested_map(lambda x: next(stand_ins) if type(x) is LazyArray else x, (args, keywords))
    try:
        return draft.recipe(draft.call(function, args, keywords))
    except Exception:  # if it is the call's own error, the spelling will meet it again
        return None
    finally:
        draft.operands = []  # they refer to it


class _Draft(Recording):
    """In place of the tracer. It has none of the means to look at a value, to run a segment, or to call NumPy."""

    recording = True

    def __init__(self, rules: Rules, operands: list[Any], shared: Cell | None) -> None:
        self.rules = rules
        self.named: dict[Value, None] = {}
        self._steps: list[tuple[Step, list[Value]]] = []
        self._constants: list[Value] = []
        self._writes: list[tuple[int, int]] = []
        """The identity of each cell that was written, and the number of steps before."""
        common = None if shared is None else self._blank_like(shared)
        self.operands = [
            self._stand_in(x, common if x.cell is shared else None) if type(x) is LazyArray else x for x in operands
        ]
        self._given = [x.cell.value if type(x) is LazyArray else None for x in self.operands]

    def _blank_like(self, cell: Cell) -> Cell:
        blank = Cell(cast(Recorder, self), cell.type, _Blank(cell.type))
        blank.strides = cell.strides
        return blank

    def _stand_in(self, x: LazyArray, cell: Cell | None) -> LazyArray:
        return LazyArray(cell or self._blank_like(x.cell), x.selection, x.is_scalar, x.writable)

    # What spellings use

    def __getattr__(self, name: str) -> Any:
        raise _Unrepeatable

    def is_foreign(self, frame: FrameType) -> bool:
        return False

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        spelling, leading = registry.find(function)
        if spelling is None or not spelling.is_repeatable:
            raise _Unrepeatable
        try:
            return spelling.record(self, *leading, *args, **keywords)
        except registry.REJECTIONS:
            raise _Unrepeatable from None

    def record(self, op: Op, inputs: list[tuple[Value, View]], types: Types = ()) -> list[Value]:
        types = types or op.result_types(tuple([ArrayType(view.shape, value.type.dtype) for value, view in inputs]))
        step = Step(op, inputs, types, _NOWHERE, len(self._steps))
        results = [Value(type, step, n) for n, type in enumerate(types)]
        self._steps.append((step, results))
        return results

    def fresh(self, value: Value, selection: View | None = None) -> LazyArray:
        if type(value) is Value and value.step is None and value not in self._constants:
            self._constants.append(value)
        return LazyArray(Cell(cast(Recorder, self), value.type, value), selection or View.whole(value.type.shape))

    def read(self, array: LazyArray) -> tuple[Value, View]:
        if (value := array.cell.read()) is None:
            raise _Unrepeatable
        return value, array.selection

    def capture(self, array: Array) -> tuple[Value, View]:
        if array.ndim:
            raise _Unrepeatable
        return Value.of(array.copy()), View.whole(())

    def note_write(self, cell: Cell, value: Value) -> None:
        self._writes.append((id(cell), len(self._steps)))

    # The recipe

    def recipe(self, result: Any) -> Recipe:
        given, constants = self._operands_and_constants()
        values = [*given, *constants, *(value for _, results in self._steps for value in results)]
        slots = {value: slot for slot, value in reversed(list(enumerate(values)))}
        cells = [id(x.cell) if type(x) is LazyArray else None for x in self.operands]
        writes = [(cells.index(cell), steps) for cell, steps in self._writes if cell in cells]
        if writes and writes != [(writes[0][0], len(self._steps))]:  # there must be only one, at the end
            raise _Unrepeatable
        target = writes[0][0] if writes else None
        updated = [step for step, _ in self._steps if target_of(step.op) and step.inputs[0][0] in given]
        if updated and (
            target is None or updated != [self._steps[-1][0]] or updated[0].inputs[0][0] is not given[target]
        ):
            raise _Unrepeatable
        return Recipe(
            [x.selection.starts if type(x) is LazyArray else () for x in self.operands],
            [value.type for value in given],
            [(value.type, cast(Array, value.host)) for value in constants],
            [self._line(step, slots) for step, _ in self._steps],
            target,
            0 if target is None else slots[cast(Value, self.operands[target].cell.value)],
            bool(updated),
            None if result is None else self._result(result, slots, cells),
        )

    def _operands_and_constants(self) -> tuple[list[Value], list[Value]]:
        """If there are numbers among the operands, each must have become one constant, by plain conversion."""
        numbers = [x for x in self.operands if type(x) is not LazyArray]
        if not numbers:
            return cast(list[Value], self._given), self._constants
        for x, value in zip(numbers, self._constants, strict=True):
            is_huge = type(x) is int and x.bit_length() > 63  # then its value may decide a dtype
            if is_huge or (isinstance(x, np.generic) and not np.can_cast(x.dtype, value.type.dtype)):
                raise _Unrepeatable
        converted = iter(self._constants)
        return [value or next(converted) for value in self._given], []

    def _line(self, step: Step, slots: dict[Value, int]) -> Line:
        reads = []
        for position, (value, view) in enumerate(step.inputs):
            slot, is_base = slots[value], position == 0 and target_of(step.op) is not None
            if type(value) is not _Blank or is_base:
                reads.append(Read(slot, view, None))
            else:
                own = self.operands[slot].selection
                reads.append(Read(slot, None if view == own else view, own.starts))
        return Line(step.op, tuple(reads), step.types, step.find_form(), step.op.can_raise)

    def _result(self, array: Any, slots: dict[Value, int], cells: list[int | None]) -> Result:
        if type(array) is not LazyArray or type(array.cell) is not Cell:
            raise _Unrepeatable
        for slot, x in enumerate(self.operands):
            if x is array:
                return Result(slot, False, None, array.is_scalar, array.writable, None)
        is_fresh = id(array.cell) not in cells
        slot = slots[self.read(array)[0]] if is_fresh else cells.index(id(array.cell))
        return Result(slot, is_fresh, array.selection, array.is_scalar, array.writable, form_of_array(array))
