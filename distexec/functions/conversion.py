"""`np.array` and its kin, which would otherwise ask a lazy array for its values."""

from typing import Any

import numpy as np

from distexec.functions.basics import FUSED, cast, numeric
from distexec.functions.basics import copy as copy_of
from distexec.functions.scalars import as_element
from distexec.trace.lazy import LazyArray, is_traceable
from distexec.trace.probe import flags_of
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

_NESTS = frozenset({list, tuple})
_ALWAYS_COPIED = frozenset({*_NESTS, range, int, float, complex, bool})


def _holds_lazy(x: Any) -> bool:
    if type(x) not in _NESTS:
        return type(x) is LazyArray
    kinds = set(map(type, x))  # a long list of numbers is checked at C's speed
    return LazyArray in kinds or (not kinds.isdisjoint(_NESTS) and any(map(_holds_lazy, x)))


def _stacked(t: Tracer, x: Any, dtype: Any) -> Any:
    if type(x) in _NESTS and _holds_lazy(x):
        return np.stack([_stacked(t, item, dtype) for item in x])
    if type(x) is not LazyArray:
        return t.lift(np.array([x], dtype)[0, ...])  # converted as an element of a list is
    if dtype is None:
        return x
    dtype = numeric(dtype)
    if t.rules < Rules.BOUNDARY and x.is_scalar and x.dtype.kind in "fc" and dtype.kind in "iu":
        raise Untraceable  # NumPy raises if it is NaN
    return cast(t, as_element(t, x, dtype), dtype)


def _convert(t: Tracer, x: Any, dtype: Any, order: Any, copy: bool | None, ndmin: int) -> Any:
    if order not in (None, "K", "C", "F"):
        raise Untraceable
    if type(x) is not LazyArray:
        if copy is False:
            raise Untraceable
        x, order = _stacked(t, x, dtype), "F" if order == "F" else "C"
    dtype, flags = x.dtype if dtype is None else numeric(dtype), flags_of(x.shape, x.element_strides)
    if copy or x.is_scalar or dtype != x.dtype or (order in ("C", "F") and not flags[order]):
        if copy is False:
            raise Untraceable
        x = copy_of(t, cast(t, x, dtype), order or "K")
    return x[(None,) * (ndmin - x.ndim)] if x.ndim < ndmin else x


def _spell_conversion(function: Any, **defaults: Any) -> None:
    @spells(function, how=FUSED, creates=True)
    def record(t: Tracer, x: Any, /, dtype: Any = None, *args: Any, **keywords: Any) -> Any:
        if _holds_lazy(x):
            function(np.zeros(1), None, *args, **keywords)  # rejects what this function does not take
            return _convert(t, x, dtype, **{**defaults, **dict(zip(["order"], args)), **keywords})
        # Never left to the fallback, which would adopt memory that `x` may only have lent.
        array = function(x, dtype, *args, **keywords)
        is_fresh = type(x) in _ALWAYS_COPIED or (type(x) is np.ndarray and not np.may_share_memory(x, array))
        return t.adopt(array) if is_fresh and is_traceable(array) else array


_spell_conversion(np.array, order=None, copy=True, ndmin=0)
_spell_conversion(np.asarray, order=None, copy=None, ndmin=0)
_spell_conversion(np.asanyarray, order=None, copy=None, ndmin=0)
_spell_conversion(np.ascontiguousarray, order="C", copy=None, ndmin=1)
_spell_conversion(np.asfortranarray, order="F", copy=None, ndmin=1)
