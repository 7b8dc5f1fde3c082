"""SciPy's convolutions with a few weights, as sums of shifted views. Those fuse as any stencil does."""

from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.basics import FUSED, cast, copy
from distexec.functions.separable import Options
from distexec.graph import Array, Shape
from distexec.kernels.correlation import PADDINGS
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Public, Untraceable, spells
from distexec.trace.tracer import Tracer

_MOST_TAPS = 27
_BOUNDARIES = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
_DOUBLE = np.dtype(np.float64)


def of_ndimage(t: Tracer, name: str, image: LazyArray, options: Options) -> Any:
    """That filter's result, with SciPy's bits, or `None` if it is not such a sum."""
    padding, filling = PADDINGS.get(options.get("mode", "reflect")), options.get("cval", 0.0)
    if image.dtype != _DOUBLE or padding is None or not options.keys() <= {"weights", "mode", "cval"}:
        return None
    if name == "laplace" and min(image.shape) > 1:
        return copy(t, _laplacian(image, padding, filling), "C")
    if name not in ("correlate", "convolve") or options["weights"].dtype.kind == "c":
        return None
    weights = np.array(options["weights"], _DOUBLE)
    weights = np.flip(weights) if name == "convolve" else weights
    taps = np.argwhere(abs(weights) > np.finfo(_DOUBLE).eps)  # SciPy skips the others
    if not 0 < len(taps) <= _MOST_TAPS or not all(n % 2 and n <= m for n, m in zip(weights.shape, image.shape)):
        return None
    padded = _padded(image, [(n // 2, n // 2) for n in weights.shape], padding, filling)
    return copy(t, _weighted_sum(padded, weights, taps), "C")


def _laplacian(image: Any, padding: str, filling: float) -> Any:
    padded, total = _padded(image, [(1, 1)] * image.ndim, padding, filling), None
    for step in np.eye(image.ndim, dtype=int):
        term = image * -2.0 + (_shifted(padded, 1 - step, image.shape) + _shifted(padded, 1 + step, image.shape))
        total = term if total is None else total + term
    return total


def _padded(image: Any, widths: list[tuple[int, int]], padding: Any, filling: Any) -> Any:
    return np.pad(image, widths, padding, **{"constant_values": filling} if padding == "constant" else {})


def _shifted(padded: Any, starts: Array, shape: Shape) -> Any:
    return padded[tuple(slice(start, start + extent) for start, extent in zip(starts.tolist(), shape))]


def _weighted_sum(padded: Any, weights: Array, taps: Array) -> Any:
    shape, total = tuple(extent - n + 1 for extent, n in zip(padded.shape, weights.shape)), 0
    for tap in taps:
        total = total + weights[tuple(tap)] * _shifted(padded, tap, shape)
    return total


def _spell_signal(name: str) -> None:
    @spells(Public("scipy.signal", name), how=f"{FUSED}, if large", when=large.has_large_operand)
    def record(
        t: Tracer, _: Any, /, in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
    ) -> Any:
        image, given = t.lift(in1), t.lift(in2)
        is_usual = mode in ("full", "same", "valid") and boundary in _BOUNDARIES and type(fillvalue) in (int, float)
        is_small = given.size <= _MOST_TAPS and all(n % 2 and n <= m for n, m in zip(given.shape, image.shape))
        dtype = np.promote_types(image.dtype, given.dtype)
        if not is_usual or not is_small or (image.ndim, given.ndim) != (2, 2) or dtype.char not in "ilfd":
            raise Untraceable
        if dtype.kind == "i" and type(fillvalue) is float:
            raise Untraceable
        weights = np.array(given, dtype)
        weights = np.flip(weights) if name == "convolve2d" else weights
        widths = [{"full": n - 1, "same": n // 2, "valid": 0}[mode] for n in weights.shape]
        padded = _padded(cast(t, image, dtype), [(n, n) for n in widths], _BOUNDARIES[boundary], fillvalue)
        return copy(t, _weighted_sum(padded, weights, np.array([*np.ndindex(weights.shape)])), "C")


_spell_signal("convolve2d")
_spell_signal("correlate2d")
