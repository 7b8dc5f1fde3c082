"""Schedulers by name."""

from collections.abc import Callable
from dataclasses import replace

from distexec.errors import InternalError, UsageError
from distexec.schedule.clustering import cluster
from distexec.schedule.heuristics import blevel, cpop, heft, peft
from distexec.schedule.portfolio import auto, exact
from distexec.schedule.problem import Budget, Problem, Schedule
from distexec.schedule.simulator import simulate

Scheduler = Callable[[Problem, Budget], Schedule]

DEFAULT_STEPS = 100

SCHEDULERS: dict[str, Scheduler] = {
    "auto": auto,
    "heft": lambda problem, _: heft(problem),
    "cpop": lambda problem, _: cpop(problem),
    "peft": lambda problem, _: peft(problem),
    "blevel": lambda problem, _: blevel(problem),
    "cluster": lambda problem, _: cluster(problem),
    "exact": exact,
}


def register(name: str) -> Callable[[Scheduler], Scheduler]:
    """A decorator that makes a scheduler known by a name. Its results are checked before they are used."""

    def add(scheduler: Scheduler) -> Scheduler:
        SCHEDULERS[name] = lambda problem, budget: _checked(problem, scheduler(problem, budget), name)
        return scheduler

    return add


def solve(
    problem: Problem, scheduler: str = "heft", steps: int = DEFAULT_STEPS, seconds: float | None = None
) -> Schedule:
    """Run the scheduler of that name. Those that search stop after `steps` or `seconds`, whichever comes first."""
    if scheduler not in SCHEDULERS:
        raise UsageError(f"there is no scheduler {scheduler!r}; choose from {', '.join(SCHEDULERS)}")
    return SCHEDULERS[scheduler](problem, Budget(steps, seconds))


def _checked(problem: Problem, schedule: Schedule, name: str) -> Schedule:
    """The scheduler's decisions, if they can be carried out, with the simulator's times."""
    tasks = range(len(problem.needs))
    if sorted(schedule.order) != list(tasks) or len(schedule.machine) != len(tasks):
        raise InternalError(f"scheduler {name!r} did not order and place each of the {len(tasks)} tasks once")
    done = [False] * len(tasks)
    for task in schedule.order:
        if schedule.machine[task] not in problem.allowed[task]:
            raise InternalError(f"scheduler {name!r} put task {task} on a machine that may not run it")
        if not all(done[source] for _, source, _ in problem.inputs[task]):
            raise InternalError(f"scheduler {name!r} ordered task {task} before one of its producers")
        done[task] = True
    return replace(simulate(problem, schedule.machine, schedule.order), lower_bound=schedule.lower_bound)
