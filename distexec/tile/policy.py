"""The policy of tiling: node by node, the split that is quickest given where the operands lie by then."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from distexec.graph import Graph, Node, Region
from distexec.graph.region import coalesced
from distexec.tile.network import Network, Team
from distexec.tile.remaking import Remade
from distexec.tile.tasks import Boundary, Cut, Split, TiledGraph, TileTask, signature_of

_SHORT_RUN_BYTES = 512
"""Eight cache lines. A rule of thumb for the shortest runs of memory that are read at about full speed."""
_WAVE_BYTES = 4 << 20
"""A rule of thumb for the least traffic that is worth a tile and a message of its own."""
_LATENCIES_TO_MIGRATE = 8
"""A task shorter than this many messages stays with its operands, since to the scheduler sending is free."""
_MIXING_PENALTY = 1.15
"""An operation that CPUs and GPUs share leaves its result in pieces that suit no later one. An estimate."""


class Style(NamedTuple):
    team: Team
    shares: Sequence[float]
    """By rank: its part of each split operation, beside other ranks of its kind."""
    patience: float = 1
    """Over how many operations moving an array is expected to pay off."""
    waves: int = 1
    """The most tiles a rank gets of one operation. With several, a rank computes while the rest of its data travels."""
    spread: bool = False
    """Split whatever can be split."""
    prefer_gpus: bool = False


class Untiled:
    """Leaves every operation whole, for the scheduler to place."""

    def __init__(self, network: Network, team: Team) -> None:
        self.network, self.team = network, team

    def choose(self, tiled: TiledGraph, node: Node, in_place: bool, team: Team | None) -> Split:
        return Split.whole(*self.network.allowed(node.op, tiled.input_types(node), node.source, self.team))

    def note(self, tasks: Sequence[TileTask]) -> None:
        pass


class Tiler:
    def __init__(self, graph: Graph, boundary: Boundary, network: Network, remade: Remade, style: Style) -> None:
        self.network, self.profile, self.remade, self.style = network, network.profile, remade, style
        self.held: dict[int, dict[int, list[Region]]] = defaultdict(dict)
        """By value and rank, assuming that each task runs on the first of its ranks."""
        for value, holding in boundary.inputs.items():
            for piece in holding.pieces:
                self.held[value].setdefault(piece.rank, []).extend(piece.valid)
        self.scalars = {*graph.inputs, *graph.constants} - set(boundary.inputs)
        self.readers = Counter(
            read for node in graph.nodes for read in {(x.value, x.view.footprint()) for x in node.inputs}
        )
        self.reuse: dict[int, int] = {}
        """For each operand of the present node: how many nodes read the same region."""

    def choose(self, tiled: TiledGraph, node: Node, in_place: bool, team: Team | None) -> Split:
        types, style = tiled.input_types(node), self.style
        allowed = self.network.allowed(node.op, types, node.source, team or style.team, style.prefer_gpus and not team)
        if len(allowed) == 1 and style.waves == 1:
            return Split.whole(*allowed)
        self.reuse = {value: self.readers[value, view.footprint()] or 1 for value, view in node.inputs}
        (whole,) = tiled.cut(node, Split.whole(*allowed), in_place).tasks
        alone, home = min((self.estimate(tiled, whole, rank), rank) for rank in self._likely_homes(node, allowed))
        latency = self.network.route(allowed[0], allowed[-1]).latency if len(allowed) > 1 else 0.0
        others = [rank for rank in allowed if rank != home] if alone >= _LATENCIES_TO_MIGRATE * latency else []
        best, chosen = float("inf") if style.spread else alone, Split.whole(home, *others)
        for shares, penalty in self.teams(tiled, whole, allowed):
            waves = max(1, min(style.waves, whole.load.traffic // (_WAVE_BYTES * len(shares))))
            if len(shares) == 1 and waves > 1 and home in shares and self._lacks_much(tiled, whole, home):
                penalty, best = 1.0, best if chosen.bounds else float("inf")  # only to overlap with its copies
            for loop, extent in enumerate(signature_of(node.op, types).extents):
                if extent > 1 and best > 2 * latency and (split := split_in(loop, extent, shares, waves)):
                    total = self.seconds(tiled, node, tiled.cut(node, split, in_place)) * penalty * (1 + 0.01 * loop)
                    total *= len(allowed) / len(set(split.ranks)) if style.spread else 1
                    if total < best:
                        best, chosen = total, split
        return chosen

    def note(self, tasks: Sequence[TileTask]) -> None:
        for task in tasks:
            for value, region in (*task.needs, *((value, view.footprint()) for value, view in task.outputs)):
                held = self.held[value].setdefault(task.ranks[0], [])
                if added := region.minus(held):
                    held[:] = coalesced(held + added)

    def _likely_homes(self, node: Node, allowed: Team) -> set[int]:
        holders = {rank for value, _ in node.inputs for rank in itertools.islice(self.held[value], 4)}
        gpus = self.network.by_device(allowed)[1][:1] if self.network.gpus else ()
        return {allowed[0], *gpus, *holders.intersection(allowed)}

    def teams(self, tiled: TiledGraph, whole: TileTask, allowed: Team) -> Iterator[tuple[Mapping[int, float], float]]:
        """The ways to share out an operation, each with a penalty."""
        cpus, gpus = self.network.by_device(allowed) if self.network.gpus else (allowed, ())
        if cpus and gpus and self.style.spread:
            yield dict.fromkeys(allowed, 1.0), 1.0
            return
        for sharers in filter(None, (cpus, gpus)):
            yield {rank: self.style.shares[rank] for rank in sharers}, 1.0
        if cpus and gpus:
            yield {rank: 1 / self.estimate(tiled, whole, rank) for rank in allowed}, _MIXING_PENALTY

    def seconds(self, tiled: TiledGraph, node: Node, cut: Cut) -> float:
        by_rank: dict[int, float] = defaultdict(float)
        for task in cut.tasks:
            by_rank[task.ranks[0]] += self.estimate(tiled, task, task.ranks[0])
        return max(by_rank.values()) + self.joining(tiled, node, cut)

    def joining(self, tiled: TiledGraph, node: Node, cut: Cut) -> float:
        first, last = cut.tasks[0].ranks[0], cut.tasks[-1].ranks[0]
        nbytes = sum(tiled.types[node.outputs[place]].nbytes for place in cut.partial)
        sharers = len({task.ranks for task in cut.tasks})
        seconds = 3 * nbytes * (len(cut.tasks) // sharers - 1) * self.profile.ranks[first].rates["memory"]
        if first != last:
            route = self.network.route(last, first)
            seconds += 2 * route.latency * (1 + len(cut.partial)) + nbytes * min(sharers, 3) * route.per_byte
        return seconds

    def missing(self, value: int, region: Region, rank: int) -> int:
        held = self.held[value].get(rank, ())
        return region.size - sum(part.size for other in held if (part := region.overlap(other)) is not None)

    def _lacks_much(self, tiled: TiledGraph, task: TileTask, rank: int) -> bool:
        """Whether a rank would wait for a large operand, or be the only one to have a large result of the segment."""
        lacking = (
            self.missing(value, region, rank) * tiled.types[value].dtype.itemsize for value, region in task.needs
        )
        is_result = any(x.value == output.value for x in task.outputs for output in tiled.graph.outputs)
        return self.network.is_gpu(rank) and (is_result or sum(lacking) >= _WAVE_BYTES)

    def estimate(self, tiled: TiledGraph, task: TileTask, rank: int) -> float:
        place = self.profile.ranks[rank]
        seconds, per_byte, traffic = self.profile.seconds(place, task.load), place.rates["memory"], task.load.traffic
        for value, region in task.needs:
            if value not in self.scalars:
                shape, dtype = tiled.types[value]
                penalty = scatter(region, shape, dtype.itemsize) if shape else 0
                seconds += penalty * min(region.size * dtype.itemsize, traffic) * per_byte / 4
                if (missing := self.missing(value, region, rank) * dtype.itemsize) > 0:
                    fixed, rate = self._fetching(value, rank)
                    seconds += fixed + missing * rate * (1 + min(penalty, 1)) / self.reuse[value] / self.style.patience
        for value, view in task.outputs:
            shape, dtype = tiled.types[value]
            penalty = scatter(view.footprint(), shape, dtype.itemsize) if shape else 0
            seconds += penalty * min(view.size * dtype.itemsize, traffic) * per_byte / 4
        return seconds

    def _fetching(self, value: int, rank: int) -> tuple[float, float]:
        """The seconds to get some of a value to a rank, and those for each byte. The farther of two holders counts."""
        if value in self.remade and (value not in self.remade.boundary.inputs or not self.network.is_gpu(rank)):
            rates = self.profile.ranks[rank].rates
            return rates["task"], 2 * rates["memory"]
        held = self.held[value]
        holders = [other for other in (next(iter(held), rank), next(reversed(held), rank)) if other != rank]
        routes = (self.network.route(other, rank) for other in holders or [0 if rank else self.network.size - 1])
        route = max(routes, key=lambda route: route.per_byte)
        return route.latency, route.per_byte


def split_in(loop: int, extent: int, shares: Mapping[int, float], waves: int) -> Split | None:
    waves = min(waves, extent)
    parts = [(rank, share) for rank, share in itertools.islice(shares.items(), extent) for _ in range(waves)]
    total = sum(share for _, share in parts)
    ends = [round(extent * end / total) for end in itertools.accumulate(share for _, share in parts)]
    ranks = {end: rank for end, (rank, _) in reversed(list(zip(ends, parts))) if end}
    bounds = sorted(ranks)
    return Split(loop, (0, *bounds), tuple(ranks[end] for end in bounds)) if len(bounds) > 1 else None


def scatter(region: Region, shape: Sequence[int], itemsize: int) -> int:
    """How badly a region is scattered through its array: 0 if it is one run of memory."""
    if region.is_dense_in(Region.whole(tuple(shape))):
        return 0
    run = itemsize
    for extent, whole in zip(region.shape[::-1], shape[::-1]):
        run *= extent
        if extent < whole:
            break
    return 1 if run >= _SHORT_RUN_BYTES else 8
