"""`plan --measure`. The models sleep, so that their times have a known least value."""

import json
import signal
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from threaded import described, ranks

from distexec.cli.main import main
from distexec.cost.profile_file import write_profile
from distexec.planning.forecast import forecast_of_plain_run
from distexec.planning.loops import distances_left
from distexec.planning.measurement import Measurement, SeenSegment, Sighting
from distexec.planning.settings import Settings
from distexec.planning.tiers import Tier

MODEL = """
import time
import numpy as np

def inputs():
    return {"x": np.random.default_rng(0).random((300, 300))}

def branching(x):
    y = np.tanh(x @ x)
    y = y if y.sum() > 0 else -y
    time.sleep(0.2)
    return np.tanh(y @ y).sum()

def looping(x, steps=5000):
    for step in range(steps):
        x = x / 2 if x.sum() > 0 else x
        time.sleep(0.01)
    return x

def endless(x):
    while True:
        try:
            time.sleep(60)
        except Exception:
            pass

def failing(x):
    return x[999]
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("distexec.api.session.start", lambda: None)
    Path("m.py").write_text(MODEL)
    write_profile("p.json", described(["a", "b"], per_byte=1e-11))


def planned(function, *flags, status=0):
    handler = signal.getsignal(signal.SIGALRM)
    with ranks(1, lowest_tier=Tier.STEPWISE):
        assert main(["plan", f"m.py:{function}", "--profile=p.json", "--mode=none", *flags]) == status
    assert signal.getsignal(signal.SIGALRM) is handler


def test_all_segments_and_the_serial_time_count_and_the_plan_serves_a_run(capsys, caplog):
    planned("branching", "--measure=30", "--ranks=1,2", "--spread", "--output=plan.json", "--report=plan.html")
    assert "ran to its end" in (out := capsys.readouterr().out) and "assumed to be as fast as a," in out
    plan = json.loads(Path("plan.json").read_text())
    assert len(plan["segments"]) == 2 and min(size["predicted_seconds"] for size in plan["sizes"]) > 0.2
    planned("branching", "--measure=30", "--spread", "--output=plan.json")
    with ranks(2, described(["a", "b"])):
        assert main(["run", "m.py:branching", "--plan=plan.json", "--spread", "--mode=none", "--check"]) == 0
    assert "afresh" not in caplog.text


def test_a_loop_is_taken_to_go_on(capsys):
    planned("looping", "--measure=0.6", "--output=plan.json")
    assert "through the loop at m.py:15. This assumes" in capsys.readouterr().out
    assert json.loads(Path("plan.json").read_text())["predicted_seconds"] > 0.9 * 5000 * 0.01


def test_an_endless_model_is_stopped_and_the_rest_is_said_to_be_unknown(capsys):
    planned("endless", "--measure=0.2")
    assert "at m.py:23, before any loop had shown its pace" in capsys.readouterr().out


def test_bad_calls_and_models(capsys):
    planned("failing", "--measure=5", status=1)
    planned("looping", "--measure=0", status=2)
    assert "IndexError" in (err := capsys.readouterr().err) and "above 0" in err


def test_the_later_rounds_set_the_pace():
    seen = Measurement([SeenSegment(None, 0, [], [], frozenset()) for _ in range(6)])
    seen.extend(("m.py", 1), [Sighting(20 - n, n + 1, 5.0 + n) for n in range(5)])
    assert [segment.again for segment in seen.segments] == [0, 0, 0, 8, 8]
    assert (seen.serial_seconds, seen.share_seen) == (25, pytest.approx(0.2))


def test_loops_are_read_without_calling_the_users_code():
    def unknown():
        calls.append(1)
        return range(3)

    case, x, t, calls, outermost = SimpleNamespace(end=2.0), np.ones((7, 2)), 0.5, [], sys._getframe(1)
    for _i in range(2, len(x) + x.shape[1], 2):
        for _j in unknown():
            for _scale in (0.7, 1.0, 1.4):
                for _n, _row in enumerate(x):
                    while t < case.end:
                        assert list(distances_left(sys._getframe(), outermost).values()) == [4, 3, 7, 1.5]
                        assert calls == [1]
                        return


@pytest.mark.parametrize(("threads", "working"), [(1, 2), (2, 1)])
def test_a_plain_run_is_forecast_on_rank_0s_threads_if_those_have_all_the_cores(threads, working):
    profile = described(["here", "here"])
    alone = replace(profile.alone, rates={kind: rate / threads for kind, rate in profile.alone.rates.items()})
    inputs = {"x": np.ones(3000)}
    found = forecast_of_plain_run(
        lambda x: np.exp(x[:, None] * x).sum(), inputs, replace(profile, alone=alone), Settings()
    )
    assert [len(plan.ranks) for plan in found.plans] == [working]
