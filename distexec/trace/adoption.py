"""Which real arrays become lazy when they reach the user's code."""

from __future__ import annotations

import itertools
import math
import sys
import weakref
from typing import Any

import numpy as np

from distexec.graph import Array
from distexec.trace.containers import rebuilt
from distexec.trace.lazy import SMALLEST_ADOPTED, LazyArray, is_traceable
from distexec.trace.tracer import Tracer

_LONG = 256
"""Members. A result with more is not searched for arrays."""
_GROWTH = 8
"""Copying the operands then costs a small part of writing the result."""
_SOLE_REFERENCE = 2
"""What `sys.getrefcount` says of a member that only its container has: its own argument counts too."""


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
                box[0] = rebuilt(box[0], [tracer.adopt_foreign(x) if n in fresh else x for n, x in enumerate(box[0])])


def _adopt_member(tracer: Tracer, container: Any, key: Any) -> None:
    if _is_fresh(tracer, container, key):
        container[key] = tracer.adopt_foreign(container[key])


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


def is_mapped(array: Any) -> bool:
    """Whether its memory is a file's, which others can read."""
    while type(array) is np.ndarray:
        array = array.base
    return isinstance(array, np.memmap)


def lazy_if_growing(tracer: Tracer, operands: tuple[Any, ...], is_outer: bool = False) -> tuple[Any, ...]:
    """Lazy copies of two real arrays that broadcast to a large and much larger one, as all pairs of particles do."""
    a, b = operands
    size = a.size * b.size
    if size * a.itemsize >= SMALLEST_ADOPTED and not is_outer:
        size = math.prod(map(max, itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)))
    grows = size * a.itemsize >= SMALLEST_ADOPTED and size >= _GROWTH * max(a.size, b.size)
    if not grows or not tracer.is_adopting or not all(map(is_traceable, operands)):
        return operands
    if not tracer.pays_here(size * a.itemsize):
        return operands
    return tuple([tracer.adopt_foreign(x.copy("K")) for x in operands])


def lazy_if_looked_up(tracer: Tracer, table: Array, key: Any) -> Any:
    """A lazy copy of a real table that is indexed by a lazy array of more elements. NumPy has no protocol for that."""
    indices = [x for x in (key if type(key) is tuple else (key,)) if type(x) is LazyArray and x.dtype.kind in "iu"]
    picks = max((x.size for x in indices if x.ndim), default=0)
    if picks * table.itemsize < SMALLEST_ADOPTED or picks < table.size or not is_traceable(table):
        return table
    if not table.ndim or not tracer.is_adopting or not tracer.pays_here(picks * table.itemsize):
        return table
    # An error must come at once, since writes to real arrays after it could not be taken back.
    extent = min(table.shape) if type(key) is tuple else len(table)
    is_safe = all(_is_in_range(index, extent) for index in indices)
    return tracer.adopt_foreign(table.copy("K")) if is_safe else table


def _is_in_range(index: LazyArray, extent: int) -> bool:
    if (value := index.cell.value) is not None and value.lies_within(extent):
        return True
    known: Any = index if value is None or value.host is None else index.selection.apply(value.host)
    low, high = known.min(), known.max()  # in one segment
    return -extent <= int(low) and int(high) < extent


def is_large(x: Any) -> bool:
    return type(x) is np.ndarray and x.nbytes >= SMALLEST_ADOPTED and is_traceable(x) and x.flags.aligned


def is_worth_tracing(tracer: Tracer, x: Any) -> bool:
    return is_large(x) and tracer.pays_here(x.nbytes)
