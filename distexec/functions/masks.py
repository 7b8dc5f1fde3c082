"""Selecting by a mask. The ranks count it, which gives the result's length, and each compacts or fills its own rows."""

import math
import weakref
from typing import Any

import numpy as np

from distexec.functions import large, mask_fusion
from distexec.functions.axes import flat_or_along, reshaped
from distexec.functions.basics import TILED, assign, assigned, cast, order_of, require_writable
from distexec.functions.census import census_of
from distexec.graph import View
from distexec.ops.compaction import Compact, Expand
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer
from distexec.trace.values import Value

_BOOL, _INTP = np.dtype(bool), np.dtype(np.intp)
_HOW = f"{TILED}, if large"

_places: weakref.WeakKeyDictionary[Value, tuple[View, list[Value]]] = weakref.WeakKeyDictionary()


def _line(t: Tracer, mask: Any) -> Any:
    return reshaped(t, t.lift(mask), (mask.size,))


def _row_shape(a: LazyArray, mask: Any) -> tuple[int, ...]:
    inner = [axis for axis in order_of(a.shape, a) or () if axis >= mask.ndim]
    if inner != sorted(inner):  # NumPy's result would keep that order
        raise Untraceable
    return a.shape[mask.ndim :]


def selected(t: Tracer, a: LazyArray, mask: Any) -> Any:
    """`a[mask]`, for a mask of its first axes."""
    row = _row_shape(a, mask)
    census = census_of(t, mask, math.prod(row))
    if not census.total:
        return np.empty((0, *row), a.dtype)
    return mask_fusion.marked(t.apply(Compact(census, census.total), _line(t, mask), reshaped(t, a, (mask.size, *row))))


def fill_selected(t: Tracer, a: LazyArray, mask: Any, values: Any) -> None:
    """`a[mask] = values`."""
    require_writable(t, a)
    row = _row_shape(a, mask)
    if not row and np.ndim(values) > 1:
        raise Untraceable
    census = census_of(t, mask, math.prod(row))
    if not census.total:
        raise Untraceable
    values = assigned(t, values, a.dtype, (census.total, *row))
    if (spread := mask_fusion.spread_out(t, values, census, mask.shape)) is not None:
        assign(t, a, np.where(spread.mask, spread.values, a))
    else:
        filled = t.apply(Expand(census), reshaped(t, a, (mask.size, *row)), _line(t, mask), values)
        assign(t, a, reshaped(t, filled, a.shape))


@spells(np.flatnonzero, how=_HOW)
def _flatnonzero(t: Tracer, a: Any) -> Any:
    if not large.is_large(t, t.lift(a).size, is_light=True):
        raise Untraceable
    census = census_of(t, mask := cast(t, a, _BOOL))
    return t.apply(Compact(census, census.total), _line(t, mask)) if census.total else np.empty(0, _INTP)


@spells(np.nonzero, ".nonzero", how=_HOW)
def nonzero(t: Tracer, a: Any) -> tuple[Any, ...]:
    return unravelled(_flatnonzero(t, a), a.shape)


def places_of(t: Tracer, mask: Any) -> tuple[Any, ...]:
    """As indices that are only read. Those of a short mask are kept with it, since a loop mostly keeps its mask."""
    if type(mask) is not LazyArray:
        return np.nonzero(mask)
    if large.is_large(t, mask.size, is_light=True) or (value := mask.cell.value) is None:
        return unravelled(np.flatnonzero(mask), mask.shape)
    if (known := _places.get(value)) is None or known[0] != mask.selection:
        lines = np.nonzero(*large.awaited(t, "a mask decides a length", mask))
        if not lines[0].size:
            return lines
        known = _places[value] = mask.selection, [Value.of(np.ascontiguousarray(line)) for line in lines]
        for line in known[1]:
            line.holders = 1  # so that no segment takes its memory
    return tuple(map(t.fresh, known[1]))


def unravelled(places: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    along: list[Any] = []
    for extent in shape[:0:-1]:
        outer = places // extent
        along, places = [places - outer * extent, *along], outer
    return places, *along


@spells(np.argwhere, how=_HOW)
def _argwhere(t: Tracer, a: Any) -> Any:
    return np.stack(nonzero(t, a)).T


@spells(np.compress, how=_HOW)
def _compress(t: Tracer, condition: Any, a: Any, axis: Any = None) -> Any:
    (a, axis), mask = flat_or_along(t, a, axis), cast(t, condition, _BOOL)
    if mask.shape != (a.shape[axis],) or not large.is_large(t, a.size, is_light=True):
        raise Untraceable
    return np.take(a, np.flatnonzero(condition), axis) if axis else selected(t, a, mask)


@spells(".compress", how=_HOW)
def _compress_method(t: Tracer, a: Any, condition: Any, axis: Any = None) -> Any:
    return _compress(t, condition, a, axis)


@spells(np.extract, how=_HOW)
def _extract(t: Tracer, condition: Any, arr: Any) -> Any:
    return _compress(t, flat_or_along(t, condition, None)[0], arr)
