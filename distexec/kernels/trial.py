"""A small kernel that shows whether a compiler's arithmetic is NumPy's, bit for bit."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from distexec.kernels.library import Function

_EXPRESSIONS: dict[str, Callable[[Any, Any], Any]] = {
    "(x + y) - y": lambda x, y: (x + y) - y,
    "x * y + x": lambda x, y: x * y + x,
    "x / y": lambda x, y: x / y,
    "x / 3": lambda x, y: x / 3,
    "x / sqrt(y)": lambda x, y: x / np.sqrt(y),
    "x + 0": lambda x, y: x + 0,
    "x * 0": lambda x, y: x * 0,
    "x != x ? 1 : y": lambda x, y: np.where(np.isnan(x), 1, y),
    "!(x >= y)": lambda x, y: ~(x >= y),
}
"""Each is changed by one liberty: regrouping, fusing, reciprocals, or ignoring signed zeros and NaN."""
_ORDINARY = 23
_EDGES = 0.0, -0.0, np.inf, -np.inf, np.nan, 1e30, 1e-40, 1e-310, 1.0
_COUNT = (_ORDINARY + len(_EDGES)) ** 2


def _loop(real: str, sqrt: str) -> str:
    rows = "".join(f"    {real}s[{row * _COUNT} + i] = {text};\n" for row, text in enumerate(_EXPRESSIONS, 2))
    return f"""#pragma omp simd
for (long i = 0; i < {_COUNT}; i++) {{
    const {real} x = {real}s[i], y = {real}s[{_COUNT} + i];
{rows.replace("sqrt", sqrt)}}}
"""


SOURCE = f"""int kernel(double *doubles, float *floats) {{
{_loop("double", "__builtin_sqrt")}{_loop("float", "__builtin_sqrtf")}return 0;
}}
"""
"""Each array is a table: two rows of operands, then a row for each expression."""


def first_inexact(load: Callable[[], Function]) -> str | None:
    """The first expression that the compiled `SOURCE` gets wrong."""
    numbers = [*(np.arange(1, _ORDINARY + 1) / 7).tolist(), *_EDGES]
    with np.errstate(all="ignore"):
        operands = np.array(list(itertools.product(numbers, repeat=2))).T
        tables = [np.vstack([operands, np.zeros((len(_EXPRESSIONS), _COUNT))]).astype(dtype, "C") for dtype in "df"]
        with _keeping_modes():
            load()(*(ctypes.c_void_p(table.ctypes.data) for table in tables))
        for x, y, *rows in tables:
            for (text, function), found in zip(_EXPRESSIONS.items(), rows):
                expected = function(x, y).astype(x.dtype)
                is_same = (found == expected) & (np.signbit(found) == np.signbit(expected))
                if not (is_same | (np.isnan(found) & np.isnan(expected))).all():
                    return text
    return None


@contextmanager
def _keeping_modes() -> Iterator[None]:
    """Merely loading what was linked with `-ffast-math` makes the thread flush subnormal numbers to zero."""
    process, environment = ctypes.CDLL(None), ctypes.create_string_buffer(1024)
    process.fegetenv(environment)
    try:
        yield
    finally:
        process.fesetenv(environment)
