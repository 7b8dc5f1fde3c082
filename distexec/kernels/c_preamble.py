"""What every kernel's C begins with: the arrays' layout, and the functions that this host can vectorise."""

import ctypes
import math
from functools import cache

import numpy as np

from distexec.kernels import float_functions
from distexec.kernels.c_expressions import BINARY, MATH_FUNCTIONS
from distexec.kernels.exact_points import wrappers

INLINE = "static inline __attribute__((always_inline))"
_LN2_TAIL = 2.3190468138462996e-17
"""What `math.log(2)` lacks of the true value."""
_STRIDE_CHECK = """static __attribute__((noinline, unused)) int have_other_strides(array **arrays, const long *at) {
    while (*at >= 0 && (arrays[*at]->shape[at[1]] <= 1 || arrays[*at]->strides[at[1]] == at[2])) at += 3;
    return *at >= 0;
}"""


@cache
def vector_functions() -> frozenset[str]:
    """The functions of which the C library has vector versions."""
    try:
        library = ctypes.CDLL("libmvec.so.1")
    except OSError:
        return frozenset()
    prefixes = [prefix + operands for prefix in ("_ZGVdN4", "_ZGVnN2") for operands in ("v_", "vv_")]
    return frozenset(name for name in MATH_FUNCTIONS.values() if any(hasattr(library, p + name) for p in prefixes))


def _inline_exp(real: str, f: str, dtype: type[np.floating], degree: int) -> str:
    """`exp(x) = 2**k * exp(r)` with `|r| <= ln(2) / 2`, where a short Taylor series is exact to rounding.

    A call to the library's vector version spills every register, and turns scalar for arguments that underflow.
    """
    info, bits = np.finfo(dtype), f"uint{np.finfo(dtype).bits}_t"
    ln2, bias = float(dtype(math.log(2))), info.maxexp - 1
    low, high = math.floor((info.minexp - info.nmant - 1) * ln2), math.ceil(info.maxexp * ln2)
    series = "\n".join(f"    p = __builtin_fma{f}(p, r, {1 / math.factorial(n)!r});" for n in reversed(range(degree)))
    return f"""{INLINE} {real} inline_exp{f}({real} given) {{
    const {real} x = given > {high} ? {high} : given, rounder = 0x1.8p{info.nmant};
    union {{ {real} number; {bits} bits; }} shifted, zero, a, b;
    shifted.number = __builtin_fma{f}(x, {1 / math.log(2)!r}, rounder), zero.number = rounder;
    const {real} k = shifted.number - rounder;
    const {real} r = __builtin_fma{f}(k, {ln2 - math.log(2) - _LN2_TAIL!r}, __builtin_fma{f}(k, {-ln2!r}, x));
    {real} p = {1 / math.factorial(degree)!r};
{series}
    const {bits} exponents = shifted.bits - zero.bits + {2 * bias};  /* in two factors, which reach the subnormals */
    a.bits = exponents / 2 << {info.nmant}, b.bits = (exponents - exponents / 2) << {info.nmant};
    return given < {low} ? 0 : p * a.number * b.number;
}}
#define exp{f} inline_exp{f}"""


@cache
def preamble() -> str:
    lines = [
        "#include <stddef.h>\n#include <stdint.h>\nvoid *aligned_alloc(size_t, size_t); void free(void *);",
        # The fields of PyArrayObject, whose places every compiled extension of NumPy relies on.
        f"typedef struct {{ char head[{object.__basicsize__}]; void *data; int ndim; long *shape, *strides; }} array;",
        _STRIDE_CHECK,
    ]
    for name in MATH_FUNCTIONS.values():
        attributes = 'const, nothrow, simd("notinbranch")' if name in vector_functions() else "const, nothrow"
        for real, suffix in (("double", ""), ("float", "f")):
            operands = ", ".join([real] * (2 if name in BINARY else 1))
            lines.append(f"__attribute__(({attributes})) {real} {name}{suffix}({operands});")
    lines.append("#if defined __FMA__ || defined __ARM_FEATURE_FMA")
    lines += [_inline_exp("double", "", np.float64, 13), _inline_exp("float", "f", np.float32, 7), "#endif"]
    return "\n".join([*lines, wrappers(INLINE), float_functions.definitions(INLINE)]) + "\n"
