"""Merging tasks along heavy edges, and then placing the clusters."""

import numpy as np

from distexec.schedule.problem import Problem, Schedule
from distexec.schedule.ranks import by_falling_rank, mean_message, mean_seconds, upward_ranks
from distexec.schedule.timetable import Timetable


def cluster(problem: Problem) -> Schedule:
    """A cluster goes where its first task ends soonest, counting the work that is already promised to each machine."""
    leader = _merge(problem)
    members: dict[int, list[int]] = {}
    for task, group in enumerate(leader):
        members.setdefault(group, []).append(task)
    seconds = problem.seconds_array
    promised = np.zeros(len(problem.links))
    home: dict[int, int] = {}
    timetable = Timetable(problem)
    for task in by_falling_rank(upward_ranks(problem)):
        group = leader[task]
        if group in home:
            timetable.place(task, [home[group]])
            promised[home[group]] -= seconds[task, home[group]]
        else:
            rest = seconds[[member for member in members[group] if member != task]].sum(axis=0)
            timetable.place(task, penalty=(promised + rest).tolist())
            home[group] = timetable.machine[task]
            promised[home[group]] += rest[home[group]]
    return timetable.schedule()


def _merge(problem: Problem) -> list[int]:
    """By task: the task that stands for its cluster.

    From the heaviest edge down, two clusters merge if the message takes longer than the lighter of them, which is the
    most that running them in turn can lose. They must share a machine, and not exceed one machine's share of the work.
    """
    work, (per_message, per_byte) = mean_seconds(problem), mean_message(problem)
    share = sum(work) / len(problem.links)
    masks = [int.from_bytes(row.tobytes()) for row in np.packbits(np.isfinite(problem.seconds_array), axis=1)]
    parent = list(range(len(work)))

    def find(task: int) -> int:
        while parent[task] != task:
            parent[task] = parent[parent[task]]
            task = parent[task]
        return task

    edges = [(size, source, task) for task, inputs in enumerate(problem.inputs) for _, source, size in inputs]
    for size, source, task in sorted(edges, reverse=True):
        a, b = find(source), find(task)
        worthwhile = per_message + size * per_byte > min(work[a], work[b])
        if a != b and worthwhile and work[a] + work[b] <= share and masks[a] & masks[b]:
            parent[b] = a
            work[a] += work[b]
            masks[a] &= masks[b]
    return [find(task) for task in range(len(work))]
