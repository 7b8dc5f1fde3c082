"""The timed process for a file larger than the ranks: column statistics and `X.T @ X` under a memory limit."""

import pickle
import sys
import time
from pathlib import Path

from mpi4py.MPI import COMM_WORLD
from timing import resident_bytes

import distexec


def model(x):
    return {"mean": x.mean(0), "std": x.std(0), "min": x.min(0), "max": x.max(0), "gram": x.T @ x}


def main(letter: Path) -> None:
    """With no file, the ranks only start, which gives an idle rank's memory."""
    file, limit = pickle.loads(letter.read_bytes())
    with distexec.connect(COMM_WORLD) as cluster:
        idle, start = resident_bytes("VmRSS"), time.perf_counter()
        results = distexec.jit(model, memory_limit=limit)(distexec.load(file)) if cluster and file else None
        seconds = time.perf_counter() - start
    resident = COMM_WORLD.gather(resident_bytes("VmHWM") if file else idle)
    if cluster:
        letter.write_bytes(pickle.dumps((results, seconds, max(resident))))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
