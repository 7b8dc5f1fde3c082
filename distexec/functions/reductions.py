"""Reductions and running reductions."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distexec.functions import mask_fusion
from distexec.functions.axes import LONG, as_rows, axes_of, flat_or_along, iota, keeping, reshaped, sliced
from distexec.functions.basics import FUSED, TILED, DType, cast, deliver, inverse, numeric, order_of
from distexec.functions.selection import pick
from distexec.graph import ArrayType, Shape, Types, View
from distexec.ops.reduction import REORDERABLE, Accumulate, ArgReduce, Reduce, may_regroup
from distexec.trace.lazy import LazyArray
from distexec.trace.probe import memory_order
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

_ABSENT: Any = object()
_COUNTS_ARE_INTS = np.lib.NumpyVersion(np.__version__) < "2.3.0"


@lru_cache(maxsize=1024)
def _accumulator(ufunc: np.ufunc, operand: DType, dtype: Any) -> DType:
    result = numeric(ufunc.reduce(np.ones(2, operand), dtype=dtype).dtype)
    if ufunc.resolve_dtypes((result, result, None)) != (result,) * 3:
        raise Untraceable
    return result


@spells("ufunc.reduce", how=FUSED)
def reduce(
    t: Tracer,
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = _ABSENT,
    where: Any = True,
) -> Any:
    a = t.lift(a)
    axes = axes_of(a, axis)
    if ufunc not in REORDERABLE and (len(axes) != 1 or initial is not _ABSENT or where is not True):
        raise Untraceable
    dtype = _accumulator(ufunc, a.dtype, dtype)
    # `initial` would come last, not first. And a complex 1 is not neutral: it turns an infinity into NaN.
    is_reordered = initial is not _ABSENT or (where is not True and dtype.kind == "c")
    if is_reordered and not may_regroup(ufunc, dtype) and t.rules >= Rules.BOUNDARY:
        raise Untraceable
    terms: Any = cast(t, a, dtype)
    if initial is not _ABSENT:
        initial = ufunc.reduce(np.empty(0, dtype), dtype=dtype, initial=initial)  # converted as NumPy does it
    if where is not True:
        if ufunc.identity is None and initial is _ABSENT:
            raise Untraceable
        # Those without an identity are the extrema, to which meeting `initial` again makes no difference.
        neutral = initial if ufunc.identity is None else ufunc.reduce(np.empty(0, dtype), dtype=dtype)
        terms = np.where(mask_for(t, a, where), terms, neutral)
    terms, along = mask_fusion.terms_in_place(t, ufunc, terms, axes) or (terms, axes)
    result = keeping(t, _reduce_in_memory_order(t, ufunc, terms, along), a, axes, keepdims)
    return deliver(t, result if initial is _ABSENT else ufunc(initial, result), out[0] if type(out) is tuple else out)


def mask_for(t: Tracer, a: LazyArray, where: Any) -> Any:
    mask = t.lift(where)
    if mask.dtype != bool:
        raise Untraceable
    return mask.stretched(a.shape)


def _reduce_in_memory_order(t: Tracer, ufunc: np.ufunc, a: LazyArray, axes: tuple[int, ...]) -> LazyArray:
    if not axes:
        a, axes = a.stretched((1, *a.shape)), (0,)
    op, order, types, selection = _arranged(ufunc, a.shape, a.dtype, a.element_strides, axes)
    value, view = t.read(a)
    return t.fresh(t.record(op, [(value, view.transposed(order))], types)[0], selection)


@lru_cache(maxsize=1024)
def _arranged(
    ufunc: np.ufunc, shape: Shape, dtype: DType, strides: tuple[int, ...], axes: tuple[int, ...]
) -> tuple[Reduce, tuple[int, ...], Types, View]:
    """The operation, the order in which it takes the operand's axes, and its result's type and selection."""
    order = memory_order(shape, (strides,)) or tuple(range(len(shape)))
    kept = [axis for axis in order if axis not in axes]
    result = ArrayType(tuple(shape[axis] for axis in kept), dtype)
    selection = View.whole(result.shape).transposed(tuple(map(kept.index, sorted(kept))))
    return Reduce(ufunc, tuple(sorted(map(order.index, axes)))), order, (result,), selection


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
    @spells(getattr(np, name), "." + name, how=TILED)
    def record(t: Tracer, a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
        a = t.lift(a)
        result = _arg(t, name == "argmax", *flat_or_along(t, a, axis))
        return deliver(t, keeping(t, result, a, axes_of(a, axis), keepdims), out)


_spell_arg("argmax")
_spell_arg("argmin")


def _arg(t: Tracer, largest: bool, a: LazyArray, axis: int) -> Any:
    if a.ndim > 1 or a.size < LONG:
        return t.apply(ArgReduce(largest, axis), a)
    # The finalists are the winner of each row, then the tail. They stay in order, so ties go to the first.
    rows, tail = as_rows(t, a)
    columns = reshaped(t, t.apply(ArgReduce(largest, 1), rows), (len(rows), 1))
    finalists, places = pick(t, rows, columns, 1)[:, 0], columns[:, 0] + iota(t, len(rows)) * rows.shape[1]
    if tail is not None:
        finalists, places = np.concatenate([finalists, tail]), np.concatenate([places, iota(t, tail.size) + rows.size])
    winner = reshaped(t, t.apply(ArgReduce(largest, 0), finalists), (1,))
    return reshaped(t, pick(t, places, winner, 0), ())


@spells("ufunc.accumulate", how=TILED)
def _accumulate(t: Tracer, ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = t.lift(a)
    axis = normalize_axis_index(axis, a.ndim)
    a = cast(t, a, _accumulator(ufunc, a.dtype, dtype))
    if a.ndim == 1 and a.size >= LONG and _may_carry(ufunc, a.dtype):
        result = _accumulate_by_rows(t, ufunc, a)
    else:
        order = order_of(a.shape, a) or tuple(range(a.ndim))
        result = t.apply(Accumulate(ufunc, order.index(axis)), a.permuted(order)).permuted(inverse(order))
    return deliver(t, result, out[0] if type(out) is tuple else out)


def _may_carry(ufunc: np.ufunc, dtype: DType) -> bool:
    """Not products, which would overflow elsewhere, nor sums in low precision, where NumPy's own drift would show."""
    if dtype.kind in "biu":
        return ufunc in REORDERABLE
    return ufunc in (np.maximum, np.minimum, np.fmax, np.fmin) or (ufunc is np.add and np.finfo(dtype).bits >= 64)


def _accumulate_by_rows(t: Tracer, ufunc: np.ufunc, a: LazyArray) -> Any:
    rows, tail = as_rows(t, a)
    within = t.apply(Accumulate(ufunc, 1), rows)
    carried = t.apply(Accumulate(ufunc, 0), sliced(within, 1, -1, None))
    body: Any = np.concatenate([within[:1], ufunc(carried[:-1], within[1:])])
    body = reshaped(t, body, (rows.size,))
    return body if tail is None else np.concatenate([body, ufunc(carried[-1], t.apply(Accumulate(ufunc, 0), tail))])


def _spell_running(name: str, ufunc: np.ufunc) -> None:
    @spells(getattr(np, name), "." + name, how=TILED)
    def record(t: Tracer, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return _accumulate(t, ufunc, *flat_or_along(t, a, axis), dtype, out)


_spell_running("cumsum", np.add)
_spell_running("cumprod", np.multiply)


@spells(np.ptp, how=FUSED)
def _ptp(t: Tracer, a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    a = t.lift(a)
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims), out=out)


@spells(np.count_nonzero, how=FUSED)
def _count_nonzero(t: Tracer, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    count = reduce(t, np.add, cast(t, a, np.dtype(bool)), axis, np.intp, keepdims=keepdims)
    return int(count) if axis is None and not keepdims and _COUNTS_ARE_INTS else count


@spells(np.trace, ".trace", how=FUSED)
def _trace(
    t: Tracer, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return reduce(t, np.add, t.lift(a).diagonal(offset, axis1, axis2), -1, dtype, out)
