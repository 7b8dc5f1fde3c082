"""Carrying out decisions that come from outside, and so may be wrong in any way."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from distexec.graph import WHOLE, Graph, Node
from distexec.tile.cutting import cut_graph
from distexec.tile.index import RegionIndex
from distexec.tile.network import Network, Team
from distexec.tile.placement import Decisions, Placement
from distexec.tile.remaking import Remade
from distexec.tile.tasks import Boundary, Split, TiledGraph, TileTask, signature_of


class Unusable(Exception):
    pass


def replay(graph: Graph, boundary: Boundary, network: Network, decisions: Decisions) -> Placement:
    splits, ranks, order, transient_over = decisions
    remade = Remade(graph, boundary, network, transient_over)
    tiled = cut_graph(graph, remade, network, _Replayer(splits, network))
    if len(tiled.splits) < len(splits):
        raise Unusable("its tiling has too many operations")
    if len(ranks) != len(tiled.tasks) or any(rank not in task.ranks for rank, task in zip(ranks, tiled.tasks)):
        raise Unusable("its ranks do not agree with its tiling")
    if sorted(order) != list(range(len(ranks))):
        raise Unusable("its order does not name each task once")
    with_makers, _, turns = remade.insert(tiled, ranks, order)
    _check_order(with_makers, turns)
    return Placement.of(tiled, ranks, order, remade, repeats=1)


class _Replayer:
    def __init__(self, splits: Sequence[Split], network: Network) -> None:
        self.splits, self.network = splits, network

    def choose(self, tiled: TiledGraph, node: Node, in_place: bool, team: Team | None) -> Split:
        if len(tiled.splits) == len(self.splits):
            raise Unusable("its tiling has too few operations")
        split, types = self.splits[len(tiled.splits)], tiled.input_types(node)
        (loop, bounds, ranks), extents = split, signature_of(node.op, types).extents
        allowed = self.network.allowed(node.op, types, node.source, self.network.cpus + self.network.gpus)
        if not ranks or not set(ranks) <= set(allowed):
            raise Unusable(f"it puts {node.source} on a rank that cannot run it")
        covers = loop < len(extents) and len(bounds) == len(ranks) + 1 and (bounds[0], bounds[-1]) == (0, extents[loop])
        if loop != WHOLE and not (covers and all(start < stop for start, stop in pairwise(bounds))):
            raise Unusable(f"its tiles do not cover {node.source}")
        return split

    def note(self, tasks: Sequence[TileTask]) -> None:
        pass


def _check_order(tiled: TiledGraph, order: Sequence[int]) -> None:
    made: dict[int, RegionIndex[None]] = defaultdict(RegionIndex)
    given = {*tiled.graph.inputs, *tiled.graph.constants}
    for task in map(tiled.tasks.__getitem__, order):
        for value, region in task.needs:
            if value not in given and region.minus(part for part, _ in made[value].meeting(region)):
                raise Unusable(f"its order has {task.source} before what that needs")
        for value, view in task.outputs:
            made[value].add(view.footprint(), None)
