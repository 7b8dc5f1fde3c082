"""What `run --checkpoint` accepts and refuses, and the files that it keeps."""

import json
import random
import shutil
import sys
import threading
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from threaded import ranks

from distexec.checkpoints import failures
from distexec.checkpoints.digests import digest
from distexec.cli.main import main
from distexec.errors import UsageError
from distexec.files import segment_log
from distexec.files.checkpoint import LOG, STATE, CheckpointFolder, Identity
from distexec.files.segment_log import Entry

STORED = Path(__file__).parents[1] / "compatibility" / "checkpoint-format-1"
MODEL = """
import numpy as np

def model(x, rounds=3):
    print("at work")
    for _ in range(rounds):
        x *= float(x.max())

def other(x, rounds=3):
    return model(x, rounds)

def inputs(top=2.0):
    return {"x": np.linspace(0, top, 20)}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in this process. Returns its status, and what it printed as an error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(segment_log, "_LOCK_SECONDS", 0.1)
    Path("squares.py").write_text(MODEL)

    def command(*options, model="squares.py", folder="state"):
        with ranks(1):
            status = main(["run", model, "--spread", "--checkpoint", folder, "--output", "out.npz", *options])
        out, err = capsys.readouterr()
        assert ("at work" in out) == (status == 0), err
        return status, err

    return command


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_finished_run_gives_its_results_again_without_computing(run):
    assert run("--repeat", "2", folder="new/state")[0] == 0
    Path("out.npz").unlink()
    Path("squares.py").write_text("# Comments do not count.\n" + MODEL)
    assert run("--repeat", "2", "--check", "--stats", "stats.json", folder="new/state")[0] == 0
    assert json.loads(Path("stats.json").read_text())["segments"] == 0
    assert np.load("out.npz")["x"][-1] == 2.0**8


def test_other_models_and_inputs_are_refused(run):
    run()
    before = contents("state")
    np.save("x.npy", np.linspace(0, 2, 20) + np.eye(20)[7] * 1e-15)
    Path("edited.py").write_text(MODEL.replace("rounds=3", "rounds=4"))
    for (status, said), complaint in [
        (run(model="squares.py:other"), "another model"),
        (run(model="edited.py"), "another model"),
        (run("--set", "top=3"), "other inputs (x)"),
        (run("--set", "rounds=4"), "other inputs (rounds)"),
        (run("--inputs", "x=x.npy"), "other inputs (x)"),
    ]:
        assert status == 2 and complaint in said and f"delete state/{STATE}" in said
    assert contents("state") == before
    Path("state", STATE).unlink()
    assert run("--set", "top=3")[0] == run("--set", "top=3")[0] == 0


@pytest.mark.parametrize("name", [STATE, LOG, "notes.txt", "1-0.npy"])
def test_the_users_files_are_left_alone(run, name):
    Path("state").mkdir()
    Path("state", name).write_text("mine")
    assert run("--checkpoint-interval", "0")[0] == (2 if name in (STATE, LOG) else 0)
    assert Path("state", name).read_text() == "mine"


def test_unusable_folders_and_intervals_are_refused_before_the_work(run):
    for (status, said), complaint in [
        (run(folder="squares.py"), "it is not a folder"),
        (run(folder="squares.py/state"), "cannot keep checkpoints"),
        (run(folder="/proc/self"), "cannot write"),
        (run(folder=""), "needs the name"),
        (run("--checkpoint-interval", "-1"), "at least 0"),
        (run("--checkpoint-interval", "nan"), "at least 0"),
    ]:
        assert status == 2 and complaint in said


def test_one_job_at_a_time(run, monkeypatch):
    other = CheckpointFolder(Path("state"))
    status, said = run()
    assert status == 2 and "another job is using state" in said
    monkeypatch.setattr(segment_log, "_LOCK_SECONDS", 30)
    threading.Timer(0.1, other.close).start()
    assert run()[0] == 0


def read_all(path):
    with closing(CheckpointFolder(path)) as folder:
        saved = folder.read()
        entries = [(entry, payload.tobytes()) for entry, payload in iter(folder.log.read, None)]
    arrays = {name: (x.dtype, x.read_all().tolist()) for name, x in saved.arrays.items()}
    return saved.identity, saved.segments, arrays, entries


def test_format_1_still_opens(tmp_path):
    identity, segments, arrays, entries = read_all(shutil.copytree(STORED, tmp_path / "state"))
    assert (identity.version, list(identity.inputs), segments) == ("0.1.0", ["x"], 3)
    assert arrays == {"3-0": (np.float64, [4.0 * n for n in range(12)])}
    assert [entry.failed for entry, _ in entries] == [False, True, False]
    assert [np.frombuffer(entries[n][1], "<f8").tolist() for n in (0, 2)] == [[132.0], [264.0]]
    _, error = failures.decode(entries[1][1])
    assert (type(error), error.args) == (np.linalg.LinAlgError, ("Singular matrix",))


def test_damage_is_refused_or_harmless(tmp_path):
    folder, rng = shutil.copytree(STORED, tmp_path / "state"), random.Random(0)
    expected, files, refusals = read_all(folder), contents(STORED), 0
    for _ in range(300):
        name = rng.choice([STATE, LOG])
        data, place = bytearray(files[name]), rng.randrange(len(files[name]))
        data[place] ^= 1 << rng.randrange(8)
        (folder / name).write_bytes(data[:place] if rng.random() < 0.2 else data)
        try:
            assert read_all(folder) == expected
        except UsageError as refusal:
            assert "is damaged" in str(refusal) and "\n" not in str(refusal)
            refusals += 1
        (folder / name).write_bytes(files[name])
    assert refusals > 200


def test_a_later_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / STATE, "w") as archive:
        archive.writestr("manifest.json", '{"format": 3}')
    with pytest.raises(UsageError, match="format 3, which takes a later release"):
        read_all(tmp_path)


def test_the_log_leaves_room_for_the_results(tmp_path, monkeypatch):
    with closing(CheckpointFolder(tmp_path)) as folder:
        monkeypatch.setattr(folder.log, "_free_bytes", lambda: 5_000_000 - folder.log.written.nbytes)
        with pytest.raises(OSError, match="half of the free space"):
            for _ in range(3):
                folder.log.append(Entry(bytes(8), bytes(8)), [np.zeros(1_000_000, np.uint8)])
        folder.save(Identity("1", "model", {}), {2: 2}, None, [])
    assert len(read_all(tmp_path)[3]) == 2


def test_a_log_can_name_no_function_to_call():
    with pytest.raises(TypeError):
        failures.decode(b'{"step": 0, "class": ["builtins", "dict"], "args": [], "attributes": {}}')


def test_digests_tell_arguments_apart_and_repeat():
    def arguments():
        cycle = [1]
        cycle.append(cycle)
        return [
            *(0, 0.0, -0.0, False, "0", b"0", None, 10**5000, (0,), [0], [[0]], [[], 0], {0}, {0: 0}, cycle, range(3)),
            *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, int), np.float64(0), np.float32(0), np.zeros(0)),
            *(np.tri(3), np.tri(3).T, np.ones(3, np.longdouble), np.array(["a"]), np.array([[], None], object)),
            *(np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0]), np.zeros(2, "i1,f8")),
            *(np.random.default_rng(1), np.random.default_rng(2), Path("a"), Path("b"), threading.Lock()),
            *(np.sin, np.cos, np.sort, np.float32, np.dtype("f4"), lambda x: x + 1, lambda x: x + 2),
        ]

    first, again = ([digest(x) for x in arguments()] for _ in range(2))
    assert first == again and len(set(first)) == len(first)
