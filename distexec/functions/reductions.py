"""Reductions, and the statistics that decompose into them."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distexec.functions.basics import FUSED, DType, cast, deliver, numeric, order_of
from distexec.ops.reduction import REORDERABLE, ArgReduce, Reduce
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer


def axes_of(a: LazyArray, axis: Any) -> tuple[int, ...]:
    if type(axis) is list:
        raise Untraceable
    return tuple(range(a.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, a.ndim)))


def _keeping(result: LazyArray, a: LazyArray, axes: tuple[int, ...], keepdims: bool) -> LazyArray:
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(a.shape))
    selection = result.selection.with_unit_axes(shape) if keepdims else None
    return result if selection is None else LazyArray(result.cell, selection)


@lru_cache(maxsize=1024)
def _accumulator(ufunc: np.ufunc, operand: DType, dtype: DType | None) -> DType:
    result = numeric(ufunc.reduce(np.ones(2, operand), dtype=dtype).dtype)
    if ufunc.resolve_dtypes((result, result, None)) != (result,) * 3:
        raise Untraceable
    return result


@spells("ufunc.reduce", how=FUSED)
def reduce(
    t: Tracer, ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    a = t.lift(a)
    axes = axes_of(a, axis)
    if not axes or (len(axes) > 1 and ufunc not in REORDERABLE):
        raise Untraceable
    operand = cast(t, a, _accumulator(ufunc, a.dtype, None if dtype is None else np.dtype(dtype)))
    order = order_of(a.shape, a) or tuple(range(a.ndim))
    kept = [axis for axis in order if axis not in axes]
    result = t.apply(Reduce(ufunc, tuple(sorted(map(order.index, axes)))), operand.permuted(order))
    result = _keeping(result.permuted(tuple(map(kept.index, sorted(kept)))), a, axes, keepdims)
    return deliver(t, result, out[0] if type(out) is tuple else out)


def _spell_reduction(ufunc: np.ufunc, takes_dtype: bool, *names: str) -> None:
    def with_dtype(t: Tracer, a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
        return reduce(t, ufunc, a, axis, *args, **keywords)

    def without(t: Tracer, a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
        return reduce(t, ufunc, a, axis, bool if ufunc in (np.logical_and, np.logical_or) else None, *args, **keywords)

    spells("." + names[0], *(getattr(np, name) for name in names), how=FUSED)(with_dtype if takes_dtype else without)


_spell_reduction(np.add, True, "sum")
_spell_reduction(np.multiply, True, "prod")
_spell_reduction(np.maximum, False, "max", "amax")
_spell_reduction(np.minimum, False, "min", "amin")
_spell_reduction(np.logical_or, False, "any")
_spell_reduction(np.logical_and, False, "all")


def _spell_arg(name: str) -> None:
    @spells(getattr(np, name), "." + name, how=FUSED)
    def record(t: Tracer, a: LazyArray, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
        operand, along = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
        result = t.apply(ArgReduce(name == "argmax", along), operand)
        return deliver(t, _keeping(result, a, axes_of(a, axis), keepdims), out)


_spell_arg("argmax")
_spell_arg("argmin")


def _count(a: LazyArray, axis: Any) -> int:
    return math.prod(a.shape[dim] for dim in axes_of(a, axis))


@spells(np.mean, ".mean", how=FUSED)
def _mean(t: Tracer, a: LazyArray, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    final = numeric(dtype if dtype is not None else float if a.dtype.kind in "biu" else a.dtype)
    total = np.sum(a, axis, np.float32 if dtype is None and final == np.float16 else final, keepdims=keepdims)
    return deliver(t, cast(t, total / _count(a, axis), final), out)


@spells(np.var, ".var", how=FUSED)
def _var(
    t: Tracer, a: LazyArray, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: bool = False
) -> Any:
    if dtype is not None or a.dtype.kind == "c" or a.dtype == np.float16 or ddof >= _count(a, axis):
        raise Untraceable
    squares = np.square(a - _mean(t, a, axis, keepdims=True))
    return deliver(t, np.sum(squares, axis, keepdims=keepdims) / float(_count(a, axis) - ddof), out)


@spells(np.std, ".std", how=FUSED)
def _std(
    t: Tracer, a: LazyArray, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **keywords: Any
) -> Any:
    return deliver(t, np.sqrt(_var(t, a, axis, dtype, None, *args, **keywords)), out)
