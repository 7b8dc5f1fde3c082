"""The generated C against NumPy, at the edges of each dtype."""

import functools
import itertools

import numpy as np
import pytest
import scipy.special
from threaded import ranks

from distexec import jit
from distexec.kernels import c_expressions, c_preamble
from distexec.kernels.blocked import Blocked
from distexec.kernels.compiler import compiler

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("only_c")]

UFUNCS = [getattr(np, name, None) or getattr(scipy.special, name) for name in c_expressions._TEMPLATES]


@pytest.fixture
def only_c(small_limits, monkeypatch):
    def refuse(op, inputs, outputs):
        assert type(op) is Blocked or not inputs[0].shape, f"{op.name} ran as NumPy: {compiler().problem}"
        run(op, inputs, outputs)

    run = Blocked.run
    monkeypatch.setattr(Blocked, "run", refuse)
    with ranks(1):
        yield


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        return np.array([0, -0.0, 1, -1, 0.5, -2.5, 3, 40, np.inf, -np.inf, np.nan, info.max, info.tiny / 4], dtype)
    if dtype.kind == "b":
        return np.array([False, True] * 5)
    info = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, info.bits, info.max, info.max - 1, info.min, *([-1, -3, -8] * (info.min < 0))], dtype)


def assert_identical(got, expected, label, rtol=0.0):
    assert got.dtype == expected.dtype, label
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(got, expected, label)
    np.testing.assert_allclose(got, expected, rtol, np.finfo(got.dtype).tiny * bool(rtol), err_msg=label)
    assert (np.signbit(got) == np.signbit(expected))[expected == 0].all(), label


def assert_every_ufunc_on_edge_values(run, dtype):
    """`run(function, *arrays)` computes it on the device under test."""
    a, b = np.array(list(itertools.product(edges(dtype), repeat=2)), dtype).T.copy()
    usable = [f for f in UFUNCS if c_expressions._template(f, a.dtype)]
    results = run(lambda a, b: [f(*(a, b)[: f.nin]) for f in usable], a, b)
    for ufunc, got in zip(usable, results, strict=True):
        expected, name = ufunc(*(a, b)[: ufunc.nin]), ufunc.__name__
        if name in ("fmax", "fmin"):  # NumPy's own choice between 0.0 and -0.0 varies along the array
            got, expected = got + 0, expected + 0
        is_approximate = name in (*c_expressions.MATH_FUNCTIONS, "expit", "logaddexp")
        assert_identical(got, expected, name, 8 * np.finfo(dtype).eps if is_approximate else 0)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i1", "u2", "u8", "?"])
def test_every_ufunc_on_every_pair_of_edge_values(dtype):
    assert_every_ufunc_on_edge_values(lambda function, *arrays: jit(function, spread=True)(*arrays), dtype)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_exp_over_its_whole_range(dtype):
    x = np.linspace(-760, 760, 400_001, dtype=dtype)
    exact = np.exp(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(jit(np.exp, spread=True)(x), exact, 1)


def test_functions_are_right_without_vector_maths_or_fma(monkeypatch):
    def functions(x):
        return np.exp(x), np.tanh(x), np.log(abs(x))

    monkeypatch.setattr(c_preamble, "vector_functions", frozenset)
    plain = (
        c_preamble.preamble.__wrapped__().replace("#if defined", "#if 0 && defined").replace("|| defined", "&& defined")
    )
    monkeypatch.setattr("distexec.kernels.compiler.preamble", lambda: plain)
    monkeypatch.setattr("distexec.kernels.compiler.vector_functions", frozenset)
    monkeypatch.setattr("distexec.kernels.kernel.compiler", functools.cache(compiler.__wrapped__))
    x = np.resize(edges("f8"), 99)
    assert "simd" not in plain
    for got, expected in zip(jit(functions, spread=True)(x), functions(x), strict=True):
        assert_identical(got, expected, "", 1e-15)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_division_with_a_remainder_is_exact_beside_multiples(dtype):
    rng = np.random.default_rng(0)
    b = (rng.standard_normal(20_000) * 10.0 ** rng.integers(-30, 20, 20_000)).astype(dtype)
    multiple = b * np.rint(rng.standard_normal(20_000) * 10.0 ** rng.integers(0, 18, 20_000)).astype(dtype)
    a = np.stack([multiple, np.nextafter(multiple, 0), np.nextafter(multiple, 2 * multiple), multiple + b / 3])
    ufuncs = np.fmod, np.remainder, np.floor_divide
    for ufunc, got in zip(ufuncs, jit(lambda a, b: [f(a, b) for f in ufuncs], spread=True)(a, b), strict=True):
        assert_identical(got, ufunc(a, b), ufunc.__name__)


def test_casts():
    def cast(*arrays):
        return [x.astype(dtype) for x in arrays for dtype in ("f8", "f4", "i8", "u1", "?")]

    arrays = [np.resize(x, 99) for x in (edges("i8"), edges("u8"), edges("?"), np.array([0.0, 0.9, 200.5, 3]))]
    for got, expected in zip(jit(cast, spread=True)(*arrays), cast(*arrays), strict=True):
        assert_identical(got, expected, str(expected.dtype))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i1"])
def test_constant_powers(dtype):
    exponents = [3, 4, 5] + [1.5, 2.5, -0.5, -1.5, -2.0, -3.0] * (dtype != "i1")
    x = np.resize(edges(dtype), 99)
    for exponent, got in zip(exponents, jit(lambda x: [x**e for e in exponents], spread=True)(x), strict=True):
        assert_identical(got, x**exponent, str(exponent), 1e-6 if dtype == "f4" else 1e-15)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 70), "f8"), ((300, 3), "i2"), pytest.param((5, 9, 261), "f4", marks=pytest.mark.slow), ((70, 2100), "f8")],
)
def test_reductions_along_every_axis(shape, dtype):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    if dtype != "i2":
        x.flat[[5, 100, 101]] = np.nan, -np.inf, np.nan

    def reduce(x):
        functions = (np.sum, np.max, np.argmin, lambda x, axis: (x > 7).any(axis))
        return [f(x + 1, axis) for f in functions for axis in range(x.ndim)] + [x[1:].sum(), x[1:].min()]

    for n, (got, expected) in enumerate(zip(jit(reduce, spread=True)(x), reduce(x), strict=True)):
        np.testing.assert_array_equal(got, expected, str(n), strict=True)


@pytest.mark.parametrize(("shape", "dtype"), [((9, 37), "f8"), pytest.param((5, 700), "f4", marks=pytest.mark.slow)])
def test_masks_on_rows_that_fill_no_whole_vectors(shape, dtype):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)

    def masked(x, mask):
        kept = [np.where(mask, x * n, x[::-1]) for n in range(5)]
        return kept[0], kept[1].sum(1), kept[2].max(0), kept[3].argmin(0), (kept[4] > 3) ^ mask[:, ::-1]

    for n, (got, expected) in enumerate(zip(jit(masked, spread=True)(x, x > 2), masked(x, x > 2), strict=True)):
        np.testing.assert_array_equal(got, expected, str(n), strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_are_as_accurate_as_pairwise_ones(dtype):
    def totals(x):
        y = np.sqrt(x)
        return y, y.sum(), (x * 3).sum()

    x = np.full(5_000_000, 0.1, dtype)
    y, *sums = jit(totals, spread=True)(x)
    np.testing.assert_allclose(sums, [float(y[0]) * x.size, float(x[0] * 3) * x.size], rtol=32 * np.finfo(dtype).eps)
