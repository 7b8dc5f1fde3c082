"""Plans of format 1, which cut one loop, list each task's rank and turn, and join partial results by their own tree."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from distexec.cost.profile import Profile
from distexec.files.fields import Field
from distexec.graph import Graph, Node
from distexec.planning.plan_format import integer, integers, transient_over_in
from distexec.rewrite.passes import Pass
from distexec.tile.boundary import Boundary
from distexec.tile.cutting import CutNode, cut_graph
from distexec.tile.network import Network, Team
from distexec.tile.operation import Operation
from distexec.tile.placement import Decisions
from distexec.tile.remaking import Remade
from distexec.tile.replay import Replayer, Unusable
from distexec.tile.split import Cut, Split

_FAN_IN = 8


def passes_of_its_graphs(passes: Sequence[Pass], profile: Profile) -> list[Pass]:
    """Its fingerprints are of graphs that were not rewritten for grids of ranks, nor by later passes."""
    return [p for p in passes if p.pays(profile) and p.name not in ("cuttable_reshapes", "small_products")]


class TaskDecisions(NamedTuple):
    splits: Sequence[Split]
    ranks: Sequence[int]
    order: Sequence[int]
    transient_over: int | None

    @staticmethod
    def read(field: Field) -> TaskDecisions:
        splits = [
            Split((Cut(integer(x["loop"]), tuple(integers(x["bounds"]))),), tuple(integers(x["ranks"])))
            if "bounds" in x or "loop" in x
            else Split.whole(*integers(x["ranks"]))
            for x in field["tiling"].items()
        ]
        ranks, order = (list(integers(field[name])) for name in ("ranks", "order"))
        return TaskDecisions(splits, ranks, order, transient_over_in(field))

    def migrated(self, graph: Graph, boundary: Boundary, network: Network) -> Decisions:
        """The same tiles on the same ranks, and the nodes in the order of their first tasks."""
        if sorted(self.order) != list(range(len(self.ranks))):
            raise Unusable("its order does not name each task once")
        chooser, remade = _Migration(self, network), Remade(graph, boundary, network, self.transient_over)
        tiled = cut_graph(graph, remade, network, chooser)
        if chooser.tasks != len(self.ranks):
            raise Unusable("its ranks do not agree with its tiling")
        order = tiled.in_order_of([min(turns) for turns in chooser.turns])
        for earlier, later in itertools.pairwise(order):
            if max(chooser.turns[later]) < min(chooser.turns[earlier]):
                raise Unusable(f"its order has {tiled.nodes[later].node.source} before what that needs")
        return Decisions(tiled.splits, order, self.transient_over)


class _Migration(Replayer):
    def __init__(self, decisions: TaskDecisions, network: Network) -> None:
        super().__init__(decisions.splits, network)
        self._ranks = decisions.ranks
        self._turn_of = {task: turn for turn, task in enumerate(decisions.order)}
        self._last_joins: dict[int, tuple[Split, list[int]]] = {}
        self.tasks, self._turns = 0, list[int]()
        self.turns: list[list[int]] = []
        """By cut node: those of its tasks."""

    def choose(self, node: Node, operation: Operation, team: Team | None) -> Split:
        if team is not None:  # the stack's first axis is a loop more
            split, self._turns = self._last_joins[node.outputs[0]]
            cuts = tuple(cut._replace(loop=cut.loop + 1) for cut in split.cuts)
            return self.checked(Split(cuts, split.ranks), node, operation)
        split, loops = self.checked(self.next_split(), node, operation), operation.signature.outputs
        partial = [value for cut in split.cuts for value, dims in zip(node.outputs, loops) if cut.loop not in dims]
        split, self._turns = self._placed(split, len(partial))
        for value in partial:
            for _ in range(self._join_count([rank for rank, _ in itertools.groupby(split.ranks)])):
                self._last_joins[value] = self._placed(self.next_split(), 0)
        return split

    def note(self, cut: CutNode) -> None:
        self.turns.append(self._turns)

    def _placed(self, split: Split, partials: int) -> tuple[Split, list[int]]:
        """With the rank that was chosen for it, and the turns of its tasks. Some of those kept running totals."""
        follows = [n > 0 and rank == split.ranks[n - 1] for n, rank in enumerate(split.ranks)]
        expected = [rank for rank, adds in zip(split.ranks, follows) for _ in range(1 + adds * partials)]
        tasks = range(self.tasks, self.tasks + (len(expected) if split.cuts else 1))
        ranks, self.tasks = list(self._ranks[tasks.start : tasks.stop]), tasks.stop
        if not ranks or (ranks != expected if split.cuts else ranks[0] not in split.ranks):
            raise Unusable("its ranks do not agree with its tiling")
        return split if split.cuts else Split.whole(*ranks), [self._turn_of[task] for task in tasks]

    def _join_count(self, level: list[int]) -> int:
        """Of the tree over these ranks' results: first within each host, and at most `_FAN_IN` at once."""
        by_host = [list(run) for _, run in itertools.groupby(level, self.network.host.__getitem__)]
        runs = by_host if len(by_host) < len(level) else [level]
        groups = [run[start : start + _FAN_IN] for run in runs for start in range(0, len(run), _FAN_IN)]
        if len(groups) == 1:
            return 1
        return sum(len(group) > 1 for group in groups) + self._join_count([group[0] for group in groups])
