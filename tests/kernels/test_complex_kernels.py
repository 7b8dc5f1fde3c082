"""Complex numbers in the generated C, against NumPy."""

import itertools

import numpy as np
import pytest
from case_tools import assert_same
from gpu_ranks import places_of, ranks_with
from stand_in import StandIn
from test_c_kernels import assert_identical, edges, only_c  # noqa: F401
from threaded import ranks

from distexec import jit
from distexec.kernels import c_expressions
from distexec.kernels.compiler import Compiler

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
RNG = np.random.default_rng(0)
Z = RNG.standard_normal((37, 70)) + 1j * RNG.standard_normal((37, 70))


def numbers(reals, imaginaries, dtype):
    return np.array(list(itertools.product(reals, imaginaries)), np.finfo(dtype).dtype).view(dtype).ravel()


def assert_parts(got, expected, label, rtol=0.0):
    assert got.dtype == expected.dtype, label
    assert_identical(got.real, expected.real, label, rtol)
    assert_identical(got.imag, expected.imag, label, rtol)


@pytest.mark.usefixtures("only_c")
@pytest.mark.parametrize("dtype", ["c16", pytest.param("c8", marks=pytest.mark.slow)])
def test_every_ufunc_on_every_pair_of_edge_values(dtype):
    parts = edges(np.finfo(dtype).dtype)
    a, b = np.array(list(itertools.product(numbers(parts, parts, dtype), repeat=2))).T.copy()
    ufuncs = [getattr(np, name) for name in c_expressions._COMPLEX_TEMPLATES]
    for ufunc, got in zip(ufuncs, jit(lambda a, b: [f(*(a, b)[: f.nin]) for f in ufuncs])(a, b), strict=True):
        assert_parts(got, ufunc(*(a, b)[: ufunc.nin]), ufunc.__name__, 8 * np.finfo(dtype).eps)


@pytest.mark.slow
@pytest.mark.usefixtures("only_c")
@pytest.mark.parametrize("dtype", ["c16", "c8"])
def test_exp_is_finite_wherever_a_small_sine_or_cosine_makes_it_so(dtype):
    info = np.finfo(dtype)
    z = numbers(np.linspace(-1, 3.2, 300) * np.log(info.max), [0, info.tiny, -1e-30, 0.8, np.pi / 2, 1e6], dtype)
    assert_parts(jit(np.exp)(z), np.exp(z), "exp", 8 * info.eps)


@pytest.mark.usefixtures("only_c")
def test_parts_casts_and_choices():
    def function(z, x):
        w = z.copy()
        w.imag = x
        w.real *= 2
        casts = [z.astype("c8"), z.astype("f4"), z.astype(bool), x.astype("c8"), (x > 0).astype("c16")]
        return [w, z.real + 0, -z.imag, np.where(x > 0, z, x), *casts]

    z = numbers(edges("f8"), edges("f8"), "c16")
    for n, (got, expected) in enumerate(zip(jit(function)(z, z.real[::-1].copy()), function(z, z.real[::-1]))):
        assert_parts(got, expected, str(n))


@pytest.mark.slow
@pytest.mark.usefixtures("only_c")
def test_sums_are_taken_along_any_axis_and_long_ones_stay_accurate():
    def sums(z, long):
        return (z * z).sum(0), (z + 1).mean(1), (long * 3).sum()

    long = np.full(2_000_000, 0.1 - 0.7j, "c8")
    *short, total = jit(sums)(Z, long)
    assert_same(tuple(short), sums(Z, long)[:2])
    np.testing.assert_allclose(total, complex(long[0] * 3) * long.size, rtol=32 * np.finfo("f4").eps)


@pytest.mark.slow
@pytest.mark.usefixtures("only_c")
def test_a_result_may_overwrite_the_number_whose_parts_it_crosses():
    def crossed(z, w):
        z *= z
        w[...] = w.imag

    got, expected = ([Z[:, :67].ravel(), Z[0, :7].copy()] for _ in range(2))
    jit(crossed)(*got), crossed(*expected)
    assert_same(got, expected)


def split_step(psi):
    for _ in range(2):
        psi = np.fft.fft(psi * np.exp(-0.01j * (psi.real**2 + psi.imag**2))) / 9
    return psi, np.angle(psi), (abs(psi) ** 2).sum(0) * 2


def test_a_spectral_step_is_fused_over_ranks_and_needs_no_compiler(small_limits, monkeypatch):
    monkeypatch.setattr(Compiler, "function", lambda self, source: None)
    monkeypatch.setattr(Compiler, "prepare", lambda self, sources: None)
    with ranks(3) as session:
        got, names = places_of(session, lambda: jit(split_step, spread=True)(Z))
    assert_same(got, split_step(Z))
    assert not {"real", "imag", "exp", "multiply", "divide", "absolute"} & set(names["cpu"])


@pytest.mark.slow
def test_real_neighbours_of_complex_arithmetic_and_gathers_stay_on_a_gpu():
    def function(z, index):
        return np.tanh(abs(z * z))[index] + 1

    index = np.arange(50) % 37
    with ranks_with(StandIn()) as session:
        got, names = places_of(session, lambda: jit(function, spread=True)(Z, index))
    assert_same(got, function(Z, index))
    assert set(names["cpu"]) == {"multiply", "absolute"}
