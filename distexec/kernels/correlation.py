"""A short filter along one axis, summed in SciPy's order, but on many elements at once."""

import ctypes
import math
from typing import NamedTuple

import numpy as np

from distexec.graph import Array
from distexec.kernels.library import Function, as_pointers

PADDINGS = {
    **{"reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge"},
    **{"wrap": "wrap", "grid-wrap": "wrap", "constant": "constant", "grid-constant": "constant"},
}
"""`np.pad`'s names for SciPy's modes."""

_SOURCE = """
/* A strip of the lines that lie side by side is copied, with its margins, so the result may be the operand. */
int kernel(array **arrays, int parity, double outside) {
    const REAL *given = arrays[0]->data;
    REAL *result = arrays[1]->data;
    const double *weights = arrays[2]->data;
    const long *sources = arrays[3]->data, *shape = arrays[0]->shape, length = shape[1], across = shape[2];
    const long taps = arrays[2]->shape[0], half = taps / 2, padded = length + taps - 1;
    const long before = sources[padded], most = across < 32 ? across : 32, room = padded * most + 32;
    double *strip = aligned_alloc(64, (2 * room + 7) / 8 * 64), *sums = strip + room;
    if (!strip) return 1;
    for (long n = 0; n < room; n++) strip[n] = 0;
    for (long line = 0; line < shape[0]; line++) for (long first = 0; first < across; first += most) {
        const long width = across - first < most ? across - first : most, origin = line * length * across + first;
        const long rows = width == across ? 1 : length, run = length * width / rows;
        for (long n = 0; n < rows; n++) for (long l = 0; l < run; l++)
            strip[(before + n) * width + l] = given[origin + n * across + l];
        for (long n = before ? 0 : length; n < padded; n += n == before - 1 ? length + 1 : 1)
            for (long l = 0; l < width; l++)
                strip[n * width + l] = sources[n] < 0 ? outside : strip[(before + sources[n]) * width + l];
        for (long at = 0; at < length * width; at += 32) {
            const double *x = strip + at;
            const long start = parity ? half : taps - 1;
            double sum[32];
            for (long l = 0; l < 32; l++) sum[l] = x[start * width + l] * weights[start];
            for (long tap = 0; tap < start; tap++) {
                const double *near = x + tap * width, *far = x + (taps - 1 - tap) * width, weight = weights[tap];
                if (parity > 0) for (long l = 0; l < 32; l++) sum[l] += (near[l] + far[l]) * weight;
                else if (parity) for (long l = 0; l < 32; l++) sum[l] += (near[l] - far[l]) * weight;
                else for (long l = 0; l < 32; l++) sum[l] += near[l] * weight;
            }
            for (long l = 0; l < 32; l++) sums[at + l] = sum[l];
        }
        for (long n = 0; n < rows; n++) for (long l = 0; l < run; l++)
            result[origin + n * across + l] = sums[n * width + l];
    }
    free(strip);
    return 0;
}
"""
SOURCES = {np.dtype(real): _SOURCE.replace("REAL", name) for real, name in (("f8", "double"), ("f4", "float"))}


class Pass(NamedTuple):
    """The arguments of `scipy.ndimage.correlate1d`."""

    weights: Array
    axis: int
    mode: str
    cval: float = 0.0
    origin: int = 0

    def suits(self, shape: tuple[int, ...]) -> bool:
        is_real = self.weights.dtype.kind in "biuf" and np.isrealobj(self.cval)
        return is_real and self.mode in PADDINGS and len(self.weights) <= shape[self.axis]


def compiled(dtype: np.dtype[np.generic]) -> Function | None:
    """`None` until the compiler, which this starts in the background, has built it."""
    from distexec.kernels.compiler import compiler  # a short program does not wait for this import

    return compiler().if_ready(SOURCES[dtype]) if dtype in SOURCES else None


def correlate(kernel: Function, given: Array, result: Array, how: Pass) -> None:
    """Both arrays are C-contiguous, and they are one or apart."""
    weights, length = np.array(how.weights, float), given.shape[how.axis]
    before = len(weights) // 2 + how.origin
    sources = np.pad(np.arange(1, length + 1), (before, len(weights) - 1 - before), PADDINGS[how.mode]) - 1  # type: ignore[call-overload]
    lines = given.reshape(math.prod(given.shape[: how.axis]), length, -1)
    if kernel(
        as_pointers([lines, result, weights, np.append(sources, before)]), _parity(weights), ctypes.c_double(how.cval)
    ):
        raise MemoryError("no memory for a filter's lines")


def _parity(weights: Array) -> int:
    """SciPy folds a filter that is even or odd to within rounding."""
    left, right = weights[: len(weights) // 2], weights[: len(weights) // 2 : -1]
    for sign in (1, -1) if len(weights) % 2 else ():
        if not (abs(left - sign * right) > np.finfo(float).eps).any():
            return sign
    return 0
