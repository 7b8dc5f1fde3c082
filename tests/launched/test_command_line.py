"""The commands and their flags."""

import json
import re
import sys

import numpy as np
import pytest
from launching import EXAMPLES, ROOT, distexec, launch

from distexec.cli.main import main

HEAT = EXAMPLES / "heat.py", "--set=n=30", "--set=steps=2"
MODEL = """
import itertools
import numpy as np

calls = itertools.count()

def inputs(n=12):
    return {"x": np.arange(float(n)), "y": np.ones(n)}

def model(x, y, scale=1):
    y += x
    return {"scaled": scale * y, "total": y.sum()}

def pair(x, y):
    return x + y, x - y

def drifting(x, y):
    return x + 1e-6 * next(calls)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "sample.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def saved(path):
    with np.load(path) as arrays:
        return {name: array.tolist() for name, array in arrays.items()}


@pytest.mark.slow
def test_files_in_and_out_with_each_repeat_on_the_original_inputs(folder):
    np.savez("given.npz", x=[1.0, 2, 3, 4])
    np.save("y.npy", [10.0, 20, 30, 40])
    flags = "--inputs given.npz --inputs y=y.npy --set scale=2 --output out.npz --stats stats.json --repeat 3"
    assert distexec("run", "sample.py", *flags.split(), "--check", "--spread", "--quiet", ranks=2) == ("", "")
    assert saved("out.npz") == {"scaled": [22, 44, 66, 88], "total": 110, "y": [11, 22, 33, 44]}
    stats = json.loads((folder / "stats.json").read_text())
    assert (len(stats["seconds"]), stats["segments"], stats["planned"]) == (3, 1, 0)
    assert stats["predicted_seconds"] > 0
    for rank in stats["ranks"]:
        assert set(rank) == {"host", "device", "tasks", "busy_seconds", "sent_bytes", "peak_bytes", "threads"}
        assert all(rank.values())


def test_a_named_function_prints_its_results_and_a_summary():
    out, _ = distexec("run", "sample.py:pair", "--set", "n=6", "--spread", ranks=2)
    lines = out.splitlines()
    assert lines[:2] == ["out0: float64 (6,)  1, 2, 3, 4, ...", "out1: float64 (6,)  -1, 0, 1, 2, ..."]
    assert "predicted" in lines[2]
    assert [line.split()[0] for line in lines[3:8]] == ["rank", "0", "1", "where:", "advice:"]


def test_several_models_are_scheduled_together(folder):
    distexec("run", "sample.py", *HEAT, "--check", "--spread", "--output=out.npz", "--stats=stats.json", ranks=2)
    assert set(saved("out.npz")) == {"sample.scaled", "sample.total", "sample.y", "heat.out0"}
    assert json.loads((folder / "stats.json").read_text())["segments"] == 1


def test_a_failing_check_names_the_result_and_heeds_the_tolerance():
    out, err = distexec("run", "sample.py:drifting", "--check", "--spread", ranks=2, status=1)
    assert "check passed" not in out and err.startswith("distexec: check failed: out0: relative error")
    assert "check passed" in distexec("run", "sample.py:drifting", "--check", "--tolerance=1e-3").out


def test_explain_shows_each_stage_once():
    out, _ = distexec("explain", *HEAT, "--spread", ranks=2)
    assert re.findall(r"^# (\w+)", out, re.MULTILINE) == ["Rewrites", "Graph", "Kernels", "Tiling"]
    assert set(re.findall(r"^rank (\d): .* # heat.py:\d+$", out, re.MULTILINE)) == {"0", "1"}


@pytest.mark.parametrize("ranks", [None, 2])
def test_schedule_answers_once(ranks):
    out, _ = distexec("schedule", ROOT / "tests/schedule/heft_paper.json", "--scheduler=heft", ranks=ranks)
    assert out.count("heft: makespan 80 ") == 1


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("", "COMMAND"),
        ("run absent.py", "no model file absent.py"),
        ("run sample.py:absent", "no function absent"),
        ("run sample.py sample.py:pair", "same file name"),
        ("run sample.py --set n", "NAME=VALUE"),
        ("run sample.py --set m=1", "--set names m"),
        ("run sample.py --inputs absent.npz", "absent.npz"),
        ("run sample.py --output absent/out.npz", "absent"),
        ("run sample.py --repeat 0", "--repeat"),
        ("run sample.py --repeat often", "--repeat"),
        ("run sample.py --mode hasty", "hasty"),
        ("explain sample.py --scheduler lucky", "lucky"),
        ("explain sample.py --after lunch", "lunch"),
    ],
)
def test_a_wrong_call_gets_one_line(call, complaint, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())  # loading a model adds its folder
    assert main(call.split()) == 2
    out, err = capsys.readouterr()
    (line,) = err.splitlines()
    assert not out and line.startswith("distexec: ") and complaint in line


@pytest.mark.parametrize("wrong", ["absent.py", "--absent"])
def test_a_wrong_call_gets_one_line_from_all_the_ranks(wrong):
    (line,) = distexec("run", "sample.py", wrong, ranks=3, status=2).err.splitlines()
    assert wrong in line


def test_a_failed_command_ends_mpi_before_python_so_that_the_other_ranks_can_leave():
    program = (
        "import atexit, sys\n"
        "atexit.register(lambda: sys.modules['mpi4py.MPI'].Is_finalized() and sys.stdout.write('ended\\n'))\n"
        "from distexec.cli.main import main\n"
        "sys.exit(main())\n"
    )
    assert launch("mpirun", "-n", 2, sys.executable, "-c", program, "run", "absent.py", status=2).out == "ended\n" * 2


def test_only_rank_0_needs_the_model_and_its_helpers(folder):
    (folder / "elsewhere").mkdir()
    (folder / "factors.py").write_text("def triple(x):\n    return 3 * x\n")
    (folder / "private.py").write_text(
        "import os, distexec, factors, numpy as np\n"
        "row = distexec.task('(n)->(n),()')(lambda x: (factors.triple(x), os.path.exists('private.py')))\n"
        "def model():\n    return row(np.ones((4, 2)))\n"
    )
    rank = sys.executable, "-m", "distexec", "run", "private.py", "--spread", "--output=out.npz"
    launch("mpirun", "-n", 1, *rank, ":", "-n", 1, "-wdir", folder / "elsewhere", *rank)
    results = saved("out.npz")
    assert results["out0"] == [[3, 3]] * 4
    assert set(results["out1"]) == {True, False}, "a rank that cannot see the file ran some rows"


def test_check_times_numpy_in_a_process_of_its_own(folder):
    lines = ["import os, time", "def model():", "    open('callers', 'a').write(f'{os.getpid()} ')"]
    slow_if_first = "    time.sleep(0.3 * (open('callers').read().split()[0] == str(os.getpid())))"
    (folder / "callers.py").write_text("\n".join([*lines, slow_if_first, "    return 1.0"]))
    out, _ = distexec("run", "callers.py", "--check")
    assert len(set((folder / "callers").read_text().split())) == 2 and "speed-up 0." in out
