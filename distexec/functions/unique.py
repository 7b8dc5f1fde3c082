"""`unique`, for many integers within a small range: each tile counts into a table, and the tables are added."""

from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.basics import TILED
from distexec.functions.calls import Result, call, every, whole
from distexec.graph import Array, Work
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer

_ELEMENTS_AN_ENTRY = 32
"""At least, or the tables would cost more than a sort."""
_INTP, _REASON = np.dtype(np.intp), "unique decides a length"


@spells(np.unique, how=f"{TILED}, if large")
def _unique(
    t: Tracer, ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    if return_index or ar.dtype.kind not in "iu" or not np.can_cast(ar.dtype, _INTP) or not large.is_large(t, ar.size):
        raise Untraceable
    low, high = map(int, large.awaited(t, _REASON, ar.min(), ar.max()))
    if (span := high - low + 1) * _ELEMENTS_AN_ENTRY > ar.size:
        raise Untraceable
    least, cost = (t.lift(_INTP.type(low)), ()), Work("sequential", 1)
    operands, result = [(large.in_any_order(t, ar), every(1)), least], Result((span,), _INTP, whole(1))
    (table,) = large.awaited(t, _REASON, *call(t, _count, operands, [result], cost, {"span": span}, combine=np.add))
    (present,) = table.nonzero()
    found = [(present + low).astype(ar.dtype)]
    if return_inverse:
        operands = [(ar, every(ar.ndim)), least, (t.lift((table > 0).cumsum() - 1), whole(1))]
        found += call(t, _look_up, operands, [Result(ar.shape, _INTP, every(ar.ndim))], cost)
    found += [table[present]] * bool(return_counts)
    return tuple(found) if found[1:] else found[0]


def _count(line: Array, least: Array, *, span: int) -> Array:
    table, step = np.zeros(span, _INTP), max(large.BLOCK, 4 * span)
    for start in range(0, len(line), step):
        table += np.bincount(line[start : start + step] - least, minlength=span)
    return table


def _look_up(a: Array, least: Array, table: Array) -> Array:
    places = np.subtract(a, least, order="C")
    return table.take(places, out=places, mode="clip")
