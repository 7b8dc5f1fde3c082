"""What can be said of tasks before they are placed: mean costs, longest paths, and the orders that follow."""

from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush

import numpy as np

from distexec.schedule.problem import Problem


def mean_seconds(problem: Problem) -> list[float]:
    """By task: its mean time on the machines that may run it."""
    seconds = problem.seconds_array
    totals = seconds.sum(axis=1, where=np.isfinite(seconds)).tolist()
    return [total / len(machines) for total, machines in zip(totals, problem.allowed)]


def mean_message(problem: Problem) -> tuple[float, float]:
    """The seconds that the mean link takes for a message, and for each byte of it."""
    pairs = max(1, len(problem.links) * (len(problem.links) - 1))
    latency, wire, overhead, copy = (problem.links_array.sum(axis=(1, 2)) / pairs).tolist()
    return latency + overhead, wire + copy


def upward_ranks(problem: Problem) -> list[float]:
    """By task: the longest path from its start to the end of the graph, also called its bottom level."""
    seconds, (per_message, per_byte) = mean_seconds(problem), mean_message(problem)
    ranks = [0.0] * len(seconds)
    for task in reversed(range(len(seconds))):
        ranks[task] += seconds[task]
        for _, source, size in problem.inputs[task]:
            ranks[source] = max(ranks[source], ranks[task] + per_message + size * per_byte)
    return ranks


def downward_ranks(problem: Problem) -> list[float]:
    """By task: the longest path from the start of the graph to its own start."""
    seconds, (per_message, per_byte) = mean_seconds(problem), mean_message(problem)
    ranks: list[float] = []
    for inputs in problem.inputs:
        arrivals = (ranks[source] + seconds[source] + per_message + size * per_byte for _, source, size in inputs)
        ranks.append(max(arrivals, default=0.0))
    return ranks


def lower_bound(problem: Problem) -> float:
    """A makespan that no schedule beats: the longest path, or all the work, with messages free."""
    seconds = problem.seconds_array
    least = seconds.min(axis=1)
    ends: list[float] = []
    for time, inputs in zip(least.tolist(), problem.inputs):
        awaited = (ends[source] for datum, source, _ in inputs if datum not in problem.copies)
        ends.append(time + max(awaited, default=0.0))
    # No weighted mean of the machines' loads exceeds the makespan. Weighing by speed makes that tight.
    totals = seconds.sum(axis=0, where=np.isfinite(seconds).all(axis=1, keepdims=True))
    weights = totals.min() / totals if totals.all() else np.ones_like(totals)
    load = float((seconds * weights).min(axis=1).sum() / weights.sum())
    return max([load, *ends])


def by_falling_rank(ranks: Sequence[float]) -> list[int]:
    """A topological order, given ranks that never rise along an edge."""
    return sorted(range(len(ranks)), key=ranks.__getitem__, reverse=True)


def by_priority(problem: Problem, priority: Sequence[float]) -> Iterator[int]:
    """A topological order, given any priorities: always the highest of the tasks whose producers have gone."""
    waiting = [len(inputs) for inputs in problem.inputs]
    ready = [(-priority[task], task) for task, count in enumerate(waiting) if not count]
    heapify(ready)
    while ready:
        _, task = heappop(ready)
        yield task
        for _, reader, _ in problem.outputs[task]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heappush(ready, (-priority[reader], reader))
