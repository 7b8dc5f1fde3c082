"""Rearrangements that no view can express: reshaping, and slices whose offsets arrive at run time."""

import math
from dataclasses import dataclass, replace

from distexec.graph import (
    FIXED,
    WHOLE,
    Alias,
    Arrays,
    ArrayType,
    Op,
    Region,
    Shape,
    Signature,
    Tile,
    Types,
    View,
)


@dataclass(frozen=True)
class Reshape(Op):
    """In C order."""

    shape: Shape

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(self.shape, inputs[0].dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        if outputs[0].flags.c_contiguous:
            outputs[0].reshape(inputs[0].shape)[...] = inputs[0]
        else:
            outputs[0][...] = inputs[0].reshape(self.shape)

    def _seams(self, before: Shape) -> list[tuple[int, int, int]]:
        """Pairs of dimensions that have equally many elements outside them, and into how many parts both divide."""
        starts = {math.prod(before[:dim]): dim for dim, extent in enumerate(before) if extent > 1}
        pairs = ((starts.get(math.prod(self.shape[:dim])), dim) for dim, extent in enumerate(self.shape) if extent > 1)
        return [(old, new, math.gcd(before[old], self.shape[new])) for old, new in pairs if old is not None]

    def signature(self, inputs: Types) -> Signature:
        seams = self._seams(inputs[0].shape)
        reads, writes = [WHOLE] * len(inputs[0].shape), [WHOLE] * len(self.shape)
        for loop, (old, new, _) in enumerate(seams):
            reads[old] = writes[new] = loop
        return Signature(tuple(parts for *_, parts in seams), (tuple(reads),), (tuple(writes),))

    def tile(self, inputs: Types, box: Region) -> Tile:
        before = inputs[0].shape
        read, write = Region.whole(before), Region.whole(self.shape)
        for (old, new, parts), (start, stop) in zip(self._seams(before), box):
            read = read.along(old, start * before[old] // parts, stop * before[old] // parts)
            write = write.along(new, start * self.shape[new] // parts, stop * self.shape[new] // parts)
        return Tile(Reshape(write.shape), (read,), (write,))

    @property
    def alias(self) -> Alias:
        return Alias.SAME_BYTES


@dataclass(frozen=True)
class _Sliding(Op):
    """Works on `view` of its first operand. Its last operands are scalars: the view's starts in the `moving` dims."""

    view: View
    moving: tuple[int, ...]

    def window(self, inputs: Arrays) -> View:
        starts = list(self.view.starts)
        for dim, start in zip(self.moving, inputs[-len(self.moving) :]):
            starts[dim] = int(start)
        return self.view._replace(starts=tuple(starts))

    def _loops(self, base: Shape) -> tuple[Shape, tuple[int, ...], tuple[int, ...]]:
        """Extents, and the loops of the base and of the window: only what the window spans fully can be cut."""
        extents: list[int] = []
        outer, inner = [WHOLE] * len(base), [WHOLE] * len(self.view.shape)
        for dim, (axis, step, _) in enumerate(self.view.dims):
            spanned = axis != FIXED and step == 1 and self.view.shape[axis] == base[dim]
            if spanned and dim not in self.moving and self.view.axes.count(axis) == 1:
                outer[dim] = inner[axis] = len(extents)
                extents.append(base[dim])
        return tuple(extents), tuple(outer), tuple(inner)

    def tile(self, inputs: Types, box: Region) -> Tile:
        inner = self._loops(inputs[0].shape)[2]
        shape = tuple(extent if loop == WHOLE else box.shape[loop] for loop, extent in zip(inner, self.view.shape))
        return super().tile(inputs, box)._replace(op=replace(self, view=View.of(shape, self.view.dims)))


@dataclass(frozen=True)
class Fetch(_Sliding):
    """`base[t]`."""

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(self.view.shape, inputs[0].dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = self.window(inputs).apply(inputs[0])

    def signature(self, inputs: Types) -> Signature:
        extents, outer, inner = self._loops(inputs[0].shape)
        return Signature(extents, (outer, *[()] * len(self.moving)), (inner,))

    def traffic(self, inputs: Types, in_place: bool) -> int | None:
        return 2 * self.result_types(inputs)[0].nbytes


@dataclass(frozen=True)
class Store(_Sliding):
    """The base, after `base[t] = value`."""

    def result_types(self, inputs: Types) -> Types:
        return inputs[:1]

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        if outputs[0] is not inputs[0]:
            outputs[0][...] = inputs[0]
        self.window(inputs).apply(outputs[0])[...] = inputs[1]

    def signature(self, inputs: Types) -> Signature:
        extents, outer, inner = self._loops(inputs[0].shape)
        return Signature(extents, (outer, inner, *[()] * len(self.moving)), (outer,))

    def traffic(self, inputs: Types, in_place: bool) -> int | None:
        return 2 * inputs[1].nbytes if in_place else None

    @property
    def alias(self) -> Alias:
        return Alias.OVERWRITES
