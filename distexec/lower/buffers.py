"""Memory on one rank. This is where mutation comes back: a result takes over an operand's storage when that is safe.

A buffer spans regions of a value that overlap much. So a halo arrives beside the tile that needs it, and a gathered
result is computed in the array that the user gets. Rows and the columns that cross them have a buffer each.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from distexec.graph import Alias, ArrayType, Op, Region, View, dense_strides
from distexec.lower.program import Window


@dataclass(eq=False)
class Storage:
    number: int
    nbytes: int
    buffers: list[Buffer] = field(default_factory=list)
    allocation: int | None = None
    """The instruction that allocates it, unless it comes from an earlier segment or from the user."""
    is_spare: bool = True
    """Whether a result may overwrite it after its last use."""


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


def try_to_alias(op: Op, inputs: tuple[Place, ...], result: Place, turn: int) -> bool:
    """Give a task's first result the memory of its first operand, if the operation and everyone else allow it."""
    (old, read), (new, written) = inputs[0], result
    storage, region = old.storage, read.footprint()
    if storage is None or not storage.number or new.storage is not None or read != View.box(region):
        return False
    ends_here = all(other.last_use <= turn and not other.is_kept and not other.is_lent for other in storage.buffers)
    is_ours = ends_here and storage.is_spare and old.nbytes == storage.nbytes
    if op.alias is Alias.SAME_BYTES:
        fits = region.is_dense_in(old.box) and new.box == written.footprint()
        # What outlives the segment must have its memory to itself.
        if not fits or (new.is_kept and not (is_ours and new.nbytes == storage.nbytes)):
            return False
        new.move_into(storage, old.window(read).offset)
        return True
    if not is_ours or read != written or old.type != new.type or not old.box.covers(new.box):
        return False
    if any(other.storage is storage and other is not old for other, _ in inputs[1:]):
        return False
    if new.is_kept and new.box != old.box:
        return False
    new.box = old.box
    new.move_into(storage, old.offset)
    return True
