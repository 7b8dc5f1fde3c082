"""`--report` and `--trace` as a user calls them, and the graph as DOT."""

import json
import subprocess
import sys
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from gpu_ranks import ranks_with
from launching import EXAMPLES, launch
from page_reading import MARKUP, Page, columns, write_graph
from stand_in import StandIn
from threaded import described, ranks

import distexec
from distexec.cli.main import main
from distexec.report.dot import to_dot
from distexec.report.plan_page import write_plan_page

HEAT = [str(EXAMPLES / "heat.py"), "--set", "n=40", "--set", "steps=3", "--spread", "--mode", "fast_compile"]
MODEL = f"""
import numpy as np

def inputs():
    return {{"x": np.ones((20, 20))}}

def model(x, fail=False):
    y = x @ x  # {MARKUP}
    if y.sum() > 0 and fail:
        return np.linalg.cholesky(-y)
    return y
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.py").write_text(MODEL)


def check_trace(path, hosts):
    """Slices of one thread do not overlap, and each arrow runs forwards, from one mark to another."""
    events = json.loads(path.read_text())["traceEvents"]
    assert len([event for event in events if event["name"] == "process_name"]) == hosts
    slices = [event for event in events if event["ph"] == "X"]
    for thread in {event["tid"] for event in slices}:
        own = sorted((event["ts"], event["dur"]) for event in slices if event["tid"] == thread)
        assert all(start + length <= following + 1e-6 for (start, length), (following, _) in pairwise(own))
    starts = {event["id"]: event for event in events if event["ph"] == "s"}
    ends = [event for event in events if event["ph"] == "f"]
    assert len(ends) == len(starts) > 0
    for end in ends:
        assert starts[end["id"]]["ts"] <= end["ts"] and starts[end["id"]]["tid"] != end["tid"]
    marks = {(event["tid"], event["ts"]) for event in events if event["ph"] == "i"}
    assert marks == {(event["tid"], event["ts"]) for event in [*starts.values(), *ends]}
    return slices


def test_page_and_trace_describe_the_last_call(tmp_path):
    with ranks(3, described(["a", "a", "b"])):
        assert main(["run", *HEAT, "--repeat=2", "--report=r.html", "--trace=t.json", "--stats=s.json"]) == 0
    stats, page = json.loads((tmp_path / "s.json").read_text()), Page(tmp_path / "r.html")
    tasks = [event for event in check_trace(tmp_path / "t.json", hosts=2) if event["cat"] == "task"]
    assert len(tasks) == sum(rank["tasks"] for rank in stats["ranks"])
    assert "the last of 2 calls" in page.text and "u[1:-1, 1:-1] += 0.2" in page.text
    predicted, measured = page.chart("gantt")["panels"]
    assert len(columns(predicted["bars"])["lane"]) == np.count_nonzero(columns(measured["bars"])["lane"] >= 0)
    sent = sum(rank["sent_bytes"] for rank in stats["ranks"])
    assert columns(measured["messages"])["bytes"].sum() == sum(x[2] for x in page.chart("traffic")["links"]) == sent
    assert columns(page.chart("gantt")["memory"])["bytes"].max() == max(r["peak_bytes"] for r in stats["ranks"])


def test_a_gpu_has_a_lane_of_its_own(tmp_path):
    with ranks_with(StandIn(), cpus=2):
        assert main(["run", "m.py", "--spread", "--report=r.html", "--trace=t.json"]) == 0
    chart = Page(tmp_path / "r.html").chart("gantt")
    measured = chart["panels"][1]
    bars = columns(measured["bars"])
    assert chart["lanes"][2] == "rank 2 (GPU)"
    assert "matmul" in " ".join(measured["labels"][int(label)][0] for label in bars["label"][bars["lane"] == 2])
    check_trace(tmp_path / "t.json", hosts=1)


def test_a_failed_run_leaves_its_page_and_source_stays_text(tmp_path):
    with ranks(2):
        assert main(["run", "m.py", "--spread", "--mode=none", "--set=fail=True", "--report=r.html"]) == 1
    page = Page(tmp_path / "r.html")
    assert "The call failed" in page.text and "not positive definite" in page.text
    assert MARKUP in page.text and "a" not in page.tags


def test_a_line_that_forced_a_value_is_marked(tmp_path):
    with ranks(2):
        assert main(["run", "m.py", "--spread", "--mode=none", "--report=r.html"]) == 0
    assert "m.py:9if y.sum() > 0 and fail:forced 1 value" in Page(tmp_path / "r.html").text.replace(
        "bound by memory", ""
    )


def test_a_model_with_no_array_work_has_a_page(tmp_path):
    (tmp_path / "none.py").write_text("def model():\n    return 1\n")
    with ranks(1):
        assert main(["run", "none.py", "--report=r.html", "--trace=t.json"]) == 0
    assert "Why is it not faster?" in Page(tmp_path / "r.html").text
    assert json.loads((tmp_path / "t.json").read_text())["otherData"]["segments"] == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--report=missing/r.html"], "no folder"),
        (["--trace=."], "is a folder"),
        (["--report="], "is a folder"),
        (["--report=./m.py"], "would overwrite the model"),
        (["--report=x", "--trace=x"], "would overwrite --report"),
        (["--trace=s.json", "--stats=s.json"], "would overwrite the file of --stats"),
        (["--trace=x.npy", "--inputs=x=x.npy"], "would overwrite the input"),
    ],
)
def test_bad_destinations_are_refused_before_the_work(flags, words, tmp_path, capsys):
    np.save("x.npy", np.ones((20, 20)))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with ranks(1):
        assert main(["run", "m.py", "--set=fail=True", *flags]) == 2
    assert words in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("run m.py:model --output=m.py", "the model"),
        ("run m.py --inputs=x=x.npy --stats=x.npy", "the input"),
        ("run m.py --inputs=x=~/x.npy --report=x.npy", "the input"),
        ("explain m.py:model --dot=m.py", "the model"),
        ("explain m.py --inputs=x=x.npy --dot=x.npy", "the input"),
        ("plan m.py:model --profile=p.json --output=m.py", "the model"),
        ("plan m.py --profile=p.json --inputs=x=x.npy --output=x.npy", "the input"),
    ],
)
def test_no_command_overwrites_its_model_or_inputs(call, words, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save("x.npy", np.ones((20, 20)))
    with ranks(1):
        assert main(call.split()) == 2
    assert f"would overwrite {words}" in capsys.readouterr().err


def test_results_may_replace_the_inputs_that_they_carry_on_from():
    np.savez("state.npz", x=np.ones((2, 2)))
    with ranks(1):
        assert main(["run", "m.py", "--inputs=state.npz", "--output=state.npz", "--quiet"]) == 0


@pytest.mark.parametrize("count", [0, 1, 30])
def test_schedule_page(count, tmp_path, capsys):
    graph = write_graph(tmp_path / "g.json", [f"{MARKUP}{n}" for n in range(count)], ["m0", MARKUP])
    assert main(["schedule", str(graph), "--scheduler=heft", "--output=s.json", "--report=r.html", "--quiet"]) == 0
    assert capsys.readouterr() == ("", "")
    schedule, page = json.loads((tmp_path / "s.json").read_text()), Page(tmp_path / "r.html")
    (panel,) = page.chart("gantt")["panels"]
    bars, path = columns(panel["bars"]), columns(panel["path"])
    drawn = [
        (panel["labels"][int(n)][0], start, end) for n, start, end in zip(bars["label"], bars["start"], bars["end"])
    ]
    assert drawn == [(task["name"], task["start"], task["end"]) for task in schedule["tasks"]]
    assert MARKUP in page.text and "a" not in page.tags
    if count:
        assert (path["start"][0], path["end"][-1]) == (0, schedule["makespan"])
        assert set(np.round(path["start"][1:] - path["end"][:-1], 9)) <= {0, 0.1}  # nothing, or one message


def test_schedule_keeps_its_graph(tmp_path):
    graph = write_graph(tmp_path / "g.json", ["t"])
    assert main(["schedule", "g.json", "--report", str(graph)]) == 2
    assert json.loads(graph.read_text())["tasks"]


@pytest.fixture
def plan():
    scope, plans = {}, []
    exec(compile("def f(x):\n    return (x @ x).sum()", '<b>&amp;"\\N.py', "exec"), scope)
    with ranks(2) as session:
        session.engine.plan_runner.observers.append(lambda run: plans.append(run.plan))
        distexec.jit(scope["f"], spread=True, mode="none")(np.ones((20, 20)))
    return plans[0]


def test_plan_page(plan, tmp_path):
    write_plan_page(tmp_path / "p.html", [plan, plan], described(["here"] * 2), MARKUP)
    page = Page(tmp_path / "p.html")
    assert "simulated" in page.text and MARKUP in page.text
    assert [panel["title"] for panel in page.chart("gantt")["panels"]] == ["Predicted"]
    assert page.chart("gantt")["end"] == pytest.approx(2 * plan.seconds)


def test_graphviz_draws_a_cluster_for_each_rank(plan, program):
    drawn = subprocess.run([program("dot"), "-Tsvg"], input=to_dot(plan.placement).encode(), capture_output=True)
    assert (drawn.returncode, drawn.stderr) == (0, b"")
    groups = list(ElementTree.fromstring(drawn.stdout).iterfind(".//{*}g"))
    texts = {
        kind: ["".join(g.itertext()) for g in groups if g.get("class") == kind] for kind in ("cluster", "node", "edge")
    }
    assert [text.split()[1:] for text in texts["cluster"]] == [["rank", "0"], ["rank", "1"]]
    assert sum('<b>&amp;"\\N.py:2' in text for text in texts["node"]) == len(plan.placement.tasks)
    assert any("8 B" in text for text in texts["edge"])  # the partial sum


@pytest.mark.slow
def test_a_rank_whose_clock_is_an_hour_ahead(tmp_path):
    ahead = ["unshare", "--time", "--monotonic", "3600"]
    if subprocess.run(["sh", "-c", " ".join([*ahead, "true"])], capture_output=True).returncode:
        pytest.skip("this user may not make a time namespace")
    command = [sys.executable, "-m", "distexec", "run", *HEAT, "--trace", tmp_path / "t.json", "--quiet"]
    launch("mpirun", "-n", 1, *command, ":", "-n", 1, *ahead, *command)
    tasks = [event for event in check_trace(tmp_path / "t.json", hosts=1) if event["cat"] == "task"]
    # Times outside their segment are cut off, so unaligned tasks would take none.
    assert len({task["tid"] for task in tasks}) == 2 and all(task["dur"] > 0 for task in tasks)
    assert json.loads((tmp_path / "t.json").read_text())["otherData"]["clock_error_seconds"] > 0
