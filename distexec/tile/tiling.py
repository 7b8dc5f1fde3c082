"""An operation's tiles, all at once: their ranks, what they read, what they cost, and where their results lie."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import Load
from distexec.graph import Region, Shape
from distexec.tile.boxes import Boxes, Ints, Mask, boxes_of, classes, extents, ordinals, regions_of, sizes
from distexec.tile.distribution import Distribution, grid_boxes
from distexec.tile.keyed import Keyed
from distexec.tile.operation import OneTile, Operation
from distexec.tile.parts import Parts
from distexec.tile.split import Split

_NEARLY_ALL = 7 / 8


class Output(NamedTuple):
    """Where a result lies. If a cut loop is summed over, each tile makes only a contribution to it.

    A rank adds up its own. Those of different ranks make a *stack*: an array whose first axis is yet to be reduced.
    """

    distribution: Distribution
    """Of the stack, if there is one."""
    layers: Ints | None = None
    """By tile: its place in the stack."""
    adds: Mask | None = None
    """By tile: whether an earlier one has written the same elements."""


@dataclass(frozen=True, eq=False)
class Tiling(Keyed):
    operation: Operation
    shares: Split | Parts
    """Tiles that make a value only where it is used lie on no grid, and are listed."""

    @cached_property
    def _on_the_grid(self) -> tuple[Ints, Ints]:
        """Each tile's place in the split's grid, and its wave."""
        assert isinstance(self.shares, Split)
        waves = ordinals(self.shares.grid[1].ravel())
        order = waves.argsort(kind="stable")
        return order, waves[order]

    @cached_property
    def tiles(self) -> Parts:
        """Boxes of the loops."""
        split, everything = self.shares, self.operation.all_loops
        if isinstance(split, Parts):
            return split
        if not split.cuts:
            return Parts.one(split.ranks[0], everything)
        (bounds, ranks), (order, waves) = split.grid, self._on_the_grid
        boxes = boxes_of([everything], len(everything)).repeat(len(order), 0)
        boxes[:, [cut.loop for cut in split.cuts]] = grid_boxes(bounds)[order]
        return Parts(ranks.ravel()[order], boxes, waves)

    @cached_property
    def _reads(self) -> tuple[list[Parts], Ints]:
        tiles, needs, elements = self.tiles, [], np.zeros(len(self.tiles), np.int64)
        for type, reads in zip(self.operation.bases, self.operation.reads(tiles.boxes)):
            rows, boxes = map(np.concatenate, zip(*reads))
            np.add.at(elements, rows, sizes(boxes))
            order = rows.argsort(kind="stable")
            rows, boxes = rows[order], _widened(boxes[order], type.shape)
            needs.append(Parts(tiles.ranks[rows], boxes, tiles.waves[rows]).merged())
        return needs, elements

    @cached_property
    def needs(self) -> list[Parts]:
        """By base: the regions that must be on each rank by each wave."""
        return self._reads[0]

    @cached_property
    def loads(self) -> tuple[list[Load], Ints]:
        """One for each kind of tile, and the tiles' kinds."""
        boxes = self.tiles.boxes
        if len(boxes) == 1:
            return [self.operation.tile(self.tiles.on(self.ranks[0])[0][2]).load], self.tiles.waves * 0
        is_uniform = self.operation.op.follows_signature
        kinds, examples = classes(sizes(boxes) if is_uniform else self._reads[1], *extents(boxes).T)
        return [self.operation.tile(box).load for box in regions_of(boxes[examples])], kinds

    @cached_property
    def ranks(self) -> list[int]:
        return sorted(self.tiles.rank_set)

    @cached_property
    def outputs(self) -> list[Output]:
        assert isinstance(self.shares, Split)
        if not self.shares.cuts:
            return [Output(Distribution.whole(type.shape, self.shares.ranks[0])) for type in self.operation.results]
        return [self._output(self.shares, place) for place in range(len(self.operation.results))]

    def _output(self, split: Split, place: int) -> Output:
        (bounds, ranks), signature = split.grid, self.operation.signature
        axes, loops = {cut.loop: axis for axis, cut in enumerate(split.cuts)}, signature.outputs[place]
        edges = [
            bounds[axes[loop]] * (extent // signature.extents[loop]) if loop in axes else np.array([0, extent])
            for loop, extent in zip(loops, self.operation.results[place].shape)
        ]
        kept = [axes[loop] for loop in loops if loop in axes]
        summed = [axis for axis in axes.values() if axis not in kept]
        depth = math.prod(ranks.shape[axis] for axis in summed)
        layers = ranks.transpose(summed + kept).reshape(depth, -1)
        starts = np.append(True, (layers[1:] != layers[:-1]).any(1))
        is_stack = starts[1:].any()
        distribution = Distribution.of([np.arange(starts.sum() + 1)] * int(is_stack) + edges, layers[starts])
        distribution = distribution.coarsest if split.is_streamed else distribution
        if depth == 1:
            return Output(distribution)
        at = np.unravel_index(self._on_the_grid[0], ranks.shape)
        layer = np.ravel_multi_index([at[axis] for axis in summed], [ranks.shape[axis] for axis in summed])
        return Output(distribution, (starts.cumsum() - 1)[layer] if is_stack else None, ~starts[layer])

    def written(self, place: int) -> Boxes:
        """By tile: the region of a result, or of its stack."""
        boxes = self.operation.writes(self.tiles.boxes, place)
        layers = self.outputs[place].layers if isinstance(self.shares, Split) else None
        return boxes if layers is None else np.concatenate([layers[:, None, None] + (0, 1), boxes], axis=1)

    def one(self, tile: int, rank: int, box: Region) -> OneTile:
        return self.operation.tile(box)

    def box(self, tile: int) -> Region:
        return regions_of(self.tiles.boxes[tile : tile + 1])[0]


def _widened(boxes: Boxes, shape: Shape) -> Boxes:
    """Rows that are nearly whole travel whole, which makes them one run of memory."""
    goes_on = np.ones(len(boxes), bool)
    for dim in range(len(shape) - 1, 0, -1):
        goes_on &= extents(boxes[:, dim]) >= _NEARLY_ALL * shape[dim]
        boxes[goes_on, dim] = 0, shape[dim]
    return boxes
