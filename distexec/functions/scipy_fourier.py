"""`scipy.fft`. A stack is cut between its members. A single array takes a pass along each axis, as in `fourier`."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distexec.functions import large
from distexec.functions.basics import copy
from distexec.functions.calls import OVER_OTHER_AXES, Result, along, beside, call, n_log_n
from distexec.graph import Work
from distexec.trace.registry import Public, Untraceable, spells
from distexec.trace.tracer import Tracer

_MODULE, _HOW = "scipy.fft", f"{OVER_OTHER_AXES}, if large"
_FEWEST_IN_A_STACK = 32


def _transform(t: Tracer, name: str, x: Any, lengths: Any, axes: tuple[int, ...], options: dict[str, Any]) -> Any:
    """`name` is that of the transform along the last of the axes."""
    x, others = t.lift(x), name.replace("r", "")
    options = {key: value for key, value in options.items() if key not in ("overwrite_x", "workers")}
    if x.dtype.char not in "fdFD" and not x.flags.c_contiguous:  # SciPy works in its converted copy, in that order
        raise Untraceable
    passes, shape = [], list(x.shape)
    for kind, n, axis in zip([others] * (len(axes) - 1) + [name], lengths or [None] * len(axes), axes, strict=True):
        n = operator.index(n) if n is not None else 2 * (shape[axis] - 1) if kind == "irfft" else shape[axis]
        if n < 2:
            raise Untraceable
        shape[axis] = n // 2 + 1 if kind == "rfft" else n
        passes.append((Public(_MODULE, kind), n, axis))
    if len(axes) > 1 and x.size >= _FEWEST_IN_A_STACK * math.prod(x.shape[axis] for axis in axes):
        whole, loops, s = Public(_MODULE, name + "n"), beside(x.ndim, *axes), tuple(n for _, n, _ in passes)
        result = Result(tuple(shape), whole(np.ones(2, x.dtype), **options).dtype, loops)
        cost = Work("fft", n_log_n("fft", math.prod(s)).amount / 2)
        return call(t, whole, [(x, loops)], [result], cost, options | {"s": s, "axes": axes})[0]
    starts_real = name in ("fft", "ifft", "rfft") and x.dtype.kind != "c"
    for function, n, axis in passes[-1:] + passes[:-1] if starts_real else passes:  # in SciPy's order
        dtype = function(np.ones(2, x.dtype), **options).dtype
        x = along(t, _quickest(function, x.dtype), x, axis, shape[axis], dtype, n_log_n("fft", n), n=n, **options)
    return copy(t, x, "C")


def _quickest(function: Public, dtype: np.dtype[Any]) -> Any:
    """NumPy has the same pocketfft, and can write into place. It lacks SciPy's ways with other dtypes."""
    is_alike = "fft" in function.name and dtype == (np.float64 if function.name == "rfft" else np.complex128)
    return getattr(np.fft, function.name) if is_alike else function


def _are_plain(workers: Any) -> bool:
    return workers is None or workers == -1 or operator.index(workers) > 0


def _bound(names: tuple[str, ...], args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    given = dict(**dict(zip(names, args[: len(names) + 1], strict=len(args) > len(names))), **keywords)
    if "x" not in given or given.pop("plan", None) is not None or not _are_plain(given.get("workers")):
        raise Untraceable
    return given


def _spell(name: str, suffix: str) -> None:
    typed, (length, axes) = ("type",) * ("fft" not in name), ("s", "axes") if suffix else ("n", "axis")
    parameters = ("x", *typed, length, axes, "norm", "overwrite_x", "workers")

    @spells(Public(_MODULE, name + suffix), how=_HOW, when=large.has_large_operand)
    def record(t: Tracer, _: Any, /, *args: Any, **keywords: Any) -> Any:
        options = _bound(parameters, args, keywords)
        x, lengths = t.lift(options.pop("x")), options.pop(length, None)
        chosen = options.pop(axes, {"": -1, "2": (-2, -1), "n": None}[suffix])
        if not suffix:
            lengths, chosen = [lengths], [chosen]
        elif lengths is not None and (not len(lengths := tuple(lengths)) or None in lengths):
            raise Untraceable
        chosen = range(-len(lengths or x.shape), 0) if chosen is None else tuple(chosen)
        return _transform(t, name, x, lengths, normalize_axis_tuple(chosen, x.ndim), options)


for _name in ("fft", "ifft", "rfft", "irfft", "dct", "idct", "dst", "idst"):
    for _suffix in ("", "2", "n") if "fft" in _name else ("", "n"):
        _spell(_name, _suffix)


@spells(Public("scipy.signal", "fftconvolve"), how=_HOW, when=large.has_large_operand)
def _fftconvolve(t: Tracer, _: Any, /, in1: Any, in2: Any, mode: str = "full") -> Any:
    from scipy.fft import next_fast_len

    a, b = t.lift(in1), t.lift(in2)
    pairs, axes = list(zip(a.shape, b.shape, strict=True)), tuple(range(a.ndim))
    is_usual = a.dtype == b.dtype == np.float64 and a.ndim > 1 and all(1 < m <= n for n, m in pairs)
    if not is_usual or mode not in ("full", "same", "valid"):
        raise Untraceable
    lengths = [next_fast_len(n + m - 1, real=True) for n, m in pairs]
    full = np.fft.irfftn(np.fft.rfftn(a, lengths, axes) * np.fft.rfftn(b, lengths, axes), lengths, axes)
    kept = [{"full": n + m - 1, "same": n, "valid": n - m + 1}[mode] for n, m in pairs]
    starts = [(n + m - 1 - extent) // 2 for (n, m), extent in zip(pairs, kept)]
    return copy(t, t.lift(full[tuple(slice(start, start + extent) for start, extent in zip(starts, kept))]), "C")
