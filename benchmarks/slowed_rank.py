"""The timed process for one slow rank: two ranks on a core each, and a busy process beside rank 1."""

import os
import pickle
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from job import load, make_inputs
from mpi4py.MPI import COMM_WORLD

import distexec
from distexec.planning.tiers import Tier

ROUNDS = 7


def race(cluster, model: Path, scale: float) -> dict[str, float]:
    """The even split is planned from the same profile, with rank 1 taken to be like rank 0."""
    module, measured = load(model), cluster.planner.profile
    inputs, cluster.planner.corrects_profile = make_inputs(module, scale), False
    cluster.engine.lowest_tier = Tier.SEARCHED
    even = replace(measured, ranks=(measured.ranks[0],) * 2)
    ways = {"even": (even, distexec.jit(module.model)), "calibrated": (measured, distexec.jit(module.model))}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, (cluster.planner.profile, step) in ways.items():
            start = time.perf_counter()
            step(**inputs)
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def main(letter: Path) -> None:
    models = pickle.loads(letter.read_bytes())
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[COMM_WORLD.rank]})
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    rival = subprocess.Popen([sys.executable, "-c", spin]) if COMM_WORLD.rank else None
    try:
        with distexec.connect(COMM_WORLD) as cluster:
            if cluster:
                letter.write_bytes(pickle.dumps({path.stem: race(cluster, path, scale) for path, scale in models}))
    finally:
        if rival:
            rival.kill()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
