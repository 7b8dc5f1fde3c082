"""No result is lost to its name, its type, or another output's failure."""

import json
import os
import sys

import numpy as np
import pytest
from launching import EXAMPLES, ROOT, distexec, launch
from threaded import ranks

from distexec.cli.main import main
from distexec.report.differences import difference
from distexec.report.notices import logger, say_once

pytestmark = pytest.mark.slow
FULL = "/dev/full"
NO_ROOM = f"distexec: cannot write {FULL}: No space left on device; make room, or choose another path"
needs_a_full_disk = pytest.mark.skipif(not os.path.exists(FULL), reason=f"there is no {FULL}")
GRAPH, PROFILE = ROOT / "tests/schedule/heft_paper.json", EXAMPLES / "profiles/unequal-ethernet.json"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # loading a model adds its folder
    logger.setLevel("NOTSET")
    say_once.cache_clear()
    with ranks(1):
        yield tmp_path


def model(body, inputs="{'x': np.arange(3.0)}", stem="sample"):
    with open(f"{stem}.py", "w") as file:
        file.write("import collections, numpy as np\nM = np.ma.array([1.0, 9, 3], mask=[0, 1, 0])\n")
        file.write(f"def inputs():\n    return {inputs}\ndef model(x):\n    {body}\n")
    return f"{stem}.py"


def saved(path="out.npz"):
    with np.load(path) as arrays:
        assert len(set(arrays.files)) == len(arrays.files)
        return {name: arrays[name].tolist() for name in arrays.files}


DATA, MASK = [1, 9, 3], [False, True, False]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return {'a.b': 1, 'a': {'b': 2}}", {"a.b": 1, "a.b~2": 2}),
        ("return {1: 1, '1': 2, '1~2': 3}", {"1": 1, "1~3": 2, "1~2": 3}),
        ("return {'a': [[1], [2]], 'a.0': 3}", {"a.0": [1], "a.1": [2], "a.0~2": 3}),
        ("return {'a.npy': 1, 'a': 2, 'b.npy': 3}", {"a.npy~2": 1, "a": 2, "b.npy": 3}),
        (r"return {'a\0b': 1, 'a\0c': 2, '\udc80': 3}", {r"a\0b": 1, r"a\0c": 2, r"\udc80": 3}),
        ("x += 1; return {'x': x}", {"x": [1, 2, 3]}),
        ("x += 1; return {'x': 5}", {"x": 5, "x.argument": [1, 2, 3]}),
        ("x += 1; return {'x': 5, 'x.argument': 6}", {"x": 5, "x.argument": 6, "x.argument~2": [1, 2, 3]}),
        ("return M", {"out0": DATA, "out0.mask": MASK}),
        ("return M[1]", {"out0": 0, "out0.mask": True}),
        ("return np.ma.array([1])", {"out0": [1], "out0.mask": [False]}),
        ("return {'a': [M, 2]}", {"a.0": DATA, "a.0.mask": MASK, "a.1": 2}),
        ("return collections.deque([[M]])", {"out0": [[DATA]], "out0.mask": [[MASK]]}),
        ("return np.ma.array([(1, 2)], 'i,i', mask=[(0, 1)])", {"out0": [(1, 2)], "out0.mask": [(False, True)]}),
        ("return {'a': M, 'a.mask': 5}", {"a": DATA, "a.mask": 5, "a.mask~2": MASK}),
    ],
)
def test_every_result_is_saved_and_printed(body, expected, capsys, caplog):
    assert main(["run", model(body), "--output=out.npz", "--check"]) == 0
    assert saved() == expected
    assert ("is taken" in caplog.text) == any("~" in name for name in expected)
    capsys.readouterr()
    assert main(["run", model(body)]) == 0
    names = [line.partition(": ")[0] for line in capsys.readouterr().out.splitlines()]
    assert {name for name in expected if ".mask" not in name} <= set(names)


@pytest.mark.parametrize(
    ("body", "inputs", "expected"),
    [
        ("x[0] = np.ma.masked", "M", {"x": DATA, "x.mask": [True, True, False]}),
        ("x.mask = False", "M", {"x": DATA, "x.mask": [False] * 3}),
        ("x + 1", "M", {}),
        ("x[1] += 1", "{1: np.zeros(1), '1': np.ones(1)}", {"x.1": [1]}),
        ("x[1] += 2; x['1'] += 2", "{1: np.zeros(1), '1': np.ones(1)}", {"x.1": [2], "x.1~2": [3]}),
    ],
)
def test_just_the_changed_arguments_are_saved(body, inputs, expected):
    assert main(["run", model(body, f"{{'x': {inputs}}}"), "--output=out.npz", "--check"]) == 0
    assert saved() == expected


def test_several_models_results_are_all_saved():
    models = model("return {'b.c': 1}", stem="a"), model("return {'c': 2}", stem="a.b")
    assert main(["run", *models, "--output=out.npz"]) == 0
    assert saved() == {"a.b.c": 1, "a.b.c~2": 2}


def test_a_masked_value_is_not_printed(capsys):
    assert main(["run", model("return M")]) == 0
    assert capsys.readouterr().out.startswith("out0: MaskedArray of float64 (3,)  1, --, 3\n")


def test_a_check_compares_masks_and_not_what_they_hide():
    masked = np.ma.array(DATA, float, mask=MASK)
    assert difference(np.ma.array([1, np.nan, 3], mask=MASK), masked) is None
    assert "relative error" in difference(np.ma.array([2.0, 9, 3], mask=MASK), masked)
    assert "masks differ in 1 of 3" in difference(np.ma.array(DATA, float), masked)
    assert "a plain array, where a MaskedArray" in difference(masked.data, masked)
    assert "a matrix, where a plain array" in difference(np.eye(2).view(np.matrix), np.eye(2))


def test_a_type_that_is_dropped_is_named(caplog):
    assert main(["run", model("return np.ones(1).view(type('Metres', (np.ndarray,), {}))"), "--output=out.npz"]) == 0
    assert saved() == {"out0": [1]} and "only the values of the Metres out0" in caplog.text


def test_a_result_that_cannot_be_saved_does_not_cost_the_others(capsys):
    assert main(["run", model("return {'good': 1, 'bad': {2}}"), "--output=out.npz", "--stats=stats.json"]) == 2
    assert "the others are in out.npz.partial" in capsys.readouterr().err
    assert saved("out.npz.partial") == {"good": 1} and os.path.exists("stats.json") and not os.path.exists("out.npz")


CALLS = {
    "run": (["sample.py"], ["--output", "--stats", "--save-plan", "--report", "--trace"]),
    "plan": (["sample.py", "--profile", str(PROFILE), "--launch=launch"], ["--output", "--report"]),
    "schedule": ([str(GRAPH), "--scheduler=heft"], ["--output", "--report"]),
    "explain": (["sample.py"], ["--dot"]),
    "calibrate": ([], ["--output", "--report"]),
}


@needs_a_full_disk
@pytest.mark.parametrize(
    ("command", "full"),
    [(command, flag) for command, (_, flags) in CALLS.items() for flag in flags],
)
def test_a_full_disk_gets_one_line_and_costs_no_other_output(command, full, capsys):
    model("return x + 1")
    arguments, flags = CALLS[command]
    assert main([command, *arguments, *(f"{flag}={FULL if flag == full else flag[2:]}" for flag in flags)]) == 2
    out, err = capsys.readouterr()
    assert out and err.splitlines() == [NO_ROOM]
    assert all(os.path.getsize(flag[2:]) for flag in flags if flag != full)
    assert command != "plan" or os.listdir("launch")


@needs_a_full_disk
def test_a_failed_model_keeps_its_status_and_its_trace(capsys):
    assert main(["run", model("raise KeyError(float(x.sum()))"), f"--report={FULL}", "--trace=trace.json"]) == 1
    err = capsys.readouterr().err
    assert NO_ROOM in err and "KeyError: 3.0" in err and os.path.getsize("trace.json")


@needs_a_full_disk
def test_a_run_whose_output_failed_resumes_at_its_end(folder):
    call = "run", model("return x + float(x.sum())"), "--checkpoint=state", "--checkpoint-interval=1000"
    assert distexec(*call, f"--output={FULL}", ranks=2, status=2).err.splitlines() == [NO_ROOM]
    assert main([*call, "--output=out.npz", "--stats=stats.json"]) == 0
    assert saved() == {"out0": [3, 4, 5]} and json.loads((folder / "stats.json").read_text())["segments"] == 0


@needs_a_full_disk
@pytest.mark.parametrize("redirection", [f">{FULL}", f">{FULL} 2>&1"])
def test_a_full_log_costs_no_results(redirection):
    call = sys.executable, "-m", "distexec", "run", model("print('begun'); return 7"), "--output=out.npz"
    _, err = launch("sh", "-c", f'exec "$@" --quiet {redirection}', "sh", *call, status=2)
    assert err.splitlines() == [NO_ROOM.replace(FULL, "standard output")] * ("2>" not in redirection)
    assert saved() == {"out0": 7}


@pytest.mark.parametrize("buffer", ["buffer", "detach()"])
def test_a_model_may_wrap_standard_output_in_its_own_stream(buffer):
    body = f"import atexit, io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.{buffer}); print('begun')"
    assert distexec("run", model(f"{body}; atexit.register(print, 'ended')"), "--quiet") == ("begun\nended\n", "")
