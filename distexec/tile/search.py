"""Scheduling several tilings on the measured times, and keeping the quickest. One rank is always among them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import BLAS_KINDS
from distexec.graph import Graph
from distexec.tile.boundary import Boundary
from distexec.tile.cutting import Chooser, cut_graph
from distexec.tile.network import Network, Team
from distexec.tile.placement import Placement
from distexec.tile.policy import FEWEST_IN_A_GRID, Style, Tiler, Untiled
from distexec.tile.remaking import Remade
from distexec.tile.routing import Router
from distexec.tile.scheduling import schedule
from distexec.tile.split import Split
from distexec.tile.staging import Stager
from distexec.tile.streaming import Streamer
from distexec.tile.timing import tile_seconds

_PATIENCE, _WAVES, _FEW_NODES = 16, 8, 32
"""Rules of thumb, not measured: `Style.patience`, `Style.waves`, and the longest segment that gets every candidate."""
_THREADS_DISCOUNT = 0.4
"""An estimate: BLAS threads are timed on an ideal product, and real ones are taken to be up to this much slower."""
_CLEARLY_BETTER = 0.96
"""Predictions are not exact, so a more elaborate plan must promise at most this share of a simpler one's time.

The margin is a choice, not a measured error. So are those for a smaller team (1.1) and for balance (0.93) below.
"""
_MOST_WEIGHT_TRIED = 4_000
"""Once the candidates weigh this much together, with their tiles and messages, only a smaller team is still tried."""
_WORTH_BLOCKS = 0.1
"""The least share of the work that must have loops enough."""
_LARGEST_STREAMED_TILE = 32 << 20


class Goal(NamedTuple):
    scheduler: str = "auto"
    spread: bool = False
    repeats: int = 1
    """For how many segments like this one the inputs are expected to stay where they are put."""
    prefer_gpus: bool = False


class Search:
    def __init__(self, graph: Graph, boundary: Boundary, network: Network, goal: Goal) -> None:
        self.graph, self.boundary, self.network, self.goal = graph, boundary, network, goal
        self.remade, self.router = Remade(graph, boundary, network), Router(network)
        self.found: list[Placement] = []
        self._tried: list[list[Split]] = []

    def alone(self) -> Placement:
        """On rank 0, but for what is pinned."""
        tiled = cut_graph(self.graph, self.remade, self.network, Untiled(self.network, (0,)))
        self.found.append(Placement.of(tiled, None, Stager(self.remade, self.router), self.goal.repeats))
        return self.found[-1]

    def quickest(self) -> Placement:
        alone, profile, goal = self.alone(), self.network.profile, self.goal
        if self.network.size == 1:
            return alone
        # Planning takes time for each task, so a long segment of short tasks gets less of it.
        latency = min(self.network.route(0, rank).latency for rank in (1, self.network.size - 1))
        latencies = alone.seconds / max(len(self.graph.nodes), 1) / latency
        is_long, is_forced = len(self.graph.nodes) > _FEW_NODES, goal.spread or goal.prefer_gpus
        is_hopeless = alone.seconds < 2 * profile.round_trip or (is_long and latencies < 3)
        if is_hopeless and not is_forced and not self.boundary.is_scattered:
            return alone
        candidates = self._candidates(is_thorough=not is_long or latencies >= 30)
        best = next(candidates)
        for other in candidates:
            best = other if other.cost < _CLEARLY_BETTER * best.cost else best
        # Alone, rank 0 has every core for BLAS, which seldom gains as much as the profile says.
        tilings = [step.tiling for step in alone.steps if alone.is_alone]
        blas = [tiling for tiling in tilings if any(work.kind in BLAS_KINDS for work in tiling.loads[0][0].work)]
        sharing, threaded = (
            sum(tile_seconds(x, self.network, is_alone).sum() for x in blas) for is_alone in (False, True)
        )
        to_beat = alone.cost + min(sharing - threaded, _THREADS_DISCOUNT * threaded)
        return best if is_forced or best.cost < _CLEARLY_BETTER * to_beat else alone

    def leaner(self, room: int) -> Iterator[list[Placement]]:
        """Ever more frugal batches of placements, for when the quickest needs more than `room` bytes on a rank."""
        network, goal = self.network, self.goal
        yield list(self.found)
        styles = [self._style(network.cpus), self._style((0,))][: 1 if goal.spread else len(network.cpus)]
        styles += [self._style(network.cpus + network.gpus)._replace(prefer_gpus=True)] * bool(network.gpus)
        for over, budget in ((room * network.size // 4, room // 4), (room // 8, room // 8), (room // 64, room // 32)):
            remade, batch = Remade(self.graph, self.boundary, network, over), []
            for style in styles:
                budget = max(1, min(budget, _LARGEST_STREAMED_TILE))
                tiled = cut_graph(self.graph, remade, network, Streamer(Stager(remade, self.router), style, budget))
                batch.append(Placement.of(tiled, None, Stager(remade, self.router), goal.repeats))
            yield batch

    def _style(self, team: Team) -> Style:
        return Style(team, self.network.speeds, _PATIENCE, self.goal.repeats, spread=self.goal.spread)

    def _attempt(self, way: Style | Chooser) -> list[Placement]:
        """Nothing, if that tiling has been tried."""
        chooser = Tiler(Stager(self.remade, self.router), way) if isinstance(way, Style) else way
        tiled, goal = cut_graph(self.graph, self.remade, self.network, chooser), self.goal
        if tiled.splits in self._tried:
            return []
        self._tried.append(tiled.splits)
        tiled, order = schedule(tiled, self.remade, self.network, goal.scheduler, goal.repeats)
        self.found.append(Placement.of(tiled, order, Stager(self.remade, self.router), goal.repeats))
        return self.found[-1:]

    @property
    def _may_go_on(self) -> bool:
        return sum(placement.weight for placement in self.found) < _MOST_WEIGHT_TRIED

    def _candidates(self, is_thorough: bool) -> Iterator[Placement]:
        network, goal = self.network, self.goal
        everyone = self._style(network.cpus + network.gpus)
        if goal.spread and not goal.prefer_gpus:
            yield from self._with_variants(everyone)
            return
        if network.gpus:
            yield from self._attempt(on_gpus := everyone._replace(prefer_gpus=True))
            if len(self.graph.nodes) <= _FEW_NODES:
                yield from self._attempt(on_gpus._replace(waves=_WAVES))
            if goal.prefer_gpus:
                return
            yield from self._attempt(everyone)
            yield from self._attempt(everyone._replace(patience=1, repeats=1))
        if len(network.cpus) > 1:
            yield from self._on_cpus(is_thorough)

    def _on_cpus(self, is_thorough: bool) -> Iterator[Placement]:
        network, style = self.network, self._style(self.network.cpus)
        yield from (variants := list(self._with_variants(style)))
        found = sorted(variants, key=lambda placement: placement.cost)[:1]
        if found and is_thorough and self._may_go_on:
            yield from self._attempt(style._replace(patience=1, repeats=1))
            yield from self._attempt(Untiled(network, network.cpus + network.gpus))
            yield from self._in_waves(style, found[0])
        at_home = tuple(rank for rank in network.cpus if not network.host[rank])
        while found and len(style.team) > 2 and self._is_wasteful(found[0], style.team):
            half = style.team[: len(style.team) // 2]
            style, before = style._replace(team=at_home if len(half) < len(at_home) < len(style.team) else half), found
            found = [placement for placement in self._attempt(style) if placement.cost < 1.1 * before[0].cost]
            yield from found
        if 1 < len(at_home) < len(style.team) and self._may_go_on:
            yield from self._attempt(style._replace(team=at_home))

    def _with_variants(self, style: Style) -> Iterator[Placement]:
        """Where messages take most of the time, a fast rank's larger part would only load its link."""
        for first in self._attempt(style):
            yield first
            shares = [style.shares[rank] for rank in style.team if not self.network.is_gpu(rank)]
            if len(shares) > 2 and min(shares) < _CLEARLY_BETTER * max(shares) and self._is_wasteful(first, style.team):
                for other in self._attempt(even := style._replace(shares=[1.0] * self.network.size)):
                    yield other
                    style = even if other.cost < first.cost else style
            yield from self._in_blocks(style, first)

    def _in_blocks(self, style: Style, latest: Placement) -> Iterator[Placement]:
        """Cut along more axes, tiles have less surface, and there are enough of them for more ranks."""
        for axes in (2, 3) if len(style.team) >= FEWEST_IN_A_GRID else ():
            by_step, computing = np.add.reduceat(latest.end - latest.start, latest.first_tasks), latest.computing.sum()
            affected = by_step[[len(step.tiling.operation.cuttable) >= axes for step in latest.steps]].sum()
            is_efficient = computing > _CLEARLY_BETTER * latest.cost * len(style.team)
            if affected > _WORTH_BLOCKS * computing and not is_efficient and self._may_go_on:
                for latest in self._attempt(style._replace(axes=axes)):
                    yield latest

    def _is_wasteful(self, placement: Placement, team: Team) -> bool:
        """Whether half the team could be as quick."""
        return bool(placement.computing.sum() < placement.cost * len(team) / 2)

    def _in_waves(self, style: Style, latest: Placement) -> Iterator[Placement]:
        """Ranks that wait for their data, or spend long receiving it, do better in waves and with smaller shares.

        Not so if arrays stay on the ranks: later segments would inherit the uneven pieces, and gain nothing. Nor if
        operands come in panels, which these waves would replace by copies that stay.
        """
        if any(split.is_streamed for split in latest.decisions.splits):
            return
        boundary = self.boundary
        stays = boundary.is_scattered or self.goal.repeats > 1 or len(boundary.deliveries) < len(self.graph.outputs)
        for _ in range(1 if stays else 3):
            is_balanced = min(latest.busy[rank] for rank in style.team) >= 0.93 * latest.seconds
            if is_balanced or len(self.graph.nodes) > _FEW_NODES or not self._may_go_on:
                break
            shares = [share / max(busy, latest.seconds / 4) for share, busy in zip(style.shares, latest.busy.tolist())]
            style = style._replace(waves=_WAVES) if style.waves == 1 else style._replace(shares=shares)
            for latest in self._attempt(style):
                yield latest
