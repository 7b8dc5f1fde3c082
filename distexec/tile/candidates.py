"""The splits that are worth pricing for an operation."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from distexec.graph import FIXED, WHOLE, Access, Graph, Region
from distexec.tile.distribution import Distribution
from distexec.tile.exchanging import tiling_of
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
    signature, seen = operation.signature, distribution.seen_through(operation.operands[operand][1])
    access = operation.accesses[operand] if operation.accesses else Access(signature.inputs[operand])
    if seen is None or access.within is not None:
        return None
    cuts = [Cut(loop, bounds) for loop, bounds in zip(access.axes, seen.bounds) if len(bounds) > 2]
    if any(cut.loop == WHOLE or signature.extents[cut.loop] != cut.bounds[-1] for cut in cuts):
        return None
    ranks = seen.grid[tuple(slice(None) if loop in loops else 0 for loop in access.axes)]
    cuts = [cut for cut in cuts if cut.loop in loops]
    return Split(tuple(cuts), tuple(ranks.ravel().tolist())) if cuts else None


def cuttable_by_readers(graph: Graph) -> dict[int, set[int]]:
    """By value: the dimensions along which some node that reads most of it can be cut."""
    found: dict[int, set[int]] = {}
    for node in graph.nodes:
        operation = Operation.of(node, graph.types)
        for (value, view), access in zip(node.inputs, operation.accesses or ()):
            if 2 * view.distinct_size > graph.types[value].size and operation.cuttable and not operation.picking:
                dims = (dim for dim, axis in enumerate(view.axes) if axis != FIXED and access.axes[axis] != WHOLE)
                found.setdefault(value, set()).update(dims)
    return found


def streamed(operation: Operation, split: Split, budget: int, passing_bytes: Callable[[Tiling], int]) -> Split:
    """In enough waves for what passes through a rank for one tile to fit the budget, as far as waves can help.

    Those bytes grow in step with a tile's length, from those of what every tile needs.
    """
    tiling = tiling_of(operation, split)
    middle = len(tiling.tiles) // 2  # the edges need less
    rank, box, waves = int(tiling.tiles.ranks[middle]), tiling.box(middle), dict[int, int]()

    def bytes_for(box: Region) -> int:
        return passing_bytes(tiling_of(operation, Parts.one(rank, box)))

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
