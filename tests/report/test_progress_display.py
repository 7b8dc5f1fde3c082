import os
import pty
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from launching import _ENVIRONMENT, SECONDS, eventually

from distexec.report import progress as module
from distexec.report.notices import logger
from distexec.report.progress import progress

WORK = """
import os, time
from distexec.report import progress
progress.FIRST_FRAME = progress.BETWEEN_FRAMES = progress.FIRST_LINE = 0.05
if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK", "0")) == "0":
    with progress.progress("work", 4) as advance:
        advance(2)
        time.sleep(0.5)
        print("said meanwhile")
"""


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(module, "FIRST_LINE", 0.01)
    monkeypatch.setattr(module, "FIRST_FRAME", 0.01)


def heard(capsys, words):
    said = []
    assert eventually(lambda: said.append(capsys.readouterr().err) or words in "".join(said), 10)
    return "".join(said)


def test_short_work_shows_nothing(capsys):
    with progress("work", 2) as advance:
        advance()
    assert capsys.readouterr() == ("", "")


def test_a_log_gets_plain_lines_about_the_innermost_work(hurried, capsys):
    with progress("outer"), progress("inner\x1b[2J", 4) as advance:
        advance(3)
        assert "\x1b" not in heard(capsys, "distexec: inner[2J: 3 of 4, 0:00:0")


def test_quiet_shows_nothing(hurried, capsys):
    logger.setLevel("ERROR")
    with progress("work"):
        time.sleep(0.1)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_the_bar_gives_way_and_is_gone_after_an_error(no_colour, hurried, capsys, monkeypatch):
    monkeypatch.setattr(module, "terminal_width", lambda: 60)
    monkeypatch.setenv("NO_COLOR", no_colour)
    streams = sys.stdout, sys.stderr
    with pytest.raises(KeyError), progress("work " * 30):
        frame = heard(capsys, "work").split("\n")[0]
        assert ("\x1b[36m" in frame) != bool(no_colour) and frame.count("work") == 7
        print("said", file=sys.stderr)
        assert "\r\x1b[K\x1b[A\nsaid\n" in capsys.readouterr().err
        heard(capsys, "work")
        raise KeyError
    assert capsys.readouterr().err.endswith("\r\x1b[K\x1b[A\n") and (sys.stdout, sys.stderr) == streams


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [[], ["mpirun", "-n", "2"]], ids=["alone", "mpirun"])
@pytest.mark.parametrize("is_logged", [False, True])
def test_only_a_real_terminal_gets_a_bar(launcher, is_logged, tmp_path):
    screen, terminal = pty.openpty()
    with open(tmp_path / "log", "wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": log if is_logged else terminal}
        environment = os.environ | _ENVIRONMENT | {"TERM": "xterm"}
        subprocess.run([*launcher, sys.executable, "-c", WORK], env=environment, timeout=SECONDS, check=True, **streams)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while more := reader.read(4096):
            shown += more
    logged = (tmp_path / "log").read_bytes()
    assert b"said meanwhile" in shown and b"\x1b" not in logged
    assert (b"work: 2 of 4" in logged, b"\x1b[A" in shown) == (is_logged, not is_logged)
