"""ibert.py: its integer functions against the real ones, and a small random model on several ranks."""

import math

import bert
import ibert
import numpy as np
import pytest
from pretrained import Checkpoint
from scipy import special
from threaded import ranks
from tiny_bert import random_sentences

from distexec import jit

IDS, MASK = random_sentences(31, 2, 40, 17, 5)


@pytest.fixture
def encoders(tiny):
    real = bert.assemble(Checkpoint(tiny))
    return real, ibert.quantise(real, *random_sentences(50, 33, 8))


def test_the_square_root_is_exact():
    roots = np.concatenate([2 ** np.arange(1, 31), np.random.default_rng(0).integers(2, 2**31, 2000)])
    squares = [(roots + step) ** 2 + offset for step in (0, 1) for offset in (-1, 0, 1)]
    numbers = np.concatenate([*squares, np.arange(1, 2000), [2**62 - 1]])
    assert ibert.square_root(numbers).tolist() == [math.isqrt(n) for n in numbers.tolist()]


def test_the_parabolas_are_as_close_as_they_claim():
    x = np.concatenate([np.arange(-20 * ibert.ONE, 20 * ibert.ONE, 37), [-(2**31), 0, 2**31]])
    real = x / ibert.ONE
    assert abs(ibert.gelu(x) / ibert.ONE - real * special.ndtr(real)).max() < 0.019
    assert abs(ibert.exp(-abs(x)) / ibert.ONE - np.exp(-abs(real))).max() < 0.003


@pytest.mark.parametrize("factor", [0.0, 1e-20, 3e-7, -0.4, 1.0, 900.5])
def test_rescaling_rounds_to_nearest_over_all_of_int32(factor):
    x = np.array([-(2**31), -1001, -1, 0, 3, 77777, 2**31 - 1], np.int32)
    np.testing.assert_allclose(ibert.Rescale.by(factor)(x), x * factor, rtol=2**-29, atol=0.5)


def test_it_computes_on_integers_alone(encoders):
    graph = jit(ibert.model).graph(encoders[1], IDS, MASK)
    assert graph.graph["stopped_at"] is None
    assert {np.dtype(dtype).kind for _, dtype in graph.nodes(data="dtype")} == {"i", "b"}


def test_it_points_where_the_float_model_does(encoders):
    """Random weights make all sentences alike, so it must also get their differences right."""
    real = bert.model(encoders[0], IDS, MASK)["embeddings"]
    whole = ibert.model(encoders[1], IDS, MASK)["embeddings"] / ibert.ONE
    assert (np.linalg.norm(whole - real, axis=1) < 0.1 * np.linalg.norm(real - real.mean(axis=0), axis=1)).all()


@pytest.mark.parametrize("count", [2, 5])
def test_every_bit_is_numpys(count, encoders):
    with ranks(count):
        step = jit(ibert.model, spread=True)
        ours = step(encoders[1], IDS, MASK)["embeddings"]
    np.testing.assert_array_equal(ours, ibert.model(encoders[1], IDS, MASK)["embeddings"], strict=True)
    assert step.stats["segments"] == 1 and all(rank["tasks"] > 20 for rank in step.stats["ranks"])
