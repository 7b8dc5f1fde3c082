"""Memory on one rank. This is where mutation comes back: a result takes over an operand's storage when that is safe.

A buffer spans all that its rank reads or writes around some region of a value. So a halo arrives beside the tile
that needs it, and a gathered result is computed in the array that the user gets.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from functools import lru_cache

from distexec.graph import Alias, ArrayType, Operand, Region, View, dense_strides
from distexec.graph.region import disjoint_hulls
from distexec.lower.program import Window
from distexec.tile.tasks import TileTask

_MOST_ROOM = 1.25
"""The factor by which an output's buffer may grow, to leave room for a halo."""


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
    valid: list[Region] = field(default_factory=list)
    last_use: int = -1
    is_kept: bool = False
    is_lent: bool = False
    """A send reads it directly, for as long as the receiver takes."""
    storage: Storage | None = None
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return self.box.size * self.type.dtype.itemsize

    def use(self, turn: int) -> None:
        self.last_use = max(self.last_use, turn)

    def write(self, region: Region, turn: int) -> None:
        self.valid.append(region)
        self.use(turn)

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


class Buffers:
    def __init__(self, types: list[ArrayType], touched: Iterable[tuple[int, Region]]) -> None:
        regions = defaultdict(list)
        for value, region in touched:
            regions[value].append(region)
        self.of = {
            value: [Buffer(types[value], box) for box in disjoint_hulls(found)] for value, found in regions.items()
        }
        self.storages: list[Storage] = []
        self._latest: dict[int, int] = {}

    def boxes(self, values: Iterable[int]) -> set[tuple[ArrayType, Region]]:
        return {(buffer.type, buffer.box) for value in values for buffer in self.of.get(value, ())}

    def leave_room(self, outputs: Iterable[int], boxes: Set[tuple[ArrayType, Region]]) -> None:
        """Grow each output's buffer to a slightly larger one of these boxes."""
        for value in outputs:
            for buffer in found if len(found := self.of.get(value, ())) == 1 else ():
                limit = _MOST_ROOM * buffer.box.size
                fits = (
                    box for type, box in boxes if type == buffer.type and box.covers(buffer.box) and box.size <= limit
                )
                buffer.box = max(fits, key=lambda box: (box.size, box), default=buffer.box)

    def around(self, value: int, region: Region) -> Buffer:
        """The search starts where it last ended, since a loop over rows asks for them in order."""
        buffers = self.of[value]
        if len(buffers) == 1:
            return buffers[0]
        start = self._latest.get(value, 0)
        self._latest[value] = n = next(n for n in range(start - len(buffers), start) if buffers[n].box.covers(region))
        self._latest[value] %= len(buffers)
        return buffers[n]

    def under(self, operand: Operand) -> Buffer:
        buffers = self.of[operand.value]
        return buffers[0] if len(buffers) == 1 else self.around(operand.value, operand.view.footprint())

    def new_storage(self, buffer: Buffer) -> Storage:
        self.storages.append(Storage(len(self.storages) + 1, buffer.nbytes))
        buffer.move_into(self.storages[-1])
        return self.storages[-1]

    def try_to_alias(self, task: TileTask, turn: int) -> bool:
        """Give the task's first result the memory of its first operand, if the operation and everyone else allow it."""
        if task.op.alias is Alias.NONE or task.inputs[0].value not in self.of:
            return False
        (_, read), (_, written) = task.inputs[0], task.outputs[0]
        old, new = self.under(task.inputs[0]), self.under(task.outputs[0])
        storage, region = old.storage, read.footprint()
        if storage is None or new.storage is not None or read != View.box(region):
            return False
        ends_here = all(other.last_use <= turn and not other.is_kept and not other.is_lent for other in storage.buffers)
        is_ours = ends_here and storage.is_spare and old.nbytes == storage.nbytes
        if task.op.alias is Alias.SAME_BYTES:
            fits = region.is_dense_in(old.box) and new.box == written.footprint()
            # What outlives the segment must have its memory to itself.
            if not fits or (new.is_kept and not (is_ours and new.nbytes == storage.nbytes)):
                return False
            new.move_into(storage, old.window(read).offset)
            return True
        others = (self.under(operand) for operand in task.inputs[1:] if operand.value in self.of)
        if not is_ours or read != written or old.type != new.type or not old.box.covers(new.box):
            return False
        if new.box != old.box and len(self.of[task.outputs[0].value]) > 1:
            return False  # grown, it would overlap its neighbours
        if any(other.storage is storage and other is not old for other in others) or (
            new.is_kept and new.box != old.box
        ):
            return False
        new.box = old.box
        new.move_into(storage, old.offset)
        return True
