"""Exchanging lazy arrays for real ones on their way to foreign code, and large real ones for lazy on their way back."""

from __future__ import annotations

import dataclasses
import gc
import itertools
import math
import sys
import weakref
from collections import deque
from collections.abc import Iterable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from distexec.graph import Array
from distexec.trace.containers import DICT_VIEWS, Substitution, rebuilt
from distexec.trace.lazy import LazyArray, is_traceable
from distexec.trace.origins import by_class

if TYPE_CHECKING:
    from distexec.trace.tracer import Tracer

_LONG = 256
"""Members. A container of more is not searched again and again, nor for arrays to adopt."""
_GROWTH = 8
"""Copying the operands then costs a small part of writing the result."""
_SOLE_REFERENCE = 2
"""What `sys.getrefcount` says of a member that only its container has: its own argument counts too."""


@by_class
def _is_record(kind: type) -> bool:
    """Whether libraries take its attributes for data. Other objects keep their lazy arrays for their own methods."""
    return dataclasses.is_dataclass(kind) or issubclass(kind, SimpleNamespace)


@by_class
def _is_container(kind: type) -> bool:
    return issubclass(kind, (tuple, list, dict, deque, set, slice, *DICT_VIEWS)) or _is_record(kind)


@by_class
def _is_plain_iterator(kind: type) -> bool:
    """Such as `zip`. A generator exchanges what it yields by itself."""
    return kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__") and not hasattr(kind, "send")


def contents(operands: Iterable[Any], known: dict[int, int] | None = None) -> tuple[list[LazyArray], list[Any]]:
    """The lazy arrays in these operands, and the other objects that may have code of their own.

    `known` has the lengths of long containers that held no lazy array, by identity. It is brought up to date.
    """
    lazies, others, seen, long = [], [], set(), {}
    while level := list(filter(gc.is_tracked, operands)):  # which numbers, text and real arrays are not
        containers = []
        for x in level:
            if type(x) is LazyArray:
                lazies.append(x)
            elif not _is_container(type(x)):
                others.append(x)
            elif id(x) not in seen:
                seen.add(id(x))
                if known is not None and type(x) in (list, dict, tuple, set) and len(x) > _LONG:
                    long[id(x)] = len(x)
                    if known.get(id(x)) == len(x):
                        continue
                containers.append(x)
        operands = gc.get_referents(*containers)
    if known is not None:
        known.clear()
        known.update(() if lazies else long)
    return lazies, others


class Export:
    """Operands with real arrays in place of lazy ones. Foreign code may write to those, and keep them."""

    __slots__ = ("_lent", "operands")

    def __init__(self, operands: tuple[Any, ...], lazies: list[LazyArray], reason: str) -> None:
        self._lent: dict[int, tuple[Any, LazyArray]] = {}
        for tracer in {x.cell.tracer for x in lazies}:
            tracer.gather_for_export(lazies, reason)
        self.operands: tuple[Any, ...] = Substitution(self._lend, _is_record)(operands) if lazies else operands

    def _lend(self, array: Any) -> Any:
        if type(array) is not LazyArray:
            return array
        real = array.cell.tracer.hand_out(array, to_write=True)
        if not array.is_scalar:
            self._lent[id(real)] = real, array
        return real

    def take_back(self, result: Any) -> Any:
        """The user's containers get their lazy arrays again, and so does a result that is one of the operands."""
        if not self._lent:
            return result
        Substitution(self._lazy_again, _is_record)(self.operands)
        return tuple(map(self._lazy_again, result)) if type(result) is tuple else self._lazy_again(result)

    def _lazy_again(self, x: Any) -> Any:
        real, lazy = self._lent.get(id(x), (None, x))
        return lazy if real is not None and real.shape == lazy.shape else x


def exported(x: Any) -> Any:
    """For foreign code to keep."""
    lazies, _ = contents([x])
    return Export((x,), lazies, "a library needed it").operands[0] if lazies else x


def with_exporting_iterators(operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """An iterator's items do not exist yet, so they are exchanged as they come."""
    return tuple([map(exported, x) if _is_plain_iterator(type(x)) else x for x in operands])


def adopt_fresh(tracer: Tracer, box: list[Any]) -> None:
    """Make the box's one member lazy if it is a large array with no other name, or those that it holds if they are."""
    kind = type(box[0])
    if kind is np.ndarray:
        _adopt_member(tracer, box, 0)
    elif len(box[0]) <= _LONG and sys.getrefcount(box[0]) == _SOLE_REFERENCE:
        if kind is list or kind is dict:
            for key in range(len(box[0])) if kind is list else list(box[0]):
                _adopt_member(tracer, box[0], key)
        elif (kind is tuple or hasattr(kind, "_make")) and np.ndarray in map(type, box[0]):
            fresh = [n for n in range(len(box[0])) if _is_fresh(tracer, box[0], n)]
            if fresh:
                box[0] = rebuilt(box[0], [tracer.welcome(x) if n in fresh else x for n, x in enumerate(box[0])])


def _adopt_member(tracer: Tracer, container: Any, key: Any) -> None:
    if _is_fresh(tracer, container, key):
        container[key] = tracer.welcome(container[key])


def _is_fresh(tracer: Tracer, container: Any, key: Any) -> bool:
    if not is_worth_tracing(tracer, container[key]) or sys.getrefcount(container[key]) != _SOLE_REFERENCE:
        return False
    array = container[key]
    if not has_private_memory(array) or (array.base is not None and sys.getrefcount(array.base) != _SOLE_REFERENCE):
        return False
    owner = array if array.base is None else array.base
    is_dense = array.flags.writeable and array.nbytes == owner.nbytes and 0 not in array.strides
    return is_dense and not weakref.getweakrefcount(array) + weakref.getweakrefcount(owner)


def has_private_memory(array: Array) -> bool:
    """Not a file's, another process's or a compiled library's."""
    return array.flags.owndata or (type(array.base) is np.ndarray and array.base.flags.owndata)


def lazy_if_growing(tracer: Tracer, operands: tuple[Any, ...], is_outer: bool = False) -> tuple[Any, ...]:
    """Lazy copies of two real arrays that broadcast to a large and much larger one, as all pairs of particles do."""
    a, b = operands
    size = a.size * b.size
    if size * a.itemsize >= tracer.smallest_welcome and not is_outer:
        size = math.prod(map(max, itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)))
    grows = size * a.itemsize >= tracer.smallest_welcome and size >= _GROWTH * max(a.size, b.size)
    if not grows or not tracer.is_welcoming or not all(map(is_traceable, operands)):
        return operands
    return tuple([tracer.welcome(x.copy("K")) for x in operands])


def is_worth_tracing(tracer: Tracer, x: Any) -> bool:
    return type(x) is np.ndarray and x.nbytes >= tracer.smallest_welcome and is_traceable(x) and x.flags.aligned
