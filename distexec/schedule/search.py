"""Local search: simulated annealing from several schedules, of which ever fewer go on."""

from collections.abc import Iterable, Sequence
from math import ceil
from operator import attrgetter
from random import Random
from statistics import fmean

from distexec.schedule.problem import Problem, Schedule
from distexec.schedule.ranks import mean_seconds
from distexec.schedule.rescheduling import Direction, Parameters
from distexec.schedule.simulator import simulate

# These, and the odds of each kind of move, are rules of thumb that no measurement fixes.
ELIMINATION_SHARE = 0.6  # the share of the budget after which only one of the starting schedules is left
TOLERANCE = 0.006  # by how much of its makespan a schedule may typically worsen in a step, at first
PLAIN_TRIALS = 12  # simulations that cost about as much as two reschedulings
LARGEST_GROUP = 16
NEARBY = 15  # how far apart in the order two tasks may be, to trade machines

Moves = dict[int, int]
"""For some tasks: a new machine."""


def improve(problem: Problem, starts: Sequence[Schedule], progress: Iterable[float], floor: float) -> Schedule:
    """The best schedule seen, in a step for each share of the budget in `progress` or until `floor` is reached."""
    candidates = sorted(starts, key=attrgetter("makespan"))
    search = _Search(problem, candidates[0])
    for step, spent in enumerate(progress):
        while len(candidates) > max(1, ceil(len(starts) * (1 - spent / ELIMINATION_SHARE))):
            candidates.remove(max(candidates, key=attrgetter("makespan")))
        turn = step % len(candidates)
        candidates[turn] = search.step(candidates[turn], temperature=1 - spent)
        if search.best.makespan <= floor:
            break
    return search.best


class _Search:
    def __init__(self, problem: Problem, best: Schedule) -> None:
        self.problem = problem
        self.best = best
        self.random = Random(0)
        self.forward, self.backward = Direction(problem, backward=False), Direction(problem, backward=True)
        self.typical_seconds = fmean(mean_seconds(problem))
        self.neighbours = [[task for _, task, _ in (*a, *b)] for a, b in zip(problem.inputs, problem.outputs)]

    def step(self, current: Schedule, temperature: float) -> Schedule:
        """Try a few moves just as they are, or make one and reschedule all the other tasks around it."""
        random = self.random
        ahead, past = self.forward.tails(current), self.backward.tails(current)
        paths = [head + tail for head, tail in zip(past.at_end, ahead.at_start)]
        nearly_longest = max(paths) * 0.9999
        critical = [task for task, path in enumerate(paths) if path >= nearly_longest]
        if random.random() < 0.3:
            for _ in range(PLAIN_TRIALS):
                machine = list(current.machine)
                for task, target in self._propose(current, critical).items():
                    machine[task] = target
                if machine != current.machine:
                    current = self._choose(current, simulate(self.problem, machine, current.order), temperature)
            return current
        moves = self._propose(current, critical) if random.random() < 0.75 else {}
        parameters = Parameters.draw(random, current.makespan, noise=temperature * self.typical_seconds)
        if random.random() < 0.5:
            trial = self.forward.reschedule(current, past.at_end, ahead.at_start, moves, parameters, random)
        else:
            trial = self.backward.reschedule(current, ahead.at_end, past.at_start, moves, parameters, random)
        return self._choose(current, trial, temperature)

    def _choose(self, current: Schedule, trial: Schedule, temperature: float) -> Schedule:
        makespan = trial.makespan
        if makespan > current.makespan * (1 + TOLERANCE * temperature * self.random.expovariate(1.0)):
            return current
        if makespan < self.best.makespan:
            self.best = trial
        return trial

    def _propose(self, schedule: Schedule, critical: Sequence[int]) -> Moves:
        """A change of the kind that rescheduling, which moves one task at a time, cannot find."""
        random, machine, allowed = self.random, schedule.machine, self.problem.allowed
        task = random.choice(critical if random.random() < 0.7 else schedule.order)
        here, there = machine[task], random.choice(allowed[task])
        kind = random.random()
        if kind < 0.25:
            moves = self._trade_machines(schedule, here, there)
        elif kind < 0.45:
            at = schedule.order.index(task)
            other = random.choice(schedule.order[max(0, at - NEARBY) : at + NEARBY + 1])
            moves = self._move_group(machine, task, machine[other]) | self._move_group(machine, other, here)
        elif kind < 0.7 and self.neighbours[task]:
            moves = self._move_group(machine, task, machine[random.choice(self.neighbours[task])])
        else:
            moves = self._move_group(machine, task, there)
        return {task: target for task, target in moves.items() if target in allowed[task]}

    def _trade_machines(self, schedule: Schedule, a: int, b: int) -> Moves:
        """Two machines do each other's work for a while: often from the start, to the end, or both."""
        since, until = sorted(schedule.makespan * self.random.uniform(-0.5, 1.5) for _ in range(2))
        partner = {a: b, b: a}
        slots = enumerate(zip(schedule.machine, schedule.start))
        return {task: partner[here] for task, (here, start) in slots if here in partner and since <= start <= until}

    def _move_group(self, machine: Sequence[int], task: int, target: int) -> Moves:
        """A task moves, with some of those that are connected to it on its machine."""
        size = int(LARGEST_GROUP ** self.random.random())
        group, frontier = {task: target}, [task]
        while frontier and len(group) < size:
            for other in self.neighbours[frontier.pop(self.random.randrange(len(frontier)))]:
                if machine[other] == machine[task] and other not in group and len(group) < size:
                    group[other] = target
                    frontier.append(other)
        return group
