"""The graph while it is being recorded. It is held together by references alone, so Python frees what is dead."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, Protocol

from distexec.graph import Array, ArrayType, Op, Pin, Types, View
from distexec.ops.update import Update
from distexec.trace.frames import Site

_LARGEST_SCANNED = 8 << 20
"""Bytes. A larger index is left to a segment, which has all threads."""

_ranges: weakref.WeakKeyDictionary[Value, tuple[int, int]] = weakref.WeakKeyDictionary()
"""A loop mostly picks by the same indices in each round, and they are then looked at once."""


class Owner(Protocol):
    """A cell, as a value that lies in its memory knows it."""

    def own(self, value: Value) -> None: ...


class StepForm:
    """What steps share that differ only in their operands' values and the starts of their views. Equal ones are one."""

    __slots__ = ("__weakref__", "estimate", "nbytes", "updates")

    def __init__(self, nbytes: int, updates: bool) -> None:
        self.nbytes = nbytes
        """Of the first result."""
        self.updates = updates
        """Whether the operation has a target."""
        self.estimate: Any = None
        """The runner's note of what such a step takes."""


_step_forms: weakref.WeakValueDictionary[Hashable, StepForm] = weakref.WeakValueDictionary()


def target_of(op: Op) -> View | None:
    """The part of an array that an assignment writes."""
    return op.pieces[0].view if type(op) is Update and op.has_base else None


class Step:
    """One recorded operation."""

    __slots__ = ("error", "form", "inputs", "number", "op", "pin", "reruns", "site", "types")

    def __init__(
        self,
        op: Op,
        inputs: list[tuple[Value, View]],
        types: Types,
        site: Site,
        number: int,
        pin: Pin = None,
        form: StepForm | None = None,
    ) -> None:
        self.op, self.inputs, self.types, self.site, self.number = op, inputs, types, site, number
        self.pin, self.form = pin, form
        self.error: BaseException | None = None
        self.reruns = 0
        """How often it has run and stayed pending."""

    def find_form(self) -> StepForm:
        """For a step that was not replayed."""
        target = target_of(self.op)
        key = (self.op if target is None else target[:3], self.types, *[view[:3] for _, view in self.inputs])
        self.form = _step_forms.get(key) or _step_forms.setdefault(key, StepForm(self.types[0].nbytes, bool(target)))
        return self.form

    def fail(self, error: BaseException) -> None:
        """Keeps a copy without the traceback, through which this step would keep the user's arrays alive."""
        self.error = error
        with suppress(Exception):
            self.error = copy.copy(error)


class Value:
    """An immutable array: either pending, as a result of `step`, or stored, in `host`, `remote` or a file."""

    __slots__ = (
        "__weakref__",
        "borrowed",
        "excerpts",
        "holders",
        "host",
        "index",
        "is_selected",
        "owner",
        "reader",
        "remote",
        "step",
        "type",
    )

    def __init__(self, type: ArrayType, step: Step | None = None, index: int = 0, host: Array | None = None) -> None:
        self.type, self.step, self.index = type, step, index
        self.host = host
        """All of it, C-ordered, on this rank."""
        self.remote: Any = None
        """The runner's record of the parts that lie on the ranks."""
        self.reader: Op | None = None
        """Reads it from its file."""
        self.excerpts = 0
        """How often a small part of it was fetched."""
        self.holders = 0
        """The number of cells that hold it."""
        self.owner: weakref.ref[Owner] | None = None
        """The cell whose home `host` is."""
        self.borrowed = False
        """`host` is the user's, and may change once the current operation returns."""
        self.is_selected = False
        """It is pending, and made elementwise from what a mask selects. Spellings look at how, so none is replayed."""

    def lies_within(self, extent: int) -> bool:
        """Whether it is at hand, and is quickly seen to hold only valid indices for an axis of that length."""
        if self.host is None or self.type.nbytes > _LARGEST_SCANNED:
            return False
        if (known := _ranges.get(self)) is None:
            known = _ranges[self] = int(self.host.min()), int(self.host.max())
        return -extent <= known[0] and known[1] < extent

    @staticmethod
    def of(array: Array) -> Value:
        return Value(ArrayType(array.shape, array.dtype), host=array)
