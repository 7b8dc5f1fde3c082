"""The numbers behind a page, against the engine's own and against times that are made up."""

import runpy
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pytest
from launching import EXAMPLES
from threaded import described, ranks

import distexec
from distexec.graph import Source
from distexec.lower.program import Allocate, Free, Program, Receive, Run, Send, Wait, Window
from distexec.ops.elementwise import Cast
from distexec.report import account as accounts
from distexec.report import recording as recordings
from distexec.report.account import Account, Prediction
from distexec.report.advice import MeasuredCall
from distexec.report.clocks import Offset, aligned
from distexec.report.costs import Costs
from distexec.report.critical_path import critical_path
from distexec.report.findings import findings_of_plan, findings_of_run
from distexec.report.outline import Cause, outline_of
from distexec.report.recording import Recording
from distexec.report.statistics import CallStatistics

FLOAT = np.dtype(float)


@contextmanager
def recorded(session):
    recording, plans = Recording(session.cluster), []

    def observe(run):
        plans.append(run.plan)
        outcomes = dict(zip(run.plan.ranks, run.outcomes))
        recording.add_segment(run.plan, session.planner.profile, outcomes, run.asked, run.started, run.ended)

    session.engine.plan_runner.observers.append(observe)
    recording.begin_call()
    yield recording, plans
    recording.end_call()


def halving(x, rounds):
    for _ in range(rounds):
        x = x / 2 if x.sum() > 0 else x
    return x


@pytest.mark.parametrize("name", ["heat", "kalman", "conjugate_gradient"])
def test_totals_are_the_engines(name):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    with ranks(4, described(["a", "a", "b", "b"])) as session:  # so that messages are relayed
        step = distexec.jit(example["model"], spread=True, mode="fast_compile")
        with recorded(session) as (recording, plans):
            step(**example["inputs"](12))
        account, profile = recording.account(), session.planner.profile
    assert account.seconds == pytest.approx(recording.calls[-1].seconds)
    assert account.segments == step.stats["segments"]
    assert account.predicted_seconds == pytest.approx(sum(plan.seconds for plan in plans))
    assert sum(line.tasks for line in account.lines.values()) == sum(rank["tasks"] for rank in step.stats["ranks"])
    for n, rank in enumerate(step.stats["ranks"]):
        assert sum(link.nbytes for (a, _), link in account.links.items() if a == n) == rank["sent_bytes"]
        assert account.busy[n] == pytest.approx(rank["busy_seconds"])
        assert max(plan.lowered.programs[n].peak_bytes for plan in plans) <= account.peak_bytes[n] <= rank["peak_bytes"]
    for plan in set(plans):
        prediction = Prediction(plan, profile)
        assert sum(stretch.end - stretch.start for stretch in prediction.path) == pytest.approx(plan.seconds)
        assert all(a <= b + 1e-12 for spans in prediction.spans for a, b in pairwise(spans))


def test_a_long_call_keeps_little_and_counts_everything(monkeypatch):
    monkeypatch.setattr(accounts, "MOST_BARS", 60)
    monkeypatch.setattr(recordings, "MOST_WAITING", 100)
    with ranks(2) as session:
        step = distexec.jit(halving, spread=True, mode="none")
        with recorded(session) as (recording, _):
            step(np.ones(8), 80)
        assert len(recording._waiting) < 10
        account = recording.account()
    assert account.segments == step.stats["segments"] > 80
    assert 0 < account.segments_shown < 20 and len(account.measured.bars) < 150
    assert account.causes[Cause.RECORDING] > 0
    assert account.seconds == pytest.approx(recording.calls[-1].seconds)
    assert account.busy[1] == pytest.approx(step.stats["ranks"][1]["busy_seconds"])


def window(storage):
    return Window(storage, (10,), FLOAT, 0, (8,))


def run(read, written, line):
    return Run(Cast(FLOAT), (window(read),), (window(written),), Source("m.py", line), task=line)


def receive(storage, peer):
    return Allocate(storage, 80), Receive(storage, window(storage), peer, 1, False), Wait(storage)


def send(storage, peer):
    return Send(window(storage), peer, 1, False)


RELAY = [
    Program((send(1, 1), Allocate(2, 80), run(1, 2, 5), Free(1), *receive(3, 2)), ((1, 0, 0),), (), 160),
    Program((*receive(1, 0), send(1, 2)), (), (), 80),
    Program((*receive(1, 1), Allocate(2, 80), run(1, 2, 7), send(2, 0)), (), (), 160),
]
"""Rank 0's input goes through rank 1 to rank 2, whose result comes back."""


def test_messages_know_their_purpose_and_line():
    outline = outline_of(RELAY, Counter())
    seen = [(m.sender, m.receiver, m.cause, m.line[1]) for m in outline.messages]
    assert seen == [(0, 1, Cause.INPUTS, 0), (1, 2, Cause.INPUTS, 7), (2, 0, Cause.RESULTS, 7)]
    assert [[step.held for step in steps] for steps in outline.steps] == [[80, 160], [80], [80, 160]]
    assert outline.memory == {("m.py", 5): 80, ("m.py", 7): 80}


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        (
            [[0, 1, 1, 9], [0, 2], [0, 3, 3, 8]],
            [(1, 2, "INPUTS"), (2, 3, "INPUTS"), (2, 8, "COMPUTING"), (0, 9, "RESULTS"), (0, 10, "OVERHEAD")],
        ),
        ([[1, 9, 9, 10], [0, 2], [0, 3, 3, 8]], [(0, 1, "OVERHEAD"), (0, 9, "COMPUTING"), (0, 10, "RESULTS")]),
        ([[0, 1, 1, 10], [0, 2], []], [(0, 1, "COMPUTING"), (0, 10, "UNTIMED")]),
    ],
    ids=["the other rank is late", "the result has long been there", "the other rank is not timed"],
)
def test_critical_path(spans, expected):
    path = critical_path(outline_of(RELAY, Counter()), spans, 0, 10)
    assert [(stretch.rank, stretch.end, stretch.cause.name) for stretch in path] == expected


def test_critical_path_fills_the_time_whatever_the_clocks_say():
    rng, outline = np.random.default_rng(0), outline_of(RELAY, Counter())
    for _ in range(200):
        spans = [sorted(rng.uniform(-2, 12, 2 * len(steps))) for steps in outline.steps]
        path = critical_path(outline, spans, 0, 10)
        assert (path[0].start, path[-1].end) == (0, 10)
        assert all(a.start < a.end == b.start for a, b in pairwise(path))


def test_a_clock_that_is_ahead_and_drifts():
    theirs = [500 + 1.001 * time for time in (102, 109)]
    assert aligned(theirs, Offset(100, 500.1, 0), Offset(110, 500.11, 0), zero=101) == pytest.approx([1, 8])


def planned(function, profile, *arguments, spread=True):
    account = Account()
    with ranks(len(profile.ranks), profile) as session, recorded(session) as (_, plans):
        distexec.jit(function, spread=spread, mode="fast_compile")(*arguments)
    for plan in plans:
        account.add_planned(Prediction(plan, profile))
    return account


def headlines(account, profile):
    return " ".join(finding.headline for finding in findings_of_plan(account, profile))


def test_a_slow_link_is_named():
    slow, x = described(["here", "there"], per_byte=1e-7), np.ones((300, 300))
    said = headlines(planned(lambda x: x + 1, slow, x), slow)
    assert said.startswith("The link between here and there") and "Moving inputs" in said and "Gathering" in said
    assert ".py:" not in said
    assert "all the work to rank 0" in headlines(planned(lambda x: x @ x, slow, x, spread=False), slow)


def test_an_untiled_operation_is_named():
    profile = described(["here", "here"])
    account = planned(lambda x: np.linalg.eigh(x)[0], profile, np.eye(400))
    assert "in eigh, which ran whole on one core" in findings_of_plan(account, profile)[0].headline


def test_what_only_a_run_knows_is_named():
    profile = described(["here", "here"])
    account = planned(halving, profile, np.ones(8), 3)
    statistics = CallStatistics(
        [], planning=0.6, planned=1, operations=9000, forced=Counter({("a/m.py", 3, "if"): 900})
    )
    found = findings_of_run(account, profile, MeasuredCall(1.0, statistics, Costs(), 1), {"here": 1})
    said = " ".join(f"{headline} {explanation}" for _, headline, explanation in found)
    assert said.startswith("Planning and compiling take 600 ms (60%)")
    for words in ("Tracing takes 400 ms", "m.py:3 ended 900 segments", "share 1 core"):
        assert words in said
