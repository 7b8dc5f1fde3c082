"""Elementwise functions that are not ufuncs, but can be made of them."""

import operator
from typing import Any

import numpy as np

from distexec.functions.axes import lift_unless_weak, reshaped
from distexec.functions.basics import FUSED, assign, cast, copy, deliver
from distexec.functions.orders import ordered_as
from distexec.functions.reductions import mask_for
from distexec.functions.scalars import as_element
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer


@spells("ufunc.outer", how=FUSED)
def outer(t: Tracer, ufunc: np.ufunc, a: Any, b: Any, /, **keywords: Any) -> Any:
    a, b = t.lift(a), t.lift(b)
    if ufunc.signature is not None:
        raise Untraceable
    return ufunc(reshaped(t, a, a.shape + (1,) * b.ndim), b, **keywords)


@spells(".clip", how=FUSED)
def _clip_method(t: Tracer, a: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    a = t.lift(a)
    if min is None:
        return np.minimum(a, lift_unless_weak(t, max), out=out)
    if max is None:
        return np.maximum(a, lift_unless_weak(t, min), out=out)
    bounds = lift_unless_weak(t, min), lift_unless_weak(t, max)
    dtype = np.result_type(a, *bounds)
    low: Any
    a, low, high = (cast(t, x, dtype) for x in (a, *bounds))
    if dtype.kind == "c" or dtype == np.float16:
        raise Untraceable
    if dtype.kind != "f":
        return deliver(t, np.minimum(np.maximum(a, low), high), out)
    # NumPy's loops differ in which zero they keep: the element's between scalar bounds, and else the bound's.
    is_below = np.less if low.size == high.size == 1 else np.less_equal
    a = np.where(is_below(a, low) | np.isnan(low), low, a)
    return deliver(t, t.lift(np.where(is_below(high, a) | np.isnan(high), high, a)), out)


@spells(np.clip, how=FUSED)
def _clip(t: Tracer, a: Any, *args: Any, **keywords: Any) -> Any:
    if len(args) + len(keywords.keys() & {"a_min", "a_max"}) == 1:  # under these names, NumPy wants both bounds
        raise Untraceable
    return _clip_method(t, a, *args, **{name.removeprefix("a_"): x for name, x in keywords.items()})


@spells(np.round, np.around, ".round", how=FUSED)
def _round(t: Tracer, a: Any, decimals: int = 0, out: Any = None) -> Any:
    a, decimals = t.lift(a), operator.index(decimals)
    if a.dtype.kind != "f" or abs(decimals) > 22:  # the last power of ten that is exact
        raise Untraceable
    scale = 10.0 ** abs(decimals)
    if decimals == 0:
        return deliver(t, np.rint(a), out)
    rounded = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return deliver(t, rounded if out is not None else ordered_as(t, rounded, np.round, a, decimals), out)


@spells(np.isclose, how=FUSED)
def _isclose(t: Tracer, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b, rtol, atol = (lift_unless_weak(t, x) for x in (a, b, rtol, atol))
    b = cast(t, b, np.result_type(b.dtype, 1.0)) if type(b) is LazyArray else b * 1.0
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@spells(np.allclose, how=FUSED)
def _allclose(t: Tracer, *args: Any, **keywords: Any) -> bool:
    return bool(_isclose(t, *args, **keywords).all())


@spells(np.array_equal, how=FUSED)
def _array_equal(t: Tracer, a1: Any, a2: Any) -> bool:
    a1, a2 = t.lift(a1), t.lift(a2)
    return bool(a1.shape == a2.shape and (a1 == a2).all())


@spells(np.nan_to_num, how=FUSED)
def _nan_to_num(t: Tracer, x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind == "c":
        raise Untraceable
    if x.dtype.kind != "f":
        return copy(t, x).unboxed()
    largest, result = np.finfo(x.dtype).max, x
    posinf, neginf = largest if posinf is None else posinf, -largest if neginf is None else neginf
    for found, replacement in ((np.isnan(x), nan), (x == np.inf, posinf), (x == -np.inf, neginf)):
        result = np.where(found, cast(t, replacement, x.dtype).stretched(x.shape), result)
    return result.unboxed()


@spells(np.select, how=FUSED)
def _select(t: Tracer, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = [t.lift(x) for x in condlist], [lift_unless_weak(t, x) for x in choicelist]
    if not conditions or any(condition.dtype != bool for condition in conditions):
        raise Untraceable
    dtype = np.result_type(*choices, lift_unless_weak(t, default))
    result: Any = cast(t, default, dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):  # the first that holds wins
        result = np.where(condition, cast(t, choice, dtype), result)
    return copy(t, result, "C")


@spells(np.polyval, how=FUSED)
def _polyval(t: Tracer, p: Any, x: Any) -> Any:
    p, x = t.lift(p), t.lift(x)
    if p.ndim != 1:
        raise Untraceable
    value = np.zeros_like(x)
    for coefficient in p:
        value = value * x + coefficient
    return value


@spells(np.cross, how=FUSED)
def _cross(t: Tracer, a: Any, b: Any, *, axis: int = -1) -> Any:
    a, b = t.lift(a), t.lift(b)
    a, b = np.moveaxis(a, axis, -1), np.moveaxis(b, axis, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise Untraceable
    components = [
        a[..., i, None] * b[..., j, None] - a[..., j, None] * b[..., i, None] for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    return np.moveaxis(t.lift(np.concatenate(components, -1)).copy(), -1, axis)


@spells(np.copyto, how=FUSED)
def _copyto(t: Tracer, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if type(dst) is not LazyArray:
        raise Untraceable
    src = lift_unless_weak(t, src)
    sample = np.zeros(1, src.dtype) if type(src) is LazyArray else src
    np.copyto(np.empty(1, dst.dtype), sample, casting)  # raises if NumPy would
    if where is not True:
        src = np.where(mask_for(t, dst, where), cast(t, src, dst.dtype), dst)
    assign(t, dst, src)


@spells(".fill", how=FUSED)
def _fill(t: Tracer, a: LazyArray, value: Any) -> None:
    if np.ndim(value):
        raise Untraceable
    assign(t, a, as_element(t, value, a.dtype))
