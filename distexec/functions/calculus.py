"""Differences, gradients and integrals, as arithmetic on shifted views."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distexec.functions import large
from distexec.functions.axes import lift_unless_weak, reshaped, sliced, with_extent
from distexec.functions.basics import FUSED, cast
from distexec.functions.orders import ordered_as
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer


@spells(np.diff, how=FUSED)
def _diff(t: Tracer, a: Any, n: int = 1, axis: int = -1, **ends: Any) -> Any:
    a = t.lift(a)
    axis = normalize_axis_index(axis, a.ndim)
    if operator.index(n) < 1 or not ends.keys() <= {"prepend", "append"}:
        raise Untraceable
    if ends:
        given = {"a": a, **{name: t.lift(end) for name, end in ends.items()}}
        parts = [given[name] for name in ("prepend", "a", "append") if name in given]
        a = np.concatenate([x if x.ndim else x.stretched(with_extent(a.shape, axis, 1)) for x in parts], axis)
    difference = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = difference(sliced(a, axis, 1, None), sliced(a, axis, 0, -1))
    return a


@spells(np.gradient, how=FUSED)
def _gradient(t: Tracer, f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = t.lift(f)
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    if f.dtype == bool or edge_order not in (1, 2):
        raise Untraceable
    if any(np.ndim(x) for x in spacings):
        spacings = tuple(_spacing(t, x, f, dim) if np.ndim(x) else x for x, dim in zip(spacings, axes, strict=True))
    f = cast(t, f, np.dtype(float)) if f.dtype.kind in "iu" else f
    spacings = spacings if len(spacings) > 1 else (spacings or (1.0,)) * len(axes)
    slopes = tuple(_slope(t, f, dim, h, edge_order) for dim, h in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _spacing(t: Tracer, coordinates: Any, f: Any, axis: int) -> Any:
    """Their differences, or one for all if those are equal. That takes their values, which only a large `f` repays."""
    if np.shape(coordinates) != (f.shape[axis],) or not large.is_large(t, f.size) or f.ndim == 1:
        raise Untraceable
    (x,) = large.awaited(t, "coordinates may be evenly spaced", t.lift(coordinates))
    steps = np.diff(x.astype(float) if x.dtype.kind in "iu" else x)
    return steps[0] if (steps == steps[0]).all() else steps


def _slope(t: Tracer, f: Any, axis: int, h: Any, edge_order: int) -> Any:
    def at(place: int) -> Any:
        return sliced(f, axis, place, place + 1 or None)

    if type(h) in (int, float) and h == 0:
        raise Untraceable
    before, here, after = (sliced(f, axis, start, start - 2 or None) for start in range(3))
    if not np.ndim(h):
        h = lift_unless_weak(t, h)
        middle, ends = (after - before) / (2.0 * h), (h, h)
    elif edge_order == 1:  # the slope of the parabola through three points
        left, right = (x.reshape(with_extent((1,) * f.ndim, axis, -1)) for x in (h[:-1], h[1:]))
        middle = -right / (left * (left + right)) * before + (right - left) / (left * right) * here
        middle, ends = middle + left / (right * (left + right)) * after, (h[0], h[-1])
    else:
        raise Untraceable
    if edge_order == 1:
        first, last = (at(1) - at(0)) / ends[0], (at(-1) - at(-2)) / ends[1]
    else:
        first = -1.5 / h * at(0) + 2.0 / h * at(1) + -0.5 / h * at(2)
        last = 0.5 / h * at(-3) + -2.0 / h * at(-2) + 1.5 / h * at(-1)
    return ordered_as(t, np.concatenate([first, middle, last], axis, dtype=f.dtype), np.empty_like, f)


@spells(np.trapezoid, how=FUSED)
def _trapezoid(t: Tracer, y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = t.lift(y)
    dim = normalize_axis_index(axis, y.ndim)
    if x is None:
        widths = lift_unless_weak(t, dx)
    elif (x := t.lift(x)).ndim == 1:
        widths = reshaped(t, _diff(t, x), with_extent((1,) * y.ndim, dim, x.size - 1))
    else:
        widths = _diff(t, x, axis=axis)
    return (widths * (sliced(y, dim, 1, None) + sliced(y, dim, 0, -1)) / 2.0).sum(axis)
