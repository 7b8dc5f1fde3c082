"""How far each rank's clock is ahead of rank 0's."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from distexec.runtime.cluster import Cluster
from distexec.runtime.worker import Worker

_ROUNDS = 24


class Offset(NamedTuple):
    at: float
    """When it was measured, by rank 0's clock."""
    seconds: float
    error: float
    """At most: half the round trip."""


def measure_offsets(cluster: Cluster) -> list[Offset]:
    """By rank. The ranks must be idle."""
    return [_offset(cluster, rank) if rank else Offset(time.perf_counter(), 0.0, 0.0) for rank in range(cluster.size)]


def _offset(cluster: Cluster, rank: int) -> Offset:
    """The rank read its clock between two readings of ours. The quickest round pins that down best."""
    rounds = []
    for _ in range(_ROUNDS):
        before = time.perf_counter()
        _, theirs = cluster.on([0, rank], _now)
        error = (time.perf_counter() - before) / 2
        rounds.append(Offset(before + error, theirs - before - error, error))
        if cluster.hosts[rank] == cluster.hosts[0] and abs(rounds[-1].seconds) <= error:
            return Offset(before, 0.0, 0.0)  # one host, one clock
    return min(rounds, key=lambda offset: offset.error)


def _now(worker: Worker) -> float:
    return time.perf_counter()


def aligned(times: Sequence[float], earlier: Offset, later: Offset, zero: float) -> list[float]:
    """A rank's times as seconds after rank 0's `zero`. Clocks drift, so the offset moves from one to the other."""
    drift = (later.seconds - earlier.seconds) / (later.at - earlier.at) if later.at > earlier.at else 0.0
    theirs = earlier.at + earlier.seconds
    return [(time - theirs) / (1 + drift) + (earlier.at - zero) for time in times]
