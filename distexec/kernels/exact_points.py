"""Maths functions that keep their ranges and exact points, in C that is also CUDA.

A library's vector functions are a few units in the last place off. That is harmless, except where it carries a cosine
past 1, or a logarithm below a whole number. These wrappers only select and add, so their loops still vectorise.
"""

import math
from decimal import Decimal

import numpy as np

WRAPPED = ("sin", "cos", "log10", "cbrt", "hypot")
"""Each has a wrapper `exact_<name>`, and `exact_<name>f` in single precision."""


def _wrappers(head: str, real: str, f: str, dtype: type[np.floating]) -> str:
    info = np.finfo(dtype)
    head, bits, digits, bias = f"{head} {real}", f"uint{info.bits}_t", info.nmant, info.maxexp - 1
    fabs, union = f"__builtin_fabs{f}", f"union {{ {real} number; {bits} bits; }}"
    tiny = f"0x1p{info.minexp}{f}"
    # Short enough for its product with any exponent to be exact.
    log2_head = round(math.log10(2) * 2 ** (digits - 11)) / 2 ** (digits - 11)
    log2_tail = float(Decimal(2).log10() - Decimal(log2_head))
    root_half = int(np.array(math.sqrt(0.5), dtype).view(f"u{info.bits // 8}"))
    spare = digits + 1 - math.ceil((digits + 1) / 3)
    return f"""{head} at_most_one{f}({real} y) {{  /* and 1 where it is within the library's error of that */
    return {fabs}(y) >= {float(1 - info.eps).hex()}{f} ? __builtin_copysign{f}(1, y) : y;
}}
{head} exact_sin{f}({real} x) {{ return at_most_one{f}(sin{f}(x)); }}
{head} exact_cos{f}({real} x) {{ return at_most_one{f}(cos{f}(x)); }}
{head} exact_log10{f}({real} x) {{  /* the library sees only a factor near 1, so its error is lost in the sum */
    {union} factor;
    factor.number = x < {tiny} ? x * 0x1p{digits}{f} : x;
    const {bits} biased = (factor.bits + ((({bits}){bias} << {digits}) - {root_half}U)) >> {digits};
    factor.bits -= (biased - {bias}) << {digits};
    const {real} exponent = ({real})(int32_t)biased - (x < {tiny} ? ({real}){bias + digits} : ({real}){bias});
    const {real} rest = log10{f}((x > 0) & (x < __builtin_inf{f}()) ? factor.number : x);
    return exponent * {log2_head!r}{f} + (exponent * {log2_tail!r}{f} + rest);
}}
{head} exact_cbrt{f}({real} x) {{  /* an exact root has only a third of the digits */
    const {real} y = cbrt{f}(x);
    {union} root;
    root.number = y;
    root.bits = (root.bits + (({bits})1 << {spare - 1})) >> {spare} << {spare};
    return (root.number * root.number * root.number == x) & ({fabs}(x) >= {tiny}) ? root.number : y;
}}
{head} exact_hypot{f}({real} x, {real} y) {{  /* never below the longer side, which it is if the other cannot count */
    const {real} a = {fabs}(x), b = {fabs}(y), longer = a > b ? a : b, shorter = a > b ? b : a, h = hypot{f}(x, y);
    return (longer > 0x1p27f * shorter) | (h < longer) ? longer : h;
}}
"""


def wrappers(head: str) -> str:
    """`head` is what precedes the type of an inline function."""
    return _wrappers(head, "double", "", np.float64) + _wrappers(head, "float", "f", np.float32)
