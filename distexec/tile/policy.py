"""The policy of tiling: node by node, the split that is quickest given where the operands lie by then."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from distexec.cost.profile import Profile
from distexec.graph import Alias, ArrayType, Graph, Node, Region
from distexec.graph.region import coalesced
from distexec.tile.tasks import Boundary, Split, Task, TaskGraph, loop_extents

_SHORT_RUN_BYTES = 512
_WAVE_BYTES = 4 << 20
_LATENCIES_TO_ROAM = 8
"""A task shorter than this many messages stays with its operands, since to the scheduler sending is free."""


class Style(NamedTuple):
    shares: tuple[float, ...]
    """Of each split operation, by rank."""
    patience: float = 1
    """Over how many operations moving an array is expected to pay off."""
    waves: int = 1
    """The most tiles a rank gets of one operation. With several, a rank computes while the rest of its data travels."""
    spread: bool = False
    """Split whatever can be split."""


def untiled(graph: Graph) -> TaskGraph:
    tiled, last_use = TaskGraph.of(graph), _last_uses(graph)
    for node in graph.nodes:
        tiled.tasks += tiled.cut(node, None, _is_in_place(node, last_use))[0]
    return tiled


def _last_uses(graph: Graph) -> dict[int, Node | None]:
    last: dict[int, Node | None] = {value: node for node in graph.nodes for value, _ in node.inputs}
    return last | dict.fromkeys(operand.value for operand in graph.outputs)


def _is_in_place(node: Node, last_use: dict[int, Node | None]) -> bool:
    return node.op.alias is Alias.OVERWRITES and last_use[node.inputs[0].value] is node


def tile(graph: Graph, boundary: Boundary, profile: Profile, style: Style) -> TaskGraph:
    tiler = _Tiler(graph, boundary, profile, style)
    last_use = _last_uses(graph)
    for node in graph.nodes:
        for join in tiler.add(node, _is_in_place(node, last_use)):
            tiler.add(join, first_loop=1)  # its loop 0 runs over the partial results
    return tiler.tiled


class _Tiler:
    def __init__(self, graph: Graph, boundary: Boundary, profile: Profile, style: Style) -> None:
        self.tiled, self.profile, self.style = TaskGraph.of(graph), profile, style
        self.ranks = range(len(profile.ranks))
        self.route = profile.route(0, len(profile.ranks) - 1)
        self.held: dict[int, dict[int, list[Region]]] = defaultdict(lambda: defaultdict(list))
        """By value and rank, assuming that each task runs where it was meant to."""
        for value, holding in boundary.inputs.items():
            for piece in holding.pieces:
                self.held[value][piece.rank] += piece.valid
        self.scalars = {*graph.inputs, *graph.constants} - set(boundary.inputs)
        self.readers = Counter(
            read for node in graph.nodes for read in {(x.value, x.view.footprint()) for x in node.inputs}
        )

    def add(self, node: Node, in_place: bool = False, first_loop: int = 0) -> list[Node]:
        """Append the node's tasks. Returns the nodes that join their partial results."""
        types = tuple(ArrayType(view.shape, self.tiled.types[value].dtype) for value, view in node.inputs)
        reuse = {value: self.readers[value, view.footprint()] or 1 for value, view in node.inputs}
        whole = self.tiled.cut(node, None, in_place)
        alone, home = min((self._estimate(whole[0][0], rank, reuse), rank) for rank in self._holders(node))
        best, chosen = float("inf") if self.style.spread else alone, whole
        waves = max(1, min(self.style.waves, whole[0][0].load.traffic // (_WAVE_BYTES * len(self.ranks))))
        for loop, extent in list(enumerate(loop_extents(node.op, types)))[first_loop:]:
            if extent > 1 and best > 2 * self.route.latency and (split := self._split(loop, extent, waves)):
                cut = tasks, _, partials = self.tiled.cut(node, split, in_place)
                seconds: Counter[int | None] = Counter()
                for task in tasks:
                    seconds[task.rank] += self._estimate(task, task.rank or 0, reuse)  # type: ignore[assignment]
                joining = sum(2 * self.route.latency + t.nbytes * self.route.per_byte for t in partials)
                total = max(seconds.values()) + joining + 2 * self.route.latency
                total *= (1 + 0.01 * loop) * (len(self.ranks) / len(seconds) if self.style.spread else 1)
                if total < best:
                    best, chosen = total, cut
        tasks, joins, partials = chosen
        if chosen is whole and alone < _LATENCIES_TO_ROAM * self.route.latency:
            tasks = [tasks[0]._replace(rank=home)]
        self.tiled.tasks += tasks
        self.tiled.types += partials
        for task in tasks:
            for value, region in (*task.needs, *((value, view.footprint()) for value, view in task.outputs)):
                held = self.held[value][home if task.rank is None else task.rank]
                held[:] = coalesced(held + region.minus(held))
        return joins

    def _holders(self, node: Node) -> set[int]:
        return {0, *(rank for value, _ in node.inputs for rank in itertools.islice(self.held[value], 4))}

    def _split(self, loop: int, extent: int, waves: int) -> Split | None:
        shares = [(rank, self.style.shares[rank] / waves) for rank in self.ranks[:extent] for _ in range(waves)]
        total = sum(share for _, share in shares)
        ends = [round(extent * end / total) for end in itertools.accumulate(share for _, share in shares)]
        parts = {end: rank for end, (rank, _) in reversed(list(zip(ends, shares))) if end}
        bounds = sorted(parts)
        return Split(loop, (0, *bounds), tuple(map(parts.get, bounds))) if len(bounds) > 1 else None

    def _estimate(self, task: Task, rank: int, reuse: dict[int, int]) -> float:
        rates = self.profile.ranks[rank].rates
        seconds = self.profile.seconds(self.profile.ranks[rank], task.load)
        for value, region in task.needs:
            if value not in self.scalars:
                shape, dtype = self.tiled.types[value]
                missing = region.size - sum(
                    part.size for other in self.held[value][rank] if (part := region.overlap(other))
                )
                penalty = _scatter(region, shape, dtype.itemsize) if shape else 0
                seconds += penalty * min(region.size * dtype.itemsize, task.load.traffic) * rates["memory"] / 4
                if missing > 0:
                    moving = missing * dtype.itemsize * self.route.per_byte * (1 + min(penalty, 1))
                    seconds += self.route.latency + moving / reuse[value] / self.style.patience
        for value, view in task.outputs:
            if value < len(self.tiled.types):
                shape, dtype = self.tiled.types[value]
                penalty = _scatter(view.footprint(), shape, dtype.itemsize)
                seconds += penalty * min(view.size * dtype.itemsize, task.load.traffic) * rates["memory"] / 4
        return seconds


def _scatter(region: Region, shape: Sequence[int], itemsize: int) -> int:
    """How badly a region is scattered through its array: 0 if it is one run of memory."""
    if region.is_dense_in(Region.whole(tuple(shape))):
        return 0
    run = itemsize
    for extent, whole in zip(region.shape[::-1], shape[::-1]):
        run *= extent
        if extent < whole:
            break
    return 1 if run >= _SHORT_RUN_BYTES else 8
