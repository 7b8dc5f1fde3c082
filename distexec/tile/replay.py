"""Carrying out decisions that come from outside, and so may be wrong in any way."""

import math
from collections.abc import Iterable

from distexec.graph import Graph, Node
from distexec.tile.boundary import Boundary
from distexec.tile.cutting import CutNode, cut_graph
from distexec.tile.distribution import Distribution
from distexec.tile.network import Network, Team
from distexec.tile.operation import Operation
from distexec.tile.placement import Decisions, Placement
from distexec.tile.remaking import Remade
from distexec.tile.routing import Router
from distexec.tile.split import Cut, Split
from distexec.tile.staging import Stager

_MOST_TILES = 1 << 24


class Unusable(Exception):
    pass


def replay(graph: Graph, boundary: Boundary, network: Network, decisions: Decisions) -> Placement:
    splits, order, transient_over = decisions
    remade = Remade(graph, boundary, network, transient_over)
    tiled = cut_graph(graph, remade, network, Replayer(splits, network))
    if len(tiled.splits) < len(splits):
        raise Unusable("its tiling has too many operations")
    if order is not None:
        if sorted(order) != list(range(len(tiled.nodes))):
            raise Unusable("its order does not name each operation once")
        possible = tiled.in_order_of(sorted(range(len(order)), key=order.__getitem__))
        if early := [given for given, found in zip(order, possible) if given != found]:
            raise Unusable(f"its order has {tiled.nodes[early[0]].node.source} before what that needs")
    return Placement.of(tiled, order, Stager(remade, Router(network)))


class Replayer:
    def __init__(self, splits: Iterable[Split], network: Network) -> None:
        self._splits, self.network = iter(splits), network

    def choose(self, node: Node, operation: Operation, team: Team | None) -> Split:
        return self.checked(self.next_split(), node, operation)

    def note(self, cut: CutNode) -> None:
        pass

    def next_split(self) -> Split:
        if (split := next(self._splits, None)) is None:
            raise Unusable("its tiling has too few operations")
        return split

    def checked(self, split: Split, node: Node, operation: Operation) -> Split:
        allowed = self.network.allowed(node.op, operation.inputs, node.source, self.network.cpus + self.network.gpus)
        if not split.ranks or not set(split.ranks) <= set(allowed):
            raise Unusable(f"it puts {node.source} on a rank that cannot run it")
        cuts, extents = split.cuts, operation.signature.extents
        if split.owners is not None:
            if not operation.picking or not self._can_exchange(split, split.owners, operation, allowed):
                raise Unusable(f"its ranks cannot exchange the picks of {node.source}")
            extents = operation.picking.shape[:1]
        covers = len({cut.loop for cut in cuts}) == len(cuts) and all(_covers(cut, extents) for cut in cuts)
        if not covers or (cuts and len(split.ranks) != math.prod(len(cut.bounds) - 1 for cut in cuts)):
            raise Unusable(f"its tiles do not cover {node.source}")
        if len(split.ranks) * math.prod(cut.waves for cut in cuts) > _MOST_TILES:
            raise Unusable(f"it cuts {node.source} into more than {_MOST_TILES:,} tiles")
        return split

    def _can_exchange(self, split: Split, owners: Distribution, operation: Operation, allowed: Team) -> bool:
        """Each rank has at most one cell and one part of the picks, and none is a GPU."""
        shape, teams = operation.inputs[0].shape, (owners.ranks, split.ranks)
        covers = len(owners.bounds) == len(shape) and len(owners.ranks) == math.prod(len(x) - 1 for x in owners.bounds)
        covers &= all(_covers(Cut(n, x), shape) and len(set(x)) == len(x) for n, x in enumerate(owners.bounds))
        cpus = set(self.network.by_device(allowed)[0])
        is_plain = not split.is_streamed and all(cut.waves == 1 for cut in split.cuts)
        return covers and is_plain and all(len(set(team)) == len(team) and set(team) <= cpus for team in teams)


def _covers(cut: Cut, extents: tuple[int, ...]) -> bool:
    loop, bounds, waves = cut
    is_ascending = len(bounds) > 1 and list(bounds) == sorted(bounds)
    return 0 <= loop < len(extents) and waves > 0 and is_ascending and (bounds[0], bounds[-1]) == (0, extents[loop])
