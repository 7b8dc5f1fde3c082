"""An array put together from pieces: slice assignment, concatenation, rolling and padding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

from distexec.graph import (
    FIXED,
    WHOLE,
    Access,
    Alias,
    Arrays,
    ArrayType,
    Op,
    Region,
    Signature,
    Tile,
    Types,
    View,
    Work,
    dense_strides,
)

T = TypeVar("T")

CACHE_LINE = 64
_MOST_PIECES_TO_AVOID = 32
"""With more pieces than this, copying the whole base is simpler than copying around them."""


class Piece(NamedTuple):
    """`result[view] = operand`, or with an operation, `result[view] = op(*operands)` written straight into place."""

    view: View
    op: Op | None = None
    arity: int = 1


@dataclass(frozen=True)
class Update(Op):
    """The pieces, written in order over a copy of the first operand or, if there is no base, over nothing."""

    type: ArrayType
    pieces: tuple[Piece, ...]
    has_base: bool = True
    in_place: bool = True
    """Whether the result may be the base itself, which other operands may view."""

    def with_operands(self, operands: Sequence[T]) -> Iterator[tuple[Piece, Sequence[T]]]:
        first = int(self.has_base)
        for piece in self.pieces:
            yield piece, operands[first : first + piece.arity]
            first += piece.arity

    @cached_property
    def gaps(self) -> list[Region]:
        """Regions that hold every element that no piece writes."""
        solid = [piece.view.footprint() for piece in self.pieces if piece.view.is_solid]
        return Region.whole(self.type.shape).minus(solid if len(solid) <= _MOST_PIECES_TO_AVOID else ())

    def touched(self, piece: Piece) -> int:
        """How many elements lie in the lines of the cache that it writes to."""
        strides = piece.view.strides(dense_strides(self.type.shape))
        nearest = min((abs(stride) for stride in strides if stride), default=1)
        return piece.view.size * min(nearest, CACHE_LINE // self.type.dtype.itemsize)

    @cached_property
    def is_interleaved(self) -> bool:
        """Whether its pieces, as those along a short last axis, pass over the same memory again and again."""
        return sum(map(self.touched, self.pieces)) > 2 * self.type.size

    def result_types(self, inputs: Types) -> Types:
        return (self.type,)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (result,) = outputs
        if self.has_base and result is not inputs[0]:
            for gap in self.gaps:
                key = gap.key
                result[key] = inputs[0][key]
        for piece, operands in self.with_operands(inputs):
            if piece.op is None:
                piece.view.apply(result)[...] = operands[0]
            else:
                piece.op.run(operands, [piece.view.apply(result)])

    def _cuttable(self, inputs: Types) -> list[int]:
        """The dimensions along which every piece's operation can be cut."""
        dims = list(range(len(self.type.shape)))
        for piece, types in self.with_operands(inputs):
            if piece.op is not None:
                (loops,) = piece.op.signature(tuple(types)).outputs
                dims = [dim for dim in dims if piece.view.axes[dim] == FIXED or loops[piece.view.axes[dim]] != WHOLE]
        return dims

    def signature(self, inputs: Types) -> Signature:
        dims = self._cuttable(inputs)
        loops = tuple(dims.index(dim) if dim in dims else WHOLE for dim in range(len(self.type.shape)))
        return Signature(tuple(self.type.shape[dim] for dim in dims), (), (loops,))

    def tile(self, inputs: Types, box: Region) -> Tile:
        write = Region.whole(self.type.shape)
        for dim, span in zip(self._cuttable(inputs), box):
            write = write.along(dim, *span)
        pieces = []
        reads: list[Region | None] = [write] if self.has_base else []
        for piece, types in self.with_operands(inputs):
            part = piece.view.preimage(write)
            if part is None:
                reads += [None] * piece.arity
                continue
            pieces.append(piece._replace(view=piece.view.part(part).relative_to(write)))
            reads += [part] if piece.op is None else _needed_for(part, piece.op, tuple(types))
        op = replace(self, type=ArrayType(write.shape, self.type.dtype), pieces=tuple(pieces))
        return Tile(op, tuple(reads), (write,))

    def accesses(self, inputs: Types) -> Sequence[Access] | None:
        if not all(op.follows_signature for op in self.parts):
            return None
        dims = self._cuttable(inputs)
        found = [Access(self.signature(inputs).outputs[0])] * self.has_base
        for (view, op, _), types in self.with_operands(inputs):
            within = View.of(view.shape, (moves for dim, moves in enumerate(view.dims) if dim in dims))
            if op is None:
                found.append(Access(tuple(range(len(view.shape))), within))
                continue
            signature = op.signature(tuple(types))
            axes = {loop: axis for axis, loop in enumerate(signature.outputs[0]) if loop != WHOLE}
            found += [Access(tuple(axes.get(loop, WHOLE) for loop in loops), within) for loops in signature.inputs]
        return found

    def work(self, inputs: Types) -> Sequence[Work]:
        inner = (piece.op.work(tuple(types)) for piece, types in self.with_operands(inputs) if piece.op)
        return [Work("call", len(self.pieces)), *(work for works in inner for work in works)]

    def traffic(self, inputs: Types, in_place: bool) -> int | None:
        written = sum(piece.view.size for piece in self.pieces)
        return 2 * written * self.type.dtype.itemsize if in_place and 2 * written < self.type.size else None

    @property
    def parts(self) -> Sequence[Op]:
        return [piece.op for piece in self.pieces if piece.op]

    @property
    def alias(self) -> Alias:
        return Alias.OVERWRITES if self.has_base and self.in_place else Alias.NONE

    @property
    def name(self) -> str:
        inner = ", ".join(dict.fromkeys(op.name for op in self.parts))
        return ("update" if self.has_base else "concatenate") + (f"[{inner}]" if inner else "")


def _needed_for(part: Region, op: Op, inputs: Types) -> tuple[Region | None, ...]:
    """The regions of its operands that `op` reads to make `part` of its result."""
    signature = op.signature(inputs)
    box = Region.whole(signature.extents)
    for loop, span in zip(signature.outputs[0], part):
        if loop != WHOLE:
            box = box.along(loop, *span)
    return op.tile(inputs, box).reads
