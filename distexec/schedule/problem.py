"""What a scheduler is given and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distexec.errors import UsageError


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

    @cached_property
    def inputs(self) -> list[list[tuple[int, int, float]]]:
        """By task: each datum it reads, once, with its producer and size."""
        data = list(zip(range(len(self.producer)), self.producer, self.nbytes))
        return [[data[datum] for datum in dict.fromkeys(needs)] for needs in self.needs]

    @cached_property
    def outputs(self) -> list[list[tuple[int, int, float]]]:
        """By task: each reading of a datum that it makes, as the datum, the reader and the size."""
        outputs: list[list[tuple[int, int, float]]] = [[] for _ in self.needs]
        for reader, inputs in enumerate(self.inputs):
            for datum, source, size in inputs:
                outputs[source].append((datum, reader, size))
        return outputs

    @cached_property
    def seconds_array(self) -> NDArray[np.float64]:
        return np.asarray(self.seconds, dtype=np.float64).reshape(len(self.needs), len(self.links))

    @cached_property
    def links_array(self) -> NDArray[np.float64]:
        """By field of `Link`, sending and receiving machine. The diagonal is zero."""
        count = len(self.links)
        free = Link(0.0, 0.0)
        links = (free if a == b else link for a, row in enumerate(self.links) for b, link in enumerate(row))
        fields = np.fromiter(chain.from_iterable(links), np.float64).reshape(count, count, len(free))
        return np.ascontiguousarray(fields.transpose(2, 0, 1))

    @cached_property
    def allowed(self) -> list[Sequence[int]]:
        """By task: the machines that may run it."""
        finite = np.isfinite(self.seconds_array)
        everywhere = range(len(self.links))
        allowed: list[Sequence[int]] = [everywhere] * len(finite)
        for task in np.flatnonzero(~finite.all(axis=1)).tolist():
            allowed[task] = finite[task].nonzero()[0].tolist()
            if not allowed[task]:
                raise UsageError(f"no machine may run task {task}; give it a finite time on at least one")
        return allowed


@dataclass(frozen=True)
class Schedule:
    """Where and when each task runs. A task's time includes receiving what it is the first on its machine to need."""

    machine: Sequence[int]
    start: Sequence[float]
    end: Sequence[float]
    order: Sequence[int]
    """All tasks in one topological order. Each machine runs its own in this order."""
    lower_bound: float = 0.0
    """A makespan that the scheduler proved no schedule can beat."""

    @property
    def makespan(self) -> float:
        return max(self.end, default=0.0)

    @property
    def gap(self) -> float:
        """The share of the makespan that a better schedule might yet save. Zero proves this one optimal."""
        return max(0.0, 1.0 - self.lower_bound / self.makespan) if self.makespan else 0.0


class Budget(NamedTuple):
    """How long a scheduler may search: until either limit is reached."""

    steps: int
    """Schedules to try beyond the heuristics'. Unlike seconds, steps give the same result every time."""
    seconds: float | None = None
