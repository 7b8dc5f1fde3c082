"""Laying a function's steps over the ranks for `map`: replicas side by side, each a pipeline of stages."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from distexec.cost.profile import work_seconds
from distexec.planning.estimate import TRIVIAL_SECONDS, load_of
from distexec.planning.memory import Room
from distexec.trace.values import Step, Value

_MOST_STAGES = 16
_LEAST_EFFICIENCY = 0.6
"""Below this, tiling each batch over all ranks is likely to be quicker."""
_LIVE_RESULTS = 4
_LEEWAY = 0.05
"""The share of a stage's time by which its end may move, to where less is sent."""
_BISECTIONS = 20


class StageLayout(NamedTuple):
    lanes: list[tuple[int, ...]]
    """For each replica, the rank of each stage."""
    cuts: list[int]
    """Stage `n` has the steps from `cuts[n]` to `cuts[n + 1]`."""


def lay_out(steps: Sequence[Step], results: Sequence[Value], room: Room, is_forced: bool) -> StageLayout | None:
    """The layout of the highest throughput that fits. None, if batches had better run one after another."""
    network, pins = room.network, [step.pin for step in steps if step.pin is not None]
    if pins:
        return _as_pinned(steps, len(network.cpus)) if all(isinstance(pin, int) for pin in pins) else None
    if network.gpus or not steps:
        return None
    chain, cpus, options = _Chain(steps, results, room), network.cpus, []
    for count in range(1, min(len(cpus), len(steps), _MOST_STAGES) + 1):
        lanes = [cpus[first : first + count] for first in range(0, len(cpus) - count + 1, count)]
        if cuts := chain.cuts(lanes):
            options.append((chain.seconds_a_batch(StageLayout(lanes, cuts)), count, StageLayout(lanes, cuts)))
    if not options:
        return None
    seconds, _, layout = min(options)
    ideal = chain.elapsed[-1] * network.speeds[0] / sum(network.speeds)
    pays = ideal > _LEAST_EFFICIENCY * seconds and chain.elapsed[-1] > TRIVIAL_SECONDS * len(steps)
    return layout if pays or is_forced else None


def _as_pinned(steps: Sequence[Step], ranks: int) -> StageLayout | None:
    """A new stage wherever the pin changes. Steps with none go with those before them."""
    changes = [(n, step.pin) for n, step in enumerate(steps) if isinstance(step.pin, int)]
    starts = [next(run) for _, run in itertools.groupby(changes, key=lambda change: change[1])]
    cuts = [0, *(n for n, _ in starts[1:]), len(steps)]
    return StageLayout([tuple(pin for _, pin in starts)], cuts) if len(starts) <= max(ranks, _MOST_STAGES) else None


class _Chain:
    """The steps in the order in which they were recorded, with their times on rank 0 and their bytes."""

    def __init__(self, steps: Sequence[Step], results: Sequence[Value], room: Room) -> None:
        self.steps, self.room, self.network, profile = steps, room, room.network, room.network.profile
        rates = profile.ranks[0].rates
        self.elapsed = [
            0.0,
            *itertools.accumulate(work_seconds(rates, load_of(step), profile.learnt) for step in steps),
        ]
        position = {step: n for n, step in enumerate(steps)}
        last_use = {value: n for n, step in enumerate(steps) for value, _ in step.inputs}
        changes = [0] * (len(steps) + 1)
        for value, last in last_use.items():
            if value.step is not None:
                changes[position[value.step] + 1] += value.type.nbytes
                changes[last + 1] -= value.type.nbytes
        self.crossing = list(itertools.accumulate(changes))
        """By step: the bytes that were made before it, and are needed from it on."""
        given = [value for value in last_use if value.step is None and not value.holders]
        self.through_rank_0 = sum(value.type.nbytes for value in [*given, *results])

    def _end(self, start: int, seconds: float, nbytes: int) -> int:
        """Of the longest stage from `start` within these limits."""
        seen, weights, largest = set(), 0, 0
        for n in range(start, len(self.steps)):
            step = self.steps[n]
            for value, view in step.inputs:
                if value.step is None and (value, region := view.footprint()) not in seen:
                    seen.add((value, region))
                    weights += region.size * value.type.dtype.itemsize
            largest = max(largest, min(step.types[0].nbytes, nbytes // (4 * _LIVE_RESULTS)))  # a larger one is streamed
            if self.elapsed[n + 1] - self.elapsed[start] > seconds or weights + _LIVE_RESULTS * largest > nbytes:
                return n
        return len(self.steps)

    def cuts(self, lanes: Sequence[Sequence[int]]) -> list[int] | None:
        """Those that make the slowest stage quickest, if any fit."""
        speeds, limits = self._speeds(lanes), [min(self.room.limits[r] for r in ranks) for ranks in zip(*lanes)]

        def within(seconds: float) -> list[int]:
            cuts = [0]
            for speed, limit in zip(speeds, limits):
                cuts.append(self._end(cuts[-1], seconds * speed, limit))
            return cuts

        low, high = 0.0, 1.01 * self.elapsed[-1] / min(speeds)
        if within(high)[-1] < len(self.steps):
            return None
        for _ in range(_BISECTIONS if len(speeds) > 1 else 0):
            middle = (low + high) / 2
            low, high = (low, middle) if within(middle)[-1] == len(self.steps) else (middle, high)
        cuts = within(high)
        for stage in range(1, len(speeds)):
            self._ease(cuts, stage, limits, _LEEWAY * high * speeds[stage], lanes[-1])
        return cuts

    def _ease(self, cuts: list[int], stage: int, limits: Sequence[int], leeway: float, lane: Sequence[int]) -> None:
        """A value that crosses a cut is sent, and is stored where it might have been fused away."""
        per_byte = self.network.route(lane[stage - 1], lane[stage]).per_byte
        per_byte += 2 * self.network.profile.ranks[0].rates["memory"]
        shifts = {
            n: abs(self.elapsed[n] - self.elapsed[cuts[stage]]) for n in range(cuts[stage - 1], cuts[stage + 1] + 1)
        }
        last = self._end(cuts[stage - 1], float("inf"), limits[stage - 1])
        for cut in sorted(shifts, key=lambda n: shifts[n] + self.crossing[n] * per_byte):
            if shifts[cut] <= leeway and cut <= last and self._end(cut, float("inf"), limits[stage]) >= cuts[stage + 1]:
                cuts[stage] = cut
                return

    def _speeds(self, lanes: Sequence[Sequence[int]]) -> list[float]:
        speeds = self.network.speeds
        return [min(speeds[rank] for rank in ranks) / speeds[0] for ranks in zip(*lanes)]

    def seconds_a_batch(self, layout: StageLayout) -> float:
        (lanes, cuts), network, slowest = layout, self.network, 0.0
        for stage, speed in enumerate(self._speeds(lanes)):
            seconds = (self.elapsed[cuts[stage + 1]] - self.elapsed[cuts[stage]]) / speed
            if stage:
                seconds += self.crossing[cuts[stage]] * max(
                    network.route(x[stage - 1], x[stage]).per_byte for x in lanes
                )
            slowest = max(slowest, seconds)
        away = [network.route(0, lane[-1]).per_byte for lane in lanes if lane[-1]]
        return (slowest + network.profile.round_trip + self.through_rank_0 * sum(away)) / len(lanes)
