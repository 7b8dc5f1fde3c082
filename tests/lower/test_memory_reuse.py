"""Results that are made in a concatenation's memory, or in an input's after the last check."""

import numpy as np
import pytest
from case_tools import assert_same
from threaded import ranks

from distexec import jit
from distexec.lower.program import Run
from distexec.planning.tiers import Tier

X = np.random.default_rng(0).standard_normal((60, 50))
PARTS = "a, b, c = np.sort(x), np.sort(-x, 0), np.sort(x * x)"
JOINS = [
    "np.stack([a, b, c]), a.sum(0) + b[3]",
    "np.concatenate([a, x, a, b[::-1], c.astype('f4')])",
    "np.stack([a, b], 1), np.vstack([c[:9], c[9:]]), np.vstack([a.T, b.T])",
    "np.stack([np.vstack([a, b]), np.vstack([c, a])]).reshape(-1), b",
    "(s := np.stack([a, b]), s.__setitem__((0, 1), 7), np.add(s, 1, out=s), a + s[0].max(), np.stack([b, c]))",
    "(s := np.empty((2, 60, 50)), s.__setitem__(0, a), s.__setitem__(1, b), s.__setitem__(0, c), a.max(1))",
]


def model(expression):
    scope = {"np": np}
    exec(f"def model(x):\n    {PARTS}\n    return {expression}", scope)
    return scope["model"]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("expression", JOINS)
def test_joined_parts_have_numpys_values(expression, count):
    with ranks(count):
        assert_same(jit(model(expression), spread=True)(X), model(expression)(X))


def test_stacked_parts_take_no_memory_of_their_own():
    with ranks(1):
        step = jit(lambda x: np.stack([np.sort(x), np.sort(x, 0), np.cumsum(x, 1)]))
        step(X)
    assert (step.stats["ranks"][0]["tasks"], step.stats["ranks"][0]["peak_bytes"]) == (3, 3 * X.nbytes)


def kick(velocity, field, cell):
    velocity += field[abs(cell)]


def test_an_input_is_overwritten_only_after_the_last_check():
    velocity, field, cell = np.ones(100_000), np.arange(5.0), np.arange(100_000) % 5
    with ranks(1, lowest_tier=Tier.LOCAL):
        step = jit(kick)
        step(velocity, field, cell)
        assert step.stats["ranks"][0]["peak_bytes"] < cell.nbytes + velocity.nbytes
        cell[-1] = 5
        with pytest.raises(IndexError, match="index 5 is out of bounds"):
            step(velocity, field, cell)
    np.testing.assert_array_equal(velocity, 1 + np.arange(100_000) % 5)


def test_an_update_before_a_failing_check_is_made_once():
    def damp_and_look_up(velocity, field, cell):
        velocity *= 0.5
        return field[cell]

    velocity = np.ones(100_000)
    with ranks(1, lowest_tier=Tier.LOCAL), pytest.raises(IndexError):
        jit(damp_and_look_up)(velocity, np.arange(5.0), np.arange(100_000))
    assert set(velocity) == {0.5}


@pytest.mark.parametrize("tier", [Tier.STEPWISE, Tier.LOCAL])
def test_indices_that_are_at_hand_need_no_check(tier):
    def log_and_look_up(history, field, cell):
        history[0] = 1
        return field[cell] + field.take(cell)

    history, field, cell = np.zeros((100, 1000)), np.arange(5.0), np.arange(-5, 5)
    with ranks(1, lowest_tier=tier):
        step = jit(log_and_look_up)
        np.testing.assert_array_equal(step(history, field, cell), 2 * field[cell])
        assert step.stats["ranks"][0]["peak_bytes"] < history.nbytes
        for wrong in (5, -6):
            cell[3] = wrong
            with pytest.raises(IndexError, match=f"index {wrong} is out of bounds"):
                step(history, field, cell)


@pytest.mark.parametrize(
    "round",
    ["total @ np.sort(x * n, 0)", "total + np.sort(x * n, 0)", "total + (x + n).reshape(30, 10, 2, 5).max(2)[..., :1]"],
)
def test_fusing_does_not_make_all_rounds_operands_at_once(round, small_limits, monkeypatch):
    def loop(x):
        total = x
        for n in range(12):
            total = advance(total, x, n)
        return total

    for module in ("nests", "grouping"):
        monkeypatch.setattr(f"distexec.rewrite.{module}.LITTLE_MEMORY", 0)
    advance = eval(f"lambda total, x, n: {round}")
    with ranks(1):
        step, x = jit(loop, spread=True), X.reshape(30, 10, 10)
        assert_same(step(x), loop(x))
    assert step.stats["ranks"][0]["peak_bytes"] <= 6 * x.nbytes


IN_ROUNDS = {
    "u[t + 1, 1:-1] = u[t, 2:] + u[t, :-2] * u[t, 1:-1][::-1]": 0,
    "total = total + u[t].T @ u[t] + u[t : t + 2].sum() + u[t, 1:].reshape(-1)[7]": 0,
    "old = u[t]; u[t + 1] = old + 1; u *= 0.5; total = total + old": None,
    "old = u[t] * 1; u[t] = u[t + 1]; u[t + 1] = old; total = u[t].copy(); total += 1": None,
    "u[1:-1, :, t + 1] = u[2:, :, t] - u[:-2, :, t] + u[1:-1, ::-1, t]": 1,
    "total = total * 0.5 + u[t] * u[min(t, 5)] - u[max(t, 3), :, t, None] + u[t, t]": None,
    "total = total + u[t : t + 3 : 2].sum(0) + u[t + 1 : t : -1][0] + u[t:, t:][:2, :2].trace()": None,
}
"""With how many copies a round must fetch on one rank, where that is known."""


@pytest.mark.parametrize("count", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("statement", IN_ROUNDS)
def test_slices_that_move_with_a_loop(statement, count, small_limits):
    scope, runs = {"np": np}, []
    lines = [
        "total = 0",
        "for t in range(9):",
        f"    {statement}",
        "    float(u[0, 0, 0] + np.sum(total))",
        "return total, u",
    ]
    exec("\n    ".join(["def loop(u):", *lines]), scope)
    u = np.random.default_rng(0).random((12, 11, 11))
    with ranks(count, lowest_tier=Tier.LOCAL) as session:
        session.engine.plan_runner.observers.append(runs.append)
        assert_same(jit(scope["loop"], spread=count > 1)(u.copy()), scope["loop"](u.copy()))
    tasks = [x.op.name for x in runs[5].plan.lowered.written[0].instructions if type(x) is Run]
    assert count > 1 or IN_ROUNDS[statement] in (None, tasks.count("fetch"))
