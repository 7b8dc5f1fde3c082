"""Putting the time of segments down to the user's lines, at a cost far below that of their steps."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from distexec.graph import WHOLE, Alias, Line
from distexec.lower.program import Run, Wait
from distexec.ops.call import Call
from distexec.planning.estimate import of_step
from distexec.report.costs import Costs, Way
from distexec.runtime.executor import Outcome
from distexec.trace.frames import line_at
from distexec.trace.values import Step

if TYPE_CHECKING:
    from distexec.planning.plan import Plan

_SHORTEST_TICK, _LONGEST_TICK, _TICK_SHARE = 0.0005, 0.004, 0.02
"""A tick is that share of the time so far."""
_MOST_TALLIES = 256
_IN_PANELS = np.linalg.inv, np.linalg.cholesky


class Timesheet:
    """Of one call. Where steps run one by one, a clock ticks, and each tick goes to the step that it falls in."""

    def __init__(self) -> None:
        self.until_tick, self._ticked = _SHORTEST_TICK / 2, 0.0
        self.is_compiling = False
        """In the background, as the present segment began."""
        self._costs, self._tallies = Costs(), dict[Hashable, _Tally]()

    def add_step(self, step: Step, seconds: float, threads: int, since_tick: float) -> float:
        """For one in which the clock has ticked. Returns the time from that tick to the next that is yet to come."""
        tick = min(max(_TICK_SHARE * self._ticked, _SHORTEST_TICK), _LONGEST_TICK)
        self._ticked += (ticked := tick * (1 + since_tick // tick))
        way = Way.of_computing(seconds, threads > 1)
        way = _exceptions(step, self.is_compiling).get(way, way)
        self._costs.seconds[line_at(*step.site), way, step.op.name] += ticked
        return ticked

    def add_run(self, plan: Plan, steps: Sequence[Step], outcomes: Sequence[Outcome], seconds: float) -> None:
        if steps:
            lines = line_at(*steps[0].site), line_at(*steps[-1].site)  # other lines may share the plan
            key = plan.name, lines, self.is_compiling
            if key not in self._tallies:
                if len(self._tallies) >= _MOST_TALLIES:
                    self.costs()
                self._tallies[key] = _Tally(plan, steps, self.is_compiling)
            self._tallies[key].add(outcomes, seconds)

    def costs(self) -> Costs:
        while self._tallies:
            self._tallies.popitem()[1].share_out(self._costs)
        return self._costs


class _Tally:
    """The runs of one plan. An operation takes as long as the rank that spends most on it."""

    def __init__(self, plan: Plan, steps: Sequence[Step], is_compiling: bool) -> None:
        self._ranks, self._cpus = plan.ranks, plan.network.profile.cpus
        self._positions = {
            rank: [x.source.step if type(x) is Run and x.source.line else None for x in timed]
            for rank, program in plan.lowered.written.items()
            for timed in [[x for x in program.instructions if type(x) in (Run, Wait)]]
        }
        """By rank: the step that each of its spans is for."""
        self._sums = {rank: [0.0] * 2 * len(positions) for rank, positions in self._positions.items()}
        self._shares = _fused(steps, {n for own in self._positions.values() for n in own if n is not None})
        self._exceptions = {n: _exceptions(steps[n], is_compiling) for n in self._shares}
        self._threaded: set[int] = set()
        self._runs, self._seconds = 0, 0.0

    def add(self, outcomes: Sequence[Outcome], seconds: float) -> None:
        self._runs, self._seconds = self._runs + 1, self._seconds + seconds
        for rank, outcome in zip(self._ranks, outcomes):
            if len(sums := self._sums.get(rank, ())) == len(outcome.spans):
                self._sums[rank] = list(map(operator.add, sums, outcome.spans))
            self._threaded |= outcome.threaded

    def share_out(self, costs: Costs) -> None:
        spent: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for rank, positions in self._positions.items():
            for position, start, end in zip(positions, self._sums[rank][::2], self._sums[rank][1::2]):
                if position is not None:
                    spent[position][rank] += end - start
        whole = sum(max(by_rank.values()) for by_rank in spent.values())
        overlap = max(whole / self._seconds, 1.0)  # of operations that ran side by side
        for position, by_rank in spent.items():
            rank, seconds = max(by_rank.items(), key=operator.itemgetter(1))
            is_spread = sum(by_rank.values()) * overlap > 1.25 * seconds
            way = Way.of_computing(seconds / self._runs, is_spread or position in self._threaded)
            way = way if is_spread else self._exceptions[position].get(way, way)
            for (line, name), share in self._shares[position].items():
                costs.seconds[line, Way.GPU if rank >= self._cpus else way, name] += share * seconds / overlap


def _exceptions(step: Step, is_compiling: bool) -> dict[Way, Way]:
    """Where the number of threads that it ran on would mislead."""
    op = step.op
    if type(op) is Call and op.cost.kind == "factor" and op.inputs[0][:1] == (WHOLE,) and op.function not in _IN_PANELS:
        return {Way.SHARED: Way.UNCUT}
    return {Way.SERIAL: Way.CROWDED} if is_compiling and not of_step(step).serial else {}


def _fused(steps: Sequence[Step], with_tasks: set[int]) -> dict[int, dict[tuple[Line, str], float]]:
    """For each step that has tasks, the shares of the lines and operations in them, by what each would take alone.

    A step with no tasks was fused into the first that reads its result, or else into the next.
    """
    weights: dict[int, Counter[tuple[Line, str]]] = {position: Counter() for position in with_tasks}
    readers: dict[Step | None, int] = {}
    following = max(with_tasks, default=0)
    for position, step in reversed(list(enumerate(steps))) if with_tasks else ():
        following = position if position in with_tasks else following
        home = position if position in with_tasks else readers.get(step, following)
        readers.update((value.step, home) for value, _ in step.inputs)
        if home == position or step.op.alias is not Alias.SAME_BYTES:
            weights[home][line_at(*step.site), step.op.name] += of_step(step).seconds + 1e-9  # type: ignore[assignment]
    return {n: {key: weight / own.total() for key, weight in own.items()} for n, own in weights.items()}
