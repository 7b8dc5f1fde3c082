"""Reading and writing files, each tile its own part."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distexec.files.dataset import Source
from distexec.files.stored import Layout, write_part
from distexec.files.zarr_stores import write_chunks
from distexec.graph import WHOLE, Arrays, ArrayType, Op, Region, Shape, Signature, Tile, Types, Work

_CALLS_TO_OPEN, _CALLS_A_RUN = 40, 10


def _runs(shape: Shape, whole: Shape) -> int:
    """The number of separate stretches of the file that a part of this shape has."""
    cut = [dim for dim in range(len(shape)) if shape[dim] < whole[dim]]
    return math.prod(shape[: max(cut, default=0)])


@dataclass(frozen=True)
class Read(Op):
    array: Source
    region: Region

    @property
    def path(self) -> str:
        return self.array.path

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(self.region.shape, self.array.dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        self.array.read(tuple(start for start, _ in self.region), outputs[0])

    def signature(self, inputs: Types) -> Signature:
        return Signature(self.region.shape, (), (tuple(range(len(self.region))),))

    def tile(self, inputs: Types, box: Region) -> Tile:
        region = Region((origin + start, origin + stop) for (origin, _), (start, stop) in zip(self.region, box))
        return Tile(replace(self, region=region), (), (box,))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("call", _CALLS_TO_OPEN + _runs(self.region.shape, self.array.shape)),)

    def traffic(self, inputs: Types, in_place: bool) -> int | None:
        return 3 * self.result_types(inputs)[0].nbytes

    @property
    def touches_files(self) -> bool:
        return True


@dataclass(frozen=True)
class Write(Op):
    """Its operands are the path, padded with zeros, and the array. Its result only says that it has run."""

    layout: Layout
    starts: tuple[int, ...]

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType((), np.dtype(bool)),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        write_part(inputs[0].tobytes().rstrip(b"\0"), self.layout, self.starts, inputs[1])
        outputs[0][...] = True

    def signature(self, inputs: Types) -> Signature:
        shape = inputs[1].shape
        return Signature(shape, ((WHOLE,), tuple(range(len(shape)))), ((),), (np.logical_and,))

    def tile(self, inputs: Types, box: Region) -> Tile:
        starts = tuple(origin + start for origin, (start, _) in zip(self.starts, box))
        return super().tile(inputs, box)._replace(op=replace(self, starts=starts))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("call", _CALLS_TO_OPEN + _CALLS_A_RUN * _runs(inputs[1].shape, self.layout.shape)),)

    def traffic(self, inputs: Types, in_place: bool) -> int | None:
        return 8 * inputs[1].nbytes  # the system makes fresh pages for it

    @property
    def can_raise(self) -> bool:
        return True

    @property
    def touches_files(self) -> bool:
        return True


@dataclass(frozen=True)
class WriteChunks(Write):
    """Into a Zarr store. It is cut only between chunks, since each is a file that one rank must write."""

    member: str
    chunks: Shape

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        write_chunks(os.fsdecode(inputs[0].tobytes().rstrip(b"\0")), self.member, self.starts, inputs[1])
        outputs[0][...] = True

    def signature(self, inputs: Types) -> Signature:
        counts = tuple(math.ceil(extent / chunk) for extent, chunk in zip(inputs[1].shape, self.chunks))
        return super().signature(inputs)._replace(extents=counts)

    def tile(self, inputs: Types, box: Region) -> Tile:
        spans = zip(box, self.chunks, inputs[1].shape)
        return super().tile(inputs, Region((low * chunk, min(high * chunk, end)) for (low, high), chunk, end in spans))
