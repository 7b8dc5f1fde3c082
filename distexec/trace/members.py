"""The operators, methods and attributes that a lazy array has as `ndarray` does. Importing this adds them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distexec.trace.lazy import NUMPY_NUMBERS, SMALLEST_ADOPTED, LazyArray, is_shared, tracer_of
from distexec.trace.origins import is_labelled

_MUTATORS = frozenset({"sort", "fill", "put", "partition", "setfield", "byteswap"})
_SETTABLE = frozenset({"real", "imag", "flat"})
_USUAL_OPERANDS = frozenset({LazyArray, np.ndarray, int, float})
_NUMBERS = frozenset({bool, int, float})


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


def _array_ufunc(self: LazyArray, ufunc: np.ufunc, method: str, /, *inputs: Any, **keywords: Any) -> Any:
    if type(inputs[-1]) not in _USUAL_OPERANDS and _gives_way(self, inputs[-1]):
        return NotImplemented
    if self._real is not None and method == "__call__" and not keywords and (real := _as_plain(self, *inputs)):
        return ufunc(*real)
    return self.cell.tracer.call(ufunc if method == "__call__" else getattr(ufunc, method), inputs, keywords)


def _array_function(self: LazyArray, function: Callable[..., Any], types: Any, args: Any, keywords: Any) -> Any:
    is_lent = self._real is not None and bool(args) and args[0] is self
    if is_lent and _NUMBERS.issuperset(map(type, keywords.values())) and (real := _as_plain(self, *args)):
        result = function(*real, **keywords)
        for given, lent in zip(args, real):
            if lent is result:
                return given
        return result
    return self.cell.tracer.call(function, args, keywords)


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
    LazyArray.__array_ufunc__ = _array_ufunc  # type: ignore[attr-defined]
    LazyArray.__array_function__ = _array_function  # type: ignore[attr-defined]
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
