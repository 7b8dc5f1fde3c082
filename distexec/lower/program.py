"""What a rank is shipped."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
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


class Allocate(NamedTuple):
    storage: int
    nbytes: int
    result: tuple[Shape, np.dtype[Any]] | None = None
    """If it will be handed to the user, its type, so that it can be an array that owns its memory."""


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


Instruction = Allocate | Free | Run | Send | Receive | Wait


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
