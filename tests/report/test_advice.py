"""Where a call's time went, and the advice that follows. The times are sleeps, or made up."""

import json
import re
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from gpu_ranks import ranks_with
from page_reading import Page
from stand_in import NAME, StandIn
from threaded import ranks

import distexec
from distexec.cli.main import main
from distexec.planning.tiers import Tier
from distexec.report.advice import MeasuredCall, advice
from distexec.report.costs import Costs, Way
from distexec.report.statistics import CallStatistics, RankStatistics

MODEL = """
import sys, threading, time
import numpy as np
import distexec

def library(x=np.ones(50)):
    y = x * 2
    threading.Event().wait(0.15)  # slow
    return y

def interpreter(x=np.ones(50), zero=0):
    end = time.perf_counter() + 0.4
    while time.perf_counter() < end:
        for n in range(30_000): zero += 0 * n  # slow
    return x

def sorting():
    x = np.sin(np.arange(30_000.0))
    for _ in range(60):
        x = np.argsort(x * 7919 % 30_011, kind="stable")  # slow
    return x + 1

def factorising():
    x = np.cos(np.arange(200.0**2) ** 2).reshape(200, 200)
    for _ in range(30):
        x = np.linalg.eigh(x + x.T)[1]  # slow
    return x + 1

def fused():
    x = np.linspace(0, 1, 800_000)
    y = np.exp(np.sin(np.cos(np.tanh(np.exp(x)))))  # slow
    return (y + 1).sum()

def elsewhere():
    x = np.ones(50)
    nap = distexec.task("(n)->(n)")(lambda x: time.sleep(0.15) or x)
    y = x + 1
    with distexec.on(rank=1):
        y = nap(y)  # slow
    return y + 1

def looking():
    x = np.ones((20, 20))
    time.sleep(0.03)
    print("threads", threading.active_count(), "profile", sys.getprofile())
    return x @ x
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.py").write_text(MODEL)


def slow_line(function):
    return MODEL[: MODEL.index("# slow", MODEL.index(f"def {function}"))].count("\n") + 1


def advice_on(capsys, function, *flags):
    assert main(["run", f"m.py:{function}", "--stats=s.json", *flags]) == 0
    return re.findall(r"^advice: (.*)", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize(
    ("function", "tier", "cause", "words"),
    [
        ("library", Tier.STEPWISE, "python", "in threading, on rank 0 alone"),
        ("interpreter", Tier.STEPWISE, "python", "in plain Python"),
        ("sorting", Tier.STEPWISE, "computing", "in argsort"),
        ("factorising", Tier.STEPWISE, "computing", "in eigh, which ran whole"),
        ("elsewhere", Tier.SEARCHED, "waiting", "which ran whole on one core"),
    ],
)
def test_the_costliest_line_is_named(function, tier, cause, words, capsys):
    interval = sys.getswitchinterval()
    with ranks(2, lowest_tier=tier) as session:
        session.cluster.cores_reached = 2
        said = [line for line in advice_on(capsys, function) if line.startswith("m.py:")]
    assert said[0].startswith(f"m.py:{slow_line(function)} takes") and words in said[0]
    stats = json.loads(Path("s.json").read_text())
    assert max(("python", "computing", "waiting"), key=stats["where"].get) == cause
    assert sum(stats["where"].values()) == pytest.approx(stats["seconds"][-1])
    assert sys.getswitchinterval() == interval


def test_a_fused_kernel_is_shared_out_over_its_lines_and_the_page_says_the_same(capsys):
    with ranks(2):
        said = advice_on(capsys, "fused", "--report=r.html", "--repeat=2")
    assert next(line for line in said if line.startswith("m.py")).startswith(f"m.py:{slow_line('fused')} takes")
    assert [line for line in said if line not in Page(Path("r.html")).text] == []


def test_a_program_sees_no_further_thread_and_keeps_its_profiler(capsys):
    def profiler(*_):
        pass

    with ranks(1, lowest_tier=Tier.STEPWISE):
        expected = f"threads {threading.active_count()} profile {profiler}"
        sys.setprofile(profiler)
        try:
            assert main(["run", "m.py:looking", "--quiet"]) == 0
        finally:
            sys.setprofile(None)
    assert expected in capsys.readouterr().out


def test_the_summary_says_that_a_gpu_was_used(capsys):
    with ranks_with(StandIn()):
        assert main(["run", "m.py:looking", "--spread"]) == 0
    assert re.search(rf"the GPU of rank 0 \({NAME}\) ran [1-9] tasks? in", capsys.readouterr().out)
    with ranks(1):
        assert main(["run", "m.py:looking"]) == 0
    assert "GPU" not in capsys.readouterr().out


def test_causes_add_up_in_every_kind_of_call():
    def napping(x, fails=False):
        y = np.apply_along_axis(lambda row: time.sleep(0.02) or row, 0, x + 1)  # left to NumPy, within the tracer
        time.sleep(0.02)
        return y[9] if fails else y * 2

    def check(least_python):
        where = step.stats["where"]
        assert list(where) == ["python", "tracing", "planning", "compiling", "computing", "waiting"]
        assert sum(where.values()) == pytest.approx(step.stats["seconds"][-1]) and min(where.values()) >= 0
        assert where["python"] >= least_python
        return where

    with ranks(2):
        step = distexec.jit(napping, spread=True, mode="none")
        assert sum(step.stats["where"].values()) == 0
        step(np.ones(4))
        assert all(check(0.04).values())
        with pytest.raises(IndexError):
            step(np.ones(4), fails=True)
        check(0.04)
        list(step.map([np.ones(4)] * 2))
        check(0.04)
    with ranks(1, lowest_tier=Tier.STEPWISE):
        step = distexec.jit(napping)
        for _ in range(2):
            step(np.ones(4))
        assert check(0.04)["python"] == step.stats["seconds"][-1]


@pytest.mark.parametrize(
    ("way", "busy", "words"),
    [
        (Way.SHARED, [0.9, 0.9], "Further cores may help"),
        (Way.SHARED, [0.9], "Further cores may help"),
        (Way.SHARED, [0.9, 0.01], "rank 1 is only 1% busy"),
        (Way.SHARED, [0.9, 0], "Rank 0 did all the work"),
        (Way.SERIAL, [0.9, 0.01], "Do not add ranks"),
        (Way.UNCUT, [0.9], "Do not add ranks"),
        (Way.SHORT, [0.9], "Do not add ranks"),
        (Way.PYTHON, [0, 0], "Do not add ranks"),
    ],
)
def test_further_cores_are_suggested_only_while_all_are_busy(way, busy, words):
    costs, own = Costs(), [RankStatistics("here", tasks=int(seconds > 0), busy_seconds=seconds) for seconds in busy]
    costs.seconds[("m.py", 3), way, "exp"] = 0.9
    statistics = CallStatistics(own, segments=1, computing=busy[0], python=1 - busy[0])
    first, last = advice(MeasuredCall(1.0, statistics, costs, cores=2))
    assert first.headline.startswith("m.py:3 takes 900 ms (90%)")
    said = f"{first.explanation} {last.headline} {last.explanation}"
    assert words in said and ("may help" in said) == ("may help" in words)
