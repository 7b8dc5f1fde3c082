"""A chain of operations that share some loops, run on one block of those at a time, so that it stays in cache."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import WHOLE, Array, Arrays, ArrayType, Op, Operand, Shape, Signature, Types, View, Work
from distexec.kernels.nest import Nest


class ChainMember(NamedTuple):
    op: Op
    inputs: tuple[Operand, ...]
    outputs: tuple[int, ...]
    loops: tuple[int, ...]
    """For each shared loop, which of the operation's own loops it is."""


@dataclass(frozen=True)
class Chain:
    """A small graph. Its first `arity` values are its operands, which members read whole.

    Along a shared loop, each member reads exactly what another wrote. So the chain holds for any extents of
    those loops, although its types state the extents that it was traced with.
    """

    types: Types
    arity: int
    members: tuple[ChainMember, ...]
    results: tuple[int, ...]
    extents: Shape

    def input_types(self, member: ChainMember) -> Types:
        return tuple(ArrayType(view.shape, self.types[value].dtype) for value, view in member.inputs)

    def _followed(self, member: ChainMember) -> Signature:
        """The member's signature, in terms of the shared loops."""
        own = member.op.signature(self.input_types(member))

        def translate(arrays: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, ...], ...]:
            return tuple(tuple(member.loops.index(n) if n in member.loops else WHOLE for n in dims) for dims in arrays)

        return Signature(self.extents, translate(own.inputs), translate(own.outputs), own.combine)

    @cached_property
    def signatures(self) -> list[Signature]:
        return [self._followed(member) for member in self.members]

    @cached_property
    def follows(self) -> dict[int, tuple[int, ...]]:
        """For each value, the shared loop of each dimension."""
        follows: dict[int, tuple[int, ...]] = {}
        for member, signature in zip(self.members, self.signatures):
            follows.update((v, dims) for (v, _), dims in zip(member.inputs, signature.inputs) if v < self.arity)
            follows.update(zip(member.outputs, signature.outputs))
        return follows

    @cached_property
    def accumulated(self) -> dict[int, np.ufunc]:
        """The results to which several blocks contribute, and how those are combined."""
        return {
            value: combine
            for member, signature in zip(self.members, self.signatures)
            for value, dims, combine in zip(member.outputs, signature.outputs, signature.combine)
            if combine is not None and not set(dims) >= set(range(len(self.extents)))
        }

    @cached_property
    def overwritable(self) -> dict[int, set[int]]:
        """As for an operation: a result may lie over an operand whose block is done with once its own is written."""
        found = {}
        for place, result in enumerate(self.results):
            turn, writer = next((n, member) for n, member in enumerate(self.members) if result in member.outputs)
            needed = {value for member in self.members[turn + 1 :] for value, _ in member.inputs}
            in_step = writer.op.overwritable.get(writer.outputs.index(result), ())
            if not (isinstance(writer.op, Nest) and writer.op.reduction is None):
                needed |= {value for n, (value, _) in enumerate(writer.inputs) if n not in in_step}
            layout = self.types[result], self.follows[result]
            alike = {value for value in range(self.arity) if (self.types[value], self.follows[value]) == layout}
            if alike - needed and set(self.follows[result]) >= set(range(len(self.extents))):
                found[place] = alike - needed
        return found

    @cached_property
    def _extent_places(self) -> list[tuple[int, int]]:
        places = {loop: (v, dim) for v in range(self.arity) for dim, loop in enumerate(self.follows[v])}
        return [places[loop] for loop in range(len(self.extents))]

    def extents_of(self, inputs: Types | Arrays) -> Shape:
        return tuple([inputs[value].shape[dim] for value, dim in self._extent_places])

    def type_at(self, value: int, extents: Shape) -> ArrayType:
        return ArrayType(_narrow(self.types[value].shape, self.follows[value], extents), self.types[value].dtype)

    def members_at(self, extents: Shape) -> list[ChainMember]:
        return [
            member._replace(
                inputs=tuple(
                    Operand(value, View.of(_narrow(view.shape, dims, extents), view.dims))
                    for (value, view), dims in zip(member.inputs, signature.inputs)
                )
            )
            for member, signature in zip(self.members, self.signatures)
        ]


def _narrow(shape: Shape, dims: tuple[int, ...], extents: Shape) -> Shape:
    return tuple(extent if loop == WHOLE else extents[loop] for extent, loop in zip(shape, dims))


@dataclass(frozen=True, eq=False)
class Blocked(Op):
    chain: Chain
    block: Shape

    def result_types(self, inputs: Types) -> Types:
        extents = self.chain.extents_of(inputs)
        return tuple(self.chain.type_at(value, extents) for value in self.chain.results)

    def signature(self, inputs: Types) -> Signature:
        chain = self.chain
        reads, writes = (tuple(map(chain.follows.__getitem__, vs)) for vs in (range(chain.arity), chain.results))
        return Signature(chain.extents_of(inputs), reads, writes, tuple(map(chain.accumulated.get, chain.results)))

    def work(self, inputs: Types) -> Sequence[Work]:
        total: Counter[str] = Counter()
        for member in self.chain.members_at(self.chain.extents_of(inputs)):
            for kind, amount in member.op.work(self.chain.input_types(member)):
                total[kind] += amount  # type: ignore[assignment]
        return [Work(*item) for item in total.items()]

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        chain = self.chain
        extents = chain.extents_of(inputs)
        arrays = {**dict(enumerate(inputs)), **dict(zip(chain.results, outputs))}
        if all(extent <= block for extent, block in zip(extents, self.block)):
            self._run_block(extents, arrays, {})
            return
        totals = {value: np.empty(arrays[value].shape, _wide(arrays[value].dtype)) for value in chain.accumulated}
        streamed = [(value, array, chain.follows[value]) for value, array in arrays.items() if value not in totals]
        scratch: dict[Shape, dict[int, Array]] = {}
        for starts in itertools.product(*(range(0, extent, block) for extent, block in zip(extents, self.block))):
            sizes = tuple([min(block, extent - start) for start, block, extent in zip(starts, self.block, extents)])
            spans = [*(slice(start, start + size) for start, size in zip(starts, sizes)), slice(None)]  # WHOLE is -1
            values = {value: _cut(array, dims, spans) for value, array, dims in streamed}
            self._run_block(sizes, values, scratch.setdefault(sizes, {}))
            for value, total in totals.items():
                dims = chain.follows[value]
                part = _cut(total, dims, spans)
                if any(start for loop, start in enumerate(starts) if loop not in dims):
                    chain.accumulated[value](part, values[value], out=part)
                else:
                    part[...] = values[value]
        for value, total in totals.items():
            arrays[value][...] = total

    def _run_block(self, sizes: Shape, values: dict[int, Array], scratch: dict[int, Array]) -> None:
        for op, reads, writes in _steps(self, sizes):
            for value, type in writes:
                if value not in values:
                    if value not in scratch:
                        scratch[value] = np.empty(*type)
                    values[value] = scratch[value]
            operands = [values[value] if view is None else view.apply(values[value]) for value, view in reads]
            op.run(operands, [values[value] for value, _ in writes])

    @property
    def parts(self) -> Sequence[Op]:
        return [member.op for member in self.chain.members]

    @property
    def overwritable(self) -> Mapping[int, Set[int]]:
        return self.chain.overwritable

    @property
    def name(self) -> str:
        return f"{type(self).__name__.lower()}{{{'; '.join(op.name for op in self.parts)}}}"


@lru_cache(maxsize=4096)
def _steps(op: Blocked, sizes: Shape) -> list[tuple[Op, list[tuple[int, View | None]], list[tuple[int, ArrayType]]]]:
    """The members for one shape of block. A view that shows all of its value is left out."""
    chain = op.chain
    return [
        (
            member.op,
            [(v, None if view == View.whole(chain.type_at(v, sizes).shape) else view) for v, view in member.inputs],
            [(value, chain.type_at(value, sizes)) for value in member.outputs],
        )
        for member in chain.members_at(sizes)
    ]


def _cut(array: Array, dims: tuple[int, ...], spans: list[slice]) -> Array:
    return array[tuple(map(spans.__getitem__, dims))] if dims else array


def _wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Thousands of blocks are summed one after another, which single precision would not bear."""
    return np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype


def block_shape(chain: Chain, streamed: Sequence[tuple[int, set[int]]], target: int) -> Shape:
    """The largest block, cut from the outermost loop inwards, whose arrays hold about `target` bytes.

    Each of `streamed` is an array's bytes, and the shared loops along which it varies.
    """
    block = list(chain.extents)

    def footprint(loop: int) -> float:
        shares = [size / extent for size, extent in zip(block, chain.extents)]
        return sum(nbytes * math.prod(shares[n] for n in loops) for nbytes, loops in streamed if loop in loops)

    for loop in range(len(block)):
        while block[loop] > 1 and footprint(loop) > target:
            block[loop] = 1 << (block[loop] - 1).bit_length() - 1
    return tuple(block)
