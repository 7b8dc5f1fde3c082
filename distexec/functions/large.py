"""What the spellings for large arrays share. They wait for summaries of the data, which only those repay."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distexec.functions.axes import reshaped
from distexec.functions.basics import order_of
from distexec.graph import Array
from distexec.trace.lazy import LazyArray
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

FEWEST_ELEMENTS = 1 << 20
FEWEST_FOR_LIGHT_WORK = 1 << 22
"""Where NumPy takes only a few nanoseconds for each."""
FEWEST_FOR_HEAVY_WORK = 1 << 18
"""Where the library takes a millisecond for so many, as for a transform, a filter or a selection of rows."""
BLOCK = 1 << 16
"""Elements: a few passes over so many stay in the cache."""


def is_large(t: Tracer, elements: int, is_light: bool = False) -> bool:
    return elements >= (FEWEST_FOR_LIGHT_WORK if is_light else FEWEST_ELEMENTS) and t.rules >= Rules.BOUNDARY


def is_heavy(t: Tracer, elements: int) -> bool:
    return elements >= FEWEST_FOR_HEAVY_WORK and t.rules >= Rules.BOUNDARY


def has_large_operand(*args: Any, **keywords: Any) -> bool:
    """For heavy work."""
    return any(type(x) is LazyArray and x.size >= FEWEST_FOR_HEAVY_WORK for x in (*args, *keywords.values()))


def blocks(length: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, length, BLOCK))


def in_any_order(t: Tracer, a: LazyArray) -> Any:
    """Its elements in one line, as they lie."""
    return reshaped(t, a.permuted(order_of(a.shape, a) or tuple(range(a.ndim))), (a.size,))


def awaited(t: Tracer, reason: str, *summaries: LazyArray) -> list[Array]:
    """Their values, from one segment."""
    t.gather(summaries, reason)
    return [np.array(t.hand_out(x, to_write=False)) for x in summaries]
