"""Counting a mask, which ends a segment. So a mask is counted once, even if the program spells it out twice."""

import functools
import math
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.axes import reshaped
from distexec.graph import Array, View
from distexec.ops.compaction import Census, CountBlocks
from distexec.ops.elementwise import Pointwise
from distexec.trace.lazy import LazyArray
from distexec.trace.tracer import Tracer
from distexec.trace.values import Value

_MOST_BLOCKS, _MOST_REMEMBERED, _DEEPEST = 2048, 8, 4

_counted: weakref.WeakKeyDictionary[Value, dict[Hashable, Census]] = weakref.WeakKeyDictionary()
"""By a value that the mask is made from, and then by how it is."""


def census_of(t: Tracer, mask: Any, row_size: int = 1) -> Census:
    """The same object for masks that are known to be the same."""
    block = max(large.BLOCK // row_size, math.ceil(mask.size / _MOST_BLOCKS))
    if type(mask) is not LazyArray:
        return _of_bits(np.packbits(mask).tobytes(), mask.size, block)
    value, view = t.read(mask)
    places = []
    for depth in (0, _DEEPEST):
        sources: list[Value] = []
        formula = _formula(value, view, depth, sources)
        places.append((_counted.setdefault((sources or [value])[0], {}), (formula, block)))
    if (census := next((known[key] for known, key in places if key in known), None)) is None:
        counts = t.apply(CountBlocks(block), reshaped(t, mask, (mask.size,)))
        census = _census(block, *large.awaited(t, "a mask decides a length", counts))
    for known, key in places:
        known[key] = census
        if len(known) > _MOST_REMEMBERED:
            del known[next(iter(known))]
    return census


def _formula(value: Value, view: View, depth: int, sources: list[Value]) -> Hashable:
    """In terms of the values that the program has names for, and of its numbers."""
    step = value.step
    if depth and step is not None and isinstance(step.op, Pointwise) and (depth == _DEEPEST or not value.holders):
        return step.op, value.index, view, *(_formula(*operand, depth - 1, sources) for operand in step.inputs)
    if not value.type.shape and value.host is not None:
        return value.type, value.host.tobytes(), view
    sources.append(value)
    return weakref.ref(value), view


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _of_bits(packed: bytes, size: int, block: int) -> Census:
    counts = np.empty(math.ceil(size / block), np.intp)
    CountBlocks(block).run([np.unpackbits(np.frombuffer(packed, np.uint8), count=size).view(bool)], [counts])
    return _census(block, counts)


def _census(block: int, counts: Array) -> Census:
    return Census(block, (0, *counts.cumsum().tolist()))
