"""Cells: what aliases share. A write replaces a cell's value, so the graph itself has no mutation."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from functools import lru_cache
from types import FrameType
from typing import Any, Protocol

import numpy as np

from distexec.graph import Array, ArrayType, Op, Shape, Types, View, dense_strides
from distexec.ops.elementwise import Cast
from distexec.ops.layout import Reshape
from distexec.ops.update import Piece, Update
from distexec.trace.values import Value


class Recorder(Protocol):
    """The tracer, as far as it can be described without lazy arrays."""

    named: dict[Value, None]
    segments: int
    recording: bool

    @property
    def is_busy(self) -> bool: ...
    def is_foreign(self, frame: FrameType) -> bool: ...
    def call(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...
    def index(self, array: Any, key: Any) -> Any: ...
    def record(self, op: Op, inputs: list[tuple[Value, View]], types: Types = ()) -> list[Value]: ...
    def note_write(self, cell: Cell, value: Value) -> None: ...


class Loan:
    """Owns the memory of the real arrays that a cell hands out, so that its death says that they are all gone."""

    def __init__(self, home: Array) -> None:
        self.home = home
        self.__array_interface__ = home.__array_interface__


class Cell:
    """The memory of one array, as the user's program sees it.

    `home` is the real memory, if there is any yet: an argument's, or memory that was handed out. While code that
    we cannot see may reach it, the cell is *exposed*: it has no value, and every access goes to the home.

    A stored value may lie in the home itself, which saves a copy. The cell is then that value's *owner*, and
    copies it out before the home changes: copy on write.
    """

    __slots__ = (
        "__weakref__",
        "_loan",
        "_mirrored",
        "home",
        "overlap_group",
        "strides",
        "tracer",
        "type",
        "value",
        "version",
    )

    def __init__(self, tracer: Recorder, type: ArrayType, value: Value | None) -> None:
        self.tracer, self.type = tracer, type
        self.strides = dense_strides(type.shape)
        """In elements, as NumPy would have them."""
        self.value = value
        self.version = 0
        self.home: Array | None = None
        self.overlap_group: tuple[weakref.ref[Cell], ...] = ()
        """Arguments whose memory overlaps this one's."""
        self._mirrored: weakref.ref[Value] | None = None
        """The value that the home's contents equal."""
        self._loan: weakref.ref[Loan] | None = None
        if value is not None:
            value.holders += 1
            if value.step is not None:
                tracer.named[value] = None

    @staticmethod
    def at(tracer: Recorder, home: Array) -> Cell:
        cell = Cell(tracer, ArrayType(home.shape, home.dtype), None)
        cell.home, cell.strides = home, tuple(stride // home.itemsize for stride in home.strides)
        cell._read_home()
        return cell

    def __del__(self) -> None:
        if (value := self.value) is not None:
            value.holders -= 1
            if not value.holders:
                self.tracer.named.pop(value, None)

    def hold(self, value: Value | None) -> None:
        old, self.value = self.value, value
        self.version += 1
        if value is not None:
            value.holders += 1
            if value.step is not None:
                self.tracer.named[value] = None
        if old is not None:
            old.holders -= 1
            if not old.holders:
                self.tracer.named.pop(old, None)

    @property
    def root(self) -> Cell:
        return self

    def read(self) -> Value | None:
        """The value, or `None` while the cell is exposed."""
        if self.value is None and self._loan is not None and self._loan() is None:
            self._read_home()
        return self.value

    def write(self, value: Value) -> None:
        self.tracer.note_write(self, value)
        self.hold(value)

    def within(self, memory: Array) -> Array:
        """This cell as a real array, given its root as one."""
        return memory

    def overlaps(self, array: Array) -> bool:
        return self.home is not None and np.may_share_memory(self.home, array)

    @property
    def is_on_loan(self) -> bool:
        return self._loan is not None

    @property
    def is_settled(self) -> bool:
        """Whether the home is up to date."""
        return self.value is None or (self._mirrored is not None and self._mirrored() is self.value)

    def settle(self) -> Array:
        """Bring the home up to date, from a value that has been gathered."""
        value = self.value
        if value is not None and not self.is_settled:
            assert value.host is not None
            if self.home is not None:
                self._copy_out()
                self.home[...] = value.host
            elif value.borrowed or (value.owner is not None and value.owner() is not None):
                self.home = value.host.copy()
            else:
                self.home, value.owner = value.host, weakref.ref(self)
            self._mirrored = weakref.ref(value)
        assert self.home is not None
        return self.home

    def own(self, value: Value) -> None:
        """Note that `value` was computed in this cell's home."""
        value.owner, self._mirrored = weakref.ref(self), weakref.ref(value)

    def lend(self) -> Array:
        """The settled home, for anyone to write to. The cell is exposed until all views of the result are gone."""
        home = self.settle()
        if self.value is None and self._loan is None:
            return home
        loan = None if self._loan is None else self._loan()
        self.expose()
        loan = loan or Loan(home)
        self._loan = weakref.ref(loan)
        return np.asarray(loan).view()  # libraries take an array's `base` for an array

    def expose(self) -> None:
        """Give up the settled home for good."""
        self.hold(None)
        self._copy_out()
        self._loan = None

    def _copy_out(self) -> None:
        """The home is about to change: if the value in it is still wanted, copy that out."""
        value = None if self._mirrored is None else self._mirrored()
        if value is not None and value.host is not None and value.owner is not None and value.owner() is self:
            value.host, value.owner = value.host.copy(), None
        self._mirrored = None

    def _read_home(self) -> None:
        assert self.home is not None
        value = Value.of(np.require(self.home, requirements=("C", "A")))
        if value.host is self.home:
            value.owner = weakref.ref(self)
        self._mirrored, self._loan = weakref.ref(value), None
        self.hold(value)


class ReshapedCell(Cell):
    """A reshape that NumPy would do without copying. Its value is derived from its parent's, and writes pass up.

    It does not hold that value, which would then be stored beside the parent's whenever a segment ends.
    """

    __slots__ = ("_derived", "_root", "_seen", "parent", "selection")
    parent: Cell
    selection: View

    def __init__(self, parent: Cell, selection: View, shape: Shape, strides: tuple[int, ...]) -> None:
        super().__init__(parent.tracer, ArrayType(shape, parent.type.dtype), None)
        if isinstance(parent, ReshapedCell) and selection == View.whole(parent.type.shape):
            selection, parent = parent.selection, parent.parent
        self.parent, self.selection, self.strides, self._root = parent, selection, strides, parent.root
        self._derived: weakref.ref[Value] | None = None
        self._seen = (0, 0)

    @property
    def root(self) -> Cell:
        return self._root

    def read(self) -> Value | None:
        value = self._derived() if self._derived and self._seen == (self._root.version, self.tracer.segments) else None
        if value is None and (source := self.parent.read()) is not None:
            (value,) = self.tracer.record(Reshape(self.type.shape), [(source, self.selection)])
            self._remember(value)
        return value

    def write(self, value: Value) -> None:
        shape = self.selection.shape
        (unshaped,) = self.tracer.record(Reshape(shape), [(value, View.whole(self.type.shape))])
        store(self.tracer, self.parent, self.selection, unshaped, View.whole(shape))
        self._remember(value)

    def _remember(self, value: Value) -> None:
        self._derived, self._seen = weakref.ref(value), (self._root.version, self.tracer.segments)

    def within(self, memory: Array) -> Array:
        return self.selection.apply(self.parent.within(memory)).reshape(self.type.shape)


def store(tracer: Recorder, cell: Cell, selection: View, value: Value, view: View) -> None:
    """`cell[selection] = value[view]`, for equal shapes and dtypes."""
    whole = View.whole(cell.type.shape)
    if selection is whole or math.prod(selection.shape) == math.prod(whole.shape):
        if selection != whole:
            inverse = whole.inside(selection)
            assert inverse is not None  # no writable view shows an element twice
            view = view.then(inverse)
        if view != whole or value.type != cell.type or value.borrowed:
            (value,) = tracer.record(Cast(cell.type.dtype), [(value, view)])
    else:
        base = cell.read()
        assert base is not None
        (value,) = tracer.record(update_of(cell.type, selection), [(base, whole), (value, view)], (cell.type,))
    cell.write(value)


@lru_cache(maxsize=4096)
def update_of(type: ArrayType, selection: View) -> Update:
    """A frozen dataclass is slow to make, and loops write to the same places again."""
    return Update(type, (Piece(selection),))
