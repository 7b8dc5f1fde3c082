"""A chain of nests that runs as compiled C or, with no compiler, as NumPy in blocks."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np

from distexec.graph import WHOLE, Arrays, Op, Shape, Types, Work
from distexec.kernels.blocked import Blocked, Chain, block_shape
from distexec.kernels.c_source import LARGE_STRIDE, NO_MEMORY, OTHER_STRIDES, Strides, c_source, stride_classes
from distexec.kernels.compiler import compiler
from distexec.kernels.library import as_pointers
from distexec.kernels.nest import Nest

SMALLEST_COMPILED = 30_000
"""Elements times terms. For less, compiling could never pay."""
_C_BLOCK_BYTES, _NUMPY_BLOCK_BYTES = 32 << 10, 512 << 10
"""Typical sizes of a core's first-level and second-level caches, not read from the machine."""


class Strided(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...


class Compiled(Op):
    """An operation that runs as C once that is ready."""

    @property
    @abstractmethod
    def source(self) -> str: ...


@dataclass(frozen=True, eq=False)
class Kernel(Blocked, Compiled):
    strides: Strides
    """What the arrays' strides are expected to be. Others work too, but are compiled for when they are met."""
    compiled: bool

    @staticmethod
    def of(chain: Chain, strides: Strides) -> Kernel:
        """The same object for the same kernel, however many rounds of a loop ask for it."""
        size = sum(member.inputs[0].view.size * (len(_nest(member.op).terms) + 1) for member in chain.members)
        return _intern(chain, strides, size >= SMALLEST_COMPILED)

    @cached_property
    def source(self) -> str:
        return _source(self.chain, self.strides)

    def source_for(self, arrays: Sequence[Strided]) -> str:
        """Its own, unless that would refuse these operands and results."""
        found = tuple(stride_classes([n // x.dtype.itemsize for n in x.strides], x.shape) for x in arrays)
        dims = (dim for x, *strides in zip(arrays, self.strides, found) for dim in zip(x.shape, *strides))
        fits = all(extent == 1 or abs(expected) >= LARGE_STRIDE or expected == own for extent, expected, own in dims)
        return self.source if fits else _source(self.chain, found)

    def can_replace(self, other: Kernel) -> bool:
        """Whether that one's work could be one of this one's tiles."""
        if not (self.compiled and self.is_pointwise and other.is_pointwise):
            return False
        (own,), (theirs,) = self.chain.members, other.chain.members
        if own.op != theirs.op or [x.value for x in own.inputs] != [x.value for x in theirs.inputs]:
            return False
        for value, (a, b) in enumerate(zip(self.chain.types, other.chain.types)):
            dims = zip(a.shape, b.shape, self.chain.follows[value], self.strides[value], other.strides[value])
            if (a.dtype, len(a.shape)) != (b.dtype, len(b.shape)) or not all(_covers(*dim) for dim in dims):
                return False
        return True

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        function = compiler().function(self.source) if self.compiled else None
        if function is not None:
            arrays = as_pointers([*inputs, *outputs])
            status = function(arrays)
            if status == OTHER_STRIDES:
                function = compiler().function(self.source_for([*inputs, *outputs]))
                status = function(arrays) if function else status
            if status == NO_MEMORY:
                raise MemoryError("no memory for a kernel's scratch arrays")
            if status == 0:
                return
        super().run(inputs, outputs)

    def work(self, inputs: Types) -> Sequence[Work]:
        work = super().work(inputs)
        if not self.compiled:
            return work
        return [Work(kind.removeprefix("numpy "), 1 if kind == "call" else amount) for kind, amount in work]

    @property
    def is_pointwise(self) -> bool:
        """Whether it reads each element only to write the same one, so that its result may be an operand."""
        return len(self.chain.members) == 1 and _nest(self.chain.members[0].op).reduction is None


def _covers(extent: int, other_extent: int, loop: int, stride: int, other_stride: int) -> bool:
    is_alike = other_extent == 1 or stride == other_stride or min(abs(stride), abs(other_stride)) >= LARGE_STRIDE
    return is_alike and (other_extent == extent or (loop != WHOLE and other_extent < extent))


def _nest(op: Op) -> Nest:
    assert isinstance(op, Nest)
    return op


@lru_cache(maxsize=4096)
def _intern(chain: Chain, strides: Strides, compiled: bool) -> Kernel:
    # NumPy makes every term an array, over the whole nest.
    temporaries = [
        (member.inputs[0].view.size * 8 * (2 + len(_nest(member.op).terms)), set(range(len(chain.extents))))
        for member in chain.members
    ]
    return Kernel(chain, block_shape(chain, temporaries, _NUMPY_BLOCK_BYTES * 4), strides, compiled)


@lru_cache(maxsize=4096)
def _source(chain: Chain, strides: Strides) -> str:
    if len(chain.members) == 1:
        return c_source(chain, strides, chain.extents)
    given = dict(zip([*range(chain.arity), *chain.results], strides))
    streamed = []
    for value, dims in chain.follows.items():
        shape, dtype = chain.types[value]
        varying = [dim for dim in range(len(shape)) if value not in given or given[value][dim]]
        loops = {dims[dim] for dim in varying} - {WHOLE}
        streamed.append((math.prod(shape[dim] for dim in varying) * dtype.itemsize, loops))
    return c_source(chain, strides, block_shape(chain, streamed, _C_BLOCK_BYTES))


def kernels_in(ops: Iterable[Op]) -> Iterator[Compiled]:
    """Those to be compiled."""
    queue = list(ops)
    for op in queue:
        if isinstance(op, Compiled) and (not isinstance(op, Kernel) or op.compiled):
            yield op
        if not isinstance(op, Kernel):
            queue += op.parts
