"""The timed process: calls one model on one peer, and notes seconds and memory."""

import pickle
import re
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from job import MOST_CALLS, Job, Measurement, leaves, load, make_inputs


def resident_bytes(field: str) -> int:
    """`getrusage` will not do: its peak starts from the parent process's."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def time_calls(job: Job, peer: ModuleType, barrier: Callable[[], None]) -> tuple[list[float], int, float, list[Any]]:
    module = load(job.model)
    inputs, model = make_inputs(module, job.scale), peer.prepare(module)
    seconds, plans, predicted = [], 0, 0.0
    # A peer that makes fewer calls still changes its inputs as often, so that all end with the same results.
    for remaining in reversed(range(MOST_CALLS)):
        for x in inputs.values():
            if isinstance(x, np.ndarray) and x.dtype.kind in "fc":
                x *= 1.001
        if remaining < job.calls:
            result = None  # freed before the clock starts, and before the next is made
            barrier()
            start = time.perf_counter()
            result = model(**inputs, **job.keywords)
            seconds.append(time.perf_counter() - start)
            if hasattr(model, "stats"):
                plans, predicted = plans + model.stats["planned"], predicted or model.stats["predicted_seconds"]
    return seconds, plans, predicted, leaves(inputs if result is None else result)


def main(letter: Path) -> None:
    job: Job = pickle.loads(letter.read_bytes())
    peer = import_module(f"peers.{job.peer}")
    world = import_module("mpi4py.MPI").COMM_WORLD if job.ranks else None
    idle = resident_bytes("VmRSS")
    if world and hasattr(peer, "connect"):
        with peer.connect(world) as cluster:
            timed = cluster and time_calls(job, peer, lambda: None)
    else:
        timed = time_calls(job, peer, world.Barrier if world else lambda: None)
    memory = np.array([resident_bytes("VmHWM"), idle])
    if world:
        memory = world.reduce(memory)
        if world.rank:
            return
    *figures, results = timed
    letter.write_bytes(pickle.dumps(Measurement(*figures, *memory.tolist())))
    if job.results:
        job.results.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
