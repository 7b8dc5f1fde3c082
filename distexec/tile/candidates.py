"""The splits that are worth pricing for an operation."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from distexec.graph import FIXED, WHOLE, Region, View
from distexec.tile.distribution import Distribution
from distexec.tile.operation import Operation
from distexec.tile.parts import Parts
from distexec.tile.split import Cut, Split, arranged
from distexec.tile.tiling import Tiling

_MOST_LOOPS, _MOST_WAVES = 4, 4096


def on_grids(
    operation: Operation, loops: Sequence[int], axes: int, shares: Mapping[int, float], hosts: Sequence[int]
) -> Iterator[Split]:
    """Each way to cut so many of these loops over the ranks that have `shares`."""
    extents = operation.signature.extents
    longest = loops if axes == 1 else sorted(sorted(loops, key=lambda loop: -extents[loop])[:_MOST_LOOPS])
    for chosen in itertools.combinations(longest, axes):
        ranks = arranged(list(shares), hosts, tuple(extents[loop] for loop in chosen))
        weights = np.array([shares[rank] for rank in ranks.ravel().tolist()]).reshape(ranks.shape)
        yield Split.over(chosen, extents, ranks, weights)


def following(operation: Operation, loops: Sequence[int], operand: int, distribution: Distribution) -> Split | None:
    """The split under which each rank works on what it has of an operand, if cutting these loops can do that."""
    signature, view = operation.signature, operation.operands[operand][1]
    if operation.accesses is not None and operation.accesses[operand].within is not None:
        return None
    axes = operation.accesses[operand].axes if operation.accesses else signature.inputs[operand]
    cuts, index = list[Cut](), list[int | slice]()
    for edges, (axis, step, start) in zip(distribution.edges, view.dims):
        loop = WHOLE if axis == FIXED else axes[axis]
        if len(edges) == 2 or axis == FIXED or (loop != WHOLE and loop not in loops):
            index.append(int(edges.searchsorted(start, "right")) - 1)
        elif loop == WHOLE or step < 0 or not _is_free(loop, view, axis, cuts, signature.extents):
            return None
        else:
            cuts.append(Cut(loop, tuple(np.clip(-((start - edges) // step), 0, view.shape[axis]).tolist())))
            index.append(slice(None))
    return Split(tuple(cuts), tuple(distribution.grid[tuple(index)].ravel().tolist())) if cuts else None


def _is_free(loop: int, view: View, axis: int, cuts: Sequence[Cut], extents: Sequence[int]) -> bool:
    return extents[loop] == view.shape[axis] and all(cut.loop != loop for cut in cuts)


def streamed(operation: Operation, split: Split, budget: int, passing_bytes: Callable[[Tiling], int]) -> Split:
    """In enough waves for what passes through a rank for one tile to fit the budget, as far as waves can help.

    Those bytes grow in step with a tile's length, from those of what every tile needs.
    """
    tiling = Tiling.of(operation, split)
    middle = len(tiling.tiles) // 2  # the edges need less
    rank, box, waves = int(tiling.tiles.ranks[middle]), tiling.box(middle), dict[int, int]()

    def bytes_for(box: Region) -> int:
        return passing_bytes(Tiling.of(operation, Parts.one(rank, box)))

    def narrowed(loop: int, length: int) -> Region:
        start = box[loop][0] + (box.shape[loop] - length) // 2
        return box.along(loop, start, start + length)

    own = [cut.loop for cut in split.cuts]
    while (most := bytes_for(box)) > budget:
        least = {n: bytes_for(narrowed(n, 1)) for n, length in enumerate(box.shape) if length > 1 and n not in waves}
        loop = min(least, key=lambda n: (max(least[n], 0.75 * budget), n not in own), default=None)
        if loop is None or least[loop] > (0.5 if waves else 0.9) * most:
            break
        growth = max(budget - least[loop], budget / 2, least[loop] / 4)  # shorter tiles would save next to nothing
        count = min(math.ceil((most - least[loop]) / growth), box.shape[loop])
        waves[loop] = min(count, _MOST_WAVES // math.prod(waves.values()))
        box = narrowed(loop, math.ceil(box.shape[loop] / waves[loop]))
    cut = split.in_waves(waves, operation.signature.extents)
    return Split(cut.cuts, cut.ranks, is_streamed=True) if waves else split
