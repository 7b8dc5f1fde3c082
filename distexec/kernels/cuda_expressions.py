"""Where CUDA needs other expressions than C to give NumPy's results."""

from collections.abc import Sequence

import numpy as np

from distexec.graph import ArrayType, Op
from distexec.kernels import c_expressions, float_functions
from distexec.kernels.c_expressions import C_TYPES, DType
from distexec.kernels.exact_points import wrappers
from distexec.ops.elementwise import Cast, Elementwise

OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
"""For NVRTC and nvcc alike: no contraction into FMA, and subnormals as on the host."""

PREAMBLE = "\n".join(
    [
        "#define _Bool bool",
        *(
            f"#define int{bits}_t signed {name}\n#define uint{bits}_t unsigned {name}"
            for bits, name in {8: "char", 16: "short", 32: "int", 64: "long long"}.items()
        ),
        "#define __builtin_inf() __longlong_as_double(0x7ff0000000000000LL)",
        "#define __builtin_inff() __int_as_float(0x7f800000)",
        "#define __builtin_nan(tag) __longlong_as_double(0x7ff8000000000000LL)",
        "#define __builtin_copysign(a, b) copysign((double)(a), b)",
        "#define __builtin_copysignf copysignf",
        *(
            f"#define __builtin_{name}{suffix} {name}{suffix}"
            for name in ("sqrt", "fabs", "fma", "fmod", "floor", "ceil", "trunc", "rint")
            for suffix in ("", "f")
        ),
        wrappers("static __device__ inline"),
        float_functions.definitions("static __device__ inline"),
    ]
)
"""The names that the C expressions use. NVRTC has no headers."""

_WRAPPING = ("add", "subtract", "multiply", "negative", "square")
_COMPARING = ("maximum", "minimum", "absolute", "less", "less_equal", "greater", "greater_equal")
_EXACT_POINTS = {
    "power": (
        "{y} == 1 ? {x} : {y} == 0.5 && {x} > 0 ? sqrt{f}({x})"
        " : {x} == 2 && {y} == rint{f}({y}) && fabs{f}({y}) < 4096 ? ldexp{f}(1.0{f}, (int){y})"
        " : {x} == rint{f}({x}) && {y} == rint{f}({y}) && {y} >= 0 ? rint{f}({usual}) : {usual}"
    ),
    "exp2": "{x} == rint{f}({x}) && fabs{f}({x}) < 4096 ? ldexp{f}(1.0{f}, (int){x}) : {usual}",
    "log2": "{x} > 0 && {x} == ldexp{f}(1.0{f}, ilogb{f}({x})) ? logb{f}({x}) : {usual}",
    "hypot": "{usual} > 1 && rint{f}({usual}) * rint{f}({usual}) == {x} * {x} + {y} * {y} ? rint{f}({usual}) : {usual}",
}
"""CUDA's functions may be units off even where the result is a whole number, or a power of two."""
_UNKNOWN_ZERO = "(int)blockIdx.z"
"""Our grids have two dimensions. Mixed into a number, this keeps the compiler from knowing where that came from."""


def expression(op: Op, arguments: Sequence[str], first: DType) -> str:
    """To be assigned to a variable of the result's type. `first` is the dtype of the first argument."""
    text = _spelt(op, arguments, first)
    # ptxas negates 16 bits in 32, and if the result is widened at once, the lowest number does not wrap.
    is_short = op.result_types((ArrayType((), first),) * len(arguments))[0].dtype == np.int16
    return f"({text}) | {_UNKNOWN_ZERO}" if is_short else text  # not `^`, which a second one would undo


def _spelt(op: Op, arguments: Sequence[str], first: DType) -> str:
    if isinstance(op, Cast) and first.kind == "f" and op.dtype.kind in "iu":
        return _to_integer(arguments[0], op.dtype)
    if op.name in _EXACT_POINTS:
        usual, f = c_expressions.expression(op, arguments, first), "f" * (first == np.float32)
        return _EXACT_POINTS[op.name].format(x=arguments[0], y=arguments[-1], usual=usual, f=f)
    if not isinstance(op, Elementwise) or first.kind not in "iu":
        return c_expressions.expression(op, arguments, first)
    # There is no -fwrapv, so whatever may overflow is done unsigned.
    unsigned = "(uint64_t)" if first.itemsize == 8 else "(uint32_t)"
    if op.name in _WRAPPING:
        return c_expressions.expression(op, [unsigned + argument for argument in arguments], first)
    negated = f"({C_TYPES[first]})-{unsigned}{arguments[0]}"
    text = c_expressions.expression(op, arguments, first).replace(f"? -{arguments[0]} :", f"? {negated} :")
    # From Hopper on, ptxas fuses integer minima and maxima, and then drops an operand's negation. So it must see none.
    return text.replace(arguments[0], f"({arguments[0]} ^ {_UNKNOWN_ZERO})", 1) if op.name in _COMPARING else text


def _to_integer(x: str, dtype: DType) -> str:
    """As on x86, where what does not fit becomes the lowest integer and is then cut short. CUDA would saturate."""
    bits = 64 if dtype.itemsize == 8 or dtype == np.uint32 else 32
    signed = f"({x} >= -0x1p{bits - 1}f && {x} < 0x1p{bits - 1}f ? (int{bits}_t){x} : {_lowest(bits)})"
    return f"{x} >= 0x1p63f ? ({x} < 0x1p64f ? (uint64_t){x} : 0) : {signed}" if dtype == np.uint64 else signed


def _lowest(bits: int) -> str:
    return f"(int{bits}_t)(1ULL << {bits - 1})"


def identity(name: str, dtype: DType) -> str:
    """Where a reduction by this ufunc starts."""
    if name not in ("maximum", "minimum") or dtype.kind not in "iu":
        return c_expressions.identity(name, dtype)
    lowest = _lowest(8 * dtype.itemsize) if dtype.kind == "i" else "0"
    return f"({C_TYPES[dtype]}){'' if name == 'maximum' else '~'}{lowest}"
