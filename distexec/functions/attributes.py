"""Questions about an array that its type and layout answer, so that they need not end a segment."""

from typing import Any

import numpy as np

from distexec.trace.fallback import nested_map
from distexec.trace.lazy import LazyArray
from distexec.trace.probe import flags_of
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

NO_VALUE = "needs no value"


def _hollow(x: Any) -> Any:
    """In place of a lazy array, a real one of its shape and dtype that takes no memory."""
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if type(x) is LazyArray else x


def _spell_question(function: Any) -> None:
    @spells(function, how=NO_VALUE)
    def record(t: Tracer, *args: Any, **keywords: Any) -> Any:
        return function(*nested_map(_hollow, args), **keywords)


for _name in ("shape", "ndim", "size", "result_type", "can_cast", "iscomplexobj", "isrealobj"):
    _spell_question(getattr(np, _name))


def _spell_indices(function: Any) -> None:
    @spells(function, how=NO_VALUE, repeatable=False)
    def record(t: Tracer, arr: Any, *args: Any, **keywords: Any) -> Any:
        if t.rules < Rules.BOUNDARY:
            raise Untraceable
        return function(_hollow(arr), *args, **keywords)


for _name in ("diag", "tril", "triu"):
    _spell_indices(getattr(np, f"{_name}_indices_from"))


@spells(".strides", how=NO_VALUE)
def _strides(t: Tracer, a: LazyArray) -> tuple[int, ...]:
    if 1 in a.shape:
        raise Untraceable
    return tuple(stride * a.itemsize for stride in a.element_strides)


class _Flags:
    """`ndarray.flags`. Only those that speak of real memory, such as `owndata`, make the array real."""

    _OF_LAYOUT = frozenset({"c_contiguous", "f_contiguous", "contiguous", "fortran", "fnc", "forc", "c", "f"})

    def __init__(self, array: LazyArray) -> None:
        self._array = array

    @property
    def writeable(self) -> bool:
        return self._array.writable

    @writeable.setter
    def writeable(self, writeable: bool) -> None:
        self._array.set_writable(bool(writeable))

    def _source(self, name: str) -> Any:
        a = self._array
        return flags_of(a.shape, a.element_strides) if name.lower() in self._OF_LAYOUT else np.asarray(a).flags

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source(name), name)

    def __getitem__(self, name: str) -> Any:
        return self.writeable if name in ("W", "WRITEABLE") else self._source(name)[name]

    def __repr__(self) -> str:
        return repr(np.asarray(self._array).flags)


@spells(".flags", how=NO_VALUE)
def _flags(t: Tracer, a: LazyArray) -> _Flags:
    return _Flags(a)
