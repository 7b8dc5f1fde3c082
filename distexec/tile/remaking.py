"""Values that are never sent, but made by each rank that uses them: read from a file, or computed again.

To save memory, large intermediate values are treated so too. These are *transient*: each task that needs a region
of one has it made just before, from its ingredients, and it is dropped just after. So a chain from a file to a
reduction runs a tile at a time.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from distexec.graph import WHOLE, Graph, Node, Region, Source
from distexec.graph.region import coalesced, disjoint_hulls
from distexec.tile.network import Network
from distexec.tile.tasks import Boundary, TiledGraph, TileTask, signature_of

_SMALLEST_REMADE = 4 << 10
_MOST_USES = 8

Needs = Iterable[tuple[int, Region]]


class Remade:
    def __init__(self, graph: Graph, boundary: Boundary, network: Network, transient_over: int | None = None) -> None:
        """Values of more than `transient_over` bytes are transient."""
        self.boundary, self.network, self.transient_over = boundary, network, transient_over
        self.makers = {value: Node(x.reader, (), (value,)) for value, x in boundary.inputs.items() if x.reader}
        self._position = dict.fromkeys(self.makers, -1)
        if network.size > 1 or transient_over is not None:
            self._find_makers(graph)
        wanted = {operand.value for operand in graph.outputs}
        self.transient = {value for value in self.makers if self._is_large(graph, value) and value not in wanted}

    def _is_large(self, graph: Graph, value: int) -> bool:
        return self.transient_over is not None and graph.types[value].nbytes > self.transient_over

    def _find_makers(self, graph: Graph) -> None:
        free = {*graph.inputs, *graph.constants} - set(self.boundary.inputs)
        wanted = {operand.value for operand in graph.outputs}
        for position, node in enumerate(graph.nodes):
            is_cheap = all(value in free for value, _ in node.inputs) and _is_cheap(graph, node)
            for place, value in enumerate(node.outputs if node.source.pin is None else ()):
                if (is_cheap or self._is_large(graph, value)) and value not in wanted and graph.uses[value]:
                    loops = signature_of(node.op, graph.input_types(node)).outputs[place]
                    if any(loop != WHOLE for loop in loops):
                        self.makers[value], self._position[value] = node, position
                        free.update([value] * is_cheap)

    def __contains__(self, value: object) -> bool:
        return value in self.makers

    def bundle(
        self, tiled: TiledGraph, needs: Needs, rank: int, present: Mapping[tuple[int, int], list[Region]]
    ) -> list[tuple[int, TileTask]]:
        """The tasks that make what a rank lacks of these regions, in order, each with the value that it is for."""
        wanted: dict[int, list[Region]] = {}
        latest_first: list[tuple[int, int]] = []
        made = []

        def want(needs: Needs) -> None:
            for value, region in needs:
                if value in self.makers:
                    if value not in wanted:
                        heapq.heappush(latest_first, (-self._position[value], value))
                    wanted.setdefault(value, []).append(region)

        want(needs)
        while latest_first:
            _, value = heapq.heappop(latest_first)
            node, regions = self.makers[value], disjoint_hulls(wanted[value])
            if value not in self.transient:
                regions = [part for region in regions for part in region.minus(present.get((value, rank), ()))]
            where = rank if self.network.can_run(rank, node.op, tiled.input_types(node)) else self.network.driver[rank]
            for region in regions:
                made.append((value, tiled.task_for(node, value, region, where)))
                want(made[-1][1].needs)
        return made[::-1]

    def insert(
        self, tiled: TiledGraph, ranks: Sequence[int], order: Sequence[int]
    ) -> tuple[TiledGraph, Sequence[int], Sequence[int]]:
        """With the makers' tasks, each just before the first task on its rank that needs it."""
        if not self.makers:
            return tiled, ranks, order
        tiled, ranks = replace(tiled, types=list(tiled.types), tasks=list(tiled.tasks)), list(ranks)
        present: dict[tuple[int, int], list[Region]] = defaultdict(list)
        for value, holding in self.boundary.inputs.items():
            for piece in holding.pieces:
                present[value, piece.rank] += piece.valid
        turns: list[int] = []

        def make(needs: Needs, rank: int, source: Source) -> dict[int, int]:
            """Returns the temporaries that stand for transient values."""
            stand_ins: dict[int, int] = {}
            for value, task in self.bundle(tiled, needs, rank, present):
                if value not in self.transient:
                    held = present[value, rank]
                    held[:] = coalesced(held + task.outputs[0].view.footprint().minus(held))
                elif value not in stand_ins:
                    stand_ins[value] = tiled.value_like(value)
                unwanted = {other: tiled.value_like(other) for other, _ in task.outputs if other != value}
                task = task.renamed(stand_ins, stand_ins | unwanted)
                turns.append(len(tiled.tasks))
                tiled.tasks.append(task if value in tiled.graph.producer else task._replace(source=source))
                ranks.append(task.ranks[0])
            return stand_ins

        for number in order:
            task = tiled.tasks[number]
            stand_ins = make(task.needs, ranks[number], task.source)
            unwanted = {value: tiled.value_like(value) for value, _ in task.outputs if value in self.transient}
            tiled.tasks[number] = task.renamed(stand_ins, unwanted) if stand_ins or unwanted else task
            turns.append(number)
        for value, rank, region in self.boundary.deliveries:
            make([(value, region)], rank, Source())
        return tiled, ranks, turns


def _is_cheap(graph: Graph, node: Node) -> bool:
    """Whether making it takes no longer than receiving it would, as with a fill or a range."""
    if node.op.can_raise or len(node.outputs) > 1 or graph.uses[node.outputs[0]] > _MOST_USES:
        return False
    kinds = (kind for kind, _ in node.op.work(graph.input_types(node)))
    return graph.types[node.outputs[0]].nbytes >= _SMALLEST_REMADE and all(
        kind.endswith(("arithmetic", "call")) for kind in kinds
    )
