"""Programs written for release 0.1.0 (commit 584850a), and the files that it stored, still work.

`record.py` had that release write the fixtures. Only public names and commands are used here.
"""

import itertools
import json
import re
import runpy
import shutil
import socket
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest
from interface import public
from launching import distexec, python

RELEASE = Path(__file__).with_name("release-0.1.0")


def read(path):
    return json.loads(path.read_text())


def numpys_results(path):
    names = runpy.run_path(str(path))
    return names["model"](**names["inputs"]())


@pytest.fixture
def folder(tmp_path):
    """A copy of the fixtures, whose profile is for this host."""
    folder = shutil.copytree(RELEASE, tmp_path / "release")
    profile = folder / "profile.json"
    profile.write_text(profile.read_text().replace('"here"', json.dumps(socket.gethostname())))
    return folder


@pytest.mark.parametrize(("name", "then"), read(RELEASE / "names.json").items(), ids=read(RELEASE / "names.json"))
def test_a_public_name_takes_the_calls_that_it_took(name, then):
    now = public()[name]
    positional = [p for p in then if p["kind"] not in ("KEYWORD_ONLY", "VAR_KEYWORD")]
    assert now[: len(positional)] == positional
    assert [p for p in then if p not in now] == []
    assert [p for p in now if p not in then and p["default"] is None and not p["kind"].startswith("VAR")] == []


@pytest.mark.parametrize(("command", "flags"), read(RELEASE / "flags.json").items(), ids=read(RELEASE / "flags.json"))
def test_a_command_keeps_its_flags(command, flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        entry_points(group="console_scripts")["distexec"].load()([command, "--help"])
    assert set(flags) <= set(re.findall(r"--[a-z-]+", capsys.readouterr().out))


@pytest.mark.slow
@pytest.mark.parametrize("program", sorted((RELEASE / "manual").iterdir()), ids=lambda path: path.stem)
def test_the_programs_of_the_manual_run(program, tmp_path):
    python(shutil.copy(program, tmp_path / "program.py"), cwd=tmp_path)


def test_the_profile_plans_for_other_sizes(folder):
    distexec(
        "plan", "planned.py", "--profile", RELEASE / "profile.json", "--ranks=1,2,4", "--output=new.json", cwd=folder
    )
    sizes = read(folder / "new.json")["sizes"]
    assert [size["ranks"] for size in sizes if size["predicted_seconds"] > 0] == [1, 2, 4]


def test_the_plan_is_carried_out_with_the_profile(folder):
    profile = read(folder / "profile.json")
    profile["ranks"][1]["slowdown"] = 100  # so that a new plan would differ
    (folder / "profile.json").write_text(json.dumps(profile))
    flags = "--profile=profile.json", "--spread", "--plan=plan.json", "--save-plan=used.json", "--stats=stats.json"
    assert "afresh" not in distexec("run", "planned.py", *flags, "--check", ranks=2, cwd=folder).err
    assert [rank["tasks"] for rank in read(folder / "stats.json")["ranks"]] == read(folder / "plan-tasks.json")["tasks"]
    used, stored = ([x["tiling"] for x in read(folder / name)["segments"]] for name in ("used.json", "plan.json"))
    for now, then in zip(itertools.chain(*used), itertools.chain(*stored), strict=True):
        assert now["ranks"] == then["ranks"]
        assert [cut["bounds"] for cut in now.get("cuts", ())] == [then["bounds"] for _ in {"bounds"} & then.keys()]


def finish(folder, checkpoint, ranks, *flags):
    """Whether the run resumed, and how many segments it took to reach NumPy's results."""
    profile = read(folder / "profile.json")
    profile["ranks"] = [profile["ranks"][0] | {"count": ranks}]  # which spares a calibration
    (folder / "profile.json").write_text(json.dumps(profile))
    flags += f"--checkpoint={checkpoint}", "--profile=profile.json", "--stats=stats.json", "--output=results.npz"
    said = distexec("run", "resumed.py", *flags, ranks=ranks, cwd=folder).err
    with np.load(folder / "results.npz") as results:
        for name, expected in numpys_results(folder / "resumed.py").items():
            np.testing.assert_array_equal(results[name], expected, strict=True)
    return "resuming" in said, read(folder / "stats.json")["segments"]


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [pytest.param(1, [], id="1 rank"), pytest.param(3, ["--spread"], id="3 ranks", marks=pytest.mark.slow)],
)
def test_the_checkpoint_of_two_ranks_resumes_on_others(folder, ranks, flags):
    resumed, remaining = finish(folder, "checkpoint", ranks, *flags)
    resumed_nothing, whole = finish(folder, "empty", 1)
    assert resumed and not resumed_nothing
    assert 0 < remaining < 0.6 * whole
