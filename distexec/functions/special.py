"""`scipy.special`'s functions of exponentials along an axis, which are not ufuncs. They fuse as their NumPy does."""

from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.basics import FUSED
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
