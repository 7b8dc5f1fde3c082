"""A node apart from the numbers of its values, so that all rounds of a loop share what is worked out about it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import Load
from distexec.graph import FIXED, WHOLE, Access, Alias, ArrayType, Node, Op, Region, Signature, Types, View
from distexec.graph.region import disjoint_hulls
from distexec.ops.picking import Picking
from distexec.tile.boxes import Boxes, Ints, boxes_of, regions_of, sizes
from distexec.tile.keyed import Keyed

_name = lru_cache(maxsize=64)(str)
"""Of a dtype. NumPy works it out anew each time."""


class OneTile(NamedTuple):
    op: Op
    reads: list[tuple[int, View]]
    """Each is the number of a base, and a view of it."""
    writes: tuple[View, ...]
    load: Load


def values_read(node: Node) -> tuple[int, ...]:
    """Those that its operation's bases stand for."""
    return tuple(dict.fromkeys([value for value, _ in node.inputs]))


@dataclass(frozen=True, eq=False)
class Operation(Keyed):
    op: Op
    bases: Types
    """Of the distinct values that it reads."""
    operands: tuple[tuple[int, View], ...]
    """Each is the number of a base, and a view of it."""
    in_place: bool

    @staticmethod
    def of(node: Node, types: Sequence[ArrayType], in_place: bool = False) -> Operation:
        numbers = {value: number for number, value in enumerate(values_read(node))}
        operands = tuple([(numbers[value], view) for value, view in node.inputs])
        return _interned(node.op, tuple([types[value] for value in numbers]), operands, in_place)

    @cached_property
    def inputs(self) -> Types:
        return tuple([ArrayType(view.shape, self.bases[base].dtype) for base, view in self.operands])

    @cached_property
    def results(self) -> Types:
        return self.op.result_types(self.inputs)

    @cached_property
    def signature(self) -> Signature:
        return self.op.signature(self.inputs)

    @cached_property
    def all_loops(self) -> Region:
        return Region.whole(self.signature.extents)

    @cached_property
    def cuttable(self) -> list[int]:
        return [loop for loop, extent in enumerate(self.signature.extents) if extent > 1]

    @cached_property
    def accesses(self) -> Sequence[Access] | None:
        return self.op.accesses(self.inputs)

    @cached_property
    def picking(self) -> Picking | None:
        return Picking.of(self.op, self.inputs)

    @cached_property
    def _label(self) -> str:
        """The amount of work tells apart kernels whose names list the same operations."""
        shapes = " ".join(dict.fromkeys(map(repr, self.inputs or self.results)))
        return f"{self.op.name} {shapes} {sum(amount for _, amount in self.op.work(self.inputs)):.3g}"

    @lru_cache(maxsize=16384)  # noqa: B019  (operations are interned, and so kept, anyway)
    def tile(self, box: Region) -> OneTile:
        """The part that does this box of the loops."""
        op, reads, writes = self.op, list(self.operands), tuple(Region.whole(type.shape) for type in self.results)
        if box != self.all_loops:
            op, parts, writes = op.tile(self.inputs, box)
            reads = [(base, view.part(part)) for (base, view), part in zip(reads, parts) if part is not None]
        types = tuple(ArrayType(view.shape, self.bases[base].dtype) for base, view in reads)
        results, traffic = op.result_types(types), op.traffic(types, self.in_place and op.alias is Alias.OVERWRITES)
        if traffic is None:
            is_free = op.alias is Alias.SAME_BYTES and self.operands[0][1] == View.whole(self.bases[0].shape)
            traffic = 0 if is_free else self._bytes_read(reads) + sum(type.nbytes for type in results)
        dtype = _name(max(types + results, key=lambda type: type.nbytes).dtype)
        return OneTile(op, reads, tuple(map(View.box, writes)), Load(op.work(types), traffic, dtype, self._label))

    def _bytes_read(self, reads: Iterable[tuple[int, View]]) -> int:
        """Reads that overlap, as a stencil's do, count once."""
        by_base: dict[int, dict[Region, int]] = {}
        for base, view in reads:
            by_base.setdefault(base, {})[view.footprint()] = view.distinct_size
        return sum(
            min(sum(own.values()), sum(hull.size for hull in disjoint_hulls(own))) * self.bases[base].dtype.itemsize
            for base, own in by_base.items()
        )

    def reads(self, boxes: Boxes) -> list[list[tuple[Ints, Boxes]]]:
        """By base, and for each operand that views it: which of these tiles read it, and their footprints."""
        found: list[list[tuple[Ints, Boxes]]] = [[] for _ in self.bases]
        if self.accesses is None:
            tiles = [self.tile(box) for box in regions_of(boxes)]
            for base, type in enumerate(self.bases):
                own = [(row, view) for row, tile in enumerate(tiles) for read, view in tile.reads if read == base]
                regions = boxes_of((view.footprint() for _, view in own), len(type.shape))
                found[base].append((np.array([row for row, _ in own], np.int64), regions))
            return found
        within = {view: _preimages(view, boxes) for view in {access.within for access in self.accesses}}
        for (base, view), access in dict.fromkeys(zip(self.operands, self.accesses)):
            rows, parts = within[access.within]
            found[base].append((rows, footprints(view, parts, access.axes)))
        return found

    def writes(self, boxes: Boxes, place: int) -> Boxes:
        """The regions of one of its results that these tiles write."""
        shape, extents = self.results[place].shape, self.signature.extents
        written = boxes_of([Region.whole(shape)], len(shape)).repeat(len(boxes), 0)
        for dim, loop in enumerate(self.signature.outputs[place]):
            if loop != WHOLE:  # a round of a loop may make several elements
                written[:, dim] = boxes[:, loop] * (shape[dim] // extents[loop])
        return written

    def tiles_for(self, wanted: Boxes, place: int) -> Boxes:
        """The least tiles that write these regions of one of its results."""
        shape, extents = self.results[place].shape, self.signature.extents
        boxes = boxes_of([self.all_loops], len(extents)).repeat(len(wanted), 0)
        for dim, loop in enumerate(self.signature.outputs[place]):
            if loop != WHOLE:
                each = shape[dim] // extents[loop]
                boxes[:, loop] = (wanted[:, dim] + (0, each - 1)) // each
        return boxes


_interned = lru_cache(maxsize=4096)(Operation)


def _preimages(view: View | None, boxes: Boxes) -> tuple[Ints, Boxes]:
    """`View.preimage`, for the boxes that have one."""
    if view is None:
        return np.arange(len(boxes)), boxes
    parts, exists = boxes_of([Region.whole(view.shape)], len(view.shape)).repeat(len(boxes), 0), True
    for (axis, step, start), (low, high) in zip(view.dims, boxes.transpose(1, 2, 0)):
        if axis == FIXED:
            exists = exists & (low <= start) & (start < high)
            continue
        first, last = (low, high - 1) if step > 0 else (high - 1, low)
        np.maximum(parts[:, axis, 0], -((start - first) // step), out=parts[:, axis, 0])
        np.minimum(parts[:, axis, 1], (last - start) // step + 1, out=parts[:, axis, 1])
    (rows,) = (exists & (sizes(parts) > 0)).nonzero()
    return rows, parts[rows]


def footprints(view: View, boxes: Boxes, axes: Sequence[int]) -> Boxes:
    """`View.footprint`, for the parts of a view whose dimensions follow these axes of the boxes."""
    found = boxes_of([view.footprint()], len(view.axes)).repeat(len(boxes), 0)
    for dim, (axis, step, start) in enumerate(view.dims):
        if axis != FIXED and axes[axis] != WHOLE:
            ends = start + step * (boxes[:, axes[axis]] - (0, 1))
            found[:, dim] = (ends if step > 0 else ends[:, ::-1]) + (0, 1)
    return found
