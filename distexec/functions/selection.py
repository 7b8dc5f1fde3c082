"""Selecting elements: by index, by triangle and by diagonal."""

import operator
from typing import Any

import numpy as np

from distexec.functions.axes import flat_or_along, iota, with_extent
from distexec.functions.basics import FUSED, TILED, assign, deliver
from distexec.functions.calls import OVER_OTHER_AXES, Result, beside, call
from distexec.functions.creation import zeros
from distexec.functions.large import is_large
from distexec.functions.orders import ordered_as
from distexec.graph import Array, View, Work
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer


def _integers(t: Tracer, indices: Any) -> LazyArray:
    lifted = t.lift(indices)
    if lifted.dtype.kind not in "iu":
        raise Untraceable
    return lifted


@spells(np.take, ".take", how=TILED)
def _take(t: Tracer, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    (a, axis), indices = flat_or_along(t, a, axis), _integers(t, indices)
    if mode not in ("raise", "wrap", "clip"):
        raise Untraceable
    loops, index_loops = beside(a.ndim, axis), tuple(range(a.ndim - 1, a.ndim - 1 + indices.ndim))
    result = Result(with_extent(a.shape, axis, *indices.shape), a.dtype, with_extent(loops, axis, *index_loops))
    operands, keywords = [(a, loops), (indices, index_loops)], {"axis": axis, "mode": mode}
    (taken,) = call(t, np.take, operands, [result], Work("sequential", 1), keywords, fallible=mode == "raise")
    return deliver(t, taken, out)


def pick(t: Tracer, a: LazyArray, indices: LazyArray, axis: int, fallible: bool = False) -> Any:
    """`np.take_along_axis`, for indices that are known to be in range unless it is `fallible`."""
    shape = np.broadcast_shapes(with_extent(a.shape, axis, 1), indices.shape)
    loops = beside(a.ndim, axis)
    operands = [(a.stretched(with_extent(shape, axis, a.shape[axis])), loops), (indices.stretched(shape), loops)]
    result, cost = Result(shape, a.dtype, loops), Work("sequential", shape[axis])
    return call(t, np.take_along_axis, operands, [result], cost, {"axis": axis}, fallible=fallible)[0]


@spells(np.take_along_axis, how=OVER_OTHER_AXES)
def _take_along_axis(t: Tracer, arr: Any, indices: Any, axis: Any) -> Any:
    if not (isinstance(arr, np.ndarray) and isinstance(indices, np.ndarray)):
        raise Untraceable
    arr, axis = flat_or_along(t, arr, axis)
    if arr.ndim != indices.ndim:
        raise Untraceable
    indices = _integers(t, indices)
    return ordered_as(t, pick(t, arr, indices, axis, fallible=True), np.take_along_axis, arr, indices, axis)


def _ravelled(*coordinates: Array, **options: Any) -> Any:
    return np.ravel_multi_index(coordinates, **options)


@spells(np.ravel_multi_index, how=f"{TILED}, if large")
def _ravel_multi_index(t: Tracer, multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    if len(multi_index) != len(dims):
        raise Untraceable
    lines = [_integers(t, x) for x in multi_index]
    if {x.shape for x in lines} != {(lines[0].size,)} or not is_large(t, lines[0].size):
        raise Untraceable
    options = {"dims": tuple(dims), "mode": mode, "order": order}
    result = Result(lines[0].shape, _ravelled(*(np.zeros(1, x.dtype) for x in lines), **options).dtype, (0,))
    operands, cost = [(x, (0,)) for x in lines], Work("sequential", 2 * len(lines))
    return call(t, _ravelled, operands, [result], cost, options, fallible=True)[0]


def _spell_triangle(function: Any, is_kept: np.ufunc) -> None:
    @spells(function, how=FUSED)
    def record(t: Tracer, m: Any, k: int = 0) -> Any:
        rows, columns = m.shape[-2:]
        return np.where(is_kept(iota(t, columns), iota(t, rows)[:, None] + operator.index(k)), m, m.dtype.type(0))


_spell_triangle(np.triu, np.greater_equal)
_spell_triangle(np.tril, np.less_equal)


@spells(np.diag, how=TILED)
def _diag(t: Tracer, v: Any, k: int = 0) -> Any:
    if v.ndim == 2:
        return v.diagonal(k)
    (length,), k = v.shape, operator.index(k)
    result = zeros(t, (length + abs(k),) * 2, v.dtype)
    assign(t, result.through(View.of((length,), [(0, 1, max(-k, 0)), (0, 1, max(k, 0))])), v)
    return result


@spells(np.fill_diagonal, how=TILED)
def _fill_diagonal(t: Tracer, a: Any, val: Any, wrap: bool = False) -> None:
    if wrap or a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise Untraceable
    if type(val) is LazyArray and val.ndim and val.cell.root is a.cell.root:
        raise Untraceable  # NumPy would read elements that it has just written
    assign(t, a.through(View.of((min(a.shape),), [(0, 1, 0)] * a.ndim)), val)
