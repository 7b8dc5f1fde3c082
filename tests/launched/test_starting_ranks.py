"""The ways in which ranks come to be: `init` with and without `mpirun`, and pytest-mpi."""

import os
import re
from pathlib import Path

import pytest
from launching import ROOT, python

from distexec.runtime import launcher

PROGRAM = """
import os, numpy as np, distexec
{start}
where = distexec.task("()->()")(lambda _: os.getpid())
print(len(set(distexec.jit(where, spread=True)(np.arange(30)))), "processes")
"""
REFUSED = """
try:
    distexec.init({})
except distexec.UsageError as error:
    print(error)
"""
# As a notebook does it: to the whole process group, here while the ranks are at work.
INTERRUPTED = """
import signal
os.setsid()
signal.signal(signal.SIGINT, signal.default_int_handler)
distexec.init(ranks=2)
home = os.getpid()

@distexec.task("()->()")
def interrupt(x):
    if x == 0:
        os.killpg(home, signal.SIGINT)
    return x

try:
    distexec.jit(interrupt, spread=True)(np.arange(2))
except KeyboardInterrupt:
    print("interrupted")
"""
LEVELS = """
import numpy as np, distexec
from mpi4py import rc
{setting}
distexec.init(ranks={ranks})

@distexec.task("()->()")
def has_the_level(_):
    from mpi4py import MPI
    return MPI.Query_thread() == MPI.THREAD_{level}

print(distexec.jit(has_the_level, spread=True)(np.arange(30)).all())
"""


def test_init_starts_ranks_without_mpirun():
    start = "distexec.init(ranks=3); distexec.init(ranks=3)" + REFUSED.format("ranks=2")
    refusal, result = python("-c", PROGRAM.format(start=start)).out.splitlines()
    assert "asked for 2 ranks, but 3 are running" in refusal and result == "3 processes"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "ranks", "variables", "level"),
    [
        ("rc.thread_level = 'serialized'", None, {}, "SERIALIZED"),
        ("", 2, {"MPI4PY_RC_THREAD_LEVEL": "funneled"}, "FUNNELED"),
        ("rc.threads = False", 1, {}, "SINGLE"),
    ],
)
def test_every_rank_has_the_level_of_threads_that_mpi4py_is_set_to(setting, ranks, variables, level):
    program = LEVELS.format(setting=setting, ranks=ranks or 2, level=level)
    assert python("-c", program, ranks=ranks, **variables).out == "True\n"


@pytest.mark.parametrize(("neighbours", "given", "expected"), [("4", None, "no"), ("2", None, None), ("4", "y", "y")])
def test_ucx_hooks_memory_only_for_several_hosts_or_if_the_user_says_so(neighbours, given, expected, monkeypatch):
    monkeypatch.setattr(launcher, "launch_variables", lambda: {"PMI_SIZE": "4", "MPI_LOCALNRANKS": neighbours})
    monkeypatch.setattr(os, "environ", {"UCX_MEM_EVENTS": given} if given else {})
    with launcher.ready_to_start():
        assert os.environ.get("UCX_MEM_EVENTS") == expected
    assert os.environ.get("UCX_MEM_EVENTS") == given


def test_started_ranks_outlive_an_interrupt():
    out, err = python("-c", PROGRAM.format(start=INTERRUPTED))
    assert out.splitlines() == ["interrupted", "2 processes"] and "interrupt again" in err


def test_init_can_be_called_again_after_a_refusal():
    start = REFUSED.format("ranks=4") + REFUSED.format("profile='absent.json'") + "distexec.init()"
    size, profile, result = python("-c", PROGRAM.format(start=start), ranks=2).out.splitlines()
    assert "asked for 4 ranks" in size and "absent.json is not a usable profile" in profile
    assert result == "2 processes"


@pytest.mark.slow
def test_the_tests_marked_mpi_pass_on_three_ranks():
    flags = "--only-mpi", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"
    out, _ = python("-m", "mpi4py", "-m", "pytest", *flags, Path(__file__).parent, ranks=3, cwd=ROOT)
    assert len(re.findall(r"\d+ passed", out)) == 3, out
