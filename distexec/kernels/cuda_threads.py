"""Sharing a pass among a GPU's threads, so that neighbouring threads touch neighbouring memory."""

import math
from typing import NamedTuple

from distexec.kernels.cuda_passes import Element, MemoryPass

THREADS = 256
"""In a block."""
_BLOCKS_TO_FILL = 1024
"""About as many as the largest GPUs run at once."""
_WARP = 32
_ROUNDS_A_THREAD = 8
"""A rule of thumb: with fewer terms for each thread, joining the threads' sums would outweigh making them."""
_LONGEST_RUNNING_SUM = 256
"""Where NumPy would sum pairwise, no thread adds more numbers than this in a row."""
_MOST_PARTS = 65535


class MergedLoop(NamedTuple):
    axis: int
    """The innermost of the pass's axes that it runs through."""
    extent: int


class Threads(NamedTuple):
    """Loops are listed from the outermost. An output's element has `lanes` threads in each of `parts` blocks."""

    parallel: list[MergedLoop]
    reduced: list[MergedLoop]
    lanes: int = 1
    parts: int = 1
    along: bool = False
    """Whether neighbouring threads share an element of the outputs."""

    @property
    def size(self) -> int:
        return math.prod(loop.extent for loop in self.parallel)

    @property
    def rounds(self) -> int:
        return math.prod(loop.extent for loop in self.reduced)


def share(pass_: MemoryPass) -> Threads:
    reads = [term for term in pass_.terms if isinstance(term, Element)]
    writes = [output.element for output in pass_.outputs]
    reduced = pass_.reduction.axes if pass_.reduction else ()
    rounds = math.prod(pass_.extents[axis] for axis in reduced)

    def stride_cost(axis: int) -> tuple[float, float]:
        """Of threads side by side along it: the memory that they touch, and for ties, how far apart it lies."""
        steps = [(abs(x.strides[axis]), weight) for xs, weight in ((reads, 1), (writes, 1 / rounds)) for x in xs]
        return sum(min(max(step, 1), _WARP) * w for step, w in steps), sum(step * w for step, w in steps)

    def loops(axes: list[int]) -> list[MergedLoop]:
        merged: list[MergedLoop] = []
        for axis in sorted(axes, key=stride_cost):
            inner, extent = merged[-1] if merged else (axis, 0)
            if extent and all(x.strides[axis] == x.strides[inner] * extent for x in reads + writes):
                merged[-1] = MergedLoop(inner, extent * pass_.extents[axis])
            else:
                merged.append(MergedLoop(axis, pass_.extents[axis]))
        return merged[::-1]

    axes = [axis for axis, extent in enumerate(pass_.extents) if extent > 1]
    threads = Threads(loops([a for a in axes if a not in reduced]), loops([a for a in axes if a in reduced]))
    if not threads.reduced:
        return threads
    size, nearest = threads.size, threads.reduced[-1].axis
    along = size == 1 or (rounds >= _WARP and stride_cost(nearest) <= stride_cost(threads.parallel[-1].axis))
    lanes = _power_of_two(rounds // _ROUNDS_A_THREAD)
    if not along:
        side_by_side = THREADS if size >= THREADS * _BLOCKS_TO_FILL else min(_power_of_two(2 * size - 1), _WARP)
        lanes = min(lanes, THREADS // side_by_side)
    blocks, serial = math.ceil(size * lanes / THREADS), rounds // lanes
    parts = min(_BLOCKS_TO_FILL // blocks, serial // _ROUNDS_A_THREAD) if serial > 4 * _ROUNDS_A_THREAD else 1
    if along:
        parts = max(parts, math.ceil(serial / _LONGEST_RUNNING_SUM))
    return threads._replace(lanes=lanes, parts=min(max(parts, 1), _MOST_PARTS), along=along)


def _power_of_two(most: int) -> int:
    return min(1 << max(most, 1).bit_length() - 1, THREADS)
