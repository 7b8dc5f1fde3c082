"""A floating-point product overflows, underflows and meets its zeros just where NumPy's does."""

import numpy as np
import pytest
from threaded import ranks

from distexec import jit

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("small_limits")]


def factors(shape, dtype):
    """Powers of two, so that only the order can matter, large enough for a few in a row to leave the range."""
    reach = np.finfo(dtype).maxexp // 3
    return (2.0 ** np.random.default_rng(shape).integers(-reach, reach + 1, shape)).astype(dtype)


def assert_as_numpy(function, x, mode="fast_run"):
    with ranks(3):
        results = jit(function, spread=True, mode=mode)(x)
    for n, (got, expected) in enumerate(zip(results, function(x), strict=True)):
        np.testing.assert_array_equal(got, expected, str(n), strict=True)


@pytest.mark.parametrize("mode", ["none", "fast_run"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "c16"])
def test_a_zero_before_or_after_an_overflow(dtype, mode):
    def products(x):
        spellings = np.prod, np.nanprod, np.multiply.reduce, lambda x: x.prod(where=x != 5)
        return [f(y) for f in spellings for y in (x, x[::-1])] + [
            x[1:].prod(initial=0),
            (1 / x[1:]).prod(initial=np.inf),
        ]

    assert_as_numpy(products, np.arange(900).astype(dtype), mode)


@pytest.mark.parametrize(
    ("shape", "order"), [((70, 4, 90), "C"), pytest.param((3, 300, 5), "F", marks=pytest.mark.slow)]
)
def test_along_any_axes(shape, order):
    def products(x):
        y = x * 2
        return [y.prod(axis) for axis in (0, 1, 2, (0, 1), (0, 2), None)] + [y, (x[::-1] / 2).prod((0, 2))]

    assert_as_numpy(products, np.asarray(factors(shape, "f4"), order=order))


@pytest.mark.parametrize("dtype", ["f8", "g"])
def test_a_copy_in_another_order_is_multiplied_in_that_order(dtype):
    def products(x):
        z = np.zeros((30, 40), x.dtype)
        z[:10, :10] = x.T
        return x.T.copy().prod(), z[:10, :10].prod()

    x = np.ones((10, 10), dtype)
    x[0, 1], x[1:3, 0] = 0, np.finfo(dtype).max
    assert_as_numpy(products, x)


def test_other_axes_and_integers_are_still_shared():
    for function, x in [(lambda x: x.prod(0), factors((90, 60), "f8")), (np.prod, np.arange(1, 9001, 2))]:
        with ranks(3):
            compiled = jit(function, spread=True)
            np.testing.assert_array_equal(compiled(x), function(x))
        assert all(rank["tasks"] for rank in compiled.stats["ranks"])
