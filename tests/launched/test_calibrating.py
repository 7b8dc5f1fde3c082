"""`calibrate` and the quick sweep on real ranks."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from launching import distexec, python

from distexec.cost.profile_file import read_profile
from distexec.files.memory import usable_memory

QUICK_SWEEP = """
import json, os, sys
from mpi4py import MPI
os.sched_setaffinity(0, [int(sys.argv[1 + MPI.COMM_WORLD.rank])])
import distexec
from distexec.api import session
distexec.init()
print(json.dumps([[rank.rates["product"], rank.memory] for rank in session.current().planner.profile.ranks]))
"""
WITH_A_TASK = """
import numpy as np
from distexec import task

@task("(n)->(n)")
def ranked(row):
    return np.argsort(row).astype(row.dtype)

def inputs(n):
    return {"x": np.random.default_rng(0).random((n, n))}

def model(x):
    return ranked(x @ x)
"""


@contextmanager
def busy_processes(core, count):
    loop = f"import os, time; os.sched_setaffinity(0, [{core}]); end = time.time() + 60\nwhile time.time() < end: pass"
    with ExitStack() as stack:
        for _ in range(count):
            # Linux may divide a core among sessions first, and only then among their processes.
            process = subprocess.Popen([sys.executable, "-c", loop], start_new_session=True)
            stack.callback(stack.enter_context(process).kill)
        yield


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "absent/p.json"], "there is no folder"),
        (["--output", "p", "--report", "p"], "would overwrite"),
        (["absent.py"], "no model file"),
        (["--set", "n=1"], "are for a model"),
    ],
)
def test_a_wrong_call_is_refused_before_the_sweep(tmp_path, arguments, message):
    _, err = distexec("calibrate", *arguments, status=2, cwd=tmp_path, DISTEXEC_CACHE=str(tmp_path))
    assert message in err and not list(tmp_path.glob("*/*"))


@pytest.mark.slow
def test_calibrating_with_a_model(tmp_path):
    (tmp_path / "model.py").write_text(WITH_A_TASK)
    arguments = "model.py", "--set=n=400", "--output=p.json", "--report=p.html"
    out, _ = distexec("calibrate", *arguments, ranks=2, cwd=tmp_path, DISTEXEC_CACHE=str(tmp_path / "cache"))
    assert "fit's error" in out and "0 alone" in out and "within" in out
    assert "product float32" in (tmp_path / "p.html").read_text()
    profile = read_profile(tmp_path / "p.json")
    assert profile.cpus == 2 and "function float32" in profile.ranks[1].rates
    assert [kind for kind in profile.learnt if "ranked" in kind]

    use = f"import distexec; distexec.init(profile={str(tmp_path / 'p.json')!r})"
    assert python("-c", use, ranks=2, DISTEXEC_CACHE=str(tmp_path / "unused")) == ("", "")
    assert not list(tmp_path.glob("unused/profiles/*"))


@pytest.mark.slow
@pytest.mark.skipif(len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs two cores to bind to")
def test_a_rank_that_shares_its_core_is_slow_even_from_the_cache(tmp_path):
    cores = sorted(os.sched_getaffinity(0))[:2]
    for slow in (1, 0):
        with busy_processes(cores[slow], 4):
            ranks = json.loads(python("-c", QUICK_SWEEP, *cores, ranks=2, DISTEXEC_CACHE=str(tmp_path)).out)
        (cached,) = map(read_profile, tmp_path.glob("profiles/*"))  # as if each had its core to itself
        assert ranks[slow][0] > 3 * cached.ranks[slow].rates["product"]
        assert [memory for _, memory in ranks] == [usable_memory() // 2] * 2
