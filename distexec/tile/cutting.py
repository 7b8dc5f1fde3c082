"""Cutting a whole graph as a chooser says, and joining partial results in a tree that follows the hosts."""

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from distexec.graph import Alias, Graph, Node, Op, Operand, View
from distexec.kernels.nest import Nest, Term
from distexec.ops.elementwise import Cast, Elementwise
from distexec.tile.network import Network, Team
from distexec.tile.tasks import Split, TiledGraph, TileTask, signature_of

_FAN_IN = 8


class Chooser(Protocol):
    def choose(self, tiled: TiledGraph, node: Node, in_place: bool, team: Team | None) -> Split:
        """For a node that joins partial results, `team` has the ranks that made them."""

    def note(self, tasks: Sequence[TileTask]) -> None:
        """These were added."""


def cut_graph(graph: Graph, remade: Container[int], network: Network, chooser: Chooser) -> TiledGraph:
    """Nodes that make only `remade` values get no tasks here: those are made later, where they are used."""
    tiled = TiledGraph.of(graph)
    last_use: dict[int, Node | None] = {value: node for node in graph.nodes for value, _ in node.inputs}
    last_use |= dict.fromkeys(operand.value for operand in graph.outputs)

    def add(node: Node, in_place: bool, team: Team | None) -> list[tuple[Node, Team]]:
        first, split = len(tiled.tasks), chooser.choose(tiled, node, in_place, team)
        tiled.splits.append(split)
        tasks, partial = tiled.cut(node, split, in_place)
        joins = [_Join(tiled, node, place) for place in partial]
        for task in tasks:
            if joins:
                task = task.renamed({}, {join.value: tiled.value_like(join.value) for join in joins})
            tiled.tasks.append(task)
            for join in joins:
                join.take(task)
        chooser.note(tiled.tasks[first:])
        return [step for join in joins for step in join.tree(network)]

    for node in graph.nodes:
        if not all(value in remade for value in node.outputs):
            in_place = node.op.alias is Alias.OVERWRITES and last_use[node.inputs[0].value] is node
            for join, team in add(node, in_place, None):
                add(join, False, team)
    return tiled


class _Partial(NamedTuple):
    value: int
    team: Team


class _Join:
    """The way from the tiles' contributions to one result of a node."""

    def __init__(self, tiled: TiledGraph, node: Node, place: int) -> None:
        combine = signature_of(node.op, tiled.input_types(node)).combine[place]
        assert combine is not None
        self.tiled, self.source, self.combine = tiled, node.source, combine
        self.place, self.value = place, node.outputs[place]
        self.partials: list[_Partial] = []

    def take(self, task: TileTask) -> None:
        """A rank with several tiles keeps a running total, so that neither memory nor traffic grows with them."""
        partial = _Partial(task.outputs[self.place].value, task.ranks)
        if self.partials and self.partials[-1].team == task.ranks:
            node = self._node([self.partials.pop(), partial], self.tiled.value_like(self.value))
            self.tiled.tasks += self.tiled.cut(node, Split.whole(*task.ranks)).tasks
            partial = partial._replace(value=node.outputs[0])
        self.partials.append(partial)

    def tree(self, network: Network) -> Iterator[tuple[Node, Team]]:
        """First within each host, so that one result leaves it; and never more than a few operands to a join."""
        level = self.partials
        while True:
            by_host = [list(run) for _, run in itertools.groupby(level, lambda x: network.host[x.team[0]])]
            runs = by_host if len(by_host) < len(level) else [level]
            groups = [run[start : start + _FAN_IN] for run in runs for start in range(0, len(run), _FAN_IN)]
            level = []
            for group in groups:
                team = tuple(dict.fromkeys(rank for partial in group for rank in partial.team))
                if len(groups) == 1:
                    yield self._node(group, self.value), team
                    return
                if len(group) > 1:
                    yield (node := self._node(group, self.tiled.value_like(self.value))), team
                level.append(_Partial(node.outputs[0] if len(group) > 1 else group[0].value, team))

    def _node(self, partials: Sequence[_Partial], result: int) -> Node:
        shape, dtype = self.tiled.types[result]
        operands = tuple(Operand(partial.value, View.whole(shape)) for partial in partials)
        return Node(_combination(self.combine, dtype, len(operands)), operands, (result,), self.source)


def _combination(ufunc: np.ufunc, dtype: np.dtype[Any], count: int) -> Op:
    pair = Elementwise(ufunc, (dtype,))
    if count <= 2:
        return pair if count == 2 else Cast(dtype)
    return Nest(tuple(Term(pair, (count + n - 2 if n > 1 else 0, n), dtype) for n in range(1, count)))
