"""The mechanism of tiling: a node and a split give tasks, each of which writes regions of the node's values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import Load
from distexec.graph import Alias, Array, ArrayType, Graph, Node, Op, Operand, Region, Shape, Source, Types, View, Work
from distexec.graph.region import coalesced, disjoint_hulls
from distexec.ops.reduction import Reduce

_NEARLY_ALL = 7 / 8


class Split(NamedTuple):
    """Part `n` does `loop` from `bounds[n]` to `bounds[n + 1]`, on `ranks[n]` or, if that is `None`, anywhere."""

    loop: int
    bounds: tuple[int, ...]
    ranks: tuple[int | None, ...]


class Task(NamedTuple):
    op: Op
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    needs: tuple[tuple[int, Region], ...]
    """The regions of values that must be on its rank. Reads that overlap, as a stencil's do, make one region."""
    load: Load
    rank: int | None
    source: Source
    is_cuttable: bool


class Piece(NamedTuple):
    """A buffer on a rank that spans `box` of a value, and holds its `valid` regions."""

    rank: int
    box: Region
    valid: tuple[Region, ...]

    @staticmethod
    def on_host(shape: Shape) -> Piece:
        """The whole value, on the rank that runs the user's program."""
        return Piece(0, Region.whole(shape), (Region.whole(shape),))


class Holding(NamedTuple):
    """An input of a segment: where it lies, and what may become of it."""

    pieces: tuple[Piece, ...]
    is_kept: bool = False
    """Later segments may read it, so copies of it stay where they arrive."""
    is_spare: bool = False
    """Its memory may be overwritten."""


@dataclass(frozen=True)
class Boundary:
    """A segment's ties to the rest of the program. Inputs with no holding are scalars, which every rank has."""

    inputs: Mapping[int, Holding]
    deliveries: Sequence[tuple[int, int, Region]]
    """Each is an output, a rank, and the region that must end up there."""


@dataclass
class TaskGraph:
    graph: Graph
    types: list[ArrayType]
    """The graph's, and those of partial results."""
    tasks: list[Task] = field(default_factory=list)

    @staticmethod
    def of(graph: Graph) -> TaskGraph:
        return TaskGraph(graph, list(graph.types))

    def cut(
        self, node: Node, split: Split | None, in_place: bool = False
    ) -> tuple[list[Task], list[Node], list[ArrayType]]:
        """The node's tasks, the nodes that join their partial results, and the types of those new values."""
        types = tuple(ArrayType(view.shape, self.types[value].dtype) for value, view in node.inputs)
        views = tuple(view for _, view in node.inputs)
        # Numbering the operands' values from 0 lets every round of a loop share one cache entry.
        values = list(dict.fromkeys(value for value, _ in node.inputs))
        bases = tuple((values.index(value), self.types[value].shape) for value, _ in node.inputs)
        spans = [None] if split is None else [(split.loop, *span) for span in zip(split.bounds, split.bounds[1:])]
        partial: dict[int, int] = {}
        joins: list[Node] = []
        new_types: list[ArrayType] = []
        if split is not None:
            signature = _signature(node.op, types)
            for n, (value, dims) in enumerate(zip(node.outputs, signature.outputs)):
                if split.loop not in dims:
                    combine, (shape, dtype) = signature.combine[n], self.types[value]
                    assert combine is not None
                    partial[value] = len(self.types) + len(new_types)
                    new_types.append(ArrayType((len(spans), *shape), dtype))
                    stack = Operand(partial[value], View.whole(new_types[-1].shape))
                    joins.append(Node(Reduce(combine, (0,)), (stack,), (value,), node.source))
        tasks, is_cuttable = [], max(loop_extents(node.op, types), default=1) > 1
        for n, span in enumerate(spans):
            op, reads, writes, needs, work, traffic = _tile(node.op, types, views, bases, span, in_place)
            outputs = tuple(
                Operand(partial[value], _layer(n, region)) if value in partial else Operand(value, View.box(region))
                for value, region in zip(node.outputs, writes)
            )
            inputs = tuple(Operand(values[number], view) for number, view in reads)
            named = tuple((values[number], region) for number, region in needs)
            tasks.append(
                Task(
                    op, inputs, outputs, named, Load(work, traffic), split and split.ranks[n], node.source, is_cuttable
                )
            )
        return tasks, joins, new_types

    def evaluate(self, inputs: Sequence[Array]) -> dict[int, Array]:
        """Every value as the tasks make it, for checking against the graph."""
        values = {**self.graph.constants, **dict(zip(self.graph.inputs, inputs, strict=True))}
        with np.errstate(all="ignore"):
            for task in self.tasks:
                values.update((value, np.empty(*self.types[value])) for value, _ in task.outputs if value not in values)
                reads, writes = (
                    [view.apply(values[value]) for value, view in xs] for xs in (task.inputs, task.outputs)
                )
                task.op.run(reads, writes)
        return values


def _layer(n: int, region: Region) -> View:
    return View.box(Region(((n, n + 1), *region))).rearranged(region.shape, range(-1, len(region)))


_signature = lru_cache(maxsize=4096)(lambda op, types: op.signature(types))


def loop_extents(op: Op, types: Types) -> Shape:
    return _signature(op, types).extents  # type: ignore[no-any-return]


class _Tile(NamedTuple):
    op: Op
    reads: list[tuple[int, View]]
    writes: tuple[Region, ...]
    needs: list[tuple[int, Region]]
    work: Sequence[Work]
    traffic: int


@lru_cache(maxsize=16384)
def _tile(
    op: Op,
    types: Types,
    views: tuple[View, ...],
    bases: tuple[tuple[int, Shape], ...],
    span: tuple[int, int, int] | None,
    in_place: bool,
) -> _Tile:
    parts: Iterable[Region | None] = [Region.whole(type.shape) for type in types]
    writes = tuple(Region.whole(type.shape) for type in op.result_types(types)) if span is None else ()
    if span is not None:
        op, parts, writes = op.tile(types, Region.whole(loop_extents(op, types)).along(*span))
    kept = [
        (base, view.part(part), type.dtype)
        for base, view, type, part in zip(bases, views, types, parts)
        if part is not None
    ]
    types = tuple(ArrayType(view.shape, dtype) for _, view, dtype in kept)
    needs, read_bytes = [], 0
    for (number, shape), dtype in {base: dtype for base, _, dtype in kept}.items():
        own = [view for base, view, _ in kept if base[0] == number]
        regions = coalesced(disjoint_hulls(_widened(view.footprint(), shape) for view in own))
        needs += [(number, region) for region in regions]
        read_bytes += min(sum(r.size for r in regions), sum(view.distinct_size for view in own)) * dtype.itemsize
    traffic = op.traffic(types, in_place and op.alias is Alias.OVERWRITES)
    if traffic is None:
        is_free = op.alias is Alias.SAME_BYTES and views[0] == View.whole(bases[0][1])
        traffic = 0 if is_free else read_bytes + sum(type.nbytes for type in op.result_types(types))
    return _Tile(op, [(number, view) for (number, _), view, _ in kept], writes, needs, op.work(types), traffic)


def _widened(region: Region, shape: Shape) -> Region:
    """Rows that are nearly whole travel whole, which makes them one run of memory."""
    for dim in range(len(shape) - 1, 0, -1):
        if region.shape[dim] < _NEARLY_ALL * shape[dim]:
            break
        region = region.along(dim, 0, shape[dim])
    return region
