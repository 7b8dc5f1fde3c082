"""Pins, unequal ranks, hosts, and learning from runs. The clusters are described."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from threaded import described, ranks

from distexec import UsageError, jit, on, put, task
from distexec.calibration.rehearsal import shortened
from distexec.lower.program import Run, Send, Wait
from distexec.planning import learning
from distexec.planning.forecast import forecast
from distexec.planning.settings import Settings
from distexec.rewrite.passes import select
from distexec.runtime.executor import Outcome

RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 600, 600))


def each(step, figure):
    return [rank[figure] for rank in step.stats["ranks"]]


def plan_of(function, profile, spread=False, **arguments):
    (plan,) = forecast(function, arguments, profile, Settings(select("fast_run"), spread=spread)).plans
    return plan


def messages_of(plan):
    programs = enumerate(plan.lowered.programs)
    return [(rank, x.peer, x.window.nbytes) for rank, own in programs for x in own.instructions if type(x) is Send]


@pytest.mark.parametrize("spread", [False, True])
def test_pinned_operations_run_there_and_fuse_with_no_others(spread):
    def function(a, b):
        with on(rank=2):
            c = np.exp(a) @ b
            with on(rank=1):
                d = np.exp(a) + c
        return (d * 2 + c).sum()

    plan = plan_of(function, described(["here"] * 4), spread, a=A, b=B)
    first = function.__code__.co_firstlineno
    where = {(task.source.line - first, task.rank) for task in plan.placement.tasks}
    assert {x for x in where if x[0] < 5} == {(2, 2), (4, 1)}
    with ranks(4):
        assert jit(function, spread=spread)(A, B) == pytest.approx(function(A, B))


def test_pins_hold_for_tiny_work_and_do_not_end_the_segment_but_a_try_does():
    double = task("()->()")(lambda x: 2 * x)

    def function(x):
        with on(rank=1):
            y = double(x)
        with on(rank=2):
            return double(y)

    def guarded(x):
        with on(rank=1):
            try:
                return np.linalg.inv(x)
            except np.linalg.LinAlgError:
                return "singular"

    with ranks(3):
        step = jit(function)
        assert [step(np.ones(2)).sum() for _ in range(3)] == [8] * 3
        assert (step.stats["segments"], each(step, "tasks")) == (1, [0, 1, 1])
        assert jit(guarded)(np.zeros((2, 2))) == "singular"


@pytest.mark.parametrize(
    ("where", "complaint"),
    [
        ({"rank": 2}, r"placing.py:\d+ is pinned to rank 2, but the ranks are 0 to 1"),
        ({"device": "gpu"}, "no rank has one"),
        ({"device": "tpu"}, "not 'tpu'"),
        ({"rank": -1}, "whole number"),
        ({}, "either"),
    ],
)
def test_a_pin_that_cannot_hold_is_refused(where, complaint):
    def function(x):
        with on(**where):
            return x + 1

    with ranks(2), pytest.raises(UsageError, match=complaint):
        jit(function)(np.ones(3))


def test_a_slower_rank_gets_a_smaller_part():
    profile = described(["here"] * 2)
    profile = replace(profile, ranks=(profile.ranks[0], profile.ranks[1].slowed(3)))
    placement = plan_of(lambda a: np.tanh(a @ a) @ a, profile, spread=True, a=A).placement
    rows = {task.rank: task.outputs[0].view.shape[0] for task in placement.tasks}
    assert rows == {0: 450, 1: 150}


@pytest.mark.parametrize("hosts", ["aabbcc", "abcabc", "abbbbbbbbbbbc"])
def test_a_value_crosses_to_each_host_once_and_a_sum_leaves_it_once(hosts):
    def function(b):
        return (np.sin(np.arange(6000.0)[:, None] * np.ones(600)) @ b).sum(0)

    crossing = Counter()
    for sender, receiver, nbytes in messages_of(plan_of(function, described(list(hosts)), spread=True, b=B)):
        if hosts[sender] != hosts[receiver]:
            crossing[hosts[receiver]] += nbytes
    assert [crossing["b"], crossing["c"]] == pytest.approx([B.nbytes] * 2, rel=0.01)
    assert crossing["a"] <= 3 * B[0].nbytes
    with ranks(len(hosts), described(list(hosts))):
        np.testing.assert_allclose(jit(function, spread=True)(B), function(B))


def test_no_rank_is_a_bottleneck_in_an_iteration_over_many():
    def iterate(n):
        t = np.arange(float(n))
        a, x = np.cos(t[:, None] * t), t
        for _ in range(3):
            x = a @ x
            x = x / np.sqrt(x @ x)
        return x

    profile = described([f"host{n // 4}" for n in range(64)])
    messages = messages_of(plan_of(iterate, profile, spread=True, n=6400))
    assert len(messages) < 64 * 40
    assert max(Counter(sender for sender, _, _ in messages).values()) < 100
    with ranks(20, described([f"host{n // 2}" for n in range(20)])):
        np.testing.assert_allclose(jit(iterate, spread=True)(400), iterate(400), atol=1e-9)


def test_messages_that_share_a_link_are_not_predicted_to_cross_at_once():
    plan = plan_of(lambda a, b: np.exp(a) + b, described(list("abcd"), per_byte=1e-8), spread=True, a=A, b=B)
    assert plan.seconds >= 1e-8 * plan.loads[0][1] >= 1e-8 * 1.5 * A.nbytes


def test_an_inverse_is_shared_by_columns():
    with ranks(2):
        step = jit(np.linalg.inv, spread=True)
        np.testing.assert_allclose(step(put(A)), np.linalg.inv(A), atol=1e-9)
        assert all(each(step, "tasks"))
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            step(np.ones_like(A))


def test_a_far_off_prediction_is_corrected_and_planned_again():
    profile = described(["here"])
    wrong = replace(profile, ranks=(profile.ranks[0].slowed(1e5),), alone=profile.alone.slowed(1e5))
    with ranks(1, wrong) as session:
        session.planner.corrects_profile = True
        step, seen = jit(lambda a: a @ a, memory_limit="1GB"), []
        for _ in range(2):
            step(A)
            seen.append((step.stats["planned"], step.stats["predicted_seconds"] > 500))
    assert seen == [(1, True), (1, False)]


@pytest.mark.parametrize(
    ("times", "planning", "replanned_after"),
    [
        pytest.param([1, 1, 1, 1, 9, 1, 1, 9, 1], 0, None, id="stalls of a plan that has held"),
        pytest.param([1, 1, 1, 2, 1, 2, 1, 2], 0, None, id="noise"),
        pytest.param([1, 1, 9], 0, 3, id="an early run"),
        pytest.param([1, 1, 1, 1, 2, 2], 0, 6, id="two in a row"),
        pytest.param([1, 1, 1, 1, 0.5, 0.5], 0, 6, id="quicker than predicted"),
        pytest.param([1, 1, 9, 1], 10, None, id="less than planning takes"),
        pytest.param([1, 1, 1, 2, 2, 2, 2, 2], 3.5, 7, id="once the loss exceeds planning"),
        pytest.param([1, 1, 1, 2, 2, 2, 1, 2, 2, 2], 3.5, None, id="losses with a good run between"),
    ],
)
def test_only_lasting_errors_that_outweigh_planning_ask_for_a_new_plan(times, planning, replanned_after):
    """Times are multiples of the prediction."""
    profile = described(["here"])
    plan = plan_of(lambda a: a @ a, profile, a=np.empty((4000, 4000)))
    assert plan.planning_seconds > 0
    plan.planning_seconds = planning * plan.seconds
    far_off = (plan.runs for time in times if learning.is_far_off(plan, time * plan.seconds, profile))
    assert next(far_off, None) == replanned_after


def test_kernels_are_timed_at_their_real_shapes_before_the_first_run():
    with ranks(2) as session:
        session.planner.corrects_profile = True
        a = RNG.standard_normal((1200, 1200))
        session.engine.plan_runner.observers.append(
            lambda _: labels.extend(label for _, label in session.planner.profile.factors)
        )
        labels = []
        np.testing.assert_allclose(jit(lambda a: a @ a[::-1])(a), a @ a[::-1], atol=1e-9)
    assert any(label.startswith("matmul float64[1200,1200]") for label in labels)


def test_a_long_product_is_rehearsed_on_a_block_and_not_on_a_sliver():
    plan = plan_of(lambda a: a @ a[::-1].T, described(["here"]), a=np.empty((4000, 4000)))
    run = next(x for x in plan.lowered.programs[0].instructions if type(x) is Run and x.op.name == "matmul")
    trial, _ = shortened(run, plan.placement.load(run.task), 0.01)
    assert 0.005 < trial.box.size / 4000**3 <= 0.01
    assert min(trial.box.shape) >= 500


def test_a_rank_that_lags_in_a_run_is_taken_to_be_slower():
    profile = described(["here"] * 2)
    plan = plan_of(lambda a: a @ a, profile, spread=True, a=np.ones((2000, 2000)))
    outcomes = [
        Outcome(spans=[t for x in program.instructions if type(x) in (Run, Wait) for t in (0, seconds)])
        for program, seconds in zip(plan.lowered.programs, (0.2, 0.5))
    ]
    fast, slow = learning.learn_from(plan, profile, outcomes, judge_ranks=True).ranks
    assert slow.rates["product"] / fast.rates["product"] == pytest.approx(2.5)
