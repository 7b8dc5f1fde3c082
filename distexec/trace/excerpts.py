"""Looking at a small part of a large array that is not on this rank, without fetching the rest."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from distexec.ops.elementwise import Cast
from distexec.trace import registry
from distexec.trace.lazy import ArrayRecorder, LazyArray
from distexec.trace.members import Member
from distexec.trace.values import Value

_LARGE_BYTES, _SMALL_SHARE = 1 << 20, 1 / 8
_MOST_EXCERPTS = 4
"""A loop that looks at one part after another is better served by fetching the whole, if that can be held."""
_VIEWS = frozenset({"T", "mT", "transpose", "swapaxes"})


def is_out_of_reach(tracer: ArrayRecorder, value: Value | None) -> bool:
    """Whether it may well be too large for this rank."""
    return (
        value is not None and value.host is None and (bool(value.reader) or value.type.nbytes > tracer.largest_stored)
    )


def is_excerpt(tracer: ArrayRecorder, array: LazyArray) -> bool:
    value = array.cell.value
    if value is None or value.host is not None or value.type.nbytes < _LARGE_BYTES:
        return False
    is_small = array.size <= _SMALL_SHARE * value.type.size
    return is_small and (value.excerpts < _MOST_EXCERPTS or is_out_of_reach(tracer, value))


def excerpt(tracer: ArrayRecorder, array: LazyArray) -> LazyArray:
    """A copy, which is a value of its own."""
    assert array.cell.value is not None
    array.cell.value.excerpts += 1
    copy = tracer.apply(Cast(array.dtype), array)
    return copy.unboxed() if array.is_scalar else copy


def view_between_calls(tracer: ArrayRecorder, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Indexing and transposing leave an array that is out of reach lazy. Returns `None` for anything else."""
    is_view = function is operator.getitem or (type(function) is Member and function.__name__ in _VIEWS)
    if not is_view or type(args[0]) is not LazyArray or not is_out_of_reach(tracer, args[0].cell.value):
        return None
    spelling, _ = registry.find(function)
    if spelling is None or not all(map(_is_basic, args[1:])):
        return None
    try:
        view = spelling.record(tracer, *args)
    except (registry.Untraceable, TypeError, ValueError, IndexError):
        return None
    return tracer.hand_out(view, to_write=False) if type(view) is LazyArray and view.is_scalar else view


def _is_basic(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return all(part is None or part is ... or type(part) is slice or _is_integer(part) for part in parts)


def _is_integer(x: Any) -> bool:
    return type(x) is int or issubclass(type(x), np.integer)


def take_over_files(tracer: ArrayRecorder, operands: Iterable[Any]) -> bool:
    """Arrays that were loaded for other ranks become this tracer's. Returns whether no strange one is left."""
    cells = {x.cell.root for x in operands if type(x) is LazyArray and x.cell.root.tracer is not tracer}
    for cell in cells:
        if cell.value is None or cell.value.reader is None or cell.home is not None:
            return False
        value = Value(cell.type)
        value.reader = cell.value.reader
        cell.hold(value)
        cell.tracer = tracer
    return all(x.cell.tracer is tracer for x in operands if type(x) is LazyArray)
