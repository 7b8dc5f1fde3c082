"""NumPy's draws of doubles from PCG64, in a loop that inlines the generator and does not branch on the sign.

Nearly every draw takes one word: some of its bits pick a layer of a ziggurat, and the rest are scaled by that layer's
width, if they are below its limit. Widths and limits are learnt by feeding chosen words to the installed NumPy's own C
function, which also makes every other draw.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from distexec.graph import Array
from distexec.kernels.compiler import compiler
from distexec.kernels.library import as_pointers


class Fields(NamedTuple):
    """Of a word."""

    layer_shift: int
    magnitude_shift: int
    magnitude_bits: int
    sign_mask: int
    rejects: int


FIELDS = {
    "uniform": Fields(0, 11, 53, 0, 0),
    "normal": Fields(0, 9, 52, 1 << 8, 1),
    "exponential": Fields(3, 11, 53, 0, 1),
}

_SOURCE = """
#define WIDE unsigned __int128
#define FACTOR ((WIDE)0x2360ed051fc65da4 << 64 | 0x4385df649fccf645)
#define STEP(s, increment) ((s) * FACTOR + (increment))
#define ROTATED(x, n) ((x) >> (n) | (x) << (-(n) & 63))
#define WORD(s) ROTATED((uint64_t)((s) >> 64) ^ (uint64_t)(s), (unsigned)((s) >> 122))

struct NAME_stream { WIDE state, increment; uint64_t first; long taken; };  /* with a first word, if none is taken */
struct NAME_bitgen { void *stream; uint64_t (*word)(void *); void *half; double (*real)(void *); void *raw; };

static uint64_t NAME_word(void *given) {
    struct NAME_stream *s = given;
    if (!s->taken++) return s->first;
    s->state = STEP(s->state, s->increment);
    return WORD(s->state);
}

static double NAME_real(void *given) { return (NAME_word(given) >> 11) * 0x1p-53; }

int kernel(double (*numpys)(void *), uint64_t *limits, double *widths, array **arrays, double offset, double scale) {
    struct NAME_stream s = {0, 1};
    struct NAME_bitgen bitgen = {&s, NAME_word, 0, NAME_real, 0};
    if (!arrays) {
        for (uint64_t layer = 0; layer < 256; layer++) {
            uint64_t low = 0, high = (uint64_t)1 << MAGNITUDE_BITS;
            while (low < high) {
                const uint64_t middle = (low + high) / 2;
                s.first = layer << LAYER_SHIFT | middle << MAGNITUDE_SHIFT, s.taken = 0, numpys(&bitgen);
                if (s.taken == 1) low = middle + 1; else high = middle;
            }
            s.first = layer << LAYER_SHIFT | (uint64_t)1 << MAGNITUDE_SHIFT, s.taken = 0;
            limits[layer] = low, widths[layer] = numpys(&bitgen);
        }
        return 0;
    }
    const array *lines = arrays[2];
    for (long row = 0, count = lines->shape[1]; row < lines->shape[0]; row++) {
        uint64_t *words = (uint64_t *)((char *)arrays[0]->data + row * arrays[0]->strides[0]);
        double *out = (double *)((char *)lines->data + row * lines->strides[0]);
        WIDE state = (WIDE)words[0] << 64 | words[1], factor = FACTOR, term = (WIDE)words[2] << 64 | words[3];
        const WIDE twice = STEP(term, term);
        s.increment = term;
        for (long skip = ((long *)arrays[1]->data)[row]; skip; skip >>= 1, term += term * factor, factor *= factor)
            if (skip & 1) state = state * factor + term;
        /* Each state comes from the last but one, so that two long multiplications are under way at once. */
        WIDE next = STEP(state, s.increment);
        for (long n = 0; n < count; n++) {
            const WIDE after = state * (FACTOR * FACTOR) + twice;
            state = next, next = after;
            const uint64_t word = WORD(state), layer = word >> LAYER_SHIFT & 255;
            const uint64_t magnitude = word >> MAGNITUDE_SHIFT & (((uint64_t)1 << MAGNITUDE_BITS) - 1);
            union { double real; uint64_t bits; } x = {(int64_t)magnitude * (REJECTS ? widths[layer] : 0x1p-53)};
            x.bits |= (word & SIGN_MASK) << 55;
            if (REJECTS && __builtin_expect(magnitude >= limits[layer], 0)) {
                s.state = state, s.first = word, s.taken = 0;
                x.real = numpys(&bitgen), state = s.state, next = STEP(state, s.increment);
            }
            out[n] = offset + scale * x.real;
        }
        words[0] = state >> 64, words[1] = state;
    }
    return 0;
}
"""

Fill = Callable[[Array, Array, Array, float, float], None]
"""Takes for each line the generator's state and increment in halves, which it moves on, and how many words to skip
first; the lines to fill; an offset; a scale."""

_lock = threading.Lock()


@cache
def source(family: str) -> str:
    text = _SOURCE.replace("NAME", family)
    for name, value in FIELDS[family]._asdict().items():
        text = text.replace(name.upper(), str(value))
    return text


def compiled(family: str) -> Fill | None:
    """`None` until the compiler, which this starts in the background, has built it."""
    with _lock:
        return _bound(family) if compiler().if_ready(source(family)) else None


@cache
def _bound(family: str) -> Fill | None:
    from numpy.random import _generator  # NumPy's manual has cffi open it for these functions

    numpys = getattr(ctypes.CDLL(_generator.__file__), f"random_standard_{family}", None)
    if numpys is None or (kernel := compiler().function(source(family))) is None:
        return None
    kernel.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_double] * 2  # type: ignore[attr-defined]
    limits, widths = (ctypes.c_uint64 * 256)(), (ctypes.c_double * 256)()
    kernel(numpys, limits, widths, None, 0, 0)

    def fill(states: Array, skips: Array, lines: Array, offset: float, scale: float) -> None:
        dense = lines if lines.strides[1] == lines.itemsize else np.empty(lines.shape)
        kernel(numpys, limits, widths, as_pointers([states, skips, dense]), offset, scale)
        if dense is not lines:
            lines[...] = dense

    return fill
