"""Whether an operation is worth cutting for a rank's threads, and where.

This needs no profile. It depends on shapes, strides and the number of threads alone, so results do too.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import WHOLE, ArrayType, Op, Region, Shape, Signature, Types
from distexec.ops.blas import PREFIXES, SMALLEST_THREADED
from distexec.ops.call import Call
from distexec.ops.linalg import IN_SCIPY, Solve
from distexec.ops.product import Gemm, MatMul
from distexec.ops.rates import NOMINAL_RATES
from distexec.ops.update import CACHE_LINE, Update

SHORTEST_SHARE, _SHORTEST_SPARE_PART = 45e-6, 400e-6
"""Seconds: the work that pays for waking a thread, and for a further part that evens out the threads' speeds."""
_MOST_PARTS_A_THREAD = 8
_MOST_WASTE, _MOST_WASTE_FOR_SPARE_PARTS = 0.4, 0.02
"""Shares of the work that cutting may add."""
_BYTES_LOST_A_RUN = 512
"""Where a cut shortens the runs of memory, each end costs about as much as this many bytes."""
_ALIGNMENT = 16
_INTERLEAVED_BYTES = 384 << 10
"""Of a result that is written in several passes: so much, and its operands, stay in the second-level cache."""
_FREE_PARTIAL_BYTES = 1 << 20
_LARGEST_TINY, _BRIEF_FACTORISATIONS = 5, (np.linalg.inv, np.linalg.det, np.linalg.slogdet, np.linalg.cholesky)

Layout = tuple[Shape, tuple[int, ...], np.dtype[Any]]
"""An array's shape, strides and dtype."""
Key = tuple[Any, ...]


class Part(NamedTuple):
    op: Op | None
    """If it is not the whole's."""
    reads: tuple[tuple[int, Key], ...]
    """Which operand, and its index."""
    writes: tuple[tuple[Key, np.ufunc | None], ...]
    """Each result's index and, if an earlier part writes there too, what joins the two."""


class Cut(NamedTuple):
    parts: Sequence[Part] = ()
    threads: int = 1
    uses_blas: bool = False
    uses_scipy: bool = False
    is_large: bool = False
    """Whether it would pay to use more threads, though it may have no loop to cut."""
    suits_blas: bool = False
    """Whether it is one product so large that BLAS's own threads, which share its packed operands, do better."""
    apart: frozenset[tuple[int, int]] = frozenset()
    """Each operand and result of which some part does not read just the index that it writes."""


@lru_cache(maxsize=2048)
def cut_for_threads(op: Op, layouts: tuple[Layout, ...], arity: int, in_place: bool, threads: int) -> Cut:
    """`layouts` has those of the operands, then of the results."""
    types = tuple(ArrayType(shape, dtype) for shape, _, dtype in layouts[:arity])
    work = op.work(types)
    kinds = {kind for kind, _ in work}
    if op.touches_files or not kinds <= NOMINAL_RATES.keys():
        return Cut()
    traffic = op.traffic(types, in_place) or sum(map(_touched_bytes, layouts))
    seconds = traffic * NOMINAL_RATES["cache"] + sum(amount * NOMINAL_RATES[kind] for kind, amount in work)
    threads = 1 if _waits_for_blas(op, layouts[:arity]) else min(threads, int(seconds / SHORTEST_SHARE))
    whole = Cut((), 1, not kinds.isdisjoint(("product", "factor")), uses_scipy(op), threads > 1)
    if not op.parts and sum(amount for kind, amount in work if kind == "product") >= SMALLEST_THREADED:
        is_one = all(len(shape) <= 2 for shape, _, _ in layouts) or (type(op) is MatMul and not any(layouts[1][1][:-2]))
        whole = whole._replace(suits_blas=is_one and types[-1].dtype in PREFIXES and min(layouts[-1][0][-2:]) > 1)
    blocks = op.type.nbytes // _INTERLEAVED_BYTES if type(op) is Update and op.is_interleaved else 0
    if threads < 2 and blocks < 2:
        return whole
    signature, threads = op.signature(types), max(threads, 1)
    if blocks >= 2 * threads and signature.outputs[0][0] == 0 and signature.extents[0] >= 2 * threads:
        counts = [min(blocks, signature.extents[0]), *[1] * len(signature.extents[1:])]
    else:
        counts = _counts(signature, layouts, arity, seconds, threads)
    if math.prod(counts) == 1:
        return whole
    parts = list(_parts(op, types, signature, counts))
    places = {0, *op.overwritable}
    apart = {(n, m) for m in places for part in parts for n, key in part.reads if (key, None) != part.writes[m]}
    apart.update(itertools.product(range(arity), set(range(len(layouts) - arity)) - places))
    return whole._replace(parts=parts, threads=min(threads, len(parts)), apart=frozenset(apart))


def _waits_for_blas(op: Op, operands: Sequence[Layout]) -> bool:
    """OpenBLAS takes a lock for each matrix of a stack. On tiny ones, threads would be slower than one."""
    if type(op) is MatMul:
        is_locked = any(operands[1][1][:-2]) and min(operands[0][0][-2], operands[1][0][-1]) > 1
    else:
        is_locked = type(op) is Solve or (type(op) is Call and op.function in _BRIEF_FACTORISATIONS)
    return is_locked and all(max(shape[-2:]) <= _LARGEST_TINY for shape, _, _ in operands)


def uses_scipy(op: Op) -> bool:
    return isinstance(op, (Gemm, *IN_SCIPY)) or any(map(uses_scipy, op.parts))


def _distinct_bytes(layout: Layout) -> int:
    shape, strides, dtype = layout
    return math.prod(extent for extent, stride in zip(shape, strides) if stride) * dtype.itemsize


def _touched_bytes(layout: Layout) -> int:
    """Memory is read and written in whole lines of the cache."""
    shape, strides, dtype = layout
    nearest = min((abs(stride) for extent, stride in zip(shape, strides) if stride and extent > 1), default=0)
    return _distinct_bytes(layout) * max(1, min(nearest, CACHE_LINE) // dtype.itemsize)


def _counts(signature: Signature, layouts: Sequence[Layout], arity: int, seconds: float, threads: int) -> list[int]:
    """Into how many parts each loop is cut: a prime factor at a time, along the loop where that wastes least."""
    extents, results = signature.extents, list(zip(signature.outputs, layouts[arity:]))
    arrays = [*zip(signature.inputs, layouts), *results]
    joins = signature.combine or (None,) * len(results)
    loops = [n for n in range(len(extents)) if all(n in dims or join for (dims, _), join in zip(results, joins))]
    room = max(_FREE_PARTIAL_BYTES, sum(map(_distinct_bytes, layouts)) / 8)

    def waste(counts: Sequence[int]) -> float:
        """As a share of the work: what is read again, joined, or touched in shorter runs, and uneven parts."""
        partial = sum(_distinct_bytes(layout) * (_repeats(counts, dims) - 1) for dims, layout in results)
        if partial > room:
            return math.inf
        nbytes = 4.0 * partial
        for dims, layout in arrays:
            shape, strides, _ = layout
            moving = [(loop, n * abs(stride)) for loop, n, stride in zip(dims, shape, strides) if stride]
            ends = sum((counts[loop] - 1) / span for loop, span in moving if loop != WHOLE)
            repeats = _repeats(counts, [loop for loop, _ in moving])
            nbytes += _distinct_bytes(layout) * (repeats - 1 + ends * _BYTES_LOST_A_RUN)
        uneven = math.prod(math.ceil(extent / count) * count / extent for extent, count in zip(extents, counts))
        again = sum(rounds * (count - 1) / extent for rounds, count, extent in zip(signature.overlaps, counts, extents))
        return nbytes * NOMINAL_RATES["cache"] / seconds + again + uneven - 1

    def finer(counts: list[int], factor: int, most_waste: float) -> list[int]:
        options = [[*counts[:n], min(counts[n] * factor, extents[n]), *counts[n + 1 :]] for n in loops]
        options = [option for option in options if option != counts and waste(option) <= most_waste]
        return min(options, key=lambda option: (1 + waste(option)) / math.prod(option), default=counts)

    counts = [1] * len(extents)
    for factor in _prime_factors(threads):
        counts = finer(counts, factor, _MOST_WASTE * math.prod(counts) * (factor - 1))
    most_waste = waste(counts) + _MOST_WASTE_FOR_SPARE_PARTS
    while 2 * math.prod(counts) <= min(_MOST_PARTS_A_THREAD * threads, seconds / _SHORTEST_SPARE_PART):
        counts, before = finer(counts, 2, most_waste), counts
        if counts == before:
            break
    return counts


def _repeats(counts: Sequence[int], followed: Sequence[int]) -> int:
    """How many parts share each element of an array that follows these loops."""
    return math.prod(count for loop, count in enumerate(counts) if loop not in followed)


def _prime_factors(number: int) -> list[int]:
    """The largest first."""
    factor = next((n for n in range(2, number + 1) if number % n == 0), None)
    return [] if factor is None else [*_prime_factors(number // factor), factor]


def _spans(extent: int, count: int) -> list[tuple[int, int]]:
    unit = _ALIGNMENT if extent >= 16 * _ALIGNMENT * count else 1
    return list(itertools.pairwise([*(extent * n // count // unit * unit for n in range(count)), extent]))


def _parts(op: Op, types: Types, signature: Signature, counts: Sequence[int]) -> Iterator[Part]:
    for spans in itertools.product(*map(_spans, signature.extents, counts)):
        tile = op.tile(types, Region(spans))
        begun = {loop for loop, (start, _) in enumerate(spans) if start}
        joins = (None if begun <= set(dims) else signature.combine[n] for n, dims in enumerate(signature.outputs))
        yield Part(
            None if tile.op is op else tile.op,
            tuple((n, region.key) for n, region in enumerate(tile.reads) if region is not None),
            tuple(zip((region.key for region in tile.writes), joins)),
        )
