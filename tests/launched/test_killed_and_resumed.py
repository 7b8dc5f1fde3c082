"""`run --checkpoint` under a real launcher, killed at random moments."""

import os
import random
import re
import signal
import sys
import time

import numpy as np
import pytest
from launching import SECONDS, distexec, eventually, started

# Integers, so that the results are exactly the same on any ranks.
MODEL = """
import os
import time
from dataclasses import dataclass

import numpy as np

from distexec import task

@dataclass
class Stirrer:
    factor: int
    names: frozenset = frozenset({"a", "b", "c"})

    def stir(self, row):
        time.sleep(0.002)
        return row * self.factor % 1009

def model(u, rng):
    print(os.getpid(), flush=True)
    stir, sums, singular = task("(n)->(n)")(Stirrer(3).stir), [], 0
    while len(sums) < 120 or sums[-1] % 5:
        u[...] = stir(u + rng.integers(9, size=u.shape[1]))
        try:
            np.linalg.inv(np.diag(u[0, :2] % 2))
        except np.linalg.LinAlgError:
            singular += 1
        sums.append(int(u.sum()))
    for t in range(900):
        u[1:-1] += u[:-2] + t * u[2:]
        u %= 1009
    return {"sums": np.array(sums), "singular": singular}

def inputs():
    return {"u": np.arange(6 * 5000).reshape(6, -1), "rng": np.random.default_rng(4)}
"""


@pytest.mark.slow
def test_a_run_that_is_killed_at_random_gives_the_same_results(tmp_path):
    (tmp_path / "stirring.py").write_text(MODEL)
    state, rng = tmp_path / "state" / "distexec-state.npz", random.Random(6)
    options = ["run", "stirring.py", "--spread", "--checkpoint", "state", "--checkpoint-interval", "0.02"]
    options += ["--output", "resumed.npz"]

    def saved():
        return state.exists() and state.stat().st_mtime_ns

    resumed_at = []
    for ranks, how in [(2, signal.SIGKILL), (3, signal.SIGKILL), (1, signal.SIGTERM), (2, signal.SIGINT)]:
        before = saved()
        with started("mpirun", "-n", ranks, sys.executable, "-m", "distexec", *options, cwd=tmp_path) as job:
            first_rank = int(job.stdout.readline())
            assert eventually(lambda: saved() != before)  # noqa: B023
            time.sleep(rng.uniform(0, 0.2))
            os.kill(first_rank, how)
            _, err = job.communicate(timeout=SECONDS)
        assert job.returncode
        resumed_at += map(int, re.findall(r"resuming from state, after segment (\d+)", err))
    assert len(resumed_at) == 3 and resumed_at == sorted(set(resumed_at))
    assert not (tmp_path / "resumed.npz").exists()

    assert "resuming" in distexec(*options, "--check", ranks=3, cwd=tmp_path).err
    distexec("run", "stirring.py", "--output", "whole.npz", cwd=tmp_path)
    np.testing.assert_equal(dict(np.load(tmp_path / "resumed.npz")), dict(np.load(tmp_path / "whole.npz")))
    assert sorted(os.listdir(state.parent)) == ["distexec-segments.log", state.name]
    assert "other inputs (u)" in distexec(*options, "--set", "u=1", ranks=2, cwd=tmp_path, status=2).err
