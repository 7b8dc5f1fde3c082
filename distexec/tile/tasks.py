"""The mechanism of tiling: a node and a split give tasks, each of which writes regions of the node's values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import Load
from distexec.graph import (
    WHOLE,
    Alias,
    Array,
    ArrayType,
    Graph,
    Node,
    Op,
    Operand,
    Region,
    Shape,
    Signature,
    Source,
    Types,
    View,
)
from distexec.graph.region import coalesced, disjoint_hulls

_NEARLY_ALL = 7 / 8


class Split(NamedTuple):
    """Part `n` does `loop` from `bounds[n]` to `bounds[n + 1]`, on `ranks[n]`."""

    loop: int
    bounds: tuple[int, ...]
    ranks: tuple[int, ...]

    @staticmethod
    def whole(*ranks: int) -> Split:
        """One task, on whichever of these ranks the scheduler chooses."""
        return Split(WHOLE, (), ranks)


class TileTask(NamedTuple):
    op: Op
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    needs: tuple[tuple[int, Region], ...]
    """The regions of values that must be on its rank. Reads that overlap, as a stencil's do, make one region."""
    load: Load
    ranks: tuple[int, ...]
    """Those that may run it."""
    source: Source
    is_cuttable: bool

    def renamed(self, reads: Mapping[int, int], writes: Mapping[int, int]) -> TileTask:
        return self._replace(
            inputs=tuple(Operand(reads.get(value, value), view) for value, view in self.inputs),
            outputs=tuple(Operand(writes.get(value, value), view) for value, view in self.outputs),
            needs=tuple((reads.get(value, value), region) for value, region in self.needs),
        )


class Shard(NamedTuple):
    """A buffer on a rank that spans `box` of a value, and holds its `valid` regions."""

    rank: int
    box: Region
    valid: tuple[Region, ...]

    @staticmethod
    def on_host(shape: Shape) -> Shard:
        """The whole value, on the rank that runs the user's program."""
        return Shard(0, Region.whole(shape), (Region.whole(shape),))


class Holding(NamedTuple):
    """An input of a segment: where it lies, and what may become of it."""

    pieces: tuple[Shard, ...]
    is_kept: bool = False
    """Later segments may read it, so copies of it stay where they arrive."""
    is_spare: bool = False
    """Its memory may be overwritten."""
    reader: Op | None = None
    """Makes any region of it, from a file."""


@dataclass(frozen=True)
class Boundary:
    """A segment's ties to the rest of the program. Inputs with no holding are scalars, which every rank has."""

    inputs: Mapping[int, Holding]
    deliveries: Sequence[tuple[int, int, Region]]
    """Each is an output, a rank, and the region that must end up there."""

    @property
    def is_scattered(self) -> bool:
        return any(piece.rank for holding in self.inputs.values() for piece in holding.pieces)

    @property
    def reaches_beyond_rank_0(self) -> bool:
        return self.is_scattered or any(rank for _, rank, _ in self.deliveries)


class Cut(NamedTuple):
    tasks: list[TileTask]
    partial: tuple[int, ...]
    """The places, among the node's results, of those to which each task only contributes."""


@dataclass
class TiledGraph:
    graph: Graph
    types: list[ArrayType]
    """The graph's, and those of partial results and other temporaries."""
    tasks: list[TileTask] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    """The decisions that gave the tasks, in the order in which they were taken."""

    @staticmethod
    def of(graph: Graph) -> TiledGraph:
        return TiledGraph(graph, list(graph.types))

    def input_types(self, node: Node | TileTask) -> Types:
        return tuple([ArrayType(view.shape, self.types[value].dtype) for value, view in node.inputs])

    def value_like(self, value: int) -> int:
        self.types.append(self.types[value])
        return len(self.types) - 1

    def cut(self, node: Node, split: Split, in_place: bool = False) -> Cut:
        if split.loop == WHOLE:
            return Cut(self._tasks(node, [(None, split.ranks)], in_place), ())
        signature = signature_of(node.op, self.input_types(node))
        whole = Region.whole(signature.extents)
        spans = zip(split.bounds, split.bounds[1:], split.ranks)
        tasks = self._tasks(node, [(whole.along(split.loop, a, b), (rank,)) for a, b, rank in spans], in_place)
        return Cut(tasks, tuple(n for n, dims in enumerate(signature.outputs) if split.loop not in dims))

    def task_for(self, node: Node, value: int, region: Region, rank: int) -> TileTask:
        """The least part of a node that makes this region of one of its results."""
        signature = signature_of(node.op, self.input_types(node))
        box = Region.whole(signature.extents)
        loops = signature.outputs[node.outputs.index(value)]
        for loop, (start, stop), length in zip(loops, region, self.types[value].shape):
            if loop != WHOLE:
                rounds = signature.extents[loop]  # fewer than the length, if each makes several elements
                box = box.along(loop, start * rounds // length, -(-stop * rounds // length))
        return self._tasks(node, [(box or None, (rank,))], False)[0]

    def _tasks(
        self, node: Node, parts: Iterable[tuple[Region | None, tuple[int, ...]]], in_place: bool
    ) -> list[TileTask]:
        types, views = self.input_types(node), tuple(view for _, view in node.inputs)
        # Numbering the operands' values from 0 lets every round of a loop share one cache entry.
        values = list(dict.fromkeys(value for value, _ in node.inputs))
        bases = tuple((values.index(value), self.types[value].shape) for value, _ in node.inputs)
        tasks, is_cuttable = [], max(signature_of(node.op, types).extents, default=1) > 1
        for box, ranks in parts:
            op, reads, writes, needs, load = _tile(node.op, types, views, bases, box, in_place)
            inputs = tuple([Operand(values[number], view) for number, view in reads])
            named = tuple([(values[number], region) for number, region in needs])
            outputs = tuple(map(Operand, node.outputs, writes))
            tasks.append(TileTask(op, inputs, outputs, named, load, ranks, node.source, is_cuttable))
        return tasks

    def evaluate(self, inputs: Sequence[Array], order: Iterable[int]) -> dict[int, Array]:
        """Every value as far as the tasks make it, for checking against the graph."""
        values = {**self.graph.constants, **dict(zip(self.graph.inputs, inputs, strict=True))}
        with np.errstate(all="ignore"):
            for task in map(self.tasks.__getitem__, order):
                values.update((value, np.empty(*self.types[value])) for value, _ in task.outputs if value not in values)
                reads, writes = (
                    [view.apply(values[value]) for value, view in xs] for xs in (task.inputs, task.outputs)
                )
                task.op.run(reads, writes)
        return values


@lru_cache(maxsize=4096)
def signature_of(op: Op, types: Types) -> Signature:
    return op.signature(types)


@lru_cache(maxsize=4096)
def _label(op: Op, types: Types) -> str:
    """The amount of work tells apart kernels whose names list the same operations."""
    shapes = " ".join(dict.fromkeys(map(repr, types or op.result_types(types))))
    return f"{op.name} {shapes} {sum(amount for _, amount in op.work(types)):.3g}"


_name = lru_cache(maxsize=64)(str)
"""Of a dtype. NumPy works it out anew each time."""


class _Tile(NamedTuple):
    op: Op
    reads: list[tuple[int, View]]
    writes: tuple[View, ...]
    needs: list[tuple[int, Region]]
    load: Load


@lru_cache(maxsize=16384)
def _tile(
    op: Op,
    types: Types,
    views: tuple[View, ...],
    bases: tuple[tuple[int, Shape], ...],
    box: Region | None,
    in_place: bool,
) -> _Tile:
    label = _label(op, types)
    parts: Iterable[Region | None] = [Region.whole(type.shape) for type in types]
    writes = tuple(Region.whole(type.shape) for type in op.result_types(types)) if box is None else ()
    if box is not None:
        op, parts, writes = op.tile(types, box)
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
    results, traffic = op.result_types(types), op.traffic(types, in_place and op.alias is Alias.OVERWRITES)
    if traffic is None:
        is_free = op.alias is Alias.SAME_BYTES and views[0] == View.whole(bases[0][1])
        traffic = 0 if is_free else read_bytes + sum(type.nbytes for type in results)
    load = Load(op.work(types), traffic, _name(max(types + results, key=lambda type: type.nbytes).dtype), label)
    return _Tile(op, [(number, view) for (number, _), view, _ in kept], tuple(map(View.box, writes)), needs, load)


def _widened(region: Region, shape: Shape) -> Region:
    """Rows that are nearly whole travel whole, which makes them one run of memory."""
    for dim in range(len(shape) - 1, 0, -1):
        if region.shape[dim] < _NEARLY_ALL * shape[dim]:
            break
        region = region.along(dim, 0, shape[dim])
    return region
