"""Storing a computed scalar as an element. Unlike a cast, that raises if it does not fit a signed integer."""

import warnings
from functools import cache
from typing import Any

import numpy as np

from distexec.functions.basics import DType
from distexec.functions.calls import Result, call
from distexec.graph import Array, Work
from distexec.trace.lazy import LazyArray
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer


def _store(scalar: Array, dtype: str) -> Array:
    element = np.empty((), dtype)
    element[()] = scalar.real[()]  # NumPy drops an imaginary part too, but would warn of it on some rank
    return element


@cache
def _can_fail(source: DType, target: DType) -> bool:
    """NumPy is asked, with the values that fit least."""
    if source.kind == "b" or target.kind not in "iu":
        return False
    extremes: list[Any] = [np.iinfo(source).min, np.iinfo(source).max] if source.kind in "iu" else [np.nan, np.inf]
    try:
        with warnings.catch_warnings(action="ignore"):
            for extreme in extremes:
                _store(np.array(extreme, source), target.name)
    except (OverflowError, ValueError):
        return True
    return False


def as_element(t: Tracer, x: Any, dtype: DType) -> Any:
    """A lazy scalar that may not fit is converted by a step that raises when its segment runs. Else it is `x`."""
    if type(x) is not LazyArray or not x.is_scalar or t.rules < Rules.BOUNDARY or not _can_fail(x.dtype, dtype):
        return x
    result, cost = Result((), dtype, ()), Work("sequential", 1)
    return call(t, _store, [(x, ())], [result], cost, {"dtype": dtype.name}, fallible=True)[0]
