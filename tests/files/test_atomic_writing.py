import io
import os
import signal
import stat
import subprocess
import sys
import time

import numpy as np
import pytest

from distexec.errors import UsageError
from distexec.files import atomic
from distexec.files.atomic import atomic_write, check_writable
from distexec.files.results import write_results


@pytest.fixture
def earlier(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"earlier")
    return path


@pytest.fixture(params=["local", "nfs"])
def any_file_system(request, monkeypatch):
    if request.param == "nfs":
        monkeypatch.setattr(atomic, "_open_nameless", lambda folder: None)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.usefixtures("any_file_system")
def test_an_interrupted_write_changes_nothing(earlier):
    with pytest.raises(KeyboardInterrupt), atomic_write(earlier) as file:
        file.write(b"half")
        file.flush()
        raise KeyboardInterrupt
    assert contents(earlier.parent) == {"out": b"earlier"}


@pytest.mark.parametrize("file_system", ["local", "nfs"])
def test_a_killed_write_changes_nothing(earlier, file_system):
    script = """if True:
        import os, signal, sys
        from distexec.files.atomic import atomic_write
        if sys.argv[2] == "nfs":
            del os.O_TMPFILE
        with atomic_write(sys.argv[1]) as file:
            file.write(bytes(100_000))
            os.killpg(0, signal.SIGKILL)  # as a launcher does
    """
    command = sys.executable, "-c", script, earlier, file_system
    assert subprocess.run(command, timeout=60, start_new_session=True).returncode == -signal.SIGKILL
    deadline = time.monotonic() + 30
    while len(os.listdir(earlier.parent)) > 1 and time.monotonic() < deadline:
        time.sleep(0.02)
    assert contents(earlier.parent) == {"out": b"earlier"}


@pytest.mark.usefixtures("any_file_system")
def test_a_link_is_followed_and_permissions_are_kept(earlier):
    earlier.chmod(0o640)
    link = earlier.with_name("link")
    link.symlink_to("out")
    with atomic_write(link) as file:
        file.write(b"new")
    assert contents(earlier.parent) == {"out": b"new", "link": b"new"}
    assert link.is_symlink() and stat.S_IMODE(earlier.stat().st_mode) == 0o640


@pytest.mark.usefixtures("any_file_system")
def test_a_new_file_has_ordinary_permissions(earlier):
    new = earlier.with_name("n" * 255)
    with atomic_write(new):
        pass
    assert new.stat().st_mode == earlier.stat().st_mode


def test_standard_output_is_added_to_rather_than_replaced(capfdbinary):
    os.write(1, b"log\n")
    check_writable("/dev/stdout")
    write_results("/dev/stdout", {"x": 7})
    log, archive = capfdbinary.readouterr().out.split(b"\n", 1)
    assert log == b"log" and np.load(io.BytesIO(archive))["x"] == 7


def test_a_pipe_is_written_rather_than_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        check_writable(pipe)
        write_results(pipe, {"x": 7})
        assert np.load(io.BytesIO(reader.read()))["x"] == 7


def test_results_can_be_discarded():
    write_results(os.devnull, {"x": np.zeros(100_000), "y": 2})
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("", "is a folder"), ("absent/x", "no folder"), ("out/x", "Not a directory"), ("n" * 300, "too long")],
)
def test_an_unwritable_destination_is_refused(earlier, name, cause):
    with pytest.raises(UsageError, match=cause):
        check_writable(earlier.parent / name)


def test_checking_changes_nothing(earlier):
    check_writable(earlier)
    check_writable(earlier.with_name("new"))
    assert contents(earlier.parent) == {"out": b"earlier"}


def test_results_keep_their_names_and_their_path(earlier):
    results = {"file": np.eye(2), "allow_pickle": True, "a.b/c": [1, 2], "größe": np.float32(3)}
    write_results(earlier, results)
    with np.load(earlier) as saved:
        assert list(saved) == list(results)
        for name, value in results.items():
            np.testing.assert_array_equal(saved[name], value, strict=True)


@pytest.mark.parametrize("value", [None, [[1], [2, 3]]])
def test_a_result_that_needs_a_pickle_is_refused(earlier, value):
    with pytest.raises(UsageError, match="'bad' without a pickle"):
        write_results(earlier, {"good": 1, "bad": value})
    assert earlier.read_bytes() == b"earlier"
