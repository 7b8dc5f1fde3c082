"""Gathers and scatters by index give NumPy's answer wherever base and indices lie, and move only their picks."""

import random

import numpy as np
import pytest
from at_random import on_some_hosts, place_at_random
from case_tools import assert_same
from threaded import ranks

from distexec import jit, put, task
from distexec.trace import cuts, tracer


def written(statement):
    namespace = {"np": np}
    exec(f"def f(x, i, j):\n    x = x * 1\n    {statement}\n    return x", namespace)
    return namespace["f"]


STATEMENTS = [
    *("x = x[i]", "x = x[:, i]", "x = x[i, j]", "x = x[i, :, j]", "x = x.T[1:, i]", "x = x[::-1, ::2][i]"),
    *("x = x[i[:, None], j[:3]]", "x = x[i + 0]", "x = x.ravel()[i * 9]", "x = x[x[:, 0, 0].argsort()]"),
    *(
        "x = np.take(x, i, axis=1)",
        "x = x.take(i * 5, 2, mode='wrap')",
        "x = x.take(i[:4].reshape(2, 2) * 3, 0, mode='clip')",
    ),
    *("x[i] = j[:, None, None]", "x[i, j] = x[j, i]", "x[:, i] = 7", "x[i, :, j] += 1", "x[i + 0] = x[j]"),
    *("np.add.at(x, i, x[j])", "np.multiply.at(x, (i, j), 1.5)", "np.negative.at(x, i)", "np.subtract.at(x[2], i, 1)"),
]


@pytest.mark.parametrize("statement", STATEMENTS)
def test_by_index(statement, monkeypatch):
    rng, draws = random.Random(statement), np.random.default_rng(0)
    place_at_random(rng, monkeypatch)
    function = written(statement)
    with on_some_hosts(rng):
        for count in (4, 30):
            arguments = draws.standard_normal((9, 8, 7)), *draws.integers(-7, 7, (2, count))
            assert_same(jit(function, spread=True)(*arguments), function(*arguments))


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr(cuts, "SEGMENT_STEPS", 32)
    monkeypatch.setattr(tracer, "WATCHED_FROM", 16)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_rows_in_a_loop(seed, monkeypatch, short_segments):
    def sweep(x):
        x, total = x * 2, 0
        for t in range(1, len(x) - 2):
            total = total / 2 + x[t, 1] + x[t - 1 : t + 2, ::-1].sum(0)
            x[t] = x[t + 2] - total
        return x, total

    rng, x = random.Random(seed), np.random.default_rng(seed).standard_normal((30, 5))
    place_at_random(rng, monkeypatch)
    with on_some_hosts(rng):
        assert_same(jit(sweep, spread=True)(x), sweep(x))


def sent(step):
    return sum(rank["sent_bytes"] for rank in step.stats["ranks"])


@pytest.mark.parametrize("statement", ["x = x[i]", "x = x.take(i, 0)", "x[i] = -1", "np.add.at(x, i, x[j])"])
def test_only_the_picked_rows_travel(statement):
    x, (i, j) = np.arange(4e6).reshape(-1, 40), np.random.default_rng(0).integers(0, 100_000, (2, 50))
    with ranks(4):
        step = jit(written(statement), spread=True, gather=False)
        result = step(put(x), i, j)
        assert sent(step) < 6 * len(i) * x[0].nbytes
        np.testing.assert_array_equal(np.asarray(result), written(statement)(x, i, j))


def test_a_loop_over_a_few_rows_moves_only_those(short_segments):
    def every_hundredth(x):
        total = x[0] * 0
        for t in range(0, len(x), 100):
            total = 0.5 * total + x[t]
        return total

    x = np.arange(8e6).reshape(-1, 1000)
    with ranks(4):
        step = jit(every_hundredth, spread=True)
        np.testing.assert_array_equal(step(put(x)), every_hundredth(x))
    assert step.stats["segments"] > 3
    assert sent(step) < 2 * x[::100].nbytes


@pytest.mark.parametrize("seed", range(8))
def test_a_failure_before_or_inside_an_exchange_ends_the_call_and_the_next_works(seed, monkeypatch):
    @task("(n)->(n)")
    def checked(row):
        if row[0] < 0:
            raise KeyError("negative")
        return row

    def function(x, i, exponent):
        y = checked(x)[i + 0]
        np.power.at(y, i % 3, exponent)
        return y

    rng, x, i = random.Random(seed), np.arange(36).reshape(12, 3), np.arange(11, 0, -2)
    place_at_random(rng, monkeypatch)
    with on_some_hosts(rng):
        step = jit(function, spread=True)
        for error, arguments in (
            (KeyError, (x - 1, i, 2)),
            (IndexError, (x, i + 1, 2)),
            (ValueError, (x, i, -i[:, None])),
        ):
            with pytest.raises(error, match="raised on rank"):
                step(*arguments)
            np.testing.assert_array_equal(step(x, i, 2), function(x, i, 2))
