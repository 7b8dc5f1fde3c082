"""Means, variances and covariances, and the forms of the reductions that skip NaN."""

import math
from typing import Any

import numpy as np

from distexec.functions.axes import axes_of, reshaped
from distexec.functions.basics import FUSED, TILED, cast, deliver, numeric
from distexec.functions.calls import Result, call
from distexec.functions.reductions import mask_for, reduce
from distexec.graph import Array, Work
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer


def _count(t: Tracer, a: LazyArray, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(a.shape[dim] for dim in axes_of(a, axis))
    return np.sum(mask_for(t, a, where), axis, keepdims=keepdims)


def squared_magnitude(a: Any) -> Any:
    return np.square(a.real) + np.square(a.imag) if a.dtype.kind == "c" else np.square(a)


@spells(np.mean, ".mean", how=FUSED)
def _mean(
    t: Tracer,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = t.lift(a)
    final = numeric(dtype if dtype is not None else float if a.dtype.kind in "biu" else a.dtype)
    working = np.float32 if dtype is None and final == np.float16 else final
    total = reduce(t, np.add, a, axis, working, keepdims=keepdims, where=where)
    count = _count(t, a, axis, keepdims, where)
    return deliver(t, cast(t, total / (np.intp(count) if final == np.float16 else count), final), out)


@spells(np.var, ".var", how=FUSED)
def _var(
    t: Tracer,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = t.lift(a)
    mean = _mean(t, a, axis, dtype, keepdims=True, where=where)
    freedom = _count(t, a, axis, keepdims, where) - ddof
    if mean.dtype.char not in "fdgFDG" or (where is True and freedom <= 0):
        raise Untraceable
    total = reduce(t, np.add, squared_magnitude(a - mean), axis, dtype, keepdims=keepdims, where=where)
    return deliver(t, cast(t, total / (float(freedom) if where is True else np.maximum(freedom, 0)), total.dtype), out)


@spells(np.std, ".std", how=FUSED)
def _std(t: Tracer, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **keywords: Any) -> Any:
    return deliver(t, np.sqrt(_var(t, a, axis, dtype, None, *args, **keywords)), out)


def _raise_if(condition: Array, error: str, message: str) -> Array:
    if condition:
        raise {"value": ValueError, "division": ZeroDivisionError}[error](message)
    return condition


def _forbid(t: Tracer, condition: Any, error: str, message: str) -> None:
    """Raise when the segment runs, if any of `condition` holds, so that tracing need not wait for the answer."""
    result, keywords = Result((), np.dtype(bool), ()), {"error": error, "message": message}
    call(t, _raise_if, [(condition.any(), ())], [result], Work("sequential", 1), keywords, fallible=True)


@spells(np.average, how=FUSED)
def _average(
    t: Tracer, a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = t.lift(a)
    if returned:
        raise Untraceable
    if weights is None:
        return _mean(t, a, axis, keepdims=keepdims)
    weights, axes = t.lift(weights), axes_of(a, axis)
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise Untraceable
        weights = reshaped(t, weights, tuple(n if dim in axes else 1 for dim, n in enumerate(a.shape)))
    dtype = np.result_type(a.dtype, weights.dtype, *[float] * (a.dtype.kind in "biu"))
    scale = weights.sum(axis, dtype, keepdims=keepdims)
    _forbid(t, scale == 0, "division", "Weights sum to zero, can't be normalized")
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale


@spells(np.cov, how=TILED)
def _cov(
    t: Tracer, m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None, *, dtype: Any = None
) -> Any:
    given = [t.lift(x) for x in (m, y) if x is not None]
    if any(x.ndim not in (1, 2) or (not rowvar and x.ndim == 2 and len(x) == 1) for x in given):
        raise Untraceable
    dtype = numeric(np.result_type(*(x.dtype for x in given), float) if dtype is None else dtype)
    parts: list[Any] = [cast(t, x[None] if x.ndim == 1 else x if rowvar else x.T, dtype) for x in given]
    variables = np.concatenate(parts) if y is not None else parts[0]
    freedom = variables.shape[1] - ((not bias) if ddof is None else ddof)
    if type(freedom) is not int or freedom <= 0 or dtype.kind not in "fc":
        raise Untraceable
    centred = variables - variables.mean(1, keepdims=True)
    return (centred @ centred.T.conj() * (1 / freedom)).squeeze()


@spells(np.corrcoef, how=TILED)
def _corrcoef(t: Tracer, x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = _cov(t, x, y, rowvar, dtype=dtype)
    if covariance.ndim == 0 or covariance.dtype.kind == "c":
        raise Untraceable
    deviations = np.sqrt(covariance.diagonal())
    return np.clip(covariance / deviations[:, None] / deviations, -1, 1)


def _without_nan(a: Any, replacement: float) -> Any:
    return np.where(np.isnan(a), replacement, a) if a.dtype.kind in "fc" else a


def _spell_replacing_nan(name: str, replacement: float, how: str) -> None:
    @spells(getattr(np, "nan" + name), how=how)
    def record(t: Tracer, a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
        a = t.lift(a)
        if name.startswith("arg") and a.dtype.kind in "fc":
            _forbid(t, np.isnan(a).all(axis), "value", "All-NaN slice encountered")
        return getattr(np, name)(_without_nan(a, replacement), axis, *args, **keywords)


_spell_replacing_nan("sum", 0, FUSED)
_spell_replacing_nan("prod", 1, FUSED)
_spell_replacing_nan("cumsum", 0, TILED)
_spell_replacing_nan("cumprod", 1, TILED)
_spell_replacing_nan("argmax", -np.inf, TILED)
_spell_replacing_nan("argmin", np.inf, TILED)


def _spell_nan_extremum(function: Any, ufunc: np.ufunc) -> None:
    @spells(function, how=FUSED)
    def record(t: Tracer, a: Any, axis: Any = None, *args: Any, **keywords: Any) -> Any:
        return reduce(t, ufunc, a, axis, None, *args, **keywords)


_spell_nan_extremum(np.nanmax, np.fmax)
_spell_nan_extremum(np.nanmin, np.fmin)


def _require_unset(t: Tracer, options: dict[str, Any]) -> None:
    """xarray passes `dtype=None`."""
    if options and (t.rules < Rules.BOUNDARY or list(options) != ["dtype"] or options["dtype"] is not None):
        raise Untraceable


@spells(np.nanmean, how=FUSED)
def _nanmean(t: Tracer, a: Any, axis: Any = None, *, keepdims: bool = False, **others: Any) -> Any:
    _require_unset(t, others)
    a = t.lift(a)
    if a.dtype == np.float16:  # NumPy sums in half precision here, unlike in `mean`
        raise Untraceable
    return _mean(t, a, axis, keepdims=keepdims, where=~np.isnan(a))


@spells(np.nanvar, how=FUSED)
def _nanvar(t: Tracer, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False, **others: Any) -> Any:
    _require_unset(t, others)
    a = t.lift(a)
    if a.dtype.kind not in "fc":
        return _var(t, a, axis, ddof=ddof, keepdims=keepdims)
    present = ~np.isnan(a)
    variance = _var(t, a, axis, ddof=ddof, keepdims=keepdims, where=present)
    return deliver(t, t.lift(np.where(_count(t, a, axis, keepdims, present) > ddof, variance, np.nan)), None)


@spells(np.nanstd, how=FUSED)
def _nanstd(t: Tracer, a: Any, axis: Any = None, **keywords: Any) -> Any:
    return np.sqrt(_nanvar(t, a, axis, **keywords))
