"""Random chains of views, broadcasts, reductions and products, at sizes that reach every way of sharing out threads.

The values are whole numbers, so the order of sums does not matter and results must be exact.
"""

import random

import numpy as np
import pytest
from gpu_ranks import ranks_with

from distexec import jit

EXTENTS = (1, 2, 3, 4, 7, 16, 33, 100, 257, 1000, 5000, 70_000)


def next_value(rng, values):
    x, a, other = values[0], values[-1] if rng.random() < 0.7 else rng.choice(values), rng.choice(values)
    axis, axes = rng.randrange(x.ndim), tuple(rng.sample(range(x.ndim), rng.randint(1, x.ndim)))
    steps = (
        lambda: a + other,
        lambda: np.where(a > other, np.flip(a, axis), other * 2),
        lambda: a - a.max(axes, keepdims=True),
        lambda: (np.sign(a) * np.sign(other)).sum(axes, keepdims=True),
        lambda: (a + other).argmin(axis, keepdims=True),
        lambda: np.roll(a, 1, axis) - a,
        lambda: np.sign(x @ x[..., :6, :].mT) @ x[..., :6, :],
    )
    return rng.choice(steps)()


def chain(seed, *arrays):
    rng, values = random.Random(seed), list(arrays)
    for _ in range(rng.randint(2, 7)):
        values.append(next_value(rng, values))
    return values[-1], rng.choice(values[2:]).T.copy()


def check(device, seed, most_elements):
    rng = random.Random(seed)
    while np.prod(shape := rng.choices(EXTENTS, k=rng.randint(2, 4))) > most_elements:
        pass
    numbers, dtype = np.random.default_rng(seed), rng.choice(["f8", "i8"])
    x = numbers.integers(-9, 9, shape).astype(dtype, order=rng.choice("CF"))
    y = numbers.integers(-9, 9, [rng.choice([1, extent]) for extent in shape]).astype(rng.choice([dtype, "i2"]))
    with ranks_with(device, cpus=rng.choice([1, 2]), kind=rng.choice(["gpu", "gpu", "auto"])):
        for ours, theirs in zip(jit(chain, spread=True)(seed, x, y), chain(seed, x, y), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_small_chains(device, seed):
    check(device, seed, 20_000)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(300))
def test_large_chains(gpu, seed):
    check(gpu, seed, 3_000_000)
