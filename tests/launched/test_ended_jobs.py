"""A signal or a time limit ends the whole job, and leaves no process and no temporary file."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from launching import EXAMPLES, distexec, eventually, python, started

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are found through /proc")
slow = pytest.mark.slow

MODEL = """
import ctypes, os, time
import numpy as np
import distexec

def rank():
    return int(os.environ.get("PMI_RANK") or os.environ.get("PMIX_RANK") or 0)

def deadlock(library):
    mutex = ctypes.create_string_buffer(64)
    open(f"rank-{rank()}-{os.getpid()}", "w").close()
    library.pthread_mutex_lock(mutex), library.pthread_mutex_lock(mutex)  # in C

@distexec.task("()->()")
def stuck(x):
    deadlock(ctypes.PyDLL(None))  # this holds the interpreter

@distexec.task("()->()")
def mixed(x):
    if rank() == 1:
        time.sleep(600)  # asleep
    if rank() > 1:
        deadlock(ctypes.PyDLL(None) if rank() == 2 else ctypes.CDLL(None))
    return x

def quick():
    return distexec.task("()->()")(abs)(np.arange(8.0)).sum()

def everywhere():
    print("began")
    return stuck(np.arange(8.0))  # all stuck

def elsewhere():
    y = mixed(np.arange(8.0))  # some stuck
    return np.cos(y[::-1])  # mirrored

def dawdle():
    print("began")
    time.sleep(600)  # untraced
"""
# The first call does what is slow on a busy machine, so that the limit is met only once the ranks are stuck.
TIMED = """
import sys
from distexec.cli.main import main
main(["run", "stuck.py:quick", "--spread", "--quiet"])
sys.exit(main(["run", f"stuck.py:{sys.argv[1]}", "--spread", "--timeout=2", "--output=out.npz"]))
"""
RUN = sys.executable, "-m", "distexec", "run"


class Job:
    """A folder to work in. Its processes are known by the TMPDIR that they inherit."""

    def __init__(self, folder):
        self.folder, self.temporary = folder, folder / "tmp"
        self.temporary.mkdir()
        self.options = {"cwd": folder, "TMPDIR": str(self.temporary)}
        (folder / "stuck.py").write_text(MODEL)
        (folder / "out.npz").write_text("earlier")

    def processes(self):
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if b"TMPDIR=" + bytes(self.temporary) in (path / "environ").read_bytes():
                    found.append(int(path.name))
        return found

    def stuck_ranks(self, count):
        assert eventually(lambda: len(list(self.folder.glob("rank-*"))) == count)
        return [int(path.name.split("-")[2]) for path in sorted(self.folder.glob("rank-*"))]

    def assert_gone(self):
        assert eventually(lambda: not self.processes(), seconds=5), self.processes()
        assert [*self.temporary.glob("distexec*"), *self.temporary.glob("cc*"), *self.folder.glob(".*")] == []
        assert (self.folder / "out.npz").read_text() == "earlier"


@pytest.fixture
def job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("job"))  # short, since Open MPI puts sockets in it
    yield job
    for process in job.processes():
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


def line(comment):
    return "stuck.py:" + str(next(n for n, text in enumerate(MODEL.split("\n"), 1) if text.endswith(f"# {comment}")))


@pytest.mark.parametrize(
    ("whom", "sent"),
    [
        (1, signal.SIGKILL),
        pytest.param(0, signal.SIGKILL, marks=slow),
        pytest.param(0, signal.SIGINT, marks=slow),
        pytest.param("launcher", signal.SIGINT, marks=slow),
        pytest.param("launcher", signal.SIGTERM, marks=slow),
    ],
)
def test_a_signal_ends_ranks_that_are_stuck_in_c(job, whom, sent):
    flags = "--spread", "--output=out.npz", "--timeout=600"
    with started("mpirun", "-n", 2, *RUN, "stuck.py:everywhere", *flags, **job.options) as launcher:
        ranks = job.stuck_ranks(2)
        shared = re.findall(r"/dev/shm/\S+$", Path(f"/proc/{ranks[0]}/maps").read_text(), re.MULTILINE)
        os.kill(launcher.pid if whom == "launcher" else ranks[whom], sent)
        job.assert_gone()
        assert launcher.wait() != 0
    assert not any(map(os.path.exists, shared))


@slow
def test_ranks_do_not_outlive_a_killed_launcher(job):
    segments = {"OMPI_MCA_btl_sm_backing_directory": str(job.temporary)}  # only the launcher would remove them
    with started("mpirun", "-n", 3, *RUN, "stuck.py:dawdle", **job.options, **segments) as launcher:
        assert launcher.stdout.readline() == "began\n"
        launcher.kill()
        job.assert_gone()


@slow
def test_started_ranks_do_not_outlive_a_killed_program(job):
    program = "import os, time, distexec; os.setsid()"  # MPICH kills the whole process group
    program += "; distexec.init(ranks=2); print('began', flush=True); time.sleep(600)"
    with started(sys.executable, "-c", program, **job.options) as process:
        assert process.stdout.readline() == "began\n"
        process.kill()
        job.assert_gone()


@slow
def test_ctrl_c_ends_a_lone_rank_and_keeps_what_it_printed(job):
    with started(*RUN, "stuck.py:everywhere", **job.options) as process:
        job.stuck_ranks(1)
        process.send_signal(signal.SIGINT)
        job.assert_gone()
        assert process.communicate() == ("began\n", "") and process.returncode == -signal.SIGINT


@slow
def test_a_job_killed_while_it_compiles_leaves_none_of_the_compilers_files(job):
    compiler = job.folder / "compiler"
    compiler.write_text('#!/bin/sh\ntouch "$TMPDIR/cc.o" rank-0-$PPID\nwhile kill -0 $PPID; do sleep 0.1; done\n')
    compiler.chmod(0o700)
    command = "mpirun", "-n", 1, *RUN, EXAMPLES / "heat.py"
    with started(*command, CC=str(compiler), **job.options):
        os.kill(*job.stuck_ranks(1), signal.SIGKILL)
        job.assert_gone()


def timed_out(job, model, ranks):
    out, err = python("-c", TIMED, model, ranks=ranks, status=1, **job.options)
    job.assert_gone()
    said = dict(re.findall(r"^distexec: timed out after 2 s: rank (\d) on \S+ was (.*)", err, re.MULTILINE))
    assert len(said) == (ranks or 1), err
    return out, [said[rank].replace(f"{job.folder}/", "") for rank in sorted(said)]


@slow
def test_the_time_limit_names_each_ranks_task_or_message(job):
    _, (waiting, asleep, *in_c) = timed_out(job, "elsewhere", ranks=4)
    assert re.fullmatch(rf"waiting for message \d+ from rank [1-3], float64 .* of {line('mirrored')}", waiting)
    task = f"in the task mixed of {line('some stuck')}"
    assert asleep == f"{task} (now at {line('asleep')}, in mixed)"
    assert in_c == [f"{task} (now at {line('in C')}, in deadlock)"] * 2


@slow
@pytest.mark.parametrize("ranks", [None, 2])
def test_the_time_limit_holds_when_c_has_every_interpreter(job, ranks):
    out, said = timed_out(job, "everywhere", ranks)
    assert set(said) == {f"in the task stuck of {line('all stuck')} (now at {line('in C')}, in deadlock)"}
    assert out == "began\n"


@slow
def test_the_time_limit_names_a_line_of_plain_python(job):
    _, said = timed_out(job, "dawdle", ranks=2)
    assert said == [f"in Python, at {line('untraced')}, in dawdle", "waiting for rank 0's next command"]


def test_a_run_within_its_time_limit_is_left_alone(job):
    out, err = distexec("run", "stuck.py:quick", "--spread", "--timeout=inf", "--check", ranks=2, **job.options)
    assert "check passed" in out and not err
    job.assert_gone()
