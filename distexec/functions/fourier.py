"""Fourier transforms. One over several axes is a pass along each, so every pass can be cut along the others."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distexec.functions.basics import FUSED
from distexec.functions.calls import OVER_OTHER_AXES, along, n_log_n
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer

_FROM_HALF_A_SPECTRUM = (np.fft.irfft, np.fft.hfft)
_TO_HALF_A_SPECTRUM = (np.fft.rfft, np.fft.ihfft)


def _transform(t: Tracer, function: Any, a: Any, n: Any, axis: int, norm: str | None) -> Any:
    axis = normalize_axis_index(axis, a.ndim)
    if n is None:
        n = 2 * (a.shape[axis] - 1) if function in _FROM_HALF_A_SPECTRUM else a.shape[axis]
    if (n := operator.index(n)) < 1:
        raise Untraceable
    length = n // 2 + 1 if function in _TO_HALF_A_SPECTRUM else n
    dtype = function(np.ones(2, a.dtype), norm=norm).dtype
    return along(t, function, a, axis, length, dtype, n_log_n("fft", n), n=n, norm=norm)


def _spell_one_axis(function: Any) -> None:
    @spells(function, how=OVER_OTHER_AXES)
    def record(t: Tracer, a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
        return _transform(t, function, t.lift(a), n, axis, norm)


for _function in (np.fft.fft, np.fft.ifft, *_FROM_HALF_A_SPECTRUM, *_TO_HALF_A_SPECTRUM):
    _spell_one_axis(_function)


def _spell_many_axes(name: str, suffix: str, default_axes: tuple[int, ...] | None) -> None:
    on_last, on_others = getattr(np.fft, name), getattr(np.fft, name.replace("r", ""))

    @spells(getattr(np.fft, name + suffix), how=OVER_OTHER_AXES)
    def record(t: Tracer, a: Any, s: Any = None, axes: Any = default_axes, norm: str | None = None) -> Any:
        a = t.lift(a)
        if s is not None and (axes is None or None in s):  # NumPy warns of these
            raise Untraceable
        axes = normalize_axis_tuple(range(a.ndim) if axes is None else tuple(axes), a.ndim)
        lengths = [None] * len(axes) if s is None else s
        passes = list(zip([on_others] * (len(axes) - 1) + [on_last], lengths, axes, strict=True))
        for function, n, axis in passes if on_last is np.fft.irfft else reversed(passes):
            a = _transform(t, function, a, n, axis, norm)
        return a


for _name in ("fft", "ifft", "rfft", "irfft"):
    _spell_many_axes(_name, "2", (-2, -1))
    _spell_many_axes(_name, "n", None)


def _spell_shift(function: Any, sign: int) -> None:
    @spells(function, how=FUSED)
    def record(t: Tracer, x: Any, axes: Any = None) -> Any:
        axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim)
        if not axes:
            raise Untraceable
        return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


_spell_shift(np.fft.fftshift, 1)
_spell_shift(np.fft.ifftshift, -1)
