"""Schedulers by name."""

from collections.abc import Callable

from distexec.errors import UsageError
from distexec.schedule.heuristics import heft
from distexec.schedule.problem import Budget, Problem, Schedule

Scheduler = Callable[[Problem, Budget], Schedule]

DEFAULT_STEPS = 100

SCHEDULERS: dict[str, Scheduler] = {"heft": lambda problem, _: heft(problem)}


def solve(
    problem: Problem, scheduler: str = "heft", steps: int = DEFAULT_STEPS, seconds: float | None = None
) -> Schedule:
    """Run the scheduler of that name. Those that search stop after `steps` or `seconds`, whichever comes first."""
    if scheduler not in SCHEDULERS:
        raise UsageError(f"there is no scheduler {scheduler!r}; choose from {', '.join(SCHEDULERS)}")
    return SCHEDULERS[scheduler](problem, Budget(steps, seconds))
