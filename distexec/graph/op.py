"""What an operation has to say about itself. The tiler, the scheduler and the executor know nothing else of it."""

from __future__ import annotations

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distexec.graph.region import Region, Shape
from distexec.graph.view import View

Array = NDArray[Any]
Arrays = Sequence[Array]


class ArrayType(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


Types = tuple[ArrayType, ...]

WHOLE = -1
"""In a signature: every tile has all of this dimension."""


class Signature(NamedTuple):
    """Which loop each dimension of each operand and result follows: `ik,kj->ij`, in numbers.

    The operation may be cut along any loop. If a result lacks that loop, each tile makes a partial result,
    and the result's entry in `combine` joins them.
    """

    extents: Shape
    inputs: tuple[tuple[int, ...], ...]
    outputs: tuple[tuple[int, ...], ...]
    combine: tuple[np.ufunc | None, ...] = ()
    overlaps: Shape = ()
    """By loop: how many rounds each cut adds, if tiles compute on their halos too."""


class Access(NamedTuple):
    """Which part of an operand any tile reads."""

    axes: tuple[int, ...]
    """For each of its dimensions: the loop that it follows or, if there is a view, that one's axis; or `WHOLE`."""
    within: View | None = None
    """The rounds of the loops that read it, if not all do."""


class Tile(NamedTuple):
    """A part of an operation: `op` on these regions of the operands, less those that are `None`."""

    op: Op
    reads: tuple[Region | None, ...]
    writes: tuple[Region, ...]


class Work(NamedTuple):
    """An amount of one kind of computation. The profile knows what a unit of each kind takes."""

    kind: str
    amount: float


class Alias(enum.Enum):
    """How an operation's first result may share memory with its first operand."""

    NONE = enum.auto()
    OVERWRITES = enum.auto()
    """It is quicker if handed the operand itself as its result."""
    SAME_BYTES = enum.auto()
    """It need not run if the two share their memory."""


class Op(ABC):
    """A pure function on arrays, none of them empty. Subclasses are frozen dataclasses: equal operations merge."""

    @abstractmethod
    def result_types(self, inputs: Types) -> Types: ...

    @abstractmethod
    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        """Fill `outputs`. Any of the arrays may be strided."""

    def make(self, inputs: Arrays) -> Arrays | None:
        """The results, if `run` would only copy them from a library that makes its own."""
        return None

    def work(self, inputs: Types) -> Sequence[Work]:
        """The computation, beyond reading the operands and writing the results."""
        return ()

    def traffic(self, inputs: Types, in_place: bool) -> int | None:
        """The bytes that it reads and writes, if that is not simply all its operands and results."""
        return None

    def signature(self, inputs: Types) -> Signature:
        """By default there are no loops, so an operation works before it splits."""
        reads, writes = (tuple((WHOLE,) * len(t.shape) for t in ts) for ts in (inputs, self.result_types(inputs)))
        return Signature((), reads, writes)

    def tile(self, inputs: Types, box: Region) -> Tile:
        """The part that does `box` of the loops. Override it where a signature cannot say which regions that needs."""
        signature = self.signature(inputs)

        def regions(loops: tuple[tuple[int, ...], ...], types: Types) -> tuple[Region, ...]:
            return tuple(
                Region((0, extent) if loop == WHOLE else box[loop] for loop, extent in zip(dims, t.shape))
                for dims, t in zip(loops, types)
            )

        return Tile(self, regions(signature.inputs, inputs), regions(signature.outputs, self.result_types(inputs)))

    def accesses(self, inputs: Types) -> Sequence[Access] | None:
        """What `tile` reads, in a form that serves a thousand tiles at once. With none, each tile is asked."""
        return list(map(Access, self.signature(inputs).inputs)) if self.follows_signature or not inputs else None

    @property
    def follows_signature(self) -> bool:
        return type(self).tile is Op.tile

    @property
    def parts(self) -> Sequence[Op]:
        """The operations that it is made of."""
        return ()

    @property
    def alias(self) -> Alias:
        return Alias.NONE

    @property
    def overwritable(self) -> Mapping[int, Set[int]]:
        """By result: the operands whose memory it could take on a CPU, without spoiling what is yet to be read."""
        return {}

    @property
    def can_raise(self) -> bool:
        """Whether some values make it fail. Then it runs even if nothing uses its result."""
        return False

    @property
    def touches_files(self) -> bool:
        """Then it is no pure function, and is never run just to be timed."""
        return False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()
