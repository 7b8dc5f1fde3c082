"""Separable filters in C give SciPy's bits."""

import random

import numpy as np
import pytest
from scipy import ndimage

from distexec.functions import separable
from distexec.kernels import correlation
from distexec.kernels.compiler import compiler
from distexec.trace.registry import Public

MODES = list(correlation.PADDINGS)


def options_of(name, ndim, chance):
    options = {"mode": chance.choice(MODES), "cval": chance.choice([0.0, -1.3])}
    if name != "gaussian_filter":
        options["axis"] = chance.randrange(-ndim, ndim)
    if name.startswith("gaussian"):
        sigmas = [chance.choice([0, 0.4, 1.1]) for _ in range(ndim - 1)] + [0.9]
        options |= {"sigma": sigmas[-1] if name.endswith("1d") else sigmas, "order": chance.randrange(3)}
    elif name.endswith("1d"):
        half = [chance.random() for _ in range(chance.randint(1, 4))]
        weights = chance.choice([half, half * 2, [*half, 1, *half[::-1]], [*half, 0, *(-x for x in half[::-1])]])
        origin = chance.randint(-(len(weights) // 2), (len(weights) - 1) // 2)
        options |= {"weights": np.array(weights), "origin": origin}
    return options


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", separable._TRIALS)
def test_any_options(name, dtype):
    compiler().prepare(correlation.SOURCES.values())
    chance, function = random.Random(name + dtype), Public("scipy.ndimage", name)
    if not separable.is_ready(function, np.dtype(dtype)):
        pytest.skip("this SciPy fuses products with sums, so it is left to itself")
    for _ in range(40):
        shape = [chance.choice([9, 10, 33, 70]) for _ in range(chance.randint(1, 3))]
        image, options = (
            np.random.default_rng(shape).normal(size=shape).astype(dtype),
            options_of(name, len(shape), chance),
        )
        image.flat[5] = chance.choice([np.nan, np.inf, -0.0])
        image = image.T if chance.random() < 0.3 else image
        expected = getattr(ndimage, name)(image, **options)
        np.testing.assert_array_equal(separable.filtered(function, image, options), expected, str(options), strict=True)


def test_the_trial_passes_where_scipy_is_built_without_fused_products():
    compiler().prepare(correlation.SOURCES.values())
    x, weights = np.sin(np.arange(400.0)), np.sqrt([2.0, 3])
    is_unfused = np.array_equal(ndimage.correlate1d(x, weights)[1:], x[1:] * weights[1] + x[:-1] * weights[0])
    assert all(separable.is_ready(Public("scipy.ndimage", name), x.dtype) for name in separable._TRIALS) == is_unfused
