"""What persistent requests and shared-memory windows would gain over plain messages.

mpirun -n 2 python benchmarks/messages.py
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
other = 1 - world.rank


def median_seconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        world.Barrier()
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return max(world.allgather(statistics.median(times)))


def halo_exchange() -> dict[str, float]:
    """A row of 2,000 doubles, each way."""
    ours, theirs = np.ones(2000), np.empty(2000)
    persistent = [world.Recv_init(theirs, other), world.Send_init(ours, other)]

    def with_new_requests() -> None:
        MPI.Request.Waitall([world.Irecv(theirs, other), world.Isend(ours, other)])

    def with_persistent_requests() -> None:
        MPI.Prequest.Startall(persistent)
        MPI.Request.Waitall(persistent)

    seconds = {f.__name__: median_seconds(f, 2000) for f in (with_new_requests, with_persistent_requests)}
    for request in persistent:
        request.Free()
    return seconds


def input_tile() -> dict[str, float]:
    """64 MB of rank 0's own array, to where rank 1 can read it."""
    private = np.ones(8_000_000)
    window = MPI.Win.Allocate_shared(private.nbytes * world.rank, 8, comm=world)
    shared = np.frombuffer(window.Shared_query(1)[0])

    def as_a_message() -> None:
        (world.Recv if world.rank else world.Send)(private, other)

    def through_a_window() -> None:
        if not world.rank:
            shared[:] = private
        world.Barrier()

    return {f.__name__: median_seconds(f, 15) for f in (as_a_message, through_a_window)}


if __name__ == "__main__":
    for experiment in (halo_exchange, input_tile):
        for name, seconds in experiment().items():
            if not world.rank:
                print(f"{experiment.__name__} {name}: {seconds * 1e6:,.1f} µs".replace("_", " "))
