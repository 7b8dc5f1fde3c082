"""A schedule under construction, on which list schedulers place one task after another."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from math import inf

import numpy as np

from distexec.schedule.problem import Problem, Schedule
from distexec.schedule.simulator import simulate

# These limits keep the cost of placing a task independent of the size of the graph, and nearly so of the cluster.
MAX_GAPS_TRIED = 64
MAX_MACHINES_TRIED = 16
SHORTLIST = 4


class IdleGaps:
    """When one machine is idle: sorted gaps, of which the last never ends."""

    def __init__(self) -> None:
        self.opens = [0.0]
        self.closes = [inf]
        self.seams = [0.0]  # where tasks end: a task of no time fits there even without a gap

    def earliest(self, ready: float, busy: float) -> float:
        """The first time from `ready` on at which the machine is idle for `busy` seconds."""
        opens, closes = self.opens, self.closes
        if ready >= opens[-1]:
            return ready
        first = bisect_left(closes, ready + busy)
        if opens[first] <= ready:
            return ready
        if not busy:
            return self.seams[bisect_left(self.seams, ready)]
        for gap in range(first, min(first + MAX_GAPS_TRIED, len(opens))):
            if opens[gap] + busy <= closes[gap]:
                return opens[gap]
        return opens[-1]

    def book(self, start: float, end: float) -> None:
        opens, closes = self.opens, self.closes
        insort(self.seams, end)
        gap = bisect_right(opens, start) - 1
        if gap < 0 or closes[gap] < end:
            return  # on a seam
        if opens[gap] < start:
            opens.insert(gap, opens[gap])
            closes.insert(gap, start)
            gap += 1
        if end < closes[gap]:
            opens[gap] = end
        else:
            del opens[gap], closes[gap]


class Timetable:
    """Takes tasks in any topological order, and puts each into the first gap that fits it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.machine = [0] * len(problem.needs)
        self.start = [0.0] * len(problem.needs)
        self.end = [0.0] * len(problem.needs)
        self.timelines = [IdleGaps() for _ in problem.links]
        # By machine: the data made elsewhere that it can read at no further cost, and from when.
        self._held: list[dict[int, float]] = [{} for _ in problem.links]
        self._holders = {datum: list(machines) for datum, machines in problem.copies.items()}
        for datum, machines in problem.copies.items():
            for machine in machines:
                self._held[machine][datum] = 0.0
        self.free = np.zeros(len(problem.links))  # by machine: when its last task ends
        self._last_gap_closes = np.zeros(len(problem.links))

    def place(self, task: int, machines: Sequence[int] | None = None, penalty: Sequence[float] | None = None) -> None:
        """Put a task on the machine where its end, plus that machine's `penalty`, is least."""
        if machines is None:
            machines = self.problem.allowed[task]
            if len(machines) > MAX_MACHINES_TRIED:
                machines = self._shortlist(task, penalty)
        best, slot = inf, (machines[0], inf, inf)
        for machine in machines:
            start, end = self.offer(task, machine)
            score = end if penalty is None else end + penalty[machine]
            if score < best:
                best, slot = score, (machine, start, end)
        self.book(task, *slot)

    def offer(self, task: int, here: int) -> tuple[float, float]:
        """When a task would start and end on a machine."""
        problem, held = self.problem, self._held[here]
        ready, busy = 0.0, problem.seconds[task][here]
        for datum, source, size in problem.inputs[task]:
            there, arrival = self.machine[source], self.end[source]
            if datum in held:
                arrival = max(arrival, held[datum])
            elif there != here:
                latency, wire, overhead, copy = problem.links[there][here]
                arrival = arrival + latency + size * wire
                busy += overhead + size * copy
            if arrival > ready:
                ready = arrival
        start = self.timelines[here].earliest(ready, busy)
        return start, start + busy

    def book(self, task: int, here: int, start: float, end: float) -> None:
        """Accept an offer."""
        self.machine[task], self.start[task], self.end[task] = here, start, end
        timeline, held = self.timelines[here], self._held[here]
        timeline.book(start, end)
        self.free[here] = timeline.opens[-1]
        self._last_gap_closes[here] = timeline.closes[-2] if len(timeline.closes) > 1 else 0.0
        for datum, source, _ in self.problem.inputs[task]:
            there = self.machine[source]
            if there != here and datum not in held:
                link = self.problem.links[there][here]
                if link.overhead or link.copy:
                    held[datum] = end  # this task pays for receiving it, so no other reader may slip in before
                    self._holders.setdefault(datum, []).append(here)

    def schedule(self) -> Schedule:
        """The result, once every task is placed."""
        order = np.lexsort((self.end, self.start)).tolist()  # stable, so tasks of no time stay in topological order
        return simulate(self.problem, self.machine, order)

    def _shortlist(self, task: int, penalty: Sequence[float] | None) -> list[int]:
        """Of many machines, the best to append the task to, and the few on which a gap might beat that."""
        latency, wire, overhead, copy = self.problem.links_array
        ready = np.zeros(len(latency))
        busy = self.problem.seconds_array[task]
        for datum, source, size in self.problem.inputs[task]:
            there = self.machine[source]
            travel, receive = latency[there] + size * wire[there], overhead[there] + size * copy[there]
            if holders := self._holders.get(datum):
                travel[holders] = receive[holders] = 0.0
            np.maximum(ready, self.end[source] + travel, out=ready)
            busy = busy + receive
        cost = busy if penalty is None else busy + penalty
        appended = np.maximum(ready, self.free) + cost
        inserted = ready + cost
        best = int(appended.argmin())
        hopeful = np.flatnonzero((inserted < appended[best]) & (ready + busy <= self._last_gap_closes))
        return [best, *hopeful[inserted[hopeful].argsort(kind="stable")[:SHORTLIST]].tolist()]
