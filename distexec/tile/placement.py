"""A tiled graph in the order in which it runs, with its redistributions and its predicted times."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import Load
from distexec.tile.boxes import Floats, Ints, changes, regions_of, sizes, totals
from distexec.tile.cutting import TiledGraph
from distexec.tile.distribution import Residence
from distexec.tile.exchanging import ExchangeTiling
from distexec.tile.network import Network
from distexec.tile.redistribute import Hop
from distexec.tile.split import Split
from distexec.tile.staging import Move, Stage, Stager, Step, Task, wave_count
from distexec.tile.tiling import Tiling
from distexec.tile.timing import Clocks, tile_seconds, traffic_of

_TILES_A_WAVE = 200
"""Planning takes about as long for this many tiles or messages as for one wave of one step."""


class Decisions(NamedTuple):
    """With the graph and its boundary, these determine a placement. They are what a saved plan holds."""

    splits: Sequence[Split]
    order: Sequence[int] | None
    """Of the cut nodes, if it is not the program's."""
    transient_over: int | None


@dataclass(frozen=True, eq=False)
class Placement:
    tiled: TiledGraph
    decisions: Decisions
    stages: Sequence[Stage]
    left: Mapping[int, Residence]
    """Where the inputs and the outputs lie in the end."""
    seconds: float = 0.0
    cost: float = 0.0
    """Its seconds, with the moving of inputs that many segments share counted only in part."""
    busy: Floats = field(default_factory=lambda: np.zeros(0))
    """By rank."""
    start: Floats = field(default_factory=lambda: np.zeros(0))
    """By task, as predicted, from the start of the segment. Tasks are numbered step by step."""
    end: Floats = field(default_factory=lambda: np.zeros(0))

    @staticmethod
    def of(tiled: TiledGraph, order: Sequence[int] | None, stager: Stager, repeats: int = 1) -> Placement:
        """With no order, in the program's."""
        remade, stages = stager.remade, [stager.add(tiled.nodes[n]) for n in order or range(len(tiled.nodes))]
        stages += filter(None, [stager.deliver(*delivery) for delivery in remade.boundary.deliveries])
        left = {value: stager.left(value) for value in (*remade.boundary.inputs, *(x for x, _ in tiled.graph.outputs))}
        decisions = Decisions(tiled.splits, order, remade.transient_over)
        return Placement(tiled, decisions, stages, left).timed(stager.network, repeats)

    @cached_property
    def steps(self) -> list[Step]:
        return [action for stage in self.stages for action in stage if type(action) is Step]

    @cached_property
    def first_tasks(self) -> list[int]:
        """By step: the number of its first tile."""
        return list(accumulate((len(step.tiling.tiles) for step in self.steps), initial=0))[:-1]

    def load(self, task: int) -> Load:
        step = bisect_right(self.first_tasks, task) - 1
        loads, kinds = self.steps[step].tiling.loads
        return loads[int(kinds[task - self.first_tasks[step]])]

    @cached_property
    def moves(self) -> list[Move]:
        return [action for stage in self.stages for action in stage if type(action) is Move]

    @property
    def hops(self) -> Iterator[tuple[Hop, Ints]]:
        """Each with the bytes of its messages."""
        for _, redistribute in self.moves:
            yield from ((hop, sizes(hop.arrivals.boxes) * redistribute.itemsize) for hop in redistribute.hops)

    @cached_property
    def tasks(self) -> list[Task]:
        """All of them, which on many ranks are many."""
        return [
            step.task(tile, rank, box)
            for step in self.steps
            for tile, (rank, box) in enumerate(
                zip(step.tiling.tiles.ranks.tolist(), regions_of(step.tiling.tiles.boxes))
            )
        ]

    @cached_property
    def message_count(self) -> int:
        return sum(len(hop.senders) for _, redistribute in self.moves for hop in redistribute.hops)

    @property
    def exchanged_bytes(self) -> int:
        """What gathers and scatters by index are expected to send."""
        return sum(step.tiling.expected_bytes for step in self.steps if isinstance(step.tiling, ExchangeTiling))

    @property
    def weight(self) -> float:
        """A measure of the time that it took to make."""
        waves = sum(len(stage) * wave_count(stage) for stage in self.stages)
        return waves + (len(self.start) + self.message_count) / _TILES_A_WAVE

    @cached_property
    def working(self) -> frozenset[int]:
        """The ranks that have tiles."""
        return frozenset().union(*{step.tiling.tiles.rank_set for step in self.steps})

    @cached_property
    def computing(self) -> Floats:
        """By rank: the seconds of its tiles."""
        ranks = np.concatenate([np.zeros(0, int), *(step.tiling.tiles.ranks for step in self.steps)])
        return totals(ranks, self.end - self.start, len(self.busy))

    @property
    def is_alone(self) -> bool:
        return not any(self.working)

    def uses_other_cores(self, network: Network) -> bool:
        """If not, rank 0 has all its host's."""
        return any(0 < rank < len(network.cpus) for rank in self.working)

    @property
    def prefetches(self) -> bool:
        return self.decisions.transient_over is None

    def timed(self, network: Network, repeats: int = 1) -> Placement:
        real = shared = _Play(self, network, 1.0)
        if repeats > 1 and self.prefetches:
            shared = _Play(self, network, 1 / repeats)
        overhead = network.profile.round_trip if self.moves or not self.is_alone else 0.0
        seconds, cost = (float(play.clocks.now.max()) + overhead for play in (real, shared))
        start, spent = (np.concatenate([np.zeros(0), *times]) for times in (real.starts, real.seconds))
        return replace(self, seconds=seconds, cost=cost, busy=real.clocks.busy, start=start, end=start + spent)


class _Play:
    """A placement's run, simulated. Only a share of the moving and reading of inputs that stay counts."""

    def __init__(self, placement: Placement, network: Network, share: float) -> None:
        self.network, self.clocks = network, Clocks(network, placement.prefetches)
        self.starts: list[Floats] = []
        self.seconds: list[Floats] = []
        self._share, self._inputs = share, set(placement.tiled.graph.inputs)
        self._is_alone = not placement.uses_other_cores(network)
        self._makers: dict[int, tuple[Tiling, int, int]] = {}
        for stage in placement.stages:
            runs = [self._move(action) if isinstance(action, Move) else self._step(action) for action in stage]
            for _ in range(wave_count(stage)):
                for run in runs:
                    next(run, None)

    def _step(self, step: Step) -> Iterator[None]:
        """Yields after each wave."""
        tiles, seconds = step.tiling.tiles, tile_seconds(step.tiling, self.network, self._is_alone)
        if step.outputs[0] in self._inputs and not step.is_passing:
            seconds = seconds * self._share
        self._makers |= {value: (step.tiling, place, len(self.starts)) for place, value in enumerate(step.outputs)}
        self.starts.append(starts := np.empty(len(tiles)))
        self.seconds.append(seconds)
        if isinstance(step.tiling, ExchangeTiling):
            self.clocks.meet(tiles.ranks)
        if len(tiles) == 1 and not tiles.waves[0]:
            starts[:] = self.clocks.compute(tiles.ranks, seconds)
            return
        queued, edges = _queued(tiles.turns, seconds), tiles.waves.searchsorted(np.arange(tiles.wave_count + 1))
        for first, stop in zip(edges.tolist(), edges[1:].tolist()):
            starts[first:stop] = self.clocks.compute(tiles.ranks[first:stop], seconds[first:stop], queued[first:stop])
            yield

    def _move(self, move: Move) -> Iterator[None]:
        demand, made = move.redistribute.demand, None
        if (distribution := demand.source.distribution) and not demand.is_passing:
            made = np.zeros(len(distribution.ranks))
            if move.value in self._makers:
                tiling, place, number = self._makers[move.value]
                made = (self.starts[number] + self.seconds[number])[_last_writers(tiling, place)]
        share = self._share if move.value in self._inputs and not demand.is_passing else 1.0
        for wave in range(demand.wanted.wave_count):
            for traffic in traffic_of(move.redistribute, wave, self.network):
                self.clocks.pass_on(traffic, share, made)
            yield


def _queued(turns: Ints, seconds: Floats) -> Floats:
    """For each tile: the time of the earlier ones of its rank and wave."""
    order, queued = turns.argsort(kind="stable"), np.empty(len(turns))
    before = seconds[order].cumsum() - seconds[order]
    queued[order] = before - np.maximum.accumulate(before * changes(turns[order]))
    return queued


@lru_cache(maxsize=1024)
def _last_writers(tiling: Tiling, place: int) -> Ints:
    """By cell of a result: the tile that finishes it."""
    distribution = tiling.outputs[place].distribution
    tiles, cells, _ = distribution.meet(tiling.written(place))
    last = np.zeros(len(distribution.ranks), np.int64)
    np.maximum.at(last, cells, tiles)
    return last
