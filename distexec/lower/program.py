"""What a rank is shipped."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import Array, Op, Shape, Source

SCALARS = 0
"""The storage that holds a segment's scalars, one in each slot."""
SLOT_BYTES = 32

EXCHANGE_TAG = 32767
"""The standard guarantees no higher one."""
TAGS = EXCHANGE_TAG - 1
"""For sends and receives, from 1 on. Tag 0 is for commands."""
_ORIGIN = 1 << 12
"""Any address but null."""


class Window(NamedTuple):
    """An array within a storage. Offset and strides are in bytes."""

    storage: int
    shape: Shape
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def within(self, storages: Mapping[int, Any]) -> Array:
        return np.ndarray(self.shape, self.dtype, storages[self.storage], self.offset, self.strides)

    @property
    def reach(self) -> tuple[int, int]:
        return reach(self.offset, self.shape, self.strides, self.dtype.itemsize)

    def overlaps(self, other: "Window") -> bool:
        """Exactly, since a tile and its halo interleave without meeting."""
        (low, high), (other_low, other_high) = self.reach, other.reach
        may_meet = self.storage == other.storage and low < other_high and other_low < high
        return may_meet and np.shares_memory(self._addresses(), other._addresses())

    def _addresses(self) -> Array:
        """An array that lies as this does, in a storage that does not exist. Never to be read."""
        interface = {"version": 3, "shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        return np.asarray(SimpleNamespace(__array_interface__=interface | {"data": (_ORIGIN + self.offset, True)}))


def reach(offset: int, shape: Shape, strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    """An array's first byte, and the one after its last."""
    low = high = offset
    for extent, stride in zip(shape, strides):
        if stride < 0:
            low += (extent - 1) * stride
        else:
            high += (extent - 1) * stride
    return low, high + itemsize


class Allocate(NamedTuple):
    storage: int
    nbytes: int
    result: tuple[Shape, np.dtype[Any]] | None = None
    """If it will be handed to the user, its type, so that it can be an array that owns its memory."""


class Borrow(NamedTuple):
    """In place of a copy: the storage is a run of another's memory, whose place some scalars decide."""

    storage: int
    lender: Window
    """Where it would lie if they were 0."""
    offsets: tuple[tuple[Window, int], ...]
    """Each scalar, and the bytes that it counts in."""


class Free(NamedTuple):
    """A send that is still under way keeps the memory until it is done, so this never waits."""

    storage: int


class Run(NamedTuple):
    op: Op
    inputs: tuple[Window, ...]
    outputs: tuple[Window, ...]
    source: Source
    in_place: bool = False
    """The first result is the first operand."""
    learns: tuple[str, float] | None = None
    """A kind of work whose rate is to be measured, and the amount."""
    task: int | None = None
    """Its number in the placement, unless it only moves data within the rank."""


class Send(NamedTuple):
    window: Window
    peer: int
    tag: int
    packed: bool
    """Copied first, because it is not contiguous, or so that its storage may be overwritten meanwhile."""


class Receive(NamedTuple):
    """Only posts the receive."""

    message: int
    window: Window
    peer: int
    tag: int
    packed: bool


class Wait(NamedTuple):
    message: int


class Convoy(NamedTuple):
    """Consecutive tasks that go through the cache together. A rank forms these itself, so none is shipped."""

    tasks: Sequence[Run]
    ends: Sequence[float]
    """The share of its time that is put down to each task and those before it."""
    heirs: Mapping[int, int]
    """The storages that take over the memory of one that an earlier of its tasks frees, with that one."""
    launch: Callable[[dict[int, Any]], int]
    """Takes the storages, and returns how many threads it used."""


Instruction = Allocate | Borrow | Free | Run | Send | Receive | Wait | Convoy


@dataclass(frozen=True)
class Program:
    instructions: tuple[Instruction, ...]
    bound: tuple[tuple[int, int, int], ...]
    """Each is a storage, and the input and the number of its shard that is that storage."""
    kept: tuple[tuple[int, int, Window], ...]
    """Each is a result, the number of its shard, and where that lies at the end."""
    peak_bytes: int
    """Of what it allocates."""
    peak_at: Source = Source()  # noqa: RUF009  (a tuple)
    """The line at which it holds the most."""

    @property
    def tasks(self) -> int:
        return sum(type(instruction) is Run for instruction in self.instructions)

    @property
    def sent_bytes(self) -> int:
        return sum(send.window.nbytes for send in self.instructions if type(send) is Send)
