"""SciPy's sums of exponentials and its normal distribution, which are not ufuncs. They fuse as their NumPy does."""

import math
from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.basics import FUSED, copy
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Public, Untraceable, spells
from distexec.trace.tracer import Tracer

_HOW = f"{FUSED}, if large"


def _real(x: Any) -> Any:
    if type(x) is not LazyArray or x.dtype.char not in "fd":
        raise Untraceable
    return x


@spells(Public("scipy.special", "logsumexp"), how=_HOW, when=large.has_large_operand)
def _logsumexp(t: Tracer, function: Any, /, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The largest terms are left out of the sum, so that a result near zero keeps its digits."""
    largest = _real(a).max(axis, keepdims=True)
    is_largest = a == largest
    ties = is_largest.sum(axis, a.dtype, keepdims=True)
    rest = np.where(is_largest, 0, np.exp(a - largest)).sum(axis, keepdims=True)
    result = np.log1p(rest / ties) + np.log(ties) + largest
    return result if keepdims else np.squeeze(result, axis)[()]


@spells(Public("scipy.special", "softmax"), how=_HOW, when=large.has_large_operand)
def _softmax(t: Tracer, function: Any, /, x: Any, axis: Any = None) -> Any:
    weights = np.exp(x - _real(x).max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@spells(Public("scipy.special", "log_softmax"), how=_HOW, when=large.has_large_operand)
def _log_softmax(t: Tracer, function: Any, /, x: Any, axis: Any = None) -> Any:
    largest = _real(x).max(axis, keepdims=True)
    shifted = x - np.where(np.isfinite(largest), largest, 0)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _is_of_the_normal(distribution: Any, /, *args: Any, **keywords: Any) -> bool:
    from scipy.stats import norm

    return distribution is norm and large.has_large_operand(*args, **keywords)


def _spell_normal(name: str) -> None:
    @spells(Public("scipy.stats", name, "rv_continuous"), how=f"{_HOW} and of `norm`", when=_is_of_the_normal)
    def record(t: Tracer, method: Any, /, x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        from scipy.special import ndtr

        if _real(x).dtype != np.float64 or not {type(loc), type(scale)} <= {int, float, np.float64} or not scale > 0:
            raise Untraceable
        z = (x - loc) / scale
        if name == "pdf":
            return copy(t, np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi) / scale, "C")
        return copy(t, ndtr(-z if name == "sf" else z), "C")


for _name in ("pdf", "cdf", "sf"):
    _spell_normal(_name)
