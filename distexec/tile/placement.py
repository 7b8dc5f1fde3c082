"""Scheduling several tilings on the measured times, and keeping the quickest. One rank is always among them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from distexec.cost.profile import Profile
from distexec.graph import Alias, Graph, Region
from distexec.schedule import Link, Problem, simulate, solve
from distexec.tile.policy import Style, tile, untiled
from distexec.tile.tasks import Boundary, TaskGraph

_PATIENCE, _WAVES, _FEW_NODES = 16, 8, 32
_THREADS_DISCOUNT = 0.4
_CLEARLY_BETTER = 0.96
"""Predictions are not exact, so a more elaborate plan must promise at most this share of a simpler one's time."""


class Placement(NamedTuple):
    tiled: TaskGraph
    rank: Sequence[int]
    order: Sequence[int]
    seconds: float
    merit: float
    """Its seconds, with the moving of inputs that many segments share counted only in part."""
    busy: Sequence[float]
    start: Sequence[float] = ()
    """By task, as predicted, from the start of the segment."""
    end: Sequence[float] = ()


class Goal(NamedTuple):
    scheduler: str = "auto"
    spread: bool = False
    repeats: int = 1
    """For how many segments like this one the inputs are expected to stay where they are put."""


def on_one_rank(graph: Graph, boundary: Boundary, profile: Profile) -> Placement:
    return _Scheduling(untiled(graph), boundary, profile, alone=True).solve(Goal())


def place(graph: Graph, boundary: Boundary, profile: Profile, goal: Goal) -> Placement:
    alone = on_one_rank(graph, boundary, profile)
    if len(profile.ranks) == 1:
        return alone
    # Planning takes time for each task, so a long segment of short tasks gets less of it.
    latencies = alone.seconds / max(len(graph.nodes), 1) / profile.route(0, 1).latency
    is_long = len(graph.nodes) > _FEW_NODES
    is_hopeless = alone.seconds < 2 * profile.round_trip or (is_long and latencies < 3)
    if is_hopeless and not goal.spread and not _is_scattered(boundary):
        return alone
    candidates = _candidates(graph, boundary, profile, goal)
    best = next(candidates)
    for other in () if is_long and latencies < 30 else candidates:
        best = other if other.merit < _CLEARLY_BETTER * best.merit else best
    # Alone, rank 0 has every core for BLAS. That is timed on an ideal product, and seldom gains as much.
    tasks = alone.tiled.tasks
    sharing, threaded = (
        sum(profile.seconds(rates, t.load) for t in tasks) for rates in (profile.ranks[0], profile.alone)
    )
    to_beat = alone.merit + min(sharing - threaded, _THREADS_DISCOUNT * threaded)
    return best if goal.spread or best.merit < _CLEARLY_BETTER * to_beat else alone


def _is_scattered(boundary: Boundary) -> bool:
    return any(piece.rank for holding in boundary.inputs.values() for piece in holding.pieces)


def _candidates(graph: Graph, boundary: Boundary, profile: Profile, goal: Goal) -> Iterator[Placement]:
    tried: list[TaskGraph] = []

    def attempt(tiled: TaskGraph) -> list[Placement]:
        if any(tiled.tasks == other.tasks for other in tried):
            return []
        tried.append(tiled)
        return [_Scheduling(tiled, boundary, profile).solve(goal)]

    speeds = [1 / math.sqrt(rank.rates["product"] * rank.rates["arithmetic"]) for rank in profile.ranks]
    style = Style(tuple(speeds), _PATIENCE * goal.repeats, spread=goal.spread)
    (first,) = attempt(tile(graph, boundary, profile, style))
    yield first
    if goal.spread:
        return
    yield from attempt(tile(graph, boundary, profile, style._replace(patience=1)))
    yield from attempt(untiled(graph))
    # Ranks that wait for their data, or spend long receiving it, do better in waves and with smaller shares.
    # Not so if arrays stay on the ranks: later segments would inherit the uneven pieces, and gain nothing.
    if _is_scattered(boundary) or goal.repeats > 1 or len(boundary.deliveries) < len(graph.outputs):
        return
    latest = first
    for _ in range(3):
        if min(latest.busy) > 0.93 * latest.seconds or len(graph.nodes) > _FEW_NODES:
            break
        shares = tuple(share / max(busy, latest.seconds / 4) for share, busy in zip(style.shares, latest.busy))
        style = style._replace(waves=_WAVES) if style.waves == 1 else style._replace(shares=shares)
        for latest in attempt(tile(graph, boundary, profile, style)):
            yield latest


class _Scheduling:
    """A task graph as plain numbers. Inputs and deliveries become tasks that are pinned to their ranks."""

    def __init__(self, tiled: TaskGraph, boundary: Boundary, profile: Profile, alone: bool = False) -> None:
        self.tiled, self.boundary, self.profile, self.alone = tiled, boundary, profile, alone
        self.ranks = range(len(profile.ranks))
        self.seconds: list[Sequence[float]] = [self._pinned(rank, 0.0) for rank in self.ranks]
        self.needs: list[list[int]] = [[] for _ in self.ranks]
        self.producer: list[int] = []
        self.nbytes: list[float] = []
        self.copies: dict[int, frozenset[int]] = {}
        self._data: dict[tuple[int, Region], int] = {}
        self._writes: dict[int, list[tuple[Region, int]]] = defaultdict(list)
        for value, holding in boundary.inputs.items():
            for piece in holding.pieces:
                known = [region for region, _ in self._writes[value]]
                self._writes[value] += [(part, piece.rank) for region in piece.valid for part in region.minus(known)]
        self._add_tasks()
        for value, rank, region in boundary.deliveries:
            for datum in self._needed(value, region):
                self.needs.append([datum])
                self.seconds.append(self._pinned(rank, 0.0))

    def _pinned(self, rank: int, seconds: float) -> list[float]:
        row = [math.inf] * len(self.ranks)
        row[rank] = seconds
        return row

    def _add_tasks(self) -> None:
        profile = self.profile
        readers: dict[int, list[tuple[int, int | None]]] = defaultdict(list)
        for task in self.tiled.tasks:
            number = len(self.needs)
            needs = [datum for value, region in task.needs for datum in self._needed(value, region)]
            if task.op.alias is Alias.OVERWRITES:  # let those who still read the old contents go first
                for reader, rank in readers[task.inputs[0].value]:
                    if rank == task.rank or rank is None or task.rank is None:
                        needs.append(self._new_datum(reader, 0))
            for value in {value for value, _ in task.needs if value in self._writes}:
                readers[value].append((number, task.rank))
            self.needs.append(needs)
            if self.alone:
                self.seconds.append(self._pinned(0, profile.seconds(profile.alone, task.load)))
            elif task.rank is not None:
                rates = profile.ranks[task.rank]
                self.seconds.append(self._pinned(task.rank, profile.seconds(rates, task.load)))
            else:
                self.seconds.append([profile.seconds(rank, task.load) for rank in profile.ranks])
            for value, view in task.outputs:
                self._writes[value].append((view.footprint(), number))

    def _new_datum(self, producer: int, nbytes: float) -> int:
        self.producer.append(producer)
        self.nbytes.append(nbytes)
        return len(self.producer) - 1

    def _needed(self, value: int, region: Region) -> Iterator[int]:
        for written, producer in self._writes.get(value, ()):
            part = region.overlap(written)
            if part is None:
                continue
            if (value, part) not in self._data:
                packing = 1 if part.is_dense_in(written) and part.is_dense_in(region) else 2
                datum = self._new_datum(producer, part.size * self.tiled.types[value].dtype.itemsize * packing)
                self._data[value, part] = datum
                if holding := self.boundary.inputs.get(value):
                    self.copies[datum] = frozenset(
                        p.rank for p in holding.pieces if any(r.covers(part) for r in p.valid)
                    )
            yield self._data[value, part]

    def _links(self) -> list[list[Link]]:
        """Within a host, the receiver copies the message, and computes nothing meanwhile."""
        by_hosts: dict[tuple[str, str], Link] = {}
        hosts = [rank.host for rank in self.profile.ranks]
        for a in self.ranks if len(hosts) > 1 else ():
            for b in self.ranks:
                if (hosts[a], hosts[b]) not in by_hosts:
                    route = self.profile.route(a, b)
                    wire, copy = (0.0, route.per_byte) if hosts[a] == hosts[b] else (route.per_byte, 0.0)
                    by_hosts[hosts[a], hosts[b]] = Link(route.latency / 2, wire, route.latency / 2, copy)
        return [[by_hosts.get((a, b), Link(0, 0)) for b in hosts] for a in hosts]

    def solve(self, goal: Goal) -> Placement:
        problem = real = Problem(self.seconds, self.needs, self.producer, self.nbytes, self._links(), self.copies)
        if goal.repeats > 1:
            shared = [nbytes / (goal.repeats if n in self.copies else 1) for n, nbytes in enumerate(self.nbytes)]
            problem = Problem(self.seconds, self.needs, self.producer, shared, real.links, self.copies)
        if self.alone:
            machine = [row.index(min(row)) for row in self.seconds]
            schedule = simulate(problem, machine, range(len(machine)))
        else:
            # With most tasks pinned by their tiling, a search finds next to nothing that HEFT does not.
            schedule = solve(problem, "heft" if goal.scheduler == "auto" else goal.scheduler, seconds=10)
        timed = schedule if problem is real else simulate(real, schedule.machine, schedule.order)
        busy = [0.0] * len(self.ranks)
        for rank, start, end in zip(timed.machine, timed.start, timed.end):
            busy[rank] += end - start
        first, count = len(self.ranks), len(self.tiled.tasks)
        overhead = self.profile.round_trip if any(busy[1:]) or not self.alone else 0.0
        order = [task - first for task in schedule.order if first <= task < first + count]
        ranks = schedule.machine[first : first + count]
        return Placement(
            self.tiled,
            ranks,
            order,
            timed.makespan + overhead,
            schedule.makespan + overhead,
            busy,
            timed.start[first : first + count],
            timed.end[first : first + count],
        )
