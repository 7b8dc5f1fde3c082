"""The doubles of `np.random.rand` and `randn`: the Mersenne Twister and the polar method, a batch at a time.

Each stage is a loop of its own, so that all but the logarithm vectorise. That is the C library's, as NumPy's is.
"""

import ctypes

import numpy as np

from distexec.graph import Array
from distexec.kernels.compiler import compiler
from distexec.kernels.library import Function

SOURCE = """
#define BATCH 256
#define TWISTED(far, i, next) key[far] ^ ((key[i] & 0x80000000U) | (key[next] & 0x7fffffffU)) >> 1 \\
    ^ (-(key[next] & 1) & 0x9908b0dfU)

struct twister { uint32_t key[624]; int taken; };

static void twister_uniforms(struct twister *state, double *out, long count) {
    uint32_t *key = state->key, words[4 * BATCH];
    for (long done = 0, some; done < 2 * count; done += some, state->taken += some) {
        if (state->taken == 624) {
            for (int i = 0; i < 227; i++) key[i] = TWISTED(i + 397, i, i + 1);
            for (int i = 227; i < 623; i++) key[i] = TWISTED(i - 227, i, i + 1);
            key[623] = TWISTED(396, 623, 0), state->taken = 0;
        }
        const uint32_t *next = key + state->taken;
        some = 624 - state->taken < 2 * count - done ? 624 - state->taken : 2 * count - done;
        for (long i = 0; i < some; i++) {
            uint32_t y = next[i];
            y ^= y >> 11, y ^= y << 7 & 0x9d2c5680U, y ^= y << 15 & 0xefc60000U;
            words[done + i] = y ^ y >> 18;
        }
    }
    for (long i = 0; i < count; i++)
        out[i] = ((int32_t)(words[2 * i] >> 5) * 0x1p26 + (int32_t)(words[2 * i + 1] >> 6)) * 0x1p-53;
}

/* Normal draws come in pairs. No batch tries more points than are still wanted, so no word is taken in vain. */
int kernel(struct twister *state, double *out, long count, int is_normal, double offset, double scale) {
    double (*volatile logarithm)(double) = log, u[2 * BATCH], x[BATCH], y[BATCH], squares[BATCH], logs[BATCH];
    for (long some, made; count; count -= made, out += made) {
        twister_uniforms(state, u, made = some = count < 2 * BATCH ? count : 2 * BATCH);
        if (is_normal) {
            long inside = 0;
            for (long i = 0; i < some; i += 2) {
                const double a = 2 * u[i] - 1, b = 2 * u[i + 1] - 1, square = a * a + b * b;
                x[inside] = a, y[inside] = b, squares[inside] = square;
                inside += (square < 1) & (square != 0);
            }
            for (long i = 0; i < inside; i++) logs[i] = logarithm(squares[i]);
            for (long i = 0; i < inside; i++) {
                const double factor = __builtin_sqrt(-2 * logs[i] / squares[i]);
                u[2 * i] = factor * y[i], u[2 * i + 1] = factor * x[i];
            }
            made = 2 * inside;
        }
        for (long i = 0; i < made; i++) out[i] = offset + scale * u[i];
    }
    return 0;
}
"""


def compiled() -> Function | None:
    """`None` until the compiler, which this starts in the background, has built it."""
    return compiler().if_ready(SOURCE)


def fill(kernel: Function, bits: np.random.MT19937, line: Array, is_normal: bool, offset: float, scale: float) -> None:
    """The line is dense and, for normal draws, of an even length."""
    state, out = ctypes.c_void_p(bits.ctypes.state_address), ctypes.c_void_p(line.ctypes.data)
    with bits.lock:
        kernel(state, out, ctypes.c_long(len(line)), is_normal, ctypes.c_double(offset), ctypes.c_double(scale))
