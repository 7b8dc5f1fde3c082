"""The kernels' maths functions keep their ranges and exact points, whichever vector versions the library has."""

import functools
import platform

import numpy as np
import pytest
import scipy.special
from test_c_kernels import assert_identical, only_c  # noqa: F401

from distexec import jit
from distexec.kernels import compiler as compiling

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

_NARROWER = ["-mno-avx512f", "-mno-avx"] if platform.machine() == "x86_64" else []
DTYPES = ["f8", pytest.param("f4", marks=pytest.mark.slow)]
RANGES = {
    **dict.fromkeys((np.sin, np.cos, np.tanh, scipy.special.erf), (-1, 1)),
    **dict.fromkeys((np.arcsin, np.arctan), (-np.pi / 2, np.pi / 2)),
    **{np.arccos: (0, np.pi), np.cosh: (1, np.inf), np.arccosh: (0, np.inf), np.expm1: (-1, np.inf)},
    **{np.exp: (0, np.inf), np.exp2: (0, np.inf), scipy.special.erfc: (0, 2), scipy.special.expit: (0, 1)},
}


def exact_points(dtype):
    """For each function, rows of operands at which NumPy's result is the one that a program may rely on."""
    info, whole, tiny = np.finfo(dtype), np.arange(-200.0, 201), [0, -0.0, 1e-30, -1e-30]
    exponents, decades = np.arange(info.minexp - info.nmant, info.maxexp), int(np.log10(info.max))
    m, n = np.indices((30, 30)).reshape(2, -1)
    saturated = [0, 1e4, -1e4, np.inf, -np.inf]
    single = {
        **dict.fromkeys((np.tan, np.sinh, np.arcsinh, np.arctanh, np.log1p), tiny),
        **dict.fromkeys((np.exp, np.expm1, np.cosh, np.tanh), tiny + saturated),
        **dict.fromkeys((scipy.special.erf, scipy.special.erfc, scipy.special.expit), saturated),
        np.sin: [*tiny, *(whole + 0.5) * np.pi],
        np.cos: [*np.geomspace(1e-30, info.eps**0.5 / 4, 300), *whole * np.pi],
        np.arcsin: [*tiny, 1, -1],
        np.arccos: [0, 1, -1],
        np.arctan: [*tiny, 1, -1, np.inf, -np.inf],
        np.arccosh: [1],
        np.exp2: exponents,
        np.log: [0, 1, np.inf],
        np.log2: 2.0**exponents,
        np.log10: [float(f"1e{k}") for k in range(1 - decades, decades + 1)],
        np.cbrt: whole**3,
    }
    sides = np.geomspace(1e-20, 1e20, 300)
    pairs = {
        np.hypot: np.c_[[m * m - n * n, 2 * m * n], [sides, 0 * sides], [1e-9 * sides, -sides]],
        np.power: np.c_[[m - 15, n % 7], [2 + 0 * m, n - m], [m * m, 0.5 + 0 * m], [sides, 0 * sides + 1]],
        np.arctan2: np.c_[[whole, 0 * whole], [0 * whole, whole]],
    }
    return {f: np.array(x, dtype, ndmin=2) for f, x in (single | pairs).items()}


def assert_exact_points(compiled, dtype):
    points = {f: np.tile(x, 64) for f, x in exact_points(dtype).items()}  # so that each meets whole vectors
    results = compiled(lambda tables: [f(*x) for f, x in zip(points, tables)], list(points.values()))
    for (f, x), got in zip(points.items(), results, strict=True):
        # NumPy's own loops depend on the processor, and in extended precision they are right on all.
        expected = f(*x.astype(np.longdouble if hasattr(np, f.__name__) else dtype)).astype(dtype)
        np.testing.assert_array_equal(got, expected, f.__name__, strict=True)
        assert (np.signbit(got) == np.signbit(expected)).all(), f.__name__


def assert_ranges(compiled, dtype):
    steps = np.geomspace(1e-17, 1e3, 2000)
    x = np.add.outer([0, 1, -1, *np.arange(-4, 5) * np.pi / 2], np.r_[steps, -steps]).astype(dtype).ravel()
    results = compiled(lambda x: [f(x) for f in RANGES], x)
    for (f, bounds), got in zip(RANGES.items(), results, strict=True):
        low, high = np.array(bounds, dtype)
        assert low <= np.nanmin(got) and np.nanmax(got) <= high, f.__name__
        np.testing.assert_allclose(got, f(x), 1000 * np.finfo(dtype).eps, np.finfo(dtype).tiny, err_msg=f.__name__)


@pytest.fixture(params=["", *(pytest.param(flag, marks=pytest.mark.slow) for flag in _NARROWER)])
def in_c(request, monkeypatch, only_c):  # noqa: F811
    if request.param:
        monkeypatch.setattr(compiling, "_TARGETS", (f"-march=native {request.param}",))
        monkeypatch.setattr("distexec.kernels.kernel.compiler", functools.cache(compiling.compiler.__wrapped__))
    return lambda function, *arguments: jit(function, spread=True)(*arguments)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("check", [assert_exact_points, assert_ranges])
def test_ranges_and_exact_points(in_c, check, dtype):
    check(in_c, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_wrapped_functions_are_accurate_over_their_whole_range(in_c, dtype):
    def functions(x):
        return np.log10(x), np.cbrt(x), np.hypot(x, x[::-1])

    bits = np.random.default_rng(0).bytes(100_000 * np.dtype(dtype).itemsize)
    x = np.r_[abs(np.frombuffer(bits, dtype)), np.linspace(0.5, 2, 10_000, dtype=dtype)]
    x = x[np.isfinite(x)]
    for got, exact in zip(in_c(functions, x), functions(x.astype(np.longdouble)), strict=True):
        np.testing.assert_array_max_ulp(got, exact.astype(dtype), 4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_computed_half_is_a_root_and_an_array_of_halves_is_not(only_c, dtype):  # noqa: F811
    def powers(x, halves):
        half = halves.mean()
        return x**half, np.power(x, halves[:1]), x ** (3 * half), x**halves

    x = np.tile(np.array([-np.inf, -0.0, 4, -1], dtype), 32)
    halves = np.full_like(x, 0.5)
    for n, (got, expected) in enumerate(zip(jit(powers, spread=True)(x, halves), powers(x, halves), strict=True)):
        assert_identical(got, expected, str(n))
