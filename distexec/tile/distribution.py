"""Where a value lies: the grid that gives each element its owner, and the copies that other ranks have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from distexec.graph import FIXED, Region, Shape, View
from distexec.tile.boxes import Boxes, Ints, classes, columns_of, meeting, overlaps, ragged, sizes
from distexec.tile.index import grouped
from distexec.tile.keyed import Keyed
from distexec.tile.parts import Parts

_MOST_ROOM = 1.25
"""The factor by which a buffer may grow, to leave room for a halo."""


def grid_boxes(bounds: Sequence[Ints]) -> Boxes:
    """The cells between these bounds on each axis, in C order."""
    counts = [len(own) - 1 for own in bounds]
    boxes = np.empty((*counts, len(bounds), 2), np.int64)
    for dim, own in enumerate(bounds):
        along = (-1, *[1] * (len(bounds) - dim - 1))
        boxes[..., dim, 0], boxes[..., dim, 1] = own[:-1].reshape(along), own[1:].reshape(along)
    return boxes.reshape(math.prod(counts), len(bounds), 2)


@dataclass(frozen=True, eq=False)
class Distribution(Keyed):
    """Each axis is cut at its `bounds`. The cells, none of them empty, belong to `ranks` in C order."""

    bounds: tuple[tuple[int, ...], ...]
    ranks: tuple[int, ...]

    @staticmethod
    def of(bounds: Sequence[Ints], ranks: Ints) -> Distribution:
        return Distribution(tuple([tuple(own.tolist()) for own in bounds]), tuple(ranks.ravel().tolist()))

    @staticmethod
    @lru_cache(maxsize=4096)
    def whole(shape: Shape, rank: int) -> Distribution:
        return Distribution(tuple([(0, extent) for extent in shape]), (rank,))

    @staticmethod
    def even(shape: Shape, ranks: Sequence[int], axis: int = 0) -> Distribution:
        bounds = np.rint(shape[axis] * np.arange(len(ranks) + 1) / len(ranks)).astype(np.int64)
        edges = [np.unique(bounds) if dim == axis else np.array([0, extent]) for dim, extent in enumerate(shape)]
        return Distribution.of(edges, np.array(ranks)[np.diff(bounds) > 0])

    @property
    def shape(self) -> Shape:
        return tuple([own[-1] for own in self.bounds])

    @cached_property
    def edges(self) -> list[Ints]:
        return [np.array(own) for own in self.bounds]

    @cached_property
    def grid(self) -> Ints:
        return np.array(self.ranks).reshape([len(own) - 1 for own in self.bounds])

    @cached_property
    def cells(self) -> Parts:
        if len(self.ranks) == 1:
            return Parts.one(self.ranks[0], Region.whole(self.shape))
        return Parts.at_once(self.grid.ravel(), grid_boxes(self.edges))

    @cached_property
    def coarsest(self) -> Distribution:
        """Without the bounds that have the same ranks on both sides."""
        if len(set(self.ranks)) == len(self.ranks):
            return self
        grid, bounds = self.grid, []
        for dim, edges in enumerate(self.edges):
            differs = np.moveaxis(np.diff(grid, axis=dim), dim, -1).any(tuple(range(grid.ndim - 1)))
            grid = grid.compress(np.append(True, differs), dim)
            bounds.append(edges[np.concatenate([[True], differs, [True]])])
        return Distribution.of(bounds, grid)

    def seen_through(self, view: View) -> Distribution | None:
        """That of a view of the value, unless the view runs backwards or diagonally across the cuts."""
        bounds, grid, axes = [np.array([0, extent]) for extent in view.shape], self.grid, list[int]()
        for edges, (axis, step, start) in zip(self.edges, view.dims):
            if axis == FIXED or len(edges) == 2:
                grid = np.asarray(grid.take(edges.searchsorted(start, "right") - 1, len(axes)))
            elif step < 0 or axis in axes:
                return None
            else:
                seen = np.clip(-((start - edges) // step), 0, view.shape[axis])
                bounds[axis], grid = np.unique(seen), grid.compress(np.diff(seen) > 0, len(axes))
                axes.append(axis)
        return Distribution.of(bounds, np.transpose(grid, np.argsort(axes)))

    def _reach(self, boxes: Boxes) -> list[tuple[Ints, Ints]]:
        """By axis: the first cell that each box meets, and how many."""
        firsts = [edges.searchsorted(boxes[:, dim, 0], "right") - 1 for dim, edges in enumerate(self.edges)]
        return [(first, self.edges[dim].searchsorted(boxes[:, dim, 1]) - first) for dim, first in enumerate(firsts)]

    def owners(self, points: Ints) -> Ints:
        cells = tuple(edges.searchsorted(points[:, dim], "right") - 1 for dim, edges in enumerate(self.edges))
        return np.broadcast_to(self.grid[cells], len(points))

    def count(self, boxes: Boxes) -> Ints:
        """How many cells each box meets."""
        return math.prod((count for _, count in self._reach(boxes)), start=np.ones(len(boxes), np.int64))

    def meet(self, boxes: Boxes) -> tuple[Ints, Ints, Boxes]:
        """Cuts boxes at the bounds. Returns each part's row and cell, and the parts."""
        rows, cells = np.arange(len(boxes)), np.zeros(len(boxes), np.int64)
        if len(self.ranks) == 1:
            return rows, cells, boxes
        for (first, count), along in zip(self._reach(boxes), self.grid.shape):
            if along > 1:
                parents, nth = ragged(count[rows])
                rows = rows[parents]
                cells = cells[parents] * along + first[rows] + nth
        return rows, cells, overlaps(boxes.take(rows, 0), self.cells.boxes.take(cells, 0))


class Shard(NamedTuple):
    """A buffer that spans `box` of a value, and holds its `valid` regions."""

    box: Region
    valid: tuple[Region, ...]


@dataclass(frozen=True, eq=False)
class Residence(Keyed):
    shape: Shape
    distribution: Distribution | None
    """Whom to ask for an element. Nobody owns a value that each rank makes for itself, or reads from a file."""
    copies: Parts
    room: Parts
    """Regions that the buffers span but do not hold yet."""

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(distribution: Distribution) -> Residence:
        return replace(Residence.nowhere(distribution.shape), distribution=distribution)

    @staticmethod
    @lru_cache(maxsize=1024)
    def nowhere(shape: Shape) -> Residence:
        return Residence(shape, None, Parts.none(len(shape)), Parts.none(len(shape)))

    @staticmethod
    @lru_cache(maxsize=4096)
    def on_host(shape: Shape) -> Residence:
        """Whole, and only on the rank that runs the user's program."""
        return Residence.of(Distribution.whole(shape, 0))

    @cached_property
    def held(self) -> Parts:
        if self.distribution is None:
            return self.copies
        owned = self.distribution.coarsest.cells
        return Parts.joined(owned, self.copies) if len(self.copies) else owned

    @property
    def ranks(self) -> frozenset[int]:
        return self.held.rank_set

    @cached_property
    def whole_on(self) -> frozenset[int]:
        return frozenset(self.held.ranks[sizes(self.held.boxes) == math.prod(self.shape)].tolist())

    def with_copies(self, parts: Parts) -> Residence:
        copies = Parts.joined(Parts.at_once(parts.ranks, parts.boxes), *[self.copies] * bool(len(self.copies)))
        if not copies.has_one_a_rank:
            copies = copies[classes(copies.ranks, *columns_of(copies.boxes))[1]].coalesced()
        return replace(self, copies=copies)

    def delivered(self, target: Distribution) -> Residence:
        """Once the target's ranks have their cells. They are asked from now on, unless one would be asked for all."""
        if target == self.distribution:
            return self
        if self.distribution is not None and len(target.ranks) == 1:
            return self if target.ranks[0] in self.whole_on else self.with_copies(target.cells)
        return Residence.of(target).with_copies(self.held)

    @cached_property
    def at_rest(self) -> Residence:
        """As it is kept between segments, without a trace of the tiles and the waves that it came in."""
        if self.distribution is None:
            return self
        plain, copies = Residence.of(self.distribution.coarsest), self.copies
        if not len(copies) and not len(self.room):
            return plain
        rows, _, common = meeting(copies.ranks, copies.boxes, plain.held.ranks, plain.held.boxes)
        adds = np.bincount(rows, sizes(common), len(copies)) < sizes(copies.boxes)
        return replace(plain, copies=copies[adds], room=self.room)

    def with_room(self, wishes: Parts) -> Residence:
        """Where one of these regions is a little larger than a rank's cell, its buffer spans that."""
        held = self.held
        rows, wished, common = meeting(held.ranks, held.boxes, wishes.ranks, wishes.boxes)
        own, larger = sizes(held.boxes)[rows], sizes(wishes.boxes)[wished]
        wished = wished[(sizes(common) == own) & (own < larger) & (larger <= _MOST_ROOM * own)]
        room = Parts.at_once(wishes.ranks[wished], wishes.boxes[wished])
        return replace(self, room=room[classes(room.ranks, *columns_of(room.boxes))[1]]) if len(room) else self

    def shards(self, rank: int) -> tuple[Shard, ...]:
        """The rank's buffers. They follow from the residence alone, so one segment finds them as another left them."""
        if rank not in self._shards:
            held = list(self.held.regions(rank))
            boxes = grouped([*held, *self.room.regions(rank)]) if len(self.held) + len(self.room) > 1 else held
            self._shards[rank] = tuple(Shard(box, tuple(filter(box.covers, held))) for box in boxes)
        return self._shards[rank]

    @cached_property
    def _shards(self) -> dict[int, tuple[Shard, ...]]:
        return {}

    @cached_property
    def elements(self) -> dict[int, int]:
        """By rank: how many its buffers have room for."""
        if self.held.has_one_a_rank and not len(self.room):
            return dict(zip(self.held.ranks.tolist(), sizes(self.held.boxes).tolist()))
        return {rank: sum(shard.box.size for shard in self.shards(rank)) for rank in self.ranks}
