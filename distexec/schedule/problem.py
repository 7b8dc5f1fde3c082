"""What a scheduler is given and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Link(NamedTuple):
    """The price of a message in one direction.

    It arrives `latency + nbytes * wire` after its producer ends. The receiving machine then spends
    `overhead + nbytes * copy` on it, and computes nothing meanwhile: within a host, MPI's receiver does the copying.
    """

    latency: float
    wire: float
    overhead: float = 0.0
    copy: float = 0.0


@dataclass(frozen=True)
class Problem:
    """Tasks, numbered in a topological order, and the data that flows between them.

    A datum travels to a machine at most once, from its producer's machine, however many tasks there need it.
    """

    seconds: Sequence[Sequence[float]]
    """By task and machine. Infinite where the task may not run, which is also how a task is pinned."""
    needs: Sequence[Sequence[int]]
    """By task: the data it reads."""
    producer: Sequence[int]
    """By datum: the task that makes it."""
    nbytes: Sequence[float]
    """By datum."""
    links: Sequence[Sequence[Link]]
    """By sending and receiving machine. The diagonal is not read."""
    copies: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """For some data: further machines that hold it from the start."""


@dataclass(frozen=True)
class Schedule:
    """Where and when each task runs. A task's time includes receiving what it is the first on its machine to need."""

    machine: Sequence[int]
    start: Sequence[float]
    end: Sequence[float]
    order: Sequence[int]
    """All tasks in one topological order. Each machine runs its own in this order."""

    @property
    def makespan(self) -> float:
        return max(self.end, default=0.0)
