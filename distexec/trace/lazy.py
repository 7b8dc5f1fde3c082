"""The array that the user's function is handed. It only forwards: each call goes to the tracer, which records it."""

from __future__ import annotations

import importlib
import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from distexec.graph import Array, Op, Shape, View
from distexec.ops.elementwise import Cast
from distexec.trace.cell import Cell, Recorder
from distexec.trace.frames import (
    XARRAY,
    Site,
    asks_for_an_abstract_class,
    names_attribute,
    package_of,
    site_of,
    takes_lazy_arrays,
)
from distexec.trace.ledger import Ledger
from distexec.trace.rules import Rules
from distexec.trace.values import Value

warnings.filterwarnings("ignore", "you are shuffling a 'LazyArray'")  # `__getitem__` makes that safe

NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"])
SMALLEST_ADOPTED = 1 << 18
"""Bytes. NumPy takes about as long to pass over an array this large as the tracer to record that."""
SMALLEST_SHARED = 1 << 20
"""Bytes. From this size on an array stays lazy in a library that can take it so."""


class ArrayRecorder(Recorder, Protocol):
    """The tracer, as lazy arrays and the tracer's own helpers know it."""

    rules: Rules
    ledger: Ledger
    largest_stored: float

    def apply(self, op: Op, *arrays: LazyArray) -> LazyArray: ...
    def fresh(self, value: Value, selection: View | None = None) -> LazyArray: ...
    def adopt(self, array: Array) -> LazyArray: ...
    def alias(self, array: Array) -> LazyArray: ...
    def gather(self, arrays: Iterable[LazyArray], reason: str) -> None: ...
    def gather_for_export(self, arrays: list[LazyArray], reason: str) -> None: ...
    def hand_out(self, array: LazyArray, to_write: bool) -> Any: ...
    def give_address(self, array: LazyArray) -> None: ...


def tracer_of(array: LazyArray) -> ArrayRecorder:
    """Cells know nothing of lazy arrays, so they declare only a part of their tracer."""
    return cast(ArrayRecorder, array.cell.tracer)


class _NoLength(TypeError, AttributeError):
    pass


class LazyArray:
    """A selection of a cell. It stands for an `ndarray` or, if `is_scalar`, for a NumPy scalar."""

    __slots__ = ("__weakref__", "_asked_at", "_real", "cell", "form", "is_scalar", "selection", "writable")

    def __init__(
        self, cell: Cell, selection: View, is_scalar: bool = False, writable: bool = True, form: object = None
    ) -> None:
        self.cell, self.selection, self.is_scalar, self.writable = cell, selection, is_scalar, writable
        self.form = form
        """Its token from `forms`, once that is known."""
        self._real: Any = None
        """What it stands for, once its cell is exposed for good, or while its line is left to NumPy."""
        self._asked_at: Site | None = None
        """The last call that asked whether it is of an abstract class, such as `Sequence`."""

    # For distexec

    def through(self, view: View, writable: bool = True) -> LazyArray:
        return LazyArray(self.cell, self.selection.then(view), False, self.writable and writable)

    def permuted(self, order: tuple[int, ...]) -> LazyArray:
        return LazyArray(self.cell, self.selection.transposed(order), self.is_scalar, self.writable)

    def stretched(self, shape: Shape) -> LazyArray:
        return (
            self
            if shape == self.selection.shape
            else LazyArray(self.cell, self.selection.broadcast(shape), False, False)
        )

    def unboxed(self) -> LazyArray:
        """As NumPy returns a fresh result: a scalar if it has no axes."""
        return self if self.selection.shape else LazyArray(self.cell, self.selection, True)

    def set_writable(self, writable: bool) -> None:
        self.writable, self.form, self._real = writable, None, None

    @property
    def element_strides(self) -> tuple[int, ...]:
        return self.selection.strides(self.cell.strides)

    def within(self, memory: Array) -> Any:
        """The real array or scalar that this stands for, given the memory of its cell's root."""
        array = self.selection.apply(self.cell.within(memory))
        if self.is_scalar:
            return array[()]
        if not self.writable and array.flags.writeable:
            array = array.view()
            array.flags.writeable = False
        return array

    # What needs no value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes the user's program down the same branch. A library is to convert it instead."""
        if (frame := sys._getframe().f_back) is not None and asks_for_an_abstract_class(frame):
            self._asked_at = site_of(frame := frame.f_back)
        is_told = frame is not None and not self.is_scalar and self.cell.tracer.is_foreign(frame)
        # But not xarray, which indexes other arrays than NumPy's in fewer ways.
        return LazyArray if is_told and frame and package_of(frame) != XARRAY else self.stands_for

    def specimen(self) -> Any:
        """A real object of the type that it stands for."""
        return self.dtype.type() if self.is_scalar else np.empty((0,) * self.ndim, self.dtype)

    @property
    def stands_for(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def shape(self) -> Shape:
        return self.selection.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        try:
            self.become(np.reshape(self, shape, copy=False))
        except ValueError:
            tracer_of(self).hand_out(self, to_write=True).view().shape = shape  # raises what NumPy would
            raise

    def resize(self, *shape: Any, refcheck: bool = True) -> None:
        resized = self.__array__(copy=True)
        resized.resize(*shape, refcheck=False)
        self.become(np.reshape(self, resized.shape, copy=False) if resized.size == self.size else resized)

    def become(self, other: Any) -> None:
        lazy = other if type(other) is LazyArray else tracer_of(self).alias(other)
        self.cell, self.selection, self.form, self._real = lazy.cell, lazy.selection, None, None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.cell.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.selection.shape)

    @property
    def size(self) -> int:
        return math.prod(self.selection.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def setflags(self, write: bool | None = None, align: bool | None = None, uic: bool | None = None) -> None:
        if write and not self.writable:
            tracer_of(self).hand_out(self, to_write=True).view().setflags(write=True)  # raises if it may not be
        if write is not None and not self.is_scalar:
            self.set_writable(bool(write))

    @property
    def __len__(self) -> Callable[[], int]:
        """A property, because programs tell scalars from arrays by `hasattr(x, "__len__")`."""
        if self.is_scalar:
            raise _NoLength(f"object of type 'numpy.{self.dtype}' has no len()")
        return self._length

    def _length(self) -> int:
        if not self.selection.shape:
            raise TypeError("len() of unsized object")
        return self.selection.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.selection.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self._length()))

    # What is recorded

    def __getitem__(self, key: Any) -> Any:
        real = self._real
        item = self.cell.tracer.index(self, key) if real is None else real[key]
        # Of anything but a real array, NumPy's `shuffle` swaps rows as if they were copies. It has no frame of its own,
        # but it first asks for a `Sequence`: only compiled code can ask and index within one instruction.
        is_shuffled = self._asked_at is not None and self._asked_at == site_of(sys._getframe().f_back)
        return item.copy() if is_shuffled and type(key) is int and self.ndim > 1 else item

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._real is not None and (not (t := tracer_of(self)).recording or t.ledger.plain_below):
            self._real[key] = value
        else:
            self.cell.tracer.call(operator.setitem, (self, key, value), {})

    if TYPE_CHECKING:  # for what `members` adds

        def __getattr__(self, name: str) -> Any: ...

    def __copy__(self) -> Any:
        if self.is_scalar:
            return self
        tracer, value = tracer_of(self), self.cell.value
        if not tracer.recording and value and value.reader and self.selection.distinct_size == self.size:
            return tracer.fresh(value, self.selection)  # values never change, so the file need not be read
        return np.copy(self)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        """NumPy's own for a library that is to get real results."""
        numpys = np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        tracer, frame = tracer_of(self), sys._getframe(1)
        if tracer.rules < Rules.BOUNDARY or (tracer.is_foreign(frame) and not takes_lazy_arrays(frame)):
            return numpys
        return importlib.import_module("distexec.trace.array_api")

    @property
    def device(self) -> str:
        return "cpu"

    def to_device(self, device: Any, /, *, stream: Any = None) -> LazyArray:
        np.empty(0).to_device(device, stream=stream)  # rejects any other
        return self

    # What needs a value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        tracer = tracer_of(self)
        if copy is None and self._is_beyond_xarray(sys._getframe(1)) and self.nbytes <= tracer.largest_stored:
            part = np.asarray(tracer.hand_out(tracer.apply(Cast(self.dtype), self), to_write=True), dtype)
            part.flags.writeable = False  # a write would not reach the whole
            return part
        stays_on_the_ranks = not tracer.recording and self.cell.root.read() is not None
        if copy is None and (stays_on_the_ranks or (dtype is not None and dtype != self.dtype)):
            copy = True
        return np.array(tracer.hand_out(self, to_write=not copy), dtype, copy=copy)

    def _is_beyond_xarray(self, frame: FrameType) -> bool:
        """Whether xarray asks, and the whole of what this is a part of is too large to bring to this rank."""
        value = self.cell.root.value
        is_too_large = value is not None and value.host is None and value.type.nbytes > tracer_of(self).largest_stored
        return is_too_large and package_of(frame) == XARRAY

    def __buffer__(self, flags: int) -> memoryview:
        return self.__array__().data

    @property
    def __array_interface__(self) -> Any:
        """Only for the user's code. NumPy would prefer it to `__array__`, and so never give the memory back."""
        if not names_attribute(sys._getframe(1), "__array_interface__"):
            raise AttributeError("__array_interface__")
        tracer_of(self).give_address(self)
        return tracer_of(self).hand_out(self, to_write=True).__array_interface__

    def __dlpack__(self, **options: Any) -> Any:
        return self.__array__().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return tracer_of(self).hand_out(self, to_write=False).copy("K").__reduce_ex__(protocol)

    def __repr__(self) -> str:
        """A notebook shows what `load` returns, which is no reason to read the file."""
        tracer, value = tracer_of(self), self.cell.value
        is_unread = not tracer.recording and value and value.reader and value.host is None
        if is_unread or (self.nbytes > tracer.largest_stored and self._is_beyond_xarray(sys._getframe(1))):
            return f"<lazy array of shape {self.shape} and dtype {self.dtype}>"
        return repr(tracer.hand_out(self, to_write=False))

    def __index__(self) -> int:
        if self.selection.shape or self.dtype.kind not in "iu":  # NumPy asks this of every index, so answer cheaply
            raise TypeError(f"a {self.dtype} array of shape {self.shape} cannot be interpreted as an integer")
        return operator.index(tracer_of(self).hand_out(self, to_write=False))


def is_traceable(x: object) -> bool:
    """Whether `x` is a plain, non-empty array of numbers. Subclasses keep their own behaviour by staying real."""
    return type(x) is np.ndarray and x.dtype.kind in "biufc" and x.dtype.isnative and x.size > 0


def is_shared(x: object) -> bool:
    """Whether `x` is a lazy array that stays so in a library that can take it."""
    return type(x) is LazyArray and x.nbytes >= SMALLEST_SHARED and tracer_of(x).rules >= Rules.BOUNDARY
