"""Draws are NumPy's to the bit, and leave the generator as NumPy does."""

import random
import re
import threading

import numpy as np
import pytest
from at_random import on_some_hosts, place_at_random
from reference import traced

from distexec import jit
from distexec.functions import draws
from distexec.kernels import twister, ziggurat
from distexec.kernels.compiler import compiler

pytestmark = pytest.mark.usefixtures("as_if_large")

CALLS = [
    *("random(n)", "uniform(-2, high=0.1, size=(n // 7, 7))", "standard_normal((3, n))", "normal(15, 5, n)"),
    *("standard_exponential(size=n)", "exponential(np.float32(0.3), [n])", "integers(2, size=n)"),
    *("integers(-5, 5000, n, 'i4', True)", "integers(0, 3 << 30, n)", "integers(1 << 32, size=n, dtype=np.uint32)"),
    *("integers(-1 << 62, 1 << 63, n)", "integers(1 << 40, size=n)"),
    *("lognormal(size=n)", "gumbel(1, scale=2, size=n)", "weibull(1.5, n)"),
    *("random(n, 'f4')", "standard_normal(n, np.float32)", "standard_exponential(n, dtype='f4')"),
    *("laplace(3, size=n)", "logistic(0, 2, n)", "pareto(size=n, a=2)", "power(0.7, n)", "rayleigh(2, n)"),
]


def drawing(call):
    """Half a word is left over before it, and used after it."""
    return eval(f"lambda rng, n: (rng.integers(9, size=n % 2), rng.{call}, rng.integers(9, size=3), rng.random())")


def assert_identical(run, function, seed, n, bits=np.random.PCG64):
    ours, theirs = (np.random.Generator(bits(seed)) for _ in range(2))
    for got, expected in zip(run(ours, n), function(theirs, n), strict=True):
        assert (np.shape(got), np.result_type(got)) == (np.shape(expected), np.result_type(expected))
        assert np.asarray(got).tobytes() == np.asarray(expected).tobytes()
    np.testing.assert_equal(ours.bit_generator.state, theirs.bit_generator.state)


def names_of(function, *arguments):
    result, graphs = traced(function, *arguments)
    return result, {node.op.name for graph in graphs for node in graph.nodes}


@pytest.mark.parametrize("call", CALLS)
def test_over_seeds_and_sizes(call):
    function, rng = drawing(call), random.Random(call)

    def run(*arguments):
        result, names = names_of(function, *arguments)
        assert call.partition("(")[0] in names
        return result

    for seed in range(12):
        assert_identical(run, function, seed, rng.choice([90_000, 100_003, rng.randrange(70_000, 200_000)]))


@pytest.mark.parametrize("call", CALLS[:6])
def test_the_kernel_draws_the_same(call, monkeypatch):
    compiler().prepare(map(ziggurat.source, ziggurat.FIELDS))
    monkeypatch.setattr(draws, "STEPS_TO_EARN_A_KERNEL", 0)
    function = drawing(call)
    for seed in range(3):
        assert_identical(lambda *arguments: traced(function, *arguments)[0], function, seed, 400_001)
    assert draws._is_exact(call.partition("(")[0])


@pytest.mark.parametrize("call", CALLS)
def test_on_any_ranks(call, monkeypatch):
    function, rng = drawing(call), random.Random(call)
    monkeypatch.setattr(draws.large, "BLOCK", 5000)
    place_at_random(rng, monkeypatch)
    with on_some_hosts(rng):
        assert_identical(jit(function, spread=True), function, 0, rng.choice([120_000, 120_011]))


@pytest.mark.parametrize(
    "call",
    [
        *("random(n, 'f4')", "random(n, out=np.empty(n))", "standard_exponential(n, method='inv')", "normal(1, 0, n)"),
        *(
            "normal(1e16, 0.2, n)",
            "normal([0, 1], 1, (n, 2))",
            "integers(9, size=n, dtype='u1')",
            "integers(1, size=n)",
        ),
        *("integers(1 << 64, size=n, dtype='u8')", "gamma(2, size=n)", "standard_normal(100)"),
    ],
)
def test_other_forms_are_drawn_in_one_place(call):
    assert_identical(lambda *x: traced(drawing(call), *x)[0], drawing(call), 0, 90_001)


def test_so_are_other_generators():
    function = drawing("normal(size=n)")
    assert_identical(lambda *x: traced(function, *x)[0], function, 0, 90_001, np.random.Philox)


@pytest.mark.parametrize("words", [1.0, 1.02, 1.2])
def test_a_stream_that_is_not_as_expected_is_left_to_numpy(words, monkeypatch):
    monkeypatch.setattr(draws, "_NORMAL", draws._NORMAL._replace(words=words))
    function = drawing("normal(size=n)")
    assert_identical(lambda *x: traced(function, *x)[0], function, 0, 900_001)


@pytest.mark.parametrize("call", ["normal(0, -1, n)", "uniform(0, np.inf, n)", "integers(5, 2, n)", "random((-n, -1))"])
def test_raises_as_numpy_does(call):
    with pytest.raises((ValueError, OverflowError)) as expected:
        drawing(call)(np.random.default_rng(0), 90_000)
    with pytest.raises(expected.type):
        traced(drawing(call), np.random.default_rng(0), 90_000)


def test_another_thread_cannot_draw_meanwhile(monkeypatch):
    rng, aligned, got_the_lock = np.random.default_rng(0), draws._aligned, []

    def watched(*arguments):
        other = threading.Thread(target=lambda: got_the_lock.append(rng.bit_generator.lock.acquire(blocking=False)))
        other.start(), other.join()
        return aligned(*arguments)

    monkeypatch.setattr(draws, "_aligned", watched)
    traced(lambda: rng.normal(size=90_000))
    assert got_the_lock == [False]


SERIAL = [
    *("new.standard_normal(n)", "new.normal(1, scale=2.5, size=(3, n))", "new.exponential(size=[n])"),
    *("new.standard_exponential(n)", "old.rand(n)", "old.rand(3, n)", "old.random((n, 1))", "old.random_sample(n)"),
    *("old.randn(n)", "old.randn(n, 2)", "old.standard_normal(size=n)", "old.normal(-1, 0.3, n)", "old.normal(size=n)"),
    *("old.uniform(2, size=n)", "old.uniform(-1.5, 7, (n,))"),
]


@pytest.mark.parametrize("call", SERIAL)
def test_smaller_and_legacy_draws_by_their_kernels(call, monkeypatch):
    compiler().prepare([twister.SOURCE, *map(ziggurat.source, ziggurat.FIELDS)])
    monkeypatch.setattr(draws, "STEPS_TO_EARN_A_KERNEL", 0)
    monkeypatch.setattr(draws.large, "FEWEST_ELEMENTS", 1 << 20)
    restored, twisted, restore, fill = [], [], draws.restore, twister.fill
    monkeypatch.setattr(draws, "restore", lambda *x: restored.append(x) or restore(*x))
    monkeypatch.setattr(twister, "fill", lambda *x: twisted.append(x) or fill(*x))
    function = eval(f"lambda new, old: [({call}, old.randint(9), new.integers(9)) for n in (9001, 9000, 9001, 20_003)]")
    ours, theirs = ((np.random.default_rng(3), np.random.RandomState(3)) for _ in range(2))
    for (got, *rest), (expected, *others) in zip(jit(function)(*ours), function(*theirs), strict=True):
        assert (got.shape, got.tobytes(), rest) == (expected.shape, expected.tobytes(), others)
    assert len(restored + twisted) >= 4
    np.testing.assert_equal(ours[1].get_state(), theirs[1].get_state())


@pytest.mark.parametrize(
    "call", ["normal(0, -1, 9000)", "uniform(0, np.inf, 9000)", "randn(size=9000)", "rand((9000,))"]
)
def test_refused_legacy_draws(call, monkeypatch):
    monkeypatch.setattr(draws, "STEPS_TO_EARN_A_KERNEL", 0)
    compiler().prepare([twister.SOURCE])
    function = eval(f"lambda: np.random.RandomState(0).{call}")
    with pytest.raises((ValueError, OverflowError, TypeError)) as numpys:
        function()
    with pytest.raises(numpys.type, match=re.escape(str(numpys.value))):
        jit(function)()
