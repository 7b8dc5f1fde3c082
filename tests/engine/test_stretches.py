"""A long loop's segment runs round by round, on one plan."""

from dataclasses import replace

import numpy as np
import pytest
from threaded import described, ranks

from distexec import UsageError, jit
from distexec.engine import engine
from distexec.planning import rounds
from distexec.planning.tiers import Tier


@pytest.fixture(autouse=True)
def small_rounds(monkeypatch):
    monkeypatch.setattr(rounds, "_SECONDS_A_THREAD", 0)
    monkeypatch.setattr(rounds, "_FEWEST_STEPS", 8)
    with ranks(1, lowest_tier=Tier.LOCAL):
        yield


def noise(*shape):
    return np.random.default_rng(0).random(shape)


def nested(u, steps=12):
    log = np.zeros(steps)
    for step in range(steps):
        for _ in range(4):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])
        u += np.sin(step) * u[::-1] / u.max()
        log[step] = u.sum()
    return log


def test_the_outer_loops_rounds_share_a_plan_and_work_in_the_arguments_memory():
    ours, theirs = noise(300), noise(300)
    step = jit(nested)
    np.testing.assert_allclose(step(ours), nested(theirs))
    np.testing.assert_allclose(ours, theirs)
    assert 12 <= step.stats["segments"] <= 13 and step.stats["planned"] <= 4


def test_work_that_every_round_repeats_is_still_done_once():
    def model(a, x):
        for _ in range(20):
            x = np.tanh(np.linalg.inv(a @ a.T + 1) @ x) * 2 - x / 3
        return x

    step, a = jit(model), noise(60, 60) + 9 * np.eye(60)
    np.testing.assert_allclose(step(a, noise(60)), model(a, noise(60)))
    assert step.stats["segments"] == 1


def test_an_error_in_a_late_round_leaves_the_arguments_as_numpy_does():
    def model(u, picks):
        for _ in range(12):
            u *= 1.5
            u[1:] += u[:-1] / 7 - 1
            picks += 1
            u[:3] -= u[picks]

    ours, theirs = ((noise(20), np.array([3, 11, 0])) for _ in range(2))
    with pytest.raises(IndexError, match="index 20"):
        model(*theirs)
    with pytest.raises(IndexError, match="index 20"):
        jit(model)(*ours)
    np.testing.assert_allclose(np.concatenate(ours), np.concatenate(theirs))


def test_a_dear_value_made_from_little_is_stored_once_it_keeps_being_needed(monkeypatch):
    def model(x):
        table = np.exp(x[:, None] * x)
        return [float((table * n).sum()) for n in range(10)]

    exponentials, x = [], noise(500)
    with ranks(1, lowest_tier=Tier.STEPWISE) as session:
        run = session.engine.run
        monkeypatch.setattr(
            session.engine,
            "run",
            lambda segment, call: (
                exponentials.extend(s for s in segment.steps if s.op.name == "exp") or run(segment, call)
            ),
        )
        np.testing.assert_allclose(jit(model)(x), model(x))
    assert len(exponentials) == 3


def test_a_count_that_starts_from_zeros_does_not_drag_all_its_rounds_along():
    def model(x):
        count = np.zeros(x.shape)
        for limit in np.linspace(0, 1, 30):
            count += (is_above := x > limit)
            if not is_above.any():
                break
        return count

    step, x = jit(model), noise(200_000)
    np.testing.assert_array_equal(step(x), model(x))
    assert step.stats["planned"] < 8


def test_a_loop_that_ends_in_a_refusal_changes_nothing(monkeypatch):
    def model(u):
        for _ in range(60):
            u[1:] += 1
            u[:1] += 1
        return np.sort((u[:, None] * u).ravel(), kind="heapsort")[0]

    monkeypatch.setattr("distexec.runtime.worker.usable_memory", lambda: 16 << 20)
    u, profile = np.zeros(2000), described(["here"])
    profile = replace(profile, ranks=(replace(profile.ranks[0], memory=16 << 20),))
    with ranks(1, profile, Tier.LOCAL), pytest.raises(UsageError):
        jit(model)(u)
    assert not u.any()


def test_a_length_that_a_mask_decides_leaves_the_rest_of_the_round_one_plan(monkeypatch):
    def model(u):
        total = 0
        for _ in range(8):
            u = np.sin(np.exp(u) * 3 + u[::-1]) ** 2 / np.sqrt(1 + np.cos(u) ** 2)
            total += u[u > 0.5].sum()
        return total

    monkeypatch.setattr(rounds, "_SHORTEST_STEADY", 0)
    steady, find = [], rounds.steady_stretch_of
    monkeypatch.setattr(engine, "steady_stretch_of", lambda *given: steady.append(find(*given)) or steady[-1])
    np.testing.assert_allclose(jit(model)(noise(20_000)), model(noise(20_000)))
    assert len({stretches[-1] for stretches in steady if stretches}) == 1 and sum(map(bool, steady)) >= 5


def test_rounds_do_not_share_work_whose_results_would_pile_up():
    def model(start, rates):
        x = start
        for sign in (1, -1):
            for rate in rates:
                x = np.sqrt(abs(x + sign * np.sin(np.cos(np.sin(start * rate))))) * 0.5 - 1
        return x

    start, rates, step = noise(3000), np.linspace(1, 2, 12).tolist(), jit(model)
    np.testing.assert_allclose(step(start, rates), model(start, rates))
    assert step.stats["ranks"][0]["peak_bytes"] < 6 * start.nbytes
