"""Merging nodes into groups that share some loops, without ever making a cycle."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace

from distexec.graph import FIXED, WHOLE, Graph, Node, Op, Operand, Shape, Signature, View
from distexec.kernels.blocked import Chain, ChainMember
from distexec.kernels.nest import Nest
from distexec.rewrite.builder import LITTLE_MEMORY, overwritten_at

_MOST_MEMBERS, _MOST_TERMS = 12, 100
"""In one group. The C compiler takes more than its share of time over longer kernels."""
_FEWEST_BLOCKS, SHORT_LOOP = 16, 64


@dataclass(eq=False)
class Group:
    loops: dict[int, tuple[int, ...]]
    """For each member, by its position in the graph: its own loop for each shared one, outermost first."""
    extents: Shape
    successors: set[Group] = field(default_factory=set)
    predecessors: set[Group] = field(default_factory=set)


class Grouping:
    def __init__(self, graph: Graph, is_eligible: Callable[[Op], bool]) -> None:
        self.graph, self.nodes = graph, graph.nodes
        self.position = {value: n for n, node in enumerate(graph.nodes) for value in node.outputs}
        self.signatures = {
            n: x.op.signature(graph.input_types(x)) for n, x in enumerate(self.nodes) if is_eligible(x.op)
        }
        self.lead: dict[int, int] = {}
        """For each eligible node, the loop along which it moves through memory slowest. That one must stay shared."""
        self.group: list[Group] = []
        self.overwritten = overwritten_at(graph)
        self.readers: dict[int, list[int]] = defaultdict(list)
        for n, node in enumerate(self.nodes):
            for value in dict.fromkeys(value for value, _ in node.inputs):
                self.readers[value].append(n)

    def add(self, n: int) -> None:
        loops = self._in_memory_order(self.nodes[n], self.signatures[n]) if n in self.signatures else ()
        group = Group({n: loops}, tuple(self.signatures[n].extents[loop] for loop in loops))
        self.lead[n] = loops[0] if loops else WHOLE
        self.group.append(group)
        for value, _ in self.nodes[n].inputs:
            if value in self.position:
                self.group[self.position[value]].successors.add(group)
                group.predecessors.add(self.group[self.position[value]])

    def _in_memory_order(self, node: Node, signature: Signature) -> tuple[int, ...]:
        """The loops, as the largest array meets them."""
        arrays = zip([*map(self.graph.whole, node.outputs), *node.inputs], signature.outputs + signature.inputs)
        (_, view), dims = max(arrays, key=lambda array: array[0].view.distinct_size)
        loops = [dims[axis] for axis in view.axes if axis != FIXED] + list(range(len(signature.extents)))
        return tuple(loop for loop in dict.fromkeys(loops) if loop != WHOLE and signature.extents[loop] > 1)

    def _reads(self, group: Group, value: int) -> Iterator[dict[int, int]]:
        """For each read of the value: the shared loops that walk straight through a dimension, by that dimension."""
        shape = self.graph.types[value].shape
        for n, loops in group.loops.items():
            for operand, dims in zip(self.nodes[n].inputs, self.signatures[n].inputs):
                if operand.value == value:
                    view = operand.view
                    yield {
                        dim: loops.index(dims[axis])
                        for dim, (axis, step, _) in enumerate(view.dims)
                        if step == 1 and view.shape[axis] == shape[dim] and view.axes.count(axis) == 1
                        if dims[axis] in loops and dims.count(dims[axis]) == 1
                    }

    def merged(self, first: Group, second: Group, common: int | None = None) -> Group | None:
        """The two as one, on the loops that they share through what `first` makes, or a `common` operand."""
        if first is second or not first.extents or len(first.loops) + len(second.loops) > _MOST_MEMBERS:
            return None
        if sum(len(getattr(self.nodes[n].op, "terms", ())) for n in (*first.loops, *second.loops)) > _MOST_TERMS:
            return None
        if self.nodes[max(first.loops)].source.pin != self.nodes[max(second.loops)].source.pin:
            return None
        ties = [] if common is None else [(common, next(self._reads(first, common)))]
        for n, own in first.loops.items():
            for value, dims in zip(self.nodes[n].outputs, self.signatures[n].outputs):
                ties.append((value, {dim: own.index(loop) for dim, loop in enumerate(dims) if loop in own}))
        matches = [
            {(ours[dim], theirs[dim]) for dim in ours if dim in theirs}
            for value, ours in ties
            for theirs in self._reads(second, value)
        ]
        pairs = sorted(set.intersection(*matches)) if matches else []
        if all(type(self.nodes[n].op) is Nest for n in (*first.loops, *second.loops)):
            ours, theirs = (
                _outermost(x.extents, {pair[side] for pair in pairs}) for side, x in enumerate((first, second))
            )
            pairs = [(a, b) for a, b in pairs if a < ours and b < theirs]
        loops = {n: tuple(own[a] for a, _ in pairs) for n, own in first.loops.items()}
        loops |= {n: tuple(own[b] for _, b in pairs) for n, own in second.loops.items()}
        extents = tuple(first.extents[a] for a, _ in pairs)
        if any(self.lead[n] not in own for n, own in loops.items()):
            return None
        if math.prod(extents) < min(_FEWEST_BLOCKS, max(math.prod(first.extents), math.prod(second.extents))):
            return None
        last = max(loops)
        if any(n < self.overwritten.get(value, -1) < last for n in loops for value, _ in self.nodes[n].inputs):
            return None
        if first in second.successors or _has_detour(first, second) or _has_detour(second, first):
            return None
        if self._hoards(loops.keys()):
            return None
        return Group(dict(sorted(loops.items())), extents)

    def _hoards(self, members: Set[int]) -> bool:
        """Whether it would hold at once much that is now made and dropped in turn, as a loop's rounds do."""
        first, last, types = min(members), max(members), self.graph.types
        results = {value for n in members for value in self.nodes[n].outputs}
        operands = {value for n in members for value, _ in self.nodes[n].inputs if value in self.position} - results
        leaving = [x for x in results if not members >= set(self.readers[x]) and self.readers[x][-1] < last]
        done_early = [x for x in operands if self.readers[x][-1] < last]
        made_late = [x for x in operands if self.position[x] > first]
        held_up, kept, awaited = (sum([types[x].nbytes for x in values]) for values in (leaving, done_early, made_late))
        return max(held_up, min(kept, awaited)) > max(LITTLE_MEMORY, *[types[x].nbytes for x in results | operands])

    def commit(self, merged: Group) -> None:
        parts = {self.group[n] for n in merged.loops}
        merged.successors = {other for part in parts for other in part.successors} - parts
        merged.predecessors = {other for part in parts for other in part.predecessors} - parts
        for neighbours in [x.predecessors for x in merged.successors] + [x.successors for x in merged.predecessors]:
            neighbours -= parts
            neighbours.add(merged)
        for n in merged.loops:
            self.group[n] = merged

    def producers(self, n: int) -> list[int]:
        """The values that node `n` reads from eligible nodes, the latest first."""
        values = {value for value, _ in self.nodes[n].inputs if self.position.get(value) in self.signatures}
        return sorted(values, key=lambda value: (self.position[value], value), reverse=True)

    def chain(self, group: Group) -> tuple[Chain, tuple[Operand, ...], tuple[int, ...]]:
        """The group as a chain, with the chain's operands and results in the graph."""
        made = [value for n in group.loops for value in self.nodes[n].outputs]

        def key(n: int, place: int) -> tuple[Operand, tuple[int, ...]]:
            dims, loops = self.signatures[n].inputs[place], group.loops[n]
            return self.nodes[n].inputs[place], tuple(loops.index(loop) if loop in loops else WHOLE for loop in dims)

        outside = [key(n, p) for n in group.loops for p, x in enumerate(self.nodes[n].inputs) if x.value not in made]
        operands = {operand: number for number, operand in enumerate(dict.fromkeys(outside))}
        inner = {value: number for number, value in enumerate(made, len(operands))}
        members = tuple(
            ChainMember(
                self.nodes[n].op,
                tuple(
                    Operand(inner[value], view)
                    if value in inner
                    else Operand(operands[key(n, p)], View.whole(view.shape))
                    for p, (value, view) in enumerate(self.nodes[n].inputs)
                ),
                tuple(inner[value] for value in self.nodes[n].outputs),
                loops,
            )
            for n, loops in group.loops.items()
        )
        used_inside = Counter(value for n in group.loops for value, _ in self.nodes[n].inputs)
        results = tuple(value for value in made if not 0 < used_inside[value] == self.graph.uses[value])
        types = (
            *(self.graph.type_of(operand) for operand, _ in operands),
            *(self.graph.types[value] for value in made),
        )
        chain = Chain(types, len(operands), members, tuple(inner[value] for value in results), group.extents)
        return chain, tuple(operand for operand, _ in operands), results

    def finish(self, fuse: Callable[[Group], Node | list[Node] | None]) -> Graph:
        """The graph with a node for each group, in the old order as far as that is still topological."""
        waiting = {group: len(group.predecessors) for group in self.group}
        ready = sorted(max(group.loops) for group, count in waiting.items() if not count)
        nodes: list[Node] = []
        while ready:
            last = heapq.heappop(ready)
            group = self.group[last]
            fused = (fuse(group) if last in self.signatures else None) or self.nodes[last]
            nodes += [fused] if isinstance(fused, Node) else fused
            for successor in group.successors:
                waiting[successor] -= 1
                if not waiting[successor]:
                    heapq.heappush(ready, max(successor.loops))
        return self.graph if tuple(nodes) == self.nodes else replace(self.graph, nodes=tuple(nodes))


def _outermost(extents: Shape, shared: set[int]) -> int:
    """How many loops come before a long one that is not shared. Blocks of one inside that would be narrow strips."""
    return next((n for n, extent in enumerate(extents) if n not in shared and extent > SHORT_LOOP), len(extents))


def _has_detour(start: Group, end: Group) -> bool:
    """Whether a path leads from one to the other through a third, which would make a cycle of their union."""
    seen = start.successors - {end}
    queue = list(seen)
    for group in queue:
        if end in group.successors:
            return True
        queue += group.successors - seen
        seen |= group.successors
    return False
