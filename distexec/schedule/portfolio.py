"""The schedulers that spend a budget: `auto` and `exact`."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from operator import attrgetter
from time import monotonic

from distexec.schedule.clustering import cluster
from distexec.schedule.heuristics import blevel, cpop, heft, one_machine, peft
from distexec.schedule.integer_program import IntegerProgram, check_size
from distexec.schedule.problem import Budget, Problem, Schedule
from distexec.schedule.ranks import lower_bound
from distexec.schedule.search import improve

EXACT_SECONDS = 60.0
EXACT_WARM_UP_STEPS = 100
ROUNDING = 1e-9
SOLVER_TOLERANCE = 1e-5


def auto(problem: Problem, budget: Budget) -> Schedule:
    """The best of the heuristics and of staying on one machine, improved by local search."""
    deadline = monotonic() + (inf if budget.seconds is None else budget.seconds)
    bound = lower_bound(problem)
    floor = bound * (1 + ROUNDING)
    starts = [one_machine(problem), heft(problem)]  # whatever the budget
    for heuristic in (peft, cpop, cluster, blevel):
        if monotonic() < deadline and all(start.makespan > floor for start in starts):
            starts.append(heuristic(problem))
    best = min(starts, key=attrgetter("makespan"))
    if budget.steps > 0 and monotonic() < deadline and best.makespan > floor:
        best = improve(problem, starts, _progress(budget.steps, deadline), floor)
    return _with_bound(best, bound, ROUNDING)


def exact(problem: Problem, budget: Budget) -> Schedule:
    """An optimal schedule of a small problem. If time runs out, the best found, with the gap that remains."""
    check_size(problem)
    seconds = EXACT_SECONDS if budget.seconds is None else budget.seconds
    deadline = monotonic() + seconds
    best = auto(problem, Budget(min(budget.steps, EXACT_WARM_UP_STEPS), seconds / 2))
    if not best.gap:
        return best
    found, bound = IntegerProgram(problem, best.makespan).solve(max(0.0, deadline - monotonic()))
    bound = max(bound, best.lower_bound)
    if found is not None and found.makespan < best.makespan:
        best = found
    return _with_bound(best, bound, SOLVER_TOLERANCE)


def _progress(steps: int, deadline: float) -> Iterator[float]:
    """Before each step, the share of the budget that is spent. The clock counts only if it runs ahead of the steps."""
    began = monotonic()
    for step in range(steps):
        now = monotonic()
        if now >= deadline:
            return
        yield max((step + 0.5) / steps, (now - began) / (deadline - began))


def _with_bound(schedule: Schedule, bound: float, tolerance: float) -> Schedule:
    proved = schedule.makespan <= bound * (1 + tolerance)
    return replace(schedule, lower_bound=schedule.makespan if proved else bound)
