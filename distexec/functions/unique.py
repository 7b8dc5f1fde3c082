"""`unique`, of many real numbers.

Integers within a small range are counted, each tile into a table. Others are sorted, and the first of each run is kept.
"""

from typing import Any, NamedTuple

import numpy as np

from distexec.functions import large, masks, sample_sort
from distexec.functions.axes import reshaped
from distexec.functions.basics import TILED
from distexec.functions.calls import Result, call, every, is_plain, whole
from distexec.graph import Array, Work
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer

_ELEMENTS_AN_ENTRY = 32
"""At least, or the tables would cost more than a sort."""
_INTP, _REASON, _HOW = np.dtype(np.intp), "unique decides a length", f"{TILED}, if large"


class _Wanted(NamedTuple):
    firsts: bool
    inverse: bool
    counts: bool


@spells(np.unique, how=_HOW)
def _unique(
    t: Tracer,
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    flags = return_index, return_inverse, return_counts
    if axis is not None or not is_plain((*flags, equal_nan)) or not large.is_large(t, (ar := t.lift(ar)).size):
        raise Untraceable
    wanted = _Wanted(*map(bool, flags))
    found = _by_counting(t, ar, wanted) or _by_sorting(t, ar, wanted, bool(equal_nan))
    return tuple(found) if found[1:] else found[0]


def _spell_with_names(function: Any, wanted: _Wanted) -> None:
    @spells(function, how=_HOW)
    def record(t: Tracer, x: Any) -> Any:
        found = _unique(t, x, *wanted, equal_nan=False)
        return type(function(np.ones(1)))(*found)


_spell_with_names(np.unique_all, _Wanted(True, True, True))
_spell_with_names(np.unique_inverse, _Wanted(False, True, False))
_spell_with_names(np.unique_counts, _Wanted(False, False, True))


def _by_sorting(t: Tracer, ar: Any, wanted: _Wanted, equal_nan: bool) -> list[Any]:
    if ar.dtype.kind not in "iuf" or not large.is_large(t, ar.size, is_light=True):
        raise Untraceable
    if ar.dtype.kind == "f" and not wanted.firsts:
        _require_one_answer(t, ar, ranks_nan=wanted.inverse and not equal_nan)
    if wanted.firsts or wanted.inverse:
        ordered, places = sample_sort.sort_with_places(t, reshaped(t, ar, (ar.size,)), is_stable=wanted.firsts)
    else:
        ordered = np.sort(large.in_any_order(t, ar))
    differs = ordered[1:] != ordered[:-1]
    if equal_nan and ar.dtype.kind == "f":
        differs = differs & ~np.isnan(ordered[:-1])
    is_first: Any = np.concatenate([t.lift(np.ones(1, bool)), differs])
    found = [masks.selected(t, ordered, is_first)]
    if wanted.firsts:
        found.append(masks.selected(t, places, is_first))
    if wanted.inverse:
        inverse = is_first.cumsum()
        inverse[places] = inverse - 1  # into an array that lies on the ranks already, so that they exchange
        found.append(reshaped(t, inverse, ar.shape))
    if wanted.counts:
        bounds: Any = np.concatenate([np.flatnonzero(is_first), t.lift(np.array([ar.size], _INTP))])
        found.append(bounds[1:] - bounds[:-1])
    return found


def _require_one_answer(t: Tracer, ar: Any, ranks_nan: bool) -> None:
    """Unless its sort is stable, NumPy's method decides which of 0.0 and -0.0 is kept, and how NaN are numbered."""
    is_zero, is_negative = ar == 0, np.signbit(ar)
    flags = [(is_zero & is_negative).any(), (is_zero & ~is_negative).any()]
    flags += [np.isnan(ar).sum() > 1] if ranks_nan else []
    has_negative_zero, has_positive_zero, *has_nans = large.awaited(t, _REASON, *flags)
    if (has_negative_zero and has_positive_zero) or any(has_nans):
        raise Untraceable


def _by_counting(t: Tracer, ar: Any, wanted: _Wanted) -> list[Any] | None:
    if wanted.firsts or ar.dtype.kind not in "iu" or not np.can_cast(ar.dtype, _INTP):
        return None
    low, high = map(int, large.awaited(t, _REASON, ar.min(), ar.max()))
    if (span := high - low + 1) * _ELEMENTS_AN_ENTRY > ar.size:
        return None
    least, cost = (t.lift(_INTP.type(low)), ()), Work("sequential", 1)
    operands, result = [(large.in_any_order(t, ar), every(1)), least], Result((span,), _INTP, whole(1))
    (table,) = large.awaited(t, _REASON, *call(t, _count, operands, [result], cost, {"span": span}, combine=np.add))
    (present,) = table.nonzero()
    found = [(present + low).astype(ar.dtype)]
    if wanted.inverse:
        operands = [(ar, every(ar.ndim)), least, (t.lift((table > 0).cumsum() - 1), whole(1))]
        found += call(t, _look_up, operands, [Result(ar.shape, _INTP, every(ar.ndim))], cost)
    return found + [table[present]] * wanted.counts


def _count(line: Array, least: Array, *, span: int) -> Array:
    table, step = np.zeros(span, _INTP), max(large.BLOCK, 4 * span)
    for start in range(0, len(line), step):
        table += np.bincount(line[start : start + step] - least, minlength=span)
    return table


def _look_up(a: Array, least: Array, table: Array) -> Array:
    places = np.subtract(a, least, order="C")
    return table.take(places, out=places, mode="clip")
