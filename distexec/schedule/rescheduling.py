"""Placing every task afresh, in the light of a schedule that already exists.

List schedulers are blind to what follows a task. An earlier schedule tells: it gives each task's *tail*, the time from
its start to the end of everything. The longest path through a task on any machine is its end there plus the longest
tail behind it. So one pass weighs a move of every task, each at the cost of its own edges and not of a simulation.

Receiving counts as a mere delay here, which makes time reversible: a pass may as well run from the end to the start.
"""

from collections.abc import Mapping, Sequence
from math import inf
from random import Random
from typing import NamedTuple

from distexec.schedule.problem import Problem, Schedule
from distexec.schedule.simulator import simulate
from distexec.schedule.timetable import MAX_MACHINES_TRIED, IdleGaps


class Tails(NamedTuple):
    """By task: the time that is left of a schedule."""

    at_start: list[float]
    at_end: list[float]


class Parameters(NamedTuple):
    """How one pass behaves. No one setting suits all graphs, so each pass draws its own."""

    earliness: float
    """From 0, taking the tasks by their latest start, to 1, by their earliest."""
    good_enough: float
    """Paths of fewer seconds than this are all alike."""
    thrift: float
    """The price of a second of machine time, against a second of path."""
    noise: float
    """The most seconds of chance in a machine's score."""
    foresight: float
    """Below 1, trusts the tasks queued on a machine to make way."""
    breadth: int
    """How many other machines a task tries."""
    fills_gaps: bool

    @classmethod
    def draw(cls, random: Random, makespan: float, noise: float) -> "Parameters":
        return cls(
            earliness=random.random(),
            good_enough=makespan * random.uniform(0.9, 1.0),
            thrift=random.uniform(0.0, 0.2),
            noise=noise * random.random() ** 3,
            foresight=random.random() if random.random() < 0.3 else 1.0,
            breadth=2 if random.random() < 0.1 else MAX_MACHINES_TRIED,
            fills_gaps=random.random() < 0.3,
        )


class Direction:
    """A problem seen forwards or backwards in time."""

    def __init__(self, problem: Problem, *, backward: bool) -> None:
        self.problem = problem
        self.stride = -1 if backward else 1
        self.earlier, self.later = (problem.inputs, problem.outputs)[:: self.stride]
        latency, wire, overhead, copy = problem.links_array.transpose(0, 2, 1) if backward else problem.links_array
        per_message, per_byte = latency + overhead, wire + copy
        self.links_from = list(zip(per_message.tolist(), per_byte.tolist()))
        self.links_to = list(zip(per_message.T.tolist(), per_byte.T.tolist()))

    def tails(self, schedule: Schedule) -> Tails:
        machine, seconds = schedule.machine, self.problem.seconds
        at_start, at_end = [0.0] * len(machine), [0.0] * len(machine)
        queued = [0.0] * len(self.links_from)
        for task in schedule.order[:: -self.stride]:
            here = machine[task]
            left = queued[here]
            per_message, per_byte = self.links_from[here]
            for _, other, size in self.later[task]:
                there = machine[other]
                if (path := at_start[other] + per_message[there] + size * per_byte[there]) > left:
                    left = path
            at_end[task] = left
            at_start[task] = queued[here] = left + seconds[task][here]
        return Tails(at_start, at_end)

    def reschedule(
        self,
        guide: Schedule,
        heads: Sequence[float],
        tails: Sequence[float],
        moves: Mapping[int, int],
        parameters: Parameters,
        random: Random,
    ) -> Schedule:
        """Make the `moves`, and put each other task where the longest path through it is short.

        `heads` and `tails` are the guide's time before and after the start of each task, seen in this direction.
        """
        earliness, good_enough, thrift, noise, foresight, breadth, fills_gaps = parameters
        position = [earliness * head - (1 - earliness) * tail for head, tail in zip(heads, tails)]
        order = sorted(guide.order[:: self.stride], key=position.__getitem__)

        queued = [0.0] * len(self.links_from)  # by machine: the tail of its first task that is not placed yet
        behind = [0.0] * len(order)  # by task: the tail of the next one on its machine
        for task in reversed(order):
            behind[task] = queued[guide.machine[task]]
            queued[guide.machine[task]] = foresight * tails[task]

        machine = [moves.get(task, home) for task, home in enumerate(guide.machine)]
        start, end = [0.0] * len(order), [0.0] * len(order)
        free = [0.0] * len(queued)
        timelines = [IdleGaps() for _ in free] if fills_gaps else []
        allowed, links_to, links_from, draw = self.problem.allowed, self.links_to, self.links_from, random.random
        for task in order:
            queued[guide.machine[task]] = behind[task]
            seconds, earlier, later = self.problem.seconds[task], self.earlier[task], self.later[task]
            others = () if task in moves else allowed[task]
            if len(others) > breadth:
                others = random.choices(others, k=breadth)
            # The path if messages were free: it rules out most machines at a glance.
            released = remaining = 0.0
            for _, other, _ in earlier:
                if end[other] > released:
                    released = end[other]
            for _, other, _ in later:
                if tails[other] > remaining:
                    remaining = tails[other]
            home, best = machine[task], inf
            for here in (home, *others):
                ready = released if fills_gaps or released > free[here] else free[here]
                busy = seconds[here]
                left = remaining if remaining > queued[here] else queued[here]
                if ready + busy + left >= best or (here == home and best < inf):
                    continue
                bias = thrift * busy + noise * draw()
                if good_enough + bias >= best:
                    continue
                per_message, per_byte = links_to[here]
                for _, other, size in earlier:
                    there = machine[other]
                    if (arrival := end[other] + per_message[there] + size * per_byte[there]) > ready:
                        ready = arrival
                if ready + busy + left + bias >= best:
                    continue
                per_message, per_byte = links_from[here]
                for _, other, size in later:
                    there = machine[other]
                    if (path := tails[other] + per_message[there] + size * per_byte[there]) > left:
                        left = path
                if ready < free[here]:
                    ready = timelines[here].earliest(ready, busy)
                if (path := ready + busy + left) + bias < best:
                    best = max(path, good_enough) + bias
                    machine[task], start[task], end[task] = here, ready, ready + busy
            here = machine[task]
            if end[task] > free[here]:
                free[here] = end[task]
            if fills_gaps:
                timelines[here].book(start[task], end[task])
        if fills_gaps:
            order.sort(key=lambda task: (start[task], end[task]))
        return simulate(self.problem, machine, order[:: self.stride])
