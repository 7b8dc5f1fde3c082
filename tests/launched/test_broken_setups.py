"""What `run` refuses at the start, what `doctor` says of it, and what works with no MPI at all."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from launching import EXAMPLES, ROOT, distexec, launch, python

from distexec.cli.main import main
from distexec.runtime.launcher import is_open_mpi

slow = pytest.mark.slow
HEAT = EXAMPLES / "heat.py", "--set=n=30", "--set=steps=2"
DISTEXEC = sys.executable, "-m", "distexec"
COMMANDS = "run", "explain", "calibrate", "plan", "schedule", "doctor"
NO_LIBRARY = {"MPI4PY_LIBMPI": "/absent/libmpi.so"}
ALTERED = "import sys, distexec.cli.main as cli, distexec.runtime.worker as worker; {}; sys.exit(cli.main())"


def findings(out, level):
    return dict(re.findall(rf"^{level} +(\w+) +(.*)", out, re.MULTILINE))


def two_unlike(command, change, **options):
    """On two ranks, of which the second runs `change` first."""
    second = sys.executable, "-c", ALTERED.format(change), *command
    return launch("mpirun", "-n", 1, *DISTEXEC, *command, ":", "-n", 1, *second, **options)


@pytest.fixture(scope="module")
def foreign_mpirun():
    """Of the other MPI, from the project's other environment."""
    own = is_open_mpi(launch("mpirun", "--version").out)
    path = Path(os.environ.get("FOREIGN_MPIRUN") or ROOT / (".venv" if own else ".venv-openmpi") / "bin" / "mpirun")
    if not path.exists() and "CI" not in os.environ:
        pytest.skip(f"there is no {path}; FOREIGN_MPIRUN names another MPI's launcher")
    return path


@slow
def test_another_mpis_launcher_is_refused_and_doctor_reports_it(foreign_mpirun):
    out, err = launch(foreign_mpirun, "-n", 2, *DISTEXEC, "run", *HEAT, status=2)
    assert "use the mpirun that belongs to the MPI library" in err and "out0" not in out
    out, _ = launch(foreign_mpirun, "-n", 2, *DISTEXEC, "doctor", status=2)
    assert "use the mpirun that belongs" in findings(out, "fault")["MPI"] and "compiler" in findings(out, "ok")
    out, _ = distexec("doctor", status=2, PATH=f"{foreign_mpirun.parent}:{os.environ['PATH']}")
    assert findings(out, "fault")["MPI"].startswith(f"{foreign_mpirun}: the launcher is")


@slow
def test_a_missing_library_is_refused_and_doctor_reports_it():
    _, err = distexec("run", *HEAT, ranks=2, status=2, **NO_LIBRARY)
    assert "found no MPI library" in err and "extra mpich or openmpi" in err and "Traceback" not in err
    assert "found no MPI library" in findings(distexec("doctor", status=2, **NO_LIBRARY).out, "fault")["MPI"]


@slow
def test_the_others_do_not_wait_for_a_rank_without_a_library():
    _, err = two_unlike(["run", *HEAT], f"cli.os.environ.update({NO_LIBRARY})", status=2)
    assert "found no MPI library" in err


@slow
def test_other_versions_are_refused_and_doctor_reports_them():
    change = "sys.version_info = (3, 99, *sys.version_info[2:])"
    (line,) = two_unlike(["run", *HEAT], change, status=2).err.splitlines()
    assert "rank 1 has Python 3.99" in line and "install the same on each host" in line
    out, _ = two_unlike(["doctor"], "worker.__version__ = '0.0.1'", status=2)
    assert "distexec 0.0.1" in findings(out, "fault")["MPI"]


def test_doctor_names_the_ranks_that_differ():
    change = "cli.os.environ.update(CC='missing', DISTEXEC_CACHE='/dev/null'); import platform"
    out, _ = two_unlike(["doctor"], f"{change}; platform.python_version = lambda: '3.11.99'")
    warnings = findings(out, "warning")
    assert "joins 2 ranks on 1 host" in findings(out, "ok")["MPI"] and not findings(out, "fault")
    assert warnings["compiler"].startswith("rank 1: found no C compiler (missing)")
    assert warnings["cache"].startswith("rank 1: cannot make /dev/null/kernels")
    assert "3.11.99 on rank 1" in warnings["versions"]


@slow
@pytest.mark.skipif(not shutil.which("taskset") or len(os.sched_getaffinity(0)) < 2, reason="needs cores to bind to")
def test_doctor_warns_of_cores_left_idle():
    core = min(os.sched_getaffinity(0))
    out, _ = launch("mpirun", "-n", 2, "taskset", "--cpu-list", core, *DISTEXEC, "doctor")
    assert re.search(rf"ranks 0-1 on core {core}, .* idle: .*--bind-to none", findings(out, "warning")["binding"])
    out, _ = distexec("doctor", OPENBLAS_NUM_THREADS="1")
    assert "1 thread a rank where" in findings(out, "warning")["BLAS"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_gives_examples_whose_flags_exist_and_are_in_the_manual(command, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([command, "--help"])
    usage, examples = capsys.readouterr().out.split("examples:")
    flags = set(re.findall(r"^  (--[\w-]+)", usage, re.MULTILINE))
    assert f"distexec {command}" in examples and set(re.findall(r"--[\w-]+", examples)) <= flags
    manual = (ROOT / "docs/commands.md").read_text("utf-8")
    (section,) = [part for part in manual.split("\n## ") if part.startswith(f"`distexec {command}")]
    shared = manual.split("\n## ")[1]
    assert set(re.findall(r"^\| `(--[\w-]+)", section, re.MULTILINE)) <= flags
    assert flags <= set(re.findall(r"`(--[\w-]+)", section + shared))


@slow
def test_help_is_printed_once_under_a_launcher_with_no_library():
    assert distexec("run", "--help", ranks=2, **NO_LIBRARY).out.count("usage:") == 1


@slow
def test_what_needs_no_ranks_works_with_no_library(tmp_path):
    calls = [
        ["schedule", ROOT / "tests/schedule/heft_paper.json", "--output=schedule.json"],
        ["plan", *HEAT, "--profile", EXAMPLES / "profiles/unequal-ethernet.json", "--output=plan.json"],
        ["explain", *HEAT],
        ["run", *HEAT, "--check"],
    ]
    calls = [list(map(str, call)) for call in calls]
    program = f"import sys, distexec.cli.main as cli; sys.exit(max(map(cli.main, {calls})) or 'mpi4py' in sys.modules)"
    out, _ = python("-c", program, cwd=tmp_path, **NO_LIBRARY)
    assert "# Tiling" in out and "check passed" in out
    assert {path.name for path in tmp_path.iterdir()} == {"schedule.json", "plan.json"}


@slow
def test_no_color_keeps_colours_off_a_terminal():
    on_terminal = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    # Long enough for a progress bar.
    program = "import time, distexec.cli.main as cli, distexec.report.progress as p\n"
    program += "with p.progress('dawdling', total=2) as advance: advance(), time.sleep(2.5)\n"
    program += f"cli.main({['run', *map(str, HEAT), '--check']}), cli.main(['doctor']), cli.main(['run', '--help'])"
    out, _ = python("-c", on_terminal, sys.executable, "-c", program, TERM="xterm-256color", NO_COLOR="1")
    assert all(words in out for words in ("dawdling", "check passed", "compiler", "examples:"))
    assert not re.search(r"\x1b\[[\d;]*m", out)
