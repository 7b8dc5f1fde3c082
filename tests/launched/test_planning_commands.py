"""`plan`, saved plans and memory limits, from the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
from launching import EXAMPLES, distexec
from threaded import described, ranks

from distexec.cli.main import main
from distexec.cost.profile_file import write_profile

RELEASED_PLAN = Path(__file__).parents[1] / "compatibility" / "plan-format-1.json"
MODEL = """
import numpy as np

def inputs(n=300):
    return {"x": np.random.default_rng(0).random((n, n))}

def model(x):
    y = np.tanh(x @ x) @ x
    return {"gram": y.T @ y, "mean": x.mean(0)}

def branching(x):
    y = x @ x
    return y if y.sum() > 0 else -y

def looping(x):
    for _ in range(1500):
        x = np.tanh(x) * 1.5
    return x
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "planned.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("distexec.api.session.start", lambda: None)
    write_profile("cluster.json", described(["here"] * 2))
    return tmp_path


def read(path):
    return json.loads(Path(path).read_text())


def run_on_threads(*words, count=2):
    with ranks(count):
        assert main(["run", *map(str, words), "--check", "--stats=stats.json"]) == 0
    return [rank["tasks"] for rank in read("stats.json")["ranks"]]


@pytest.fixture
def notices(monkeypatch):
    said = []
    monkeypatch.setattr("distexec.planning.saved.say_once", said.append)
    return said


def test_a_plan_made_without_mpi_is_what_real_ranks_then_run():
    out, _ = distexec("plan", "planned.py", "--profile=cluster.json", "--output=plan.json", "--spread")
    assert "predicted" in out
    flags = "--plan=plan.json", "--save-plan=ran.json", "--check", "--output=out.npz"
    assert distexec("run", "planned.py", *flags, ranks=2).err == ""
    (made,), (ran,) = read("plan.json")["segments"], read("ran.json")["segments"]
    assert {rank for split in made["tiling"] for rank in split["ranks"]} == {0, 1}
    assert {**made, "predicted_seconds": 0} == {**ran, "predicted_seconds": 0}


@pytest.mark.slow
def test_a_long_loop_is_planned_in_the_segments_in_which_it_runs(notices):
    words = "planned.py:looping", "--set=n=8"
    assert main(["plan", *words, "--profile=cluster.json", "--spread", "--output=plan.json", "--mode=none"]) == 0
    with ranks(2):
        assert main(["run", *words, "--plan=plan.json", "--spread", "--mode=none", "--check"]) == 0
    assert notices == []


def test_a_plan_of_the_first_format_still_opens_and_is_used(notices):
    assert all(run_on_threads("planned.py", "--set=n=8", "--mode=none", "--plan", RELEASED_PLAN))
    assert notices == []


@pytest.mark.parametrize(
    ("edit", "flags", "count", "notice"),
    [
        (lambda x: None, ["--set=n=9"], 2, "operations, shapes or mode differ"),
        (lambda x: None, [], 3, "is for 2 ranks, not for 3 ranks"),
        (lambda x: x["order"].reverse(), [], 2, "before what that needs"),
        (lambda x: x["order"].pop(), [], 2, "each task once"),
        (lambda x: x["ranks"].reverse(), [], 2, "do not agree"),
        (lambda x: x["tiling"].pop(), [], 2, "too few"),
        (lambda x: x["tiling"][0].update(bounds=[0, 3, 7]), [], 2, "do not cover"),
        (lambda x: x["tiling"][0].update(loop=9), [], 2, "do not cover"),
        (lambda x: x["tiling"][0].update(ranks=[0, 5]), [], 2, "cannot run it"),
    ],
)
def test_a_plan_that_does_not_fit_is_said_to_and_made_afresh(edit, flags, count, notice, notices):
    plan = read(RELEASED_PLAN)
    edit(plan["segments"][0])
    Path("plan.json").write_text(json.dumps(plan))
    run_on_threads("planned.py", "--set=n=8", "--mode=none", "--plan=plan.json", *flags, count=count)
    assert len(notices) == 1
    assert notice in notices[0]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [('"format": 1', '"format": 7', "format is 7"), ('"order": [', '"order": [0.5, ', "segments[0].order[0] must be")],
)
def test_a_damaged_plan_is_refused_with_its_field(old, new, complaint, capsys):
    Path("plan.json").write_text(RELEASED_PLAN.read_text().replace(old, new))
    with ranks(2):
        assert main(["run", "planned.py", "--plan=plan.json"]) == 2
    assert complaint in capsys.readouterr().err


def test_plan_predicts_each_size_and_writes_what_launches_the_advised_one(capsys):
    profile = EXAMPLES / "profiles" / "infiniband-256.json"
    words = "planned.py:branching", "--set=n=2000", f"--profile={profile}", "--ranks=4,1,2", "--output=plan.json"
    assert main(["plan", *words, "--launch=launch", "--report=plan.html"]) == 0
    out, sizes = capsys.readouterr().out, read("plan.json")["sizes"]
    assert "planned.py:13, where Python needs a value" in out
    assert "For that part alone, the best is 4 ranks" in out and "leaves out plain Python" in out
    assert "--plan plan.json" in out
    assert [size["ranks"] for size in sizes] == [1, 2, 4]
    assert sizes[0]["predicted_seconds"] > 1.3 * sizes[1]["predicted_seconds"]
    assert Path("plan.html").stat().st_size
    assert main(["plan", "planned.py", f"--profile={profile}", "--ranks=1,two"]) == 2


def test_explain_places_on_a_described_cluster_and_writes_dot(capsys):
    assert main(["explain", "planned.py", "--profile=cluster.json", "--spread", "--dot=graph.dot"]) == 0
    assert "rank 1: v" in capsys.readouterr().out
    assert Path("graph.dot").read_text().startswith("digraph")


@pytest.mark.slow
def test_a_large_input_is_streamed_within_the_limit_or_refused():
    np.save("x.npy", np.random.default_rng(0).random((40_000, 50)))
    Path("moments.py").write_text("def model(x): return x.std(0), x.T @ x\ndef doubled(x): return 2 * x")
    flags = "--inputs=x=x.npy", "--memory-limit=2MB"
    distexec("run", "moments.py", *flags, "--check", "--stats=stats.json", ranks=3)
    for rank in read("stats.json")["ranks"]:
        assert rank["tasks"]
        assert rank["sent_bytes"] < 1e5 < rank["peak_bytes"] <= 2e6
    _, err = distexec("run", "moments.py:doubled", *flags, ranks=2, status=2)
    assert "moments.py:2 needs 16" in err or "moments.py:2 needs 17" in err  # the result, and at most a wave's tiles
    assert len(err.splitlines()) == 1
