"""The graph while it is being recorded. It is held together by references alone, so Python frees what is dead."""

from __future__ import annotations

import copy
import weakref
from contextlib import suppress
from typing import Any, Protocol

from distexec.graph import Array, ArrayType, Op, Pin, Types, View
from distexec.trace.frames import Site


class Owner(Protocol):
    """A cell, as a value that lies in its memory knows it."""

    def own(self, value: Value) -> None: ...


class Step:
    """One recorded operation."""

    __slots__ = ("error", "inputs", "number", "op", "pin", "site", "types")

    def __init__(
        self, op: Op, inputs: list[tuple[Value, View]], types: Types, site: Site, number: int, pin: Pin = None
    ) -> None:
        self.op, self.inputs, self.types, self.site, self.number = op, inputs, types, site, number
        self.pin = pin
        self.error: BaseException | None = None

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

    @staticmethod
    def of(array: Array) -> Value:
        return Value(ArrayType(array.shape, array.dtype), host=array)
