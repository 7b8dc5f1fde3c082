"""Complex arithmetic in C, by the formulas of NumPy's loops, which decide where infinities, NaN and zeros go.

C's own `*` and `/` treat infinities otherwise, and call the library for it. These functions only compute with the two
parts and select among numbers, so their loops vectorise.
"""

import math
from functools import cache

import numpy as np

from distexec.kernels.c_preamble import INLINE


def _functions(real: str, f: str, dtype: type[np.floating]) -> str:
    pair, fabs, inf = f"{real} _Complex", f"__builtin_fabs{f}", f"__builtin_inf{f}()"
    parts = f"const {real} a = __real__ z, b = __imag__ z"
    both = f"{parts}, c = __real__ w, d = __imag__ w"
    limit, bits = math.floor(math.log(np.finfo(dtype).max)), f"uint{np.finfo(dtype).bits}_t"
    return f"""{INLINE} {pair} complex_of{f}({real} a, {real} b) {{
    {pair} z;
    __real__ z = a, __imag__ z = b;
    return z;
}}
{INLINE} {real} blend{f}(_Bool first, {real} a, {real} b) {{
    union {{ {real} number; {bits} bits; }} x = {{a}}, y = {{b}};
    y.bits ^= (x.bits ^ y.bits) & -({bits})first;
    return y.number;
}}
/* By bits: across a branch, GCC would reuse comparisons of one operand, and then fail to vectorise their choice. */
{INLINE} {pair} complex_where{f}(_Bool first, {pair} z, {pair} w) {{
    {both};
    return complex_of{f}(blend{f}(first, a, c), blend{f}(first, b, d));
}}
{INLINE} {real} multiply_add{f}({real} a, {real} b, {real} c) {{  /* rounded once wherever NumPy's is */
#if defined __FMA__ || defined __ARM_FEATURE_FMA
    return __builtin_fma{f}(a, b, c);
#else
    return a * b + c;
#endif
}}
{INLINE} {pair} complex_multiply{f}({pair} z, {pair} w) {{
    {both};
    return complex_of{f}(multiply_add{f}(a, c, -(b * d)), multiply_add{f}(a, d, b * c));
}}
{INLINE} {pair} complex_divide{f}({pair} z, {pair} w) {{  /* Smith's method, which squares nothing */
    {both};
    const _Bool flat = {fabs}(c) >= {fabs}(d), zero = (c == 0) & (d == 0);
    const {real} longer = flat ? c : d, shorter = flat ? d : c, ratio = shorter / longer;
    /* Two sums: GCC 12 would contract a sum beside a difference, whatever its flags, and z / z would not be real. */
    const {real} x = (flat ? a : b) + (flat ? b : a) * ratio, y = (flat ? b : -a) + (flat ? -a : b) * ratio;
    const {real} scale = 1 / (longer + shorter * ratio);
    return complex_of{f}(zero ? a * {inf} : x * scale, zero ? b * {inf} : y * scale);
}}
{INLINE} {pair} complex_reciprocal{f}({pair} z) {{
    {parts};
    const _Bool flat = {fabs}(a) >= {fabs}(b);
    const {real} longer = flat ? a : b, shorter = flat ? b : a, ratio = shorter / longer;
    const {real} divisor = longer + shorter * ratio;
    return complex_of{f}((flat ? 1 : ratio) / divisor, -(flat ? ratio : 1) / divisor);
}}
{INLINE} {real} complex_absolute{f}({pair} z) {{
    const {real} a = {fabs}(__real__ z), b = {fabs}(__imag__ z), longer = a > b ? a : b, shorter = a > b ? b : a;
    const {real} ratio = shorter / (longer == 0 ? 1 : longer);
    const {real} length = __builtin_sqrt{f}(multiply_add{f}(ratio, ratio, 1)) * longer;
    return (a == {inf}) | (b == {inf}) ? {inf} : length;
}}
{INLINE} {pair} complex_exp{f}({pair} z) {{  /* in up to three factors, since a small sine can save a huge modulus */
    {parts}, huge = {math.exp(limit)!r};
    const {real} once = a > {limit} ? a - {limit} : a, twice = once > {limit} ? once - {limit} : once;
    const {real} first = a > {limit} ? huge : 1, second = once > {limit} ? huge : 1, rest = exp{f}(twice);
    const {real} x = exact_cos{f}(b) * first * second * rest, y = exact_sin{f}(b) * first * second * rest;
    const _Bool no_angle = !({fabs}(b) < {inf}) & ({fabs}(a) == {inf});
    const {real} zero = __builtin_copysign{f}(0, b);
    return complex_of{f}(no_angle ? rest : x, (b == 0) | (no_angle & (a < 0)) ? zero : y);
}}
"""


@cache
def definitions() -> str:
    """Only kernels that need them begin with these. Several of those may go to the compiler as one text."""
    functions = _functions("double", "", np.float64) + _functions("float", "f", np.float32)
    return f"#ifndef HAS_COMPLEX\n#define HAS_COMPLEX\n{functions}#endif\n"
