"""Making arrays. A large one is made on the ranks that use it; a small one is made by NumPy, and adopted."""

import math
import operator
from typing import Any

import numpy as np

from distexec.functions.axes import iota, reshaped
from distexec.functions.basics import FUSED, cast, copy, inverse, numeric
from distexec.trace.lazy import LazyArray
from distexec.trace.probe import memory_order
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer

SMALL = 1 << 12
"""Elements. Python often loops over a range this short, which is cheap only if its values are at hand."""


@spells(np.full, how=FUSED, creates=True)
def _full(t: Tracer, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> LazyArray:
    shape = np.empty(shape, np.dtype([])).shape
    if not math.prod(shape) or order not in ("C", "F"):
        raise Untraceable
    filling = t.lift(fill_value) if dtype is None else cast(t, fill_value, numeric(dtype))
    return copy(t, filling.stretched(shape), order)


def _full_like(t: Tracer, a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Any:
    if type(a) is not np.ndarray:  # of a real array, the contents need not be captured
        a = t.lift(a)
    dtype = a.dtype if dtype is None else dtype
    axes = memory_order(a.shape, (a.element_strides if type(a) is LazyArray else a.strides,)) if a.ndim > 1 else None
    if order != "K" or axes is None:
        return _full(t, a.shape if shape is None else shape, fill_value, dtype, "C" if order == "K" else order)
    if shape is not None:
        raise Untraceable
    return copy(t, cast(t, fill_value, numeric(dtype)).stretched(a.shape).permuted(axes), "C").permuted(inverse(axes))


spells(np.full_like, how=FUSED, creates=True)(_full_like)


def zeros(t: Tracer, shape: Any, dtype: Any) -> LazyArray:
    return _full(t, shape, 0, numeric(dtype))


def _spell_filled(name: str, fill: int) -> None:
    @spells(getattr(np, name), how=FUSED, creates=True)
    def record(t: Tracer, shape: Any, dtype: Any = None, order: str = "C") -> LazyArray:
        return _full(t, shape, fill, numeric(dtype), order)

    @spells(getattr(np, name + "_like"), how=FUSED, creates=True)
    def record_like(t: Tracer, a: Any, /, *args: Any, **keywords: Any) -> Any:
        return _full_like(t, a, fill, *args, **keywords)


_spell_filled("zeros", 0)
_spell_filled("empty", 0)
_spell_filled("ones", 1)


def _spell_banded(function: Any, is_set: np.ufunc) -> None:
    @spells(function, how=FUSED, creates=True)
    def record(t: Tracer, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> LazyArray:
        rows, columns, k = map(operator.index, (N, N if M is None else M, k))
        return cast(t, is_set(iota(t, columns), iota(t, rows)[:, None] + k), numeric(dtype))


_spell_banded(np.eye, np.equal)
_spell_banded(np.tri, np.less_equal)


@spells(np.identity, how=FUSED, creates=True)
def _identity(t: Tracer, n: Any, dtype: Any = None) -> Any:
    return t.call(np.eye, (n,), {"dtype": dtype})


@spells(np.arange, how=FUSED, creates=True)
def _arange(t: Tracer, first: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None) -> LazyArray:
    start, stop = (0, first) if stop is None else (first, stop)
    if not {type(start), type(stop), type(step)} <= {int, float, np.int64, np.float64} or not step:
        raise Untraceable
    length = math.ceil((stop - start) / step)
    if length <= SMALL or max(abs(start), abs(stop)) > 2**53:
        raise Untraceable
    # NumPy converts the first two elements, and goes on in steps of their difference.
    head = np.array([start, start + step], np.result_type(start, stop, step) if dtype is None else numeric(dtype))
    stride = np.diff(head)[0]
    if (
        head.dtype.char not in "ilqfd"
        or (np.arange(2, dtype=head.dtype) * stride + head[0]).tobytes() != head.tobytes()
    ):
        raise Untraceable
    counts: Any = cast(t, iota(t, length), head.dtype)
    return t.lift(counts if (start, step) == (0, 1) else counts * stride + head[0])


@spells(np.linspace, how=FUSED, creates=True)
def _linspace(t: Tracer, start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    num = operator.index(num)
    if num < 2 or (num <= SMALL and LazyArray not in (type(start), type(stop))):
        raise Untraceable
    start, stop = t.lift(start), t.lift(stop)
    if start.ndim or stop.ndim or not {start.dtype.char, stop.dtype.char} <= set("lqd"):
        raise Untraceable
    start, stop, counts = cast(t, start, np.dtype(float)), cast(t, stop, np.dtype(float)), iota(t, num)
    points = counts * ((stop - start) / (num - 1 if endpoint else num)) + start
    points = np.where(counts == num - 1, stop, points) if endpoint else points
    return cast(t, np.floor(points) if numeric(dtype).kind in "iu" else points, numeric(dtype))


@spells(np.logspace, how=FUSED, creates=True)
def _logspace(t: Tracer, start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    if type(base) not in (int, float):
        raise Untraceable
    return np.power(base, _linspace(t, start, stop, num, endpoint))


@spells(np.meshgrid, how=FUSED, creates=True)
def _meshgrid(t: Tracer, *xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[LazyArray, ...]:
    lines, axes = [t.lift(x) for x in xi], list(range(len(xi)))
    if indexing not in ("xy", "ij"):
        raise Untraceable
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = [
        reshaped(t, x, tuple(x.size if dim == axis else 1 for dim in sorted(axes))) for x, axis in zip(lines, axes)
    ]
    shape = np.broadcast_shapes(*(grid.shape for grid in grids))
    return tuple(copy(t, grid if sparse else grid.stretched(shape), "C") for grid in grids)


@spells(np.indices, how=FUSED, creates=True)
def _indices(t: Tracer, dimensions: Any, dtype: Any = int) -> Any:
    lines = [cast(t, iota(t, operator.index(extent)), numeric(dtype)) for extent in dimensions]
    grids: Any = _meshgrid(t, *lines, indexing="ij")
    return np.stack(grids)


_WINDOWS: dict[Any, Any] = {
    np.hanning: lambda n, span: 0.5 + 0.5 * np.cos(np.pi * n / span),
    np.hamming: lambda n, span: 0.54 + 0.46 * np.cos(np.pi * n / span),
    np.blackman: lambda n, span: 0.42 + 0.5 * np.cos(np.pi * n / span) + 0.08 * np.cos(2 * np.pi * n / span),
    np.bartlett: lambda n, span: 1 - abs(n) / span,
    np.kaiser: lambda n, span, beta: np.i0(float(beta) * np.sqrt(1 - (n / span) ** 2)) / np.i0(float(beta)),
}
"""As functions of `n`, which goes from `-span` to `span`."""


def _spell_window(function: Any) -> None:
    @spells(function, how=FUSED, creates=True)
    def record(t: Tracer, M: Any, *args: Any, **keywords: Any) -> Any:
        if (length := operator.index(M)) <= SMALL:
            raise Untraceable
        return _WINDOWS[function](2.0 * iota(t, length) - (length - 1), length - 1, *args, **keywords)


for _function in _WINDOWS:
    _spell_window(_function)
