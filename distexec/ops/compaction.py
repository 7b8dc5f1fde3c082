"""Selecting by a mask. The counts of its blocks tell every tile where its elements go."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from distexec.graph import WHOLE, Alias, Array, Arrays, ArrayType, Op, Region, Signature, Tile, Types, Work

_INTP = np.dtype(np.intp)


def _rows(type: ArrayType, start: int, stop: int) -> Region:
    return Region.whole(type.shape).along(0, start, min(stop, type.shape[0]))


def _by_rows(type: ArrayType) -> tuple[int, ...]:
    return (0, *[WHOLE] * (len(type.shape) - 1))


@dataclass(frozen=True)
class CountBlocks(Op):
    block: int

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType((math.ceil(inputs[0].size / self.block),), _INTP),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (mask,), block = inputs, self.block
        outputs[0][...] = [np.count_nonzero(mask[start : start + block]) for start in range(0, len(mask), block)]

    def signature(self, inputs: Types) -> Signature:
        return Signature(self.result_types(inputs)[0].shape, ((0,),), ((0,),))

    def tile(self, inputs: Types, box: Region) -> Tile:
        return Tile(self, (_rows(inputs[0], *(n * self.block for n in box[0])),), (box,))


class Census(NamedTuple):
    block: int
    """Elements of the mask."""
    starts: tuple[int, ...]
    """How many it selects before each block, and in all."""

    @property
    def total(self) -> int:
        return self.starts[-1]

    def places(self, mask: Array) -> Iterator[tuple[int, Array, int]]:
        """For each block that selects any: where it begins, the places in it, and how many were selected before."""
        for n, (start, stop) in enumerate(itertools.pairwise(self.starts)):
            if start < stop:
                yield n * self.block, mask[n * self.block : (n + 1) * self.block].nonzero()[0], start

    def part(self, first: int, stop: int, origin: int) -> "Census":
        """Of these blocks, counted from `origin`."""
        return Census(self.block, tuple(start - origin for start in self.starts[first : stop + 1]))


@dataclass(frozen=True)
class Compact(Op):
    """The rows of the second operand that the first selects or, without one, their numbers.

    A tile reads whole blocks, so its census may begin before its first row and end after its last.
    """

    census: Census
    length: int
    first_number: int = 0

    def result_types(self, inputs: Types) -> Types:
        (_, *row), dtype = inputs[1] if inputs[1:] else ArrayType((0,), _INTP)
        return (ArrayType((self.length, *row), dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        for begin, places, start in self.census.places(inputs[0]):
            places = places[max(-start, 0) : self.length - start]
            into = outputs[0][max(start, 0) :][: len(places)]
            if inputs[1:]:
                inputs[1][begin : begin + self.census.block].take(places, 0, into, "clip")  # "raise" would buffer
            else:
                np.add(places, self.first_number + begin, out=into)

    def signature(self, inputs: Types) -> Signature:
        return Signature((self.length,), tuple(map(_by_rows, inputs)), (_by_rows(inputs[-1]),))

    def tile(self, inputs: Types, box: Region) -> Tile:
        ((low, high),), (block, starts) = box, self.census
        first, stop = bisect_right(starts, low) - 1, bisect_left(starts, high)
        op = Compact(self.census.part(first, stop, low), high - low, self.first_number + first * block)
        reads = tuple(_rows(type, first * block, stop * block) for type in inputs)
        return Tile(op, reads, (_rows(self.result_types(inputs)[0], low, high),))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sequential", inputs[0].size / 4 + self.length / 2),)


@dataclass(frozen=True)
class Expand(Op):
    """The first operand, with the rows that the second selects replaced by those of the third."""

    census: Census
    lead: int = 0
    """How many rows before the first operand's the mask begins, which is at the start of a block."""

    def result_types(self, inputs: Types) -> Types:
        return inputs[:1]

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        if outputs[0] is not inputs[0]:
            outputs[0][...] = inputs[0]
        for begin, places, start in self.census.places(inputs[1]) if inputs[1:] else ():
            skipped = places.searchsorted(self.lead - begin)
            outputs[0][places[skipped:] + (begin - self.lead)] = inputs[2][start + skipped : start + len(places)]

    def signature(self, inputs: Types) -> Signature:
        return Signature(inputs[0].shape[:1], tuple(map(_by_rows, inputs)), (_by_rows(inputs[0]),))

    def tile(self, inputs: Types, box: Region) -> Tile:
        ((low, high),), (block, starts), rows = box, self.census, _rows(inputs[0], *box[0])
        first, stop = (low + self.lead) // block, math.ceil((high + self.lead) / block)
        if not inputs[1:] or starts[first] == starts[stop]:
            return Tile(self, (rows, None, None)[: len(inputs)], (rows,))
        op = replace(self, census=self.census.part(first, stop, starts[first]), lead=(low + self.lead) % block)
        mask, values = _rows(inputs[1], first * block, high + self.lead), _rows(inputs[2], starts[first], starts[stop])
        return Tile(op, (rows, mask, values), (rows,))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sequential", sum(type.shape[0] for type in inputs[1:]) / 2),)

    def traffic(self, inputs: Types, in_place: bool) -> int | None:
        return 2 * sum(type.nbytes for type in inputs[1:]) if in_place else None

    @property
    def alias(self) -> Alias:
        return Alias.OVERWRITES
