"""NumPy's functions of two floats that are too long for one expression, in C that is also CUDA."""

import math

import numpy as np


def _functions(head: str, real: str, f: str, dtype: type[np.floating]) -> str:
    head, both = f"{head} {real}", f"{real} a, {real} b"
    fabs, copysign = f"__builtin_fabs{f}", f"__builtin_copysign{f}"
    return f"""{head} float_fmod{f}({both}) {{  /* the library finds the quotient bit by bit */
    const {real} whole = __builtin_trunc{f}(a / b), rest = __builtin_fma{f}(-whole, b, a);
    const _Bool is_exact = {fabs}(whole) < 0x1p{np.finfo(dtype).nmant}{f} && (a < 0 ? rest <= 0 : rest >= 0);
    return is_exact ? {copysign}(rest, a) : __builtin_fmod{f}(a, b);
}}
{head} float_remainder{f}({both}) {{
    if ((a > 0) & (a < b)) return a;
    const {real} rest = float_fmod{f}(a, b);
    return rest == 0 ? {copysign}(0, b) : (b < 0) != (rest < 0) ? rest + b : rest;
}}
{head} float_floor_divide{f}({both}) {{
    const {real} rest = float_fmod{f}(a, b), quotient = (a - rest) / b - (rest != 0 && (b < 0) != (rest < 0));
    const {real} whole = __builtin_floor{f}(quotient);
    return b == 0 ? a / b : quotient == 0 ? {copysign}(0, a / b) : whole + (quotient - whole > 0.5{f});
}}
{head} float_logaddexp{f}({both}) {{
    const {real} excess = log1p{f}(exp{f}(-{fabs}(a - b)));
    return (a > b ? a : b) + (a == b ? {math.log(2)}{f} : excess);
}}
"""


def definitions(head: str) -> str:
    """`head` is what precedes the type of an inline function."""
    return _functions(head, "double", "", np.float64) + _functions(head, "float", "f", np.float32)
