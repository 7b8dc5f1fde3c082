"""The best schedule, as a mixed-integer linear program."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations, permutations
from math import inf

import numpy as np

from distexec.errors import UsageError
from distexec.schedule.problem import Problem, Schedule
from distexec.schedule.simulator import simulate

MAX_CHOICES = 50_000

Terms = list[tuple[int, float]]
"""A sum of variables, each with its coefficient."""


def check_size(problem: Problem) -> None:
    """Refuse a program that HiGHS could hardly load, let alone solve."""
    allowed = problem.allowed
    candidates = np.isfinite(problem.seconds_array).sum(axis=0)
    orderings = int((candidates * (candidates - 1) // 2).sum())
    routes = sum(len(allowed[a]) * len(allowed[b]) for b, inputs in enumerate(problem.inputs) for _, a, _ in inputs)
    if orderings + routes > MAX_CHOICES:
        raise UsageError(
            f"{len(allowed):,} tasks on {len(problem.links):,} machines are too many for the exact scheduler "
            f"({orderings + routes:,} choices of order and route, and it takes {MAX_CHOICES:,}); use auto"
        )


class IntegerProgram:
    """Times are in units of `horizon`, a makespan known to be feasible, so 1 is big enough to switch a rule off."""

    def __init__(self, problem: Problem, horizon: float) -> None:
        self.problem = problem
        self.horizon = horizon
        self._binary: list[bool] = []
        self._rows: list[tuple[Terms, float, float]] = []
        self.makespan = self._variable()
        self.start = [self._variable() for _ in problem.needs]
        self.end = [self._variable() for _ in problem.needs]
        # In the one topological order. Times alone would let tasks of no time, or readers of copies, form a cycle.
        self.position = [self._variable() for _ in problem.needs]
        self._stride = 1 / len(problem.needs)
        self.on = [
            {machine: self._variable(binary=True) for machine in allowed if seconds[machine] <= horizon}
            for allowed, seconds in zip(problem.allowed, problem.seconds)
        ]
        # For two tasks: whether they share a machine, and the first runs before the second.
        self.before: dict[tuple[int, int], int] = defaultdict(lambda: self._variable(binary=True))
        self._readers: list[list[int]] = [[] for _ in problem.producer]
        for task, inputs in enumerate(problem.inputs):
            for datum, _, _ in inputs:
                self._readers[datum].append(task)
        for task in range(len(problem.needs)):
            self._add_task(task)
        self._add_machines()

    def solve(self, seconds: float) -> tuple[Schedule | None, float]:
        """The best schedule found in that time, and a lower bound on every makespan."""
        from scipy.optimize import milp
        from scipy.sparse import coo_array

        terms, lower, upper = zip(*self._rows)
        rows, columns, values = zip(*((row, *term) for row, summed in enumerate(terms) for term in summed))
        matrix = coo_array((values, (rows, columns)), shape=(len(terms), len(self._binary)))
        result = milp(
            np.arange(len(self._binary)) == self.makespan,
            integrality=self._binary,
            bounds=(0, np.where(self._binary, 1, 1 + 1e-9)),
            constraints=(matrix, lower, upper),
            options={"time_limit": seconds, "mip_rel_gap": 0},
        )
        bound = max(0.0, result.mip_dual_bound or 0.0) * self.horizon if result.status in (0, 1) else 0.0
        if result.x is None:
            return None, bound
        machine = [max(on, key=lambda machine: result.x[on[machine]]) for on in self.on]
        return simulate(self.problem, machine, np.argsort(result.x[self.position]).tolist()), bound

    def _add_task(self, task: int) -> None:
        on, start, end = self.on[task], self.start[task], self.end[task]
        self._require([(chosen, 1.0) for chosen in on.values()], 1, 1)
        self._require([(self.makespan, 1), (end, -1)], 0)
        busy = [(chosen, self.problem.seconds[task][machine] / self.horizon) for machine, chosen in on.items()]
        busy += [(self._add_input(task, *needed), 1.0) for needed in self.problem.inputs[task]]
        self._require([(start, 1), *busy, (end, -1)], 0, 0)

    def _add_input(self, task: int, datum: int, source: int, size: float) -> int:
        """Make the task wait for a datum. Returns the variable of the time that it spends receiving it."""
        self._require([(self.position[task], 1), (self.position[source], -1)], self._stride)
        holders = self.problem.copies.get(datum, frozenset())
        wait: Terms = [(self.start[task], 1), (self.end[source], -1)]
        wait += [(chosen, 1) for here, chosen in self.on[task].items() if here in holders]
        self._require(wait, 0)
        receiving = self._variable()
        for here, chosen in self.on[task].items():
            if here in holders:
                continue
            routes = [
                (sent, self.problem.links[there][here]) for there, sent in self.on[source].items() if there != here
            ]
            self._at_least_if(chosen, wait, [(sent, link.latency + size * link.wire) for sent, link in routes])
            costs = [(sent, link.overhead + size * link.copy) for sent, link in routes]
            if any(cost for _, cost in costs):
                earlier = [(self.before[other, task], 2.0) for other in self._readers[datum] if other != task]
                self._at_least_if(chosen, [(receiving, 1), *earlier], costs)
        return receiving

    def _add_machines(self) -> None:
        problem, on = self.problem, self.on
        for machine in range(len(problem.links)):  # implied by the rest, but it tightens the relaxation a great deal
            load = [(where[machine], s[machine]) for where, s in zip(on, problem.seconds) if machine in where]
            self._require([(self.makespan, 1), *((chosen, -time / self.horizon) for chosen, time in load)], 0)
        for a, b in list(self.before):  # so far only readers of one datum, who gain by claiming to follow another
            for machine, chosen in on[a].items():
                together = [(on[b][machine], -1.0)] if machine in on[b] else []
                self._require([(self.before[a, b], 1), (chosen, 1), *together], -inf, 1)
        ancestors: list[set[int]] = []
        for inputs in problem.inputs:
            awaited = [source for datum, source, _ in inputs if datum not in problem.copies]
            ancestors.append(set(awaited).union(*(ancestors[source] for source in awaited)))
        for a, b in combinations(range(len(on)), 2):
            shared = on[a].keys() & on[b].keys()
            if (shared and a not in ancestors[b]) or (a, b) in self.before or (b, a) in self.before:
                self._add_turns(a, b, shared)

    def _add_turns(self, a: int, b: int, machines: Iterable[int]) -> None:
        """On any machine that runs both tasks, one ends before the other starts."""
        either: Terms = [(self.before[a, b], 1), (self.before[b, a], 1)]
        self._require(either, 0, 1)
        for machine in machines:
            self._require([*either, (self.on[a][machine], -1), (self.on[b][machine], -1)], -1)
        for first, second in permutations((a, b)):
            before = self.before[first, second]
            self._require([(self.start[second], 1), (self.end[first], -1), (before, -1)], -1)
            self._require([(self.position[second], 1), (self.position[first], -1), (before, -1 - self._stride)], -1)

    def _at_least_if(self, chosen: int, total: Terms, prices: Terms) -> None:
        """If `chosen`, then `total` is at least the seconds of whichever of the `prices` applies."""
        scaled = [(variable, min(seconds / self.horizon, 2.0)) for variable, seconds in prices]  # 2 is as bad as more
        if most := max((price for _, price in scaled), default=0.0):
            self._require([*total, *((variable, -price) for variable, price in scaled), (chosen, -most)], -most)

    def _variable(self, *, binary: bool = False) -> int:
        self._binary.append(binary)
        return len(self._binary) - 1

    def _require(self, terms: Terms, lower: float, upper: float = inf) -> None:
        self._rows.append((terms, lower, upper))
