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
from distexec.trace.origins import is_labelled
from distexec.trace.rules import Rules
from distexec.trace.values import Value

warnings.filterwarnings("ignore", "you are shuffling a 'LazyArray'")  # `__getitem__` makes that safe

_MUTATORS = frozenset({"sort", "fill", "put", "partition", "setfield", "byteswap"})
_SETTABLE = frozenset({"real", "imag", "flat"})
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
        return (self[row] for row in range(self._length()))

    # What is recorded

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
        if type(inputs[-1]) not in _USUAL_OPERANDS and _gives_way(self, inputs[-1]):
            return NotImplemented
        if self._real is not None and method == "__call__" and not keywords and (real := _as_plain(self, *inputs)):
            return ufunc(*real)
        return self.cell.tracer.call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, keywords: Any) -> Any:
        return self.cell.tracer.call(function, args, keywords)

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

    if TYPE_CHECKING:  # for what `_add_members` adds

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


class Member:
    """An attribute or method of `ndarray`, as a function."""

    def __init__(self, name: str, is_method: bool = True) -> None:
        self.__name__, self.is_method = name, is_method
        self.mutates = name in _MUTATORS or not is_method

    def __call__(self, array: Any, /, *args: Any, **keywords: Any) -> Any:
        member = getattr(array, self.__name__)
        return member(*args, **keywords) if self.is_method else member


class BoundMember:
    __slots__ = ("_array", "_method")

    def __init__(self, method: Member, array: LazyArray) -> None:
        self._method, self._array = method, array

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._array.cell.tracer.call(self._method, (self._array, *args), keywords)


_USUAL_OPERANDS = frozenset({LazyArray, np.ndarray, int, float})


def _gives_way(array: LazyArray, other: Any) -> bool:
    """Whether xarray is to do the operation, and so label its result."""
    return is_labelled(type(other)) and is_shared(array)


def _as_plain(array: LazyArray, *operands: Any) -> list[Any] | None:
    """The short way through a loop that is left to NumPy: the real operands, if no line could gain on the lazy ones."""
    real = []
    for x in operands:
        if type(x) is LazyArray:
            if (x := x._real) is None or x.nbytes >= SMALLEST_ADOPTED:
                return None
        elif type(x) not in _USUAL_OPERANDS and type(x) not in NUMPY_NUMBERS:
            return None
        real.append(x)
    return real if tracer_of(array).ledger.plain_below else None


def _forced(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(tracer_of(self).hand_out(self, to_write=False), *args)


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: self.cell.tracer.call(function, (self,), {})


def _binary(function: Callable[..., Any], reflected: bool) -> Callable[..., Any]:
    def method(self: LazyArray, other: Any) -> Any:
        if type(other) not in _USUAL_OPERANDS and _gives_way(self, other):
            return NotImplemented
        operands = (other, self) if reflected else (self, other)
        if self._real is not None and (real := _as_plain(self, *operands)):
            return function(*real)
        return self.cell.tracer.call(function, operands, {})

    return method


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: LazyArray, other: Any) -> Any:
        if self.is_scalar:
            return NotImplemented
        if self._real is not None and (real := _as_plain(self, self, other)):
            function(*real)
            return self
        return self.cell.tracer.call(function, (self, other), {})

    return method


def _member(name: str) -> property:
    method, attribute = Member(name), Member(name, is_method=False)

    def read(self: LazyArray) -> Any:
        if (real := getattr(self.stands_for, name, None)) is None:
            raise AttributeError(_lacking(self, name))
        tracer = self.cell.tracer
        if name == "ctypes":
            tracer_of(self).give_address(self)
        if not callable(real):
            return tracer.call(attribute, (self,), {})
        return BoundMember(method, self)

    def write(self: LazyArray, value: Any) -> None:
        setattr(tracer_of(self).hand_out(self, to_write=True), name, value)

    return property(read, write if name in _SETTABLE else None)


def _lacking(array: LazyArray, name: str | None) -> str:
    return f"'numpy.{array.stands_for.__name__}' object has no attribute {name!r}"


def in_numpys_words(error: BaseException) -> BaseException:
    """An attribute that no array has is not to look like one that only a lazy array lacks."""
    if type(error) is AttributeError and type(error.obj) is LazyArray and error.name not in dir(LazyArray):
        error.args = (_lacking(error.obj, error.name),)
    return error


def _add_members() -> None:
    """One by one, since a `__getattr__` would keep Python 3.11 from specialising the reads of the slots."""
    for kind in (np.ndarray, *NUMPY_NUMBERS):
        for name in dir(kind):
            if not name.startswith("__") and not hasattr(LazyArray, name):
                setattr(LazyArray, name, _member(name))


def _add_operators() -> None:
    arithmetic = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
    for name in arithmetic.split():
        setattr(LazyArray, f"__{name}__", _binary(getattr(operator, f"__{name}__"), reflected=False))
        setattr(LazyArray, f"__r{name}__", _binary(getattr(operator, f"__{name}__"), reflected=True))
        setattr(LazyArray, f"__i{name}__", _in_place(getattr(operator, f"__i{name}__")))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        setattr(LazyArray, f"__{name}__", _binary(getattr(operator, name), reflected=False))
    for name, reflected in (("__divmod__", False), ("__rdivmod__", True)):
        setattr(LazyArray, name, _binary(divmod, reflected))
    for name in ("neg", "pos", "abs", "invert"):
        setattr(LazyArray, f"__{name}__", _unary(getattr(operator, name)))
    roundings = (round, math.trunc, math.floor, math.ceil)
    for function in (bool, int, float, complex, bytes, str, format, hash, *roundings, operator.contains):
        setattr(LazyArray, f"__{function.__name__}__", _forced(function))


_add_members()
_add_operators()


def is_traceable(x: object) -> bool:
    """Whether `x` is a plain, non-empty array of numbers. Subclasses keep their own behaviour by staying real."""
    return type(x) is np.ndarray and x.dtype.kind in "biufc" and x.dtype.isnative and x.size > 0


def is_shared(x: object) -> bool:
    """Whether `x` is a lazy array that stays so in a library that can take it."""
    return type(x) is LazyArray and x.nbytes >= SMALLEST_SHARED and tracer_of(x).rules >= Rules.BOUNDARY
