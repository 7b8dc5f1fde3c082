"""The generated CUDA and the calls of its libraries, against NumPy."""

import numpy as np
import pytest
import scipy.special
from gpu_ranks import on_gpu, places_of, ranks_with
from test_c_kernels import assert_every_ufunc_on_edge_values, edges
from test_exact_points import assert_exact_points, assert_ranges

from distexec import jit
from distexec.gpu import operations
from distexec.kernels import cuda_source
from distexec.rewrite import chains, factorisations

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
slow = pytest.mark.slow


def normal(*shape, dtype="f8"):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_as_numpy(device, function, *arguments, tolerance=1e-10, **options):
    got = on_gpu(device, function, *(x.copy() for x in arguments), **options)
    for n, (ours, theirs) in enumerate(zip(got, function(*arguments), strict=True)):
        assert ours.dtype == theirs.dtype
        if theirs.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=str(n), strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, str(n), strict=True)


@pytest.mark.parametrize("dtype", ["i8", *(pytest.param(x, marks=slow) for x in ("f8", "f4", "i4", "i1", "u2", "?"))])
def test_every_ufunc_on_every_pair_of_edge_values(device, dtype):
    assert_every_ufunc_on_edge_values(lambda function, *arrays: on_gpu(device, function, *arrays), dtype)


def test_nothing_is_contracted_flushed_or_assumed_not_to_overflow(device):
    def tricky(x, y, tiny, large):
        return x * y - (1 - 2.0**-54), tiny * 3, np.sqrt(tiny), large + 1 > large, abs(-large - 1) < 0

    arguments = [np.full(9, x) for x in (1 + 2.0**-30, 1 - 2.0**-30, np.float32(1e-42), np.int32(2**31 - 1))]
    assert_as_numpy(device, tricky, *arguments, tolerance=0)


@pytest.mark.parametrize("dtype", ["i4", *(pytest.param(x, marks=slow) for x in ("i1", "i2", "i8", "u2", "u4"))])
def test_extremes_of_negated_integers(device, dtype):
    def larger(x, y):
        return np.where(x > y, x, y)

    programs = [
        lambda a, b: [(-a).max(0), (-b)[::-1].min(0), (a - (a + b)).max(1)],
        lambda a, b: [np.maximum(np.maximum(-a, b), a[::-1]), np.minimum(np.minimum(~b + 1, -b[::-1]), a)],
        lambda a, b: [larger(larger(-a, b), a[::-1]), np.clip(-b, a, 50)],
        lambda a, b: [np.maximum(abs(a), abs(b)), np.maximum(np.sign(-a), b), (-a).astype("i4").max(0)],
        lambda a, b: [(-a).argmax(0), (-b).argmin(1)],
    ]
    for program in programs:
        assert_as_numpy(device, program, *(normal(2, 300, 40) * 40).astype(int).astype(dtype))


@pytest.mark.parametrize("dtype", ["i2", *(pytest.param(x, marks=slow) for x in ("i1", "i4", "i8"))])
def test_the_lowest_integer_stays_negative_when_negated(device, dtype):
    a = np.resize(edges(dtype), (60, 40))
    programs = [
        lambda a, wide: [(-a) >> 2, abs(a[::-1]).argmin(1)],
        lambda a, wide: [(-a).astype("i8"), (-a[::-1]) // 7],
        lambda a, wide: [(-wide).astype(dtype) >> 1, np.minimum(-a, -a).min(0)],
    ]
    assert a.min() == np.iinfo(dtype).min
    for program in programs:
        assert_as_numpy(device, program, a, a.astype("i8"))


@slow
def test_casts(device):
    def cast(*arrays):
        return [x.astype(dtype) for x in arrays for dtype in ("f8", "f4", "i8", "u1", "u2", "?")]

    arrays = [np.resize(x, 99) for x in (edges("i8"), edges("u8"), edges("?"), np.array([0.0, 0.9, 200.5, 3]))]
    assert_as_numpy(device, cast, *arrays, tolerance=0)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 70), "f8"),
        pytest.param((9000, 3), "i2", marks=slow),
        *(pytest.param(*x, marks=slow) for x in [((5, 9, 261), "f4"), ((70, 2100), "f8")]),
    ],
)
def test_reductions_along_every_axis(device, shape, dtype):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)
    if dtype != "i2":
        x.flat[[5, 100, 101]] = np.nan, -np.inf, np.nan

    def reduce(x):
        functions = (np.sum, np.max, np.argmin, lambda x, axis: (x > 7).any(axis))
        return [f(x + 1, axis) for f in functions for axis in range(x.ndim)] + [x[1:].sum(), x[1:].min(), x.argmax()]

    assert_as_numpy(device, reduce, x, tolerance=0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_are_as_accurate_as_pairwise_ones(gpu, dtype):
    x = np.full((40, 2_000_000), 0.1, dtype)
    total, rows = on_gpu(gpu, lambda x: ((x * 3).sum(), x.sum(1)), x)
    exact = [float(x[0, 0] * 3) * x.size, float(x[0, 0]) * x.shape[1]]
    np.testing.assert_allclose([total, rows[7]], exact, rtol=32 * np.finfo(dtype).eps)


def chained(x, centres, mass):
    weights = np.exp(x - x.max(1, keepdims=True))
    distances = ((x[:, None, :8] - centres) ** 2).sum(2)
    offset = x[None, :, :3] - x[:, None, :3]
    pull = mass / ((offset**2).sum(-1) + 0.01) ** 1.5
    gradient = x.T @ scipy.special.expit(x @ x[0])
    return weights / weights.sum(1, keepdims=True), distances.argmin(1), (offset * pull[..., None]).sum(1), gradient


@pytest.mark.parametrize("setting", ["whole", *(pytest.param(x, marks=slow) for x in ("in blocks", "wide indices"))])
def test_chains(device, setting, monkeypatch):
    monkeypatch.setattr(chains, "SMALLEST_BLOCKED", 64)
    if setting == "in blocks":
        monkeypatch.setattr(operations, "MOST_SCRATCH_BYTES", 1024)
    if setting == "wide indices":
        monkeypatch.setattr(cuda_source, "LARGEST_NARROW_INDEX", 0)
    cuda_source.cuda_launches.cache_clear()
    assert_as_numpy(device, chained, normal(500, 70), normal(11, 8), normal(500))


def test_indices_beyond_32_bits(gpu):
    def ends(row, column):
        table = row + column[:, None]
        table[-1, -1] = 99
        return table[::-1][:2], table.sum(dtype=np.int64), table.argmax(1)[-1]

    assert_as_numpy(gpu, ends, np.arange(70_000).astype("i1") % 7, np.arange(33_000).astype("i1") % 5)


@pytest.mark.parametrize("dtype", ["f8", "c16", "f2"])
def test_rearrangements_of_any_dtype(device, dtype):
    def rearrange(x):
        y = x.copy()
        y[1:] = y[:-1]
        y[::-2, 3] = x[:5, 0]
        return y, np.concatenate([x.T, x.T[::-1]]), x.T.reshape(6, -1), np.diagonal(x).copy()

    assert_as_numpy(device, rearrange, normal(9, 8, dtype=dtype), tolerance=0)


@pytest.mark.parametrize("dtype", ["f8", *(pytest.param(x, marks=slow) for x in ("f4", "c16", "i8"))])
def test_products_in_every_layout(device, dtype):
    def products(a, b, s):
        flat = a @ b, b.T @ a.T, a[::-1, ::2] @ b[::2], a.T @ a, a[:1] @ b, a @ b[:, :1], a[2:9, 3:] @ b[3:, 1:]
        heads = s.transpose(0, 2, 1, 3)
        return *flat, s @ b, heads @ heads.mT, s[::-1, 1:] @ b, a[:5, :7] @ s, s[:, :1] @ s[:1].mT

    arguments = [(normal(*shape, dtype="f8") * 9).astype(dtype) for shape in ((17, 12), (12, 7), (5, 6, 7, 12))]
    assert_as_numpy(device, products, *arguments, tolerance=2e-3 if dtype == "f4" else 1e-10)


@slow
def test_scaled_summed_and_integer_products(device, monkeypatch):
    monkeypatch.setattr("distexec.ops.blas.SMALLEST_THREADED", 0)

    def products(a, b, c, small):
        return c - a @ b, 2.5 * (a @ c) + b, np.inf * (b @ c), np.matmul(small, small.T[::-1], dtype=np.int32)

    small = np.random.default_rng(0).integers(-128, 128, (90, 80), np.int8)
    assert_as_numpy(device, products, *normal(3, 20, 20), small)


@pytest.mark.parametrize("dtype", ["f8", pytest.param("c16", marks=slow)])
def test_solves(device, dtype, monkeypatch):
    """With a GPU, even a large matrix is factorised whole."""
    monkeypatch.setattr(factorisations, "SMALLEST_IN_PANELS", 20)
    a, b = normal(50, 50, dtype=dtype), normal(50, 7, dtype=dtype)
    assert_as_numpy(device, lambda a, b: (np.linalg.solve(a, b), np.linalg.solve(a.T, b[:, 2])), a, b)


def test_functions_that_cupy_has(device):
    def functions(stack, whole, at):
        positive = stack @ stack.mT + np.eye(6)
        factors = np.linalg.cholesky(positive), np.linalg.inv(stack), np.linalg.eigvalsh(positive, "U")
        spectra = np.fft.fft(stack, 8), np.fft.rfft(stack, axis=1, norm="ortho"), np.fft.ifft(stack, axis=0)
        picked = stack[at], stack[:, at, at[::-1]], np.take(whole, at, 1)
        return *factors, *spectra, *picked, np.linalg.solve(positive, stack), np.sort(whole, 0), whole.cumsum(1)

    whole = np.random.default_rng(0).integers(-99, 99, (7, 9))
    assert_as_numpy(device, functions, normal(5, 6, 6), whole, np.array([4, -5, 0, 4]))


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (lambda a: np.linalg.solve(a * 0, a), np.linalg.LinAlgError, "Singular matrix"),
        (lambda a: np.linalg.solve((a * 0).reshape(16, 5, 5), a.reshape(16, 5, 5)), np.linalg.LinAlgError, "Singular"),
        (lambda a: np.linalg.inv(a * 0), np.linalg.LinAlgError, "Singular matrix"),
        (lambda a: np.linalg.cholesky(-a @ a.T), np.linalg.LinAlgError, "not positive definite"),
        (lambda a: a[(a[0] * 0).astype(int) + 20], IndexError, "index 20 is out of bounds"),
    ],
)
def test_errors_are_numpys(device, function, error, text):
    with ranks_with(device), pytest.raises(error, match=text):
        jit(function, spread=True)(normal(20, 20))


def test_a_nan_in_a_matrix_spreads_as_in_numpy(device):
    a = normal(40, 40)
    a[:, 3] = np.nan
    assert_as_numpy(device, lambda a: (np.linalg.solve(a, a[0]), np.linalg.inv(a)), a)


def test_what_a_gpu_would_compute_otherwise_stays_on_a_cpu(device):
    def mixed(x, z):
        return np.linalg.eigh(x @ x.T)[1], np.argsort(x), np.cumsum(x.astype("f4")), np.exp(z), x.astype("f2") * 3

    x, z = normal(9, 9), normal(9, dtype="c16")
    with ranks_with(device) as session:
        _, names = places_of(session, lambda: jit(mixed, spread=True)(x, z))
    assert {"eigh", "argsort", "add.accumulate", "exp", "multiply"} <= set(names["cpu"]) and names["gpu"]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("check", [assert_exact_points, assert_ranges])
@pytest.mark.slow
def test_ranges_and_exact_points(device, check, dtype):
    check(lambda function, *arguments: on_gpu(device, function, *arguments), dtype)


def test_a_product_keeps_its_order_by_staying_on_a_cpu(device):
    x = np.arange(9000.0)
    with ranks_with(device) as session:
        result, names = places_of(session, lambda: jit(np.prod, spread=True)(x))
    assert result == 0 and not names["gpu"]
