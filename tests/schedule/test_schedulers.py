"""The simulator by hand, and every scheduler against the simulator, the literature and exhaustive search."""

import subprocess
import sys
from dataclasses import replace
from itertools import pairwise, permutations, product
from math import inf
from pathlib import Path
from random import Random

import pytest

from distexec.errors import InternalError, UsageError
from distexec.schedule import SCHEDULERS, Budget, Link, Problem, Schedule, heft, register, simulate, solve
from distexec.schedule.taskgraph import read_task_graphs

HEURISTICS = ["heft", "cpop", "peft", "blevel", "cluster"]
PAPER = read_task_graphs(Path(__file__).with_name("heft_paper.json")).problem


def uniform_links(machines: int, link: Link) -> list[list[Link]]:
    return [[link] * machines] * machines


def random_problem(seed: int, tasks: int, machines: int) -> Problem:
    """With pins, tasks of no time, shared and repeated data, copies and one-sided links."""
    random = Random(seed)
    seconds = []
    for _ in range(tasks):
        work = random.choice([0, 1, 3 * random.random(), 3 * random.random()])
        allowed = random.sample(range(machines), random.choice([1, machines, random.randint(1, machines)]))
        seconds.append([work * random.uniform(1, 2) if machine in allowed else inf for machine in range(machines)])
    needs = [random.choices(range(2 * task), k=random.randint(0, 3)) if task else [] for task in range(tasks)]
    nbytes = [random.choice([0, random.random(), 3]) for _ in range(2 * tasks)]
    links = [[Link(*(random.random() / 3 for _ in range(4))) for _ in range(machines)] for _ in range(machines)]
    copies = {random.randrange(2 * tasks): frozenset([random.randrange(machines)]) for _ in range(tasks // 4)}
    return Problem(seconds, needs, [datum // 2 for datum in range(2 * tasks)], nbytes, links, copies)


def is_topological(problem: Problem, order: list[int]) -> bool:
    position = {task: index for index, task in enumerate(order)}
    return all(position[problem.producer[datum]] < position[task] for task in order for datum in problem.needs[task])


def assert_valid(problem: Problem, schedule: Schedule) -> None:
    assert sorted(schedule.order) == list(range(len(problem.needs)))
    assert is_topological(problem, list(schedule.order))
    assert schedule.lower_bound <= schedule.makespan < inf
    assert replace(schedule, lower_bound=0.0) == simulate(problem, schedule.machine, schedule.order)
    slots = sorted(zip(schedule.machine, schedule.start, schedule.end))
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(slots))


def test_a_datum_is_sent_and_received_once() -> None:
    problem = Problem([[1, 1]] * 3, [[], [0, 0], [0]], [0], [10], uniform_links(2, Link(2, 0.5, 3, 0.1)))
    schedule = simulate(problem, [0, 1, 1], [0, 2, 1])
    assert (schedule.start, schedule.end) == ([0, 13, 8], [1, 14, 13])
    assert simulate(problem, [0, 0, 0], [0, 1, 2]).makespan == 3
    assert simulate(replace(problem, copies={0: frozenset([1])}), [0, 1, 1], [0, 1, 2]).start == [0, 0, 1]


def test_links_have_a_direction() -> None:
    problem = Problem([[0, 0]] * 2, [[], [0]], [0], [0], [[Link(9, 9), Link(2, 0)], [Link(5, 0), Link(9, 9)]])
    assert [simulate(problem, machine, [0, 1]).makespan for machine in ([0, 1], [1, 0], [1, 1])] == [2, 5, 0]


@pytest.mark.parametrize("machines", [2, 40])
def test_heft_fills_a_gap(machines: int) -> None:
    # Machine 1 idles until task 1 can start. Task 2 is placed last, and fits before it.
    rest = [inf] * (machines - 2)
    seconds = [[5, inf, *rest], [inf, 50, *rest], [20, 4, *[20] * len(rest)]]
    schedule = heft(Problem(seconds, [[], [0], []], [0], [0], uniform_links(machines, Link(0, 0))))
    assert (schedule.machine[2], schedule.start[2], schedule.makespan) == (1, 0, 55)


@pytest.mark.parametrize(("scheduler", "makespan"), [("heft", 80), ("cpop", 86), ("exact", 73)])
def test_the_example_of_the_heft_paper(scheduler: str, makespan: float) -> None:
    schedule = solve(PAPER, scheduler, steps=0)
    assert schedule.makespan == makespan
    assert (schedule.gap == 0) == (scheduler == "exact")


@pytest.mark.parametrize("scheduler", [*HEURISTICS, "auto"])
@pytest.mark.parametrize("machines", [1, 2, 5, 24])
def test_schedules_are_valid(scheduler: str, machines: int) -> None:
    for seed in range(12):
        problem = random_problem(seed, 3 * seed, machines)
        assert_valid(problem, solve(problem, scheduler, steps=30))


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_independent_tasks_spread_evenly(scheduler: str) -> None:
    problem = Problem([[1] * 20] * 40, [[]] * 40, [], [], uniform_links(20, Link(1, 1)))
    assert solve(problem, scheduler).makespan == 2


@pytest.mark.parametrize("seed", range(20))
def test_exact_agrees_with_exhaustive_search(seed: int) -> None:
    problem = random_problem(seed, 6, 2)
    orders = [order for order in permutations(range(6)) if is_topological(problem, list(order))]
    best = min(simulate(problem, machine, order).makespan for machine in product(*problem.allowed) for order in orders)
    schedule = solve(problem, "exact", steps=0)
    assert_valid(problem, schedule)
    assert schedule.makespan == pytest.approx(best)
    assert schedule.lower_bound == pytest.approx(best)


def test_exact_reports_its_gap_when_time_runs_out() -> None:
    schedule = solve(PAPER, "exact", seconds=0)
    assert 0 < schedule.lower_bound < 73 <= schedule.makespan
    assert schedule.gap == 1 - schedule.lower_bound / schedule.makespan


def test_exact_refuses_a_large_problem() -> None:
    with pytest.raises(UsageError, match=r"500 tasks on 4 machines are too many.*use auto"):
        solve(random_problem(0, 500, 4), "exact")


def test_auto_improves_on_every_heuristic_and_repeats() -> None:
    problem = random_problem(1, 60, 4)
    unsearched, searched = solve(problem, "auto", steps=0), solve(problem, "auto", steps=200)
    assert searched.makespan < unsearched.makespan <= min(solve(problem, name).makespan for name in HEURISTICS)
    assert searched == solve(problem, "auto", steps=200)


def test_auto_stays_on_one_machine_when_messages_are_dear() -> None:
    fork_join = Problem([[1, 1]] * 3, [[], [], [0, 1]], [0, 1], [1, 1], uniform_links(2, Link(100, 0)))
    assert solve(fork_join, "auto", steps=0).makespan == 3 < heft(fork_join).makespan


def test_a_registered_scheduler_is_used_and_checked(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(SCHEDULERS, "mine", SCHEDULERS["heft"])  # so that it is removed afterwards
    order = list(range(10))

    @register("mine")
    def on_first_machine(problem: Problem, budget: Budget) -> Schedule:
        return simulate(problem, [0] * 10, order)

    assert solve(PAPER, "mine").makespan == 127
    order.reverse()
    with pytest.raises(InternalError, match="'mine' ordered task 9 before"):
        solve(PAPER, "mine")


def test_wrong_calls_are_named() -> None:
    with pytest.raises(UsageError, match="no scheduler 'best'; choose from auto, heft"):
        solve(PAPER, "best")
    with pytest.raises(UsageError, match="no machine may run task 1"):
        heft(Problem([[1], [inf]], [[], []], [], [], [[Link(0, 0)]]))


def test_importing_loads_no_solver() -> None:
    code = "import sys, distexec.schedule; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
