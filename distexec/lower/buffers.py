"""Memory on one rank. This is where mutation comes back: a result takes over an operand's storage when that is safe.

A buffer spans regions of a value that overlap much. So a halo arrives beside the tile that needs it, and a gathered
result is computed in the array that the user gets. Rows and the columns that cross them have a buffer each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from distexec.graph import Alias, ArrayType, Op, Region, View, dense_strides
from distexec.lower.program import SCALARS, Window


@dataclass(eq=False)
class Storage:
    number: int
    nbytes: int
    buffers: list[Buffer] = field(default_factory=list)
    allocation: int | None = None
    """The instruction that allocates it, unless it comes from an earlier segment or from the user."""
    spare_from: float = 0
    """The first turn at which a result may overwrite it, after its last use."""
    is_borrowed: bool = False


@dataclass(eq=False)
class Buffer:
    type: ArrayType
    """Of the whole value."""
    box: Region
    last_use: int = -1
    is_kept: bool = False
    is_lent: bool = False
    """A send reads it directly, for as long as the receiver takes."""
    storage: Storage | None = None
    offset: int = 0
    within: Place | None = None
    """Its place in a concatenation, where it is made."""

    @property
    def nbytes(self) -> int:
        return self.box.size * self.type.dtype.itemsize

    def move_into(self, storage: Storage, offset: int = 0) -> None:
        self.storage, self.offset = storage, offset
        storage.buffers.append(self)

    def window(self, view: View) -> Window:
        assert self.storage is not None
        first, strides = _place_in(self.box, view, self.type.dtype.itemsize)
        return Window(self.storage.number, view.shape, self.type.dtype, self.offset + first, strides)


@lru_cache(maxsize=4096)
def _place_in(box: Region, view: View, itemsize: int) -> tuple[int, tuple[int, ...]]:
    """A view's offset and strides, in bytes."""
    strides = dense_strides(box.shape)
    first = sum((start - origin) * stride for start, (origin, _), stride in zip(view.starts, box, strides))
    return first * itemsize, tuple([stride * itemsize for stride in view.strides(strides)])


class Place(NamedTuple):
    """An operand or a result on the rank."""

    buffer: Buffer
    view: View
    """Of the whole value."""

    @property
    def layout(self) -> tuple[int, tuple[int, ...]]:
        """Its offset in the buffer and its strides, in elements."""
        return _place_in(self.buffer.box, self.view, 1)


def share_memory(op: Op, inputs: Sequence[Place], outputs: Sequence[Place], turn: int, is_on_cpu: bool) -> set[Buffer]:
    """Give a task's results their operands' memory, where the operation and everyone else allow it. Returns those."""
    if op.alias is Alias.SAME_BYTES:
        return {outputs[0].buffer} if _try_to_view(inputs[0], outputs[0], turn) else set()
    if op.alias is Alias.OVERWRITES:
        return {outputs[0].buffer} if _try_to_overwrite(inputs[0], outputs[0], inputs, turn) else set()
    shared: set[Buffer] = set()
    for place, operands in op.overwritable.items() if is_on_cpu else ():
        for old in (inputs[n] for n in sorted(operands)):
            is_in_step = all(n in operands and x == old for n, x in enumerate(inputs) if x.buffer is old.buffer)
            is_free = all(buffer.storage is not old.buffer.storage for buffer in shared)
            if is_in_step and is_free and _try_to_overwrite(old, outputs[place], inputs, turn):
                shared.add(outputs[place].buffer)
    return shared


def may_borrow(part: Place, result: Place) -> bool:
    """Whether the result, which is a copy of that part, could lie in its memory for as long as it is needed."""
    lender, new = part.buffer, result.buffer
    if lender.storage is None or lender.storage.is_borrowed or new.storage or new.is_kept or new.is_lent:
        return False
    stays = lender.is_kept or lender.storage.spare_from == math.inf or lender.last_use > new.last_use
    return stays and result.view.size == new.box.size and part.layout[1] == result.layout[1]


def _could_take(old: Place, new: Buffer) -> bool:
    storage = old.buffer.storage
    is_own = storage is not None and storage.number != SCALARS and not storage.is_borrowed
    return is_own and new.storage is None and old.view == View.box(old.view.footprint())


def _is_done_with(old: Buffer, turn: int) -> bool:
    storage = old.storage
    assert storage is not None
    ends_here = all(other.last_use <= turn and not other.is_kept and not other.is_lent for other in storage.buffers)
    return ends_here and turn >= storage.spare_from and old.nbytes == storage.nbytes


def _try_to_view(operand: Place, result: Place, turn: int) -> bool:
    (old, read), (new, written) = operand, result
    if not _could_take(operand, new) or not read.footprint().is_dense_in(old.box) or new.box != written.footprint():
        return False
    # What outlives the segment must have its memory to itself.
    if old.storage is None or (new.is_kept and not (_is_done_with(old, turn) and new.nbytes == old.nbytes)):
        return False
    new.move_into(old.storage, old.window(read).offset)
    return True


def _try_to_overwrite(operand: Place, result: Place, inputs: Sequence[Place], turn: int) -> bool:
    (old, read), (new, written) = operand, result
    if old.storage is None or not _could_take(operand, new) or not _is_done_with(old, turn):
        return False
    if read != written or old.type != new.type or not old.box.covers(new.box) or (new.is_kept and new.box != old.box):
        return False
    if any(other.storage is old.storage and other is not old for other, _ in inputs):
        return False
    new.box = old.box
    new.move_into(old.storage, old.offset)
    return True
