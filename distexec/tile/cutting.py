"""Cutting a whole graph as a chooser says, and reducing stacks of partial results in a tree that follows the hosts."""

import heapq
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from distexec.graph import Alias, ArrayType, Graph, Node, Operand, View
from distexec.ops.reduction import Reduce
from distexec.tile.boxes import changes, ordinals
from distexec.tile.distribution import Distribution
from distexec.tile.exchanging import tiling_of
from distexec.tile.network import Network, Team
from distexec.tile.operation import Operation
from distexec.tile.split import Cut, Split, subdivided
from distexec.tile.tiling import Tiling

_FAN_IN = 32
_SMALLEST_SHARE_BYTES = 256 << 10
"""A rule of thumb for the least part of a partial result that is worth a rank of its own to reduce."""


class CutNode(NamedTuple):
    node: Node
    """Where its tiles make a stack, that is its result, and a later node reduces it."""
    operation: Operation
    split: Split
    is_chosen: bool
    """If not, it is an inner level of a tree, whose split follows from the level below."""

    @property
    def tiling(self) -> Tiling:
        return tiling_of(self.operation, self.split)


class TiledGraph(NamedTuple):
    graph: Graph
    types: list[ArrayType]
    """The graph's, and those of the stacks."""
    nodes: list[CutNode]

    @property
    def splits(self) -> list[Split]:
        """The chooser's, in the order in which it was asked."""
        return [node.split for node in self.nodes if node.is_chosen]

    def in_order_of(self, priorities: Sequence[float], after: Sequence[Sequence[int]] | None = None) -> list[int]:
        """The nodes, each as early as its priority, its operands and the nodes that it is to come `after` allow."""
        makers = {value: number for number, cut in enumerate(self.nodes) for value in cut.node.outputs}
        waiting, followers = [], defaultdict(list)
        for number, cut in enumerate(self.nodes):
            needed = {*self._made_from(cut.node, makers), *(after[number] if after else ())}
            waiting.append(len(needed))
            for earlier in needed:
                followers[earlier].append(number)
        ready, order = sorted((priorities[n], n) for n, count in enumerate(waiting) if not count), []
        while ready:
            order.append(heapq.heappop(ready)[1])
            for number in followers[order[-1]]:
                waiting[number] -= 1
                if not waiting[number]:
                    heapq.heappush(ready, (priorities[number], number))
        return order

    def _made_from(self, node: Node, makers: dict[int, int]) -> set[int]:
        """Through values that are made only where they are used."""
        values, found = [value for value, _ in node.inputs], set()
        seen = set(values)
        for value in values:
            if value in makers:
                found.add(makers[value])
            if (maker := self.graph.producer.get(value)) and value not in makers:
                values += (fresh := {ingredient for ingredient, _ in maker.inputs} - seen)
                seen |= fresh
        return found


class Chooser(Protocol):
    def choose(self, node: Node, operation: Operation, team: Team | None) -> Split:
        """For a node that reduces a stack, `team` has the ranks that hold it."""

    def note(self, cut: CutNode) -> None:
        """It was added."""


def cut_graph(graph: Graph, remade: Container[int], network: Network, chooser: Chooser) -> TiledGraph:
    """Nodes that make only `remade` values are left out: those are made later, where they are used."""
    tiled = TiledGraph(graph, types := list(graph.types), [])
    last_use: dict[int, Node | None] = {value: node for node in graph.nodes for value, _ in node.inputs}
    last_use |= dict.fromkeys(operand.value for operand in graph.outputs)

    def add(node: Node, in_place: bool = False, stack: Distribution | None = None) -> None:
        operation = Operation.of(node, types, in_place)
        level = stack and _inner_level(operation, stack, network)
        split = level or chooser.choose(node, operation, tuple(dict.fromkeys(stack.ranks)) if stack else None)
        outputs, reductions = list(node.outputs), []
        for place, output in enumerate(tiling_of(operation, split).outputs if split.cuts else ()):
            if output.layers is not None and (value := outputs[place]) not in remade:
                combine, shape = operation.signature.combine[place], output.distribution.shape
                assert combine is not None
                outputs[place] = len(types)
                types.append(ArrayType(shape, types[value].dtype))
                operands = (Operand(outputs[place], View.whole(shape)),)
                reductions.append((Node(Reduce(combine, (0,)), operands, (value,), node.source), output.distribution))
        tiled.nodes.append(CutNode(node._replace(outputs=tuple(outputs)), operation, split, not level))
        chooser.note(tiled.nodes[-1])
        for reduction, distribution in reductions:
            add(reduction, stack=distribution)

    for node in graph.nodes:
        if not all(value in remade for value in node.outputs):
            add(node, node.op.alias is Alias.OVERWRITES and last_use[node.inputs[0].value] is node)
    return tiled


def _inner_level(reduction: Operation, stack: Distribution, network: Network) -> Split | None:
    """First within each host, so that one result leaves it; and never more than a few layers at once.

    Large layers are reduced by all their holders, each taking a part: a reduce-scatter.
    """
    grid = stack.grid
    starts = changes(network.topology.host[grid.reshape(len(grid), -1)[:, 0]])
    (first,) = (ordinals(starts.cumsum() * ~starts.all()) % _FAN_IN == 0).nonzero()
    can_run = not network.gpus or all(network.can_run(rank, reduction.op, reduction.inputs) for rank in stack.ranks)
    if len(first) == 1 or not can_run or reduction.signature.extents != stack.shape:
        return None
    edges, ranks = [np.append(first, len(grid)), *stack.edges[1:]], grid[first]
    counts = np.diff(edges[0])
    lengths = [extent // cells for extent, cells in zip(stack.shape, grid.shape)]
    parts = min(reduction.bases[0].nbytes // grid.size // _SMALLEST_SHARE_BYTES, counts.max(), max(lengths))
    if parts > 1:
        axis = next(axis for axis, length in enumerate(lengths) if length >= parts)
        ranks = np.moveaxis(grid[first[:, None] + np.arange(parts) % counts[:, None]], 1, axis + 1)
        edges[axis] = subdivided(edges[axis], parts)
    cuts = tuple(Cut(loop, tuple(bounds.tolist())) for loop, bounds in enumerate(edges) if len(bounds) > 2)
    return Split(cuts, tuple(ranks.ravel().tolist()))
