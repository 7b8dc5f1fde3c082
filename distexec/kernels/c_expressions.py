"""NumPy's elementwise operations in C, with NumPy's results: wrapping, flooring, NaN and signed zeros."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distexec.graph import Op
from distexec.kernels.exact_points import WRAPPED
from distexec.ops.elementwise import Cast, Complex, Elementwise, Imaginary, Where
from distexec.ops.picking import Pick
from distexec.ops.reduction import ArgReduce, Reduce

DType = np.dtype[Any]

C_TYPES: dict[DType, str] = {
    np.dtype(bool): "uint8_t",
    np.dtype("f4"): "float",
    np.dtype("f8"): "double",
    **{np.dtype(f"{sign}int{bits}"): f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    np.dtype("c8"): "float _Complex",
    np.dtype("c16"): "double _Complex",
}
REAL_DTYPES = frozenset(dtype for dtype in C_TYPES if dtype.kind != "c")

MATH_FUNCTIONS = {
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt", "hypot")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{"power": "pow", "erf": "erf", "erfc": "erfc"},
}
"""From the ufunc's name to the C library's."""
BINARY = ("pow", "atan2", "hypot")

_MAXIMUM, _MINIMUM = "(({a} > {b}) | ({a} != {a})) ? {a} : {b}", "(({a} < {b}) | ({a} != {a})) ? {a} : {b}"
_SHIFT_FITS = "(uint64_t){b} < 8 * sizeof {a}"

# For each ufunc, by the kinds of operand dtype. `{f}` is the suffix of single precision functions.
_TEMPLATES: dict[str, dict[str, str]] = {
    "add": {"b": "{a} | {b}", "iuf": "{a} + {b}"},
    "subtract": {"iuf": "{a} - {b}"},
    "multiply": {"b": "{a} & {b}", "iuf": "{a} * {b}"},
    "divide": {"f": "{a} / {b}"},
    "floor_divide": {
        "u": "{b} ? {a} / {b} : 0",
        "i": "{b} == 0 ? 0 : {b} == -1 ? -{a} : {a} / {b} - ({a} % {b} != 0 && ({a} < 0) != ({b} < 0))",
        "f": "float_floor_divide{f}({a}, {b})",
    },
    "remainder": {
        "u": "{b} ? {a} % {b} : 0",
        "i": "{a} >= 0 && {a} < {b} ? {a} : {b} == 0 || {b} == -1 ? 0"
        " : {a} % {b} + ({a} % {b} != 0 && ({a} < 0) != ({b} < 0) ? {b} : 0)",
        "f": "float_remainder{f}({a}, {b})",
    },
    "fmod": {"f": "float_fmod{f}({a}, {b})"},
    "logaddexp": {"f": "float_logaddexp{f}({a}, {b})"},
    "heaviside": {"f": "{a} > 0 ? 1 : {a} < 0 ? 0 : {a} == 0 ? {b} : {a}"},
    "negative": {"iuf": "-{a}"},
    "positive": {"iuf": "{a}"},
    "conjugate": {"iuf": "{a}"},
    "absolute": {"bu": "{a}", "i": "{a} < 0 ? -{a} : {a}", "f": "__builtin_fabs{f}({a})"},
    "sign": {"u": "{a} > 0", "i": "({a} > 0) - ({a} < 0)", "f": "{a} > 0 ? 1 : {a} < 0 ? -1 : {a} == 0 ? 0 : {a}"},
    "square": {"iuf": "{a} * {a}"},
    "reciprocal": {"f": "1 / {a}"},
    "maximum": {"b": "{a} | {b}", "iu": "{a} > {b} ? {a} : {b}", "f": _MAXIMUM},
    "minimum": {"b": "{a} & {b}", "iu": "{a} < {b} ? {a} : {b}", "f": _MINIMUM},
    "fmax": {"f": "(({a} > {b}) | ({b} != {b})) ? {a} : {b}"},
    "fmin": {"f": "(({a} < {b}) | ({b} != {b})) ? {a} : {b}"},
    "isnan": {"biu": "0", "f": "{a} != {a}"},
    "isinf": {"biu": "0", "f": "__builtin_fabs{f}({a}) == __builtin_inf{f}()"},
    "isfinite": {"biu": "1", "f": "__builtin_fabs{f}({a}) < __builtin_inf{f}()"},
    "signbit": {"f": "__builtin_copysign{f}(1, {a}) < 0"},
    "copysign": {"f": "__builtin_copysign{f}({a}, {b})"},
    "logical_and": {"biuf": "({a} != 0) & ({b} != 0)"},
    "logical_or": {"biuf": "({a} != 0) | ({b} != 0)"},
    "logical_xor": {"biuf": "({a} != 0) ^ ({b} != 0)"},
    "logical_not": {"biuf": "{a} == 0"},
    "bitwise_and": {"biu": "{a} & {b}"},
    "bitwise_or": {"biu": "{a} | {b}"},
    "bitwise_xor": {"biu": "{a} ^ {b}"},
    "invert": {"b": "!{a}", "iu": "~{a}"},
    "left_shift": {"iu": _SHIFT_FITS + " ? (uint64_t){a} << {b} : 0"},
    "right_shift": {"u": _SHIFT_FITS + " ? {a} >> {b} : 0", "i": _SHIFT_FITS + " ? {a} >> {b} : -({a} < 0)"},
    **{name: {"f": f"{{a}} * (180.0{{f}} / {math.pi}{{f}})"} for name in ("degrees", "rad2deg")},
    **{name: {"f": f"{{a}} * ({math.pi}{{f}} / 180.0{{f}})"} for name in ("radians", "deg2rad")},
    "expit": {"f": "1 / (1 + exp{f}(-{a}))"},
    **{name: {"f": f"__builtin_{name}{{f}}({{a}})"} for name in ("sqrt", "fabs", "floor", "ceil", "trunc", "rint")},
    **{
        name: {"biuf": f"{{a}} {sign} {{b}}"}
        for name, sign in zip(
            ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"), ("<", "<=", ">", ">=", "==", "!=")
        )
    },
    **{
        name: {"f": "exact_" * (name in WRAPPED) + function + ("{f}({a}, {b})" if function in BINARY else "{f}({a})")}
        for name, function in MATH_FUNCTIONS.items()
    },
}

_COMPLEX_TEMPLATES = {
    **{name: _TEMPLATES[name]["iuf"] for name in ("add", "subtract", "negative", "positive")},
    **{name: _TEMPLATES[name]["biuf"] for name in ("equal", "not_equal")},
    **{name: f"complex_{name}{{f}}({{a}}, {{b}})" for name in ("multiply", "divide")},
    **{name: f"complex_{name}{{f}}({{a}})" for name in ("reciprocal", "absolute", "exp")},
    "square": "complex_multiply{f}({a}, {a})",
    "conjugate": "complex_of{f}(__real__ {a}, -__imag__ {a})",
    **{
        name: join.join(f"({_TEMPLATES[name]['f']})".replace("{a}", f"__{part}__ {{a}}") for part in ("real", "imag"))
        for name, join in (("isnan", " | "), ("isinf", " | "), ("isfinite", " & "))
    },
}

_IDENTITIES = {
    **dict.fromkeys(("add", "logical_or", "logical_xor", "bitwise_or", "bitwise_xor"), "0"),
    **dict.fromkeys(("multiply", "logical_and"), "1"),
    **dict.fromkeys(("fmax", "fmin"), '__builtin_nan("")'),
}


def _template(ufunc: np.ufunc, dtype: DType) -> str | None:
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc and name not in ("erf", "erfc", "expit"):
        return None  # another library's function of the same name
    if dtype.kind == "c":
        return _COMPLEX_TEMPLATES.get(name)
    return next((text for kinds, text in _TEMPLATES.get(name, {}).items() if dtype.kind in kinds), None)


def is_expressible(op: Op, operands: Sequence[DType], result: DType) -> bool:
    if any(dtype not in C_TYPES for dtype in (*operands, result)):
        return False
    if isinstance(op, (Reduce, ArgReduce)) and operands[0].kind == "c":
        return isinstance(op, Reduce) and op.ufunc is np.add
    if isinstance(op, Elementwise):
        return len(set(operands)) == 1 and _template(op.ufunc, operands[0]) is not None
    if isinstance(op, Reduce):
        return _template(op.ufunc, result) is not None and op.ufunc.__name__ in (*_IDENTITIES, "maximum", "minimum")
    return isinstance(op, (Cast, Where, Imaginary, Complex, Pick, ArgReduce))


def apply_ufunc(ufunc: np.ufunc, dtype: DType, a: str, b: str = "") -> str:
    template = _template(ufunc, dtype)
    assert template is not None
    return template.format(a=a, b=b, f=suffix(dtype))


def suffix(dtype: DType) -> str:
    """Of the C functions for this dtype."""
    return "f" if dtype in (np.float32, np.complex64) else ""


def expression(op: Op, arguments: Sequence[str], first: DType) -> str:
    """To be assigned to a variable of the result's type. `first` is the dtype of the first argument."""
    if isinstance(op, Elementwise):
        return apply_ufunc(op.ufunc, first, *arguments)
    if isinstance(op, Imaginary):
        return f"__imag__ {arguments[0]}"
    if isinstance(op, Complex):
        return f"complex_of{suffix(first)}({', '.join(arguments)})"
    if isinstance(op, Cast):
        if op.dtype.kind == "c" and first.kind != "c":
            return f"complex_of{suffix(op.dtype)}({expression(Cast(np.finfo(op.dtype).dtype), arguments, first)}, 0)"
        if first.kind == "b" and op.dtype.kind == "f":  # a selection vectorises where a conversion would not
            return f"{arguments[0]} ? ({C_TYPES[op.dtype]})1 : ({C_TYPES[op.dtype]})0"
        through_integer = first.kind in "fc" and op.dtype.kind in "iu" and op.dtype.itemsize < 4
        return f"(int32_t){arguments[0]}" if through_integer else arguments[0]
    return "{} ? {} : {}".format(*arguments)


def identity(name: str, dtype: DType) -> str:
    """Where a reduction by this ufunc starts."""
    if name in _IDENTITIES:
        return _IDENTITIES[name]
    lowest = name == "maximum"
    if dtype.kind == "f":
        return "-__builtin_inf()" if lowest else "__builtin_inf()"
    if dtype.kind == "b" or (dtype.kind == "u" and lowest):
        return "0" if lowest else "1"
    return C_TYPES[dtype].upper().removesuffix("T") + ("MIN" if lowest else "MAX")


def variable_type(dtype: DType) -> str:
    return "_Bool" if dtype.kind == "b" else C_TYPES[dtype]
