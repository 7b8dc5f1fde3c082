"""List schedulers: each takes the tasks in some order, and places each for good."""

from heapq import heappop, heappush

import numpy as np

from distexec.schedule.problem import Problem, Schedule
from distexec.schedule.ranks import (
    by_falling_rank,
    by_priority,
    downward_ranks,
    mean_message,
    mean_seconds,
    upward_ranks,
)
from distexec.schedule.simulator import simulate
from distexec.schedule.timetable import Timetable


def heft(problem: Problem) -> Schedule:
    """Heterogeneous Earliest Finish Time (Topcuoglu, Hariri and Wu, 2002): by upward rank, wherever it ends first."""
    timetable = Timetable(problem)
    for task in by_falling_rank(upward_ranks(problem)):
        timetable.place(task)
    return timetable.schedule()


def cpop(problem: Problem) -> Schedule:
    """Critical Path on a Processor, from the same paper: the longest path stays on the machine that suits it best."""
    upward = upward_ranks(problem)
    path = _critical_path(problem, upward)
    home = _fastest_machine(problem, path)
    at_home = {task for task in path if home in problem.allowed[task]}
    timetable = Timetable(problem)
    for task in by_priority(problem, [up + down for up, down in zip(upward, downward_ranks(problem))]):
        timetable.place(task, [home] if task in at_home else None)
    return timetable.schedule()


def peft(problem: Problem) -> Schedule:
    """Predict Earliest Finish Time (Arabnejad and Barbosa, 2014): looks ahead at what a machine leaves to do."""
    per_message, per_byte = mean_message(problem)
    # By task and machine: the time from the task's end to the graph's, if no machine were ever busy.
    optimistic = np.zeros_like(problem.seconds_array)
    for task in reversed(range(len(optimistic))):
        staying = optimistic[task] + problem.seconds_array[task]
        moving = staying.min() + per_message
        for _, source, size in problem.inputs[task]:
            np.maximum(optimistic[source], np.minimum(staying, moving + size * per_byte), out=optimistic[source])
    timetable = Timetable(problem)
    for task in by_priority(problem, optimistic.mean(axis=1).tolist()):
        timetable.place(task, penalty=optimistic[task].tolist())
    return timetable.schedule()


def blevel(problem: Problem) -> Schedule:
    """A ready queue: whenever a machine falls idle, place the ready task with the highest bottom level."""
    levels = upward_ranks(problem)
    timetable = Timetable(problem)
    waiting = [len(inputs) for inputs in problem.inputs]
    upcoming = [(0.0, task) for task, count in enumerate(waiting) if not count]  # by when their producers end
    ready: list[tuple[float, int]] = []
    while upcoming or ready:
        now = max(float(timetable.free.min()), 0.0 if ready else upcoming[0][0])
        while upcoming and upcoming[0][0] <= now:
            _, task = heappop(upcoming)
            heappush(ready, (-levels[task], task))
        _, task = heappop(ready)
        timetable.place(task)
        for _, reader, _ in problem.outputs[task]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heappush(upcoming, (max(timetable.end[source] for _, source, _ in problem.inputs[reader]), reader))
    return timetable.schedule()


def one_machine(problem: Problem) -> Schedule:
    """Everything on the fastest machine, but for the tasks that may not run there."""
    home = _fastest_machine(problem, list(range(len(problem.needs))))
    machine = [
        home if home in allowed else min(allowed, key=seconds.__getitem__)
        for allowed, seconds in zip(problem.allowed, problem.seconds)
    ]
    return simulate(problem, machine, by_falling_rank(upward_ranks(problem)))


def _critical_path(problem: Problem, upward: list[float]) -> list[int]:
    _, per_byte = mean_message(problem)
    path = by_falling_rank(upward)[:1]
    while path and (outputs := problem.outputs[path[-1]]):
        _, reader, _ = max(outputs, key=lambda output: upward[output[1]] + output[2] * per_byte)
        path.append(reader)
    return path


def _fastest_machine(problem: Problem, tasks: list[int]) -> int:
    """Of the machines that may run the most of these tasks' work, the one that takes the least time for it."""
    seconds = problem.seconds_array[tasks]
    barred = np.isinf(seconds)
    work_barred = np.einsum("t,tm->m", np.take(mean_seconds(problem), tasks), barred)
    return int(np.lexsort((seconds.sum(axis=0, where=~barred), work_barred))[0])
