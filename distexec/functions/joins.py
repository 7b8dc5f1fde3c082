"""Stacking, repeating, rolling and padding: all are concatenations, or copies of broadcast views."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distexec.functions.axes import flat_or_along, reshaped, sliced, with_extent
from distexec.functions.basics import FUSED, TILED, VIEW, copy
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer


def _at_least(ndim: int, a: Any) -> Any:
    if a.ndim >= ndim:
        return a
    return _at_least(2, a)[..., None] if ndim == 3 else a[(None,) * (ndim - a.ndim)]


def _spell_at_least(function: Any, ndim: int) -> None:
    @spells(function, how=VIEW)
    def record(t: Tracer, *arrays: Any) -> Any:
        results = tuple(_at_least(ndim, a) if type(a) is LazyArray else function(a) for a in arrays)
        return results[0] if len(results) == 1 else results


_spell_at_least(np.atleast_1d, 1)
_spell_at_least(np.atleast_2d, 2)
_spell_at_least(np.atleast_3d, 3)


def _parts(t: Tracer, arrays: Any) -> list[Any]:
    if type(arrays) not in (list, tuple, LazyArray):
        raise Untraceable
    return [x if type(x) is np.ndarray and not x.size else t.lift(x) for x in arrays]


@spells(np.stack, how=FUSED)
def _stack(t: Tracer, arrays: Any, axis: int = 0, out: Any = None, **keywords: Any) -> Any:
    return np.concatenate([_with_new_axis(x, axis) for x in _parts(t, arrays)], axis, out, **keywords)


def _with_new_axis(a: Any, axis: int) -> Any:
    return a[(slice(None),) * normalize_axis_index(axis, a.ndim + 1) + (None,)]


def _spell_stack(function: Any, axis: int, raised: Callable[[Any], Any]) -> None:
    @spells(function, how=FUSED)
    def record(t: Tracer, tup: Any, **keywords: Any) -> Any:
        parts = [raised(x) for x in _parts(t, tup)]
        return np.concatenate(parts, min(axis, parts[0].ndim - 1), **keywords)


_spell_stack(np.vstack, 0, lambda a: _at_least(2, a))
_spell_stack(np.hstack, 1, lambda a: _at_least(1, a))
_spell_stack(np.dstack, 2, lambda a: _at_least(3, a))
_spell_stack(np.column_stack, 1, lambda a: a if a.ndim > 1 else _at_least(2, a).T)


@spells(np.append, how=FUSED)
def _append(t: Tracer, arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate(_parts(t, [arr, values]), axis)


@spells(np.block, how=FUSED)
def _block(t: Tracer, arrays: Any) -> Any:
    """Only a list of blocks, or a list of rows of blocks."""
    has_rows = type(arrays) is list and type(arrays[0]) is list
    rows = arrays if has_rows else [arrays]
    if any(type(row) is not list or any(type(x) in (list, tuple) for x in row) for row in rows):
        raise Untraceable
    rows = [[t.lift(x) for x in row] for row in rows]
    ndim = max(1 + has_rows, *(x.ndim for row in rows for x in row))
    rows = [np.concatenate([reshaped(t, x, (1,) * (ndim - x.ndim) + x.shape) for x in row], -1) for row in rows]
    return np.concatenate(rows, -2) if has_rows else rows[0]


def _count(times: Any) -> int:
    if (count := operator.index(times)) < 1:
        raise Untraceable
    return count


@spells(np.repeat, ".repeat", how=TILED)
def _repeat(t: Tracer, a: Any, repeats: Any, axis: Any = None) -> Any:
    (a, axis), count = flat_or_along(t, a, axis), _count(repeats)
    spread = _with_new_axis(a, axis + 1).stretched(with_extent(a.shape, axis, a.shape[axis], count))
    return reshaped(t, copy(t, spread, "C"), with_extent(a.shape, axis, a.shape[axis] * count))


@spells(np.tile, how=TILED)
def _tile(t: Tracer, A: Any, reps: Any) -> Any:
    A, counts = t.lift(A), tuple(map(_count, reps if np.ndim(reps) else [reps]))
    if set(counts) == {1}:
        return copy(t, reshaped(t, A, (1,) * (len(counts) - A.ndim) + A.shape))
    pairs = list(zip((1,) * (A.ndim - len(counts)) + counts, (1,) * (len(counts) - A.ndim) + A.shape))
    spread = reshaped(t, A, sum(((1, extent) for _, extent in pairs), ())).stretched(sum(pairs, ()))
    return reshaped(t, copy(t, spread, "C"), tuple(count * extent for count, extent in pairs))


@spells(np.roll, how=FUSED)
def _roll(t: Tracer, a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return reshaped(t, _roll(t, reshaped(t, a, (a.size,)), shift, 0), a.shape)
    rolled = a
    for places, dim in np.broadcast(shift, axis):
        dim = normalize_axis_index(dim, a.ndim)
        if cut := -operator.index(places) % a.shape[dim]:
            rolled = np.concatenate([sliced(rolled, dim, cut, None), sliced(rolled, dim, 0, cut)], dim)
    return copy(t, a) if rolled is a else rolled


@spells(np.pad, how=FUSED)
def _pad(t: Tracer, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    widths = np.broadcast_to(np.asarray(pad_width), (array.ndim, 2))
    if widths.dtype.kind != "i" or widths.min() < 0 or mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Untraceable
    if mode != "constant" and constant_values is not None:
        raise Untraceable
    constants = np.broadcast_to(np.asarray(0 if constant_values is None else constant_values), widths.shape)

    def margin(a: Any, axis: int, side: int) -> Any:
        width = int(widths[axis, side])
        shape = with_extent(a.shape, axis, width)
        if mode == "constant":
            return t.lift(np.array([constants[axis, side]], a.dtype)[0]).stretched(shape)
        inwards = np.flip(a, axis) if side else a  # from the edge at which the margin lies
        if mode == "edge":
            return sliced(inwards, axis, 0, 1).stretched(shape)
        skipped = int(mode == "reflect")
        if width + skipped > a.shape[axis]:
            raise Untraceable
        if mode == "wrap":
            return sliced(a, axis, 0, width) if side else sliced(a, axis, -width, None)
        mirrored = sliced(inwards, axis, skipped, skipped + width)
        return mirrored if side else np.flip(mirrored, axis)

    padded = array
    for axis in np.flatnonzero(widths.any(axis=1)).tolist():
        before, after = ([margin(padded, axis, side)] if widths[axis, side] else [] for side in (0, 1))
        padded = np.concatenate([*before, padded, *after], axis)
    return copy(t, padded, "F" if array.flags.fnc else "C")
