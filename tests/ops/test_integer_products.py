"""Integer products go through floating-point BLAS, and still equal NumPy's to the bit."""

import tracemalloc

import numpy as np
import pytest
from threaded import ranks

from distexec import jit
from distexec.graph import ArrayType
from distexec.ops import integer_product
from distexec.ops.product import IntegerMatMul, MatMul
from distexec.planning.peek import peek
from distexec.rewrite.builder import apply_rule
from distexec.rewrite.integers import integer_products

pytestmark = pytest.mark.filterwarnings("error")
DTYPES = ["?", *(kind + size for kind in "iu" for size in "1248")]


def anything(dtype, *shape):
    """From the dtype's whole range."""
    rng = np.random.default_rng(shape)
    if dtype == "?":
        return rng.random(shape) < 0.04
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_exact(a, b, dtype=None):
    expected = np.matmul(a, b, dtype=dtype)
    a, b = (np.broadcast_to(x, expected.shape[:-2] + x.shape[-2:]) for x in (a, b))
    assert integer_product.pays((a, b))
    result = np.ones_like(expected)
    integer_product.multiply(a, b, result)
    assert np.array_equal(result, expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_whole_range_wraps_as_in_numpy(dtype):
    assert_exact(anything(dtype, 17, 1100), anything(dtype, 1100, 19))


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_every_pair_of_extremes(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    extremes = np.array([low, low + 1, high // 2, high // 2 + 1, high - 1, high, 0, 1] * 2, dtype)
    rows = np.repeat(extremes[:, None], 1024, axis=1)
    assert_exact(rows, rows.T)


@pytest.mark.parametrize("bits", [*range(6, 10), *range(20, 25), *range(42, 47)])
@pytest.mark.parametrize("sign", [1, -1])
def test_sums_on_either_side_of_what_a_float_holds(bits, sign):
    """The terms all have one sign and nearly the largest magnitude, so a bound that is too lax would round."""
    for largest in (2**bits - 1, 2**bits + 1, int(2**bits * 2**0.5), int(2**bits * 2**0.5) + 1):
        a = sign * (largest - anything("?", 16, 512).astype("i8"))
        a[0, 0] = 0
        assert_exact(a, largest - anything("?", 512, 16).astype("i8"))
        assert_exact(a, 1 + anything("?", 512, 16).astype("i8"))


@pytest.mark.parametrize("types", ["i1 i1 i4", "u1 i1 i2", "u1 u1 u8", "? ? i1", "u4 i4 i8", "u2 u4 u4", "i8 ? i8"])
def test_operands_narrower_than_the_result(types):
    left, right, dtype = types.split()
    assert_exact(anything(left, 16, 700), anything(right, 700, 16), dtype)


@pytest.mark.parametrize("dtype", ["i1", "i4", "u8"])
def test_stacks_and_strides_in_uneven_blocks(dtype, monkeypatch):
    monkeypatch.setattr(integer_product, "_BLOCK_ELEMENTS", 2500)
    stack = anything(dtype, 3, 2, 45, 45)
    assert_exact(stack, stack.mT)
    assert_exact(stack[:, :1, ::-1], stack[0, :, :, ::2])
    assert_exact(stack.transpose(1, 0, 3, 2), stack[0, 0])
    assert_exact(np.broadcast_to(stack[0, 0, 0], stack.shape), stack[..., ::-1])
    assert_exact(*[anything(dtype, 11, 19, 19)] * 2)


def test_the_copies_stay_small():
    a, result = np.ones((12_000, 600), np.int8), np.empty((12_000, 16), np.int32)
    tracemalloc.start()
    integer_product.multiply(a, a[:16].T, result)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result == 600).all() and peak < 10e6


def test_it_is_priced_as_blas_only_where_it_is_blas():
    def work(dtype, rows):
        return dict(MatMul().work((ArrayType((rows, 500), np.dtype(dtype)), ArrayType((500, 500), np.dtype(dtype)))))

    assert work("i1", 500)["product"] == work("f4", 500)["product"]
    assert work("i4", 500)["product"] == work("f8", 500)["product"]
    assert work("i4", 1) == {"sequential": 500 * 500}


@pytest.mark.parametrize(
    ("source", "read_as"), [("i1", "int8"), ("u2", "uint16"), ("?", "bool"), ("u4", "int32"), ("f4", "int32")]
)
def test_only_casts_that_keep_every_value_are_skipped(source, read_as):
    x = np.ones((64, 64), source)
    graph = apply_rule(peek(lambda x: x.astype("i4") @ x.astype("i4").T, (x,), {}).graph, integer_products)
    product = graph.nodes[-1]
    assert product.op == IntegerMatMul(np.dtype("i4"))
    assert [graph.types[value].dtype for value, _ in product.inputs] == [read_as] * 2


@pytest.mark.parametrize(("count", "mode"), [(1, "none"), (2, "fast_run"), (3, "fast_compile"), (5, "fast_run")])
def test_on_ranks(count, mode):
    def model(x, w, big):
        wide = x.astype(np.int32)
        x[0] = 0  # the product must still see what was there
        return wide @ w.astype(np.int32), np.einsum("ki,kj->ij", big, big), (w > 120).T @ (w < -120), w.T[:7] @ w

    def arguments():
        return anything("i1", 3, 50, 600), anything("i1", 600, 40), anything("u8", 3000, 24)

    with ranks(count):
        results = jit(model, spread=True, mode=mode)(*arguments())
    for ours, theirs in zip(results, model(*arguments()), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
