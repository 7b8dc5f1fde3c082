"""Regions of one array, each for a rank and a wave: what tiles read, what ranks hold, what is to be sent."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from distexec.graph import Region
from distexec.tile.boxes import (
    Boxes,
    Ints,
    Mask,
    boxes_of,
    changes,
    classes,
    columns_of,
    hulls,
    meeting,
    minus,
    overlaps,
    regions_of,
    sizes,
)
from distexec.tile.keyed import Keyed

_MOST_PADDING = 9 / 8
"""Two regions travel as their hull if that is at most this much larger than they are, as a stencil's reads do."""


@dataclass(frozen=True, eq=False)
class Parts(Keyed):
    ranks: Ints
    boxes: Boxes
    waves: Ints
    """Ascending. A rank goes through an operation's tiles one wave at a time."""

    @staticmethod
    def at_once(ranks: Ints, boxes: Boxes) -> Parts:
        return Parts(ranks, boxes, np.zeros(len(ranks), np.int64))

    @staticmethod
    @lru_cache(maxsize=1024)
    def one(rank: int, region: Region) -> Parts:
        return Parts.at_once(np.array([rank]), boxes_of([region], len(region)))

    @staticmethod
    @lru_cache
    def none(ndim: int) -> Parts:
        return Parts.at_once(np.zeros(0, np.int64), boxes_of([], ndim))

    @staticmethod
    def joined(first: Parts, *others: Parts) -> Parts:
        if not others:
            return first
        every = Parts(*map(np.concatenate, zip(*(parts._fields() for parts in (first, *others)))))
        return every[every.waves.argsort(kind="stable")]

    @cached_property
    def key(self) -> Hashable:
        return self.ranks.tobytes(), self.boxes.tobytes(), self.waves.tobytes()

    def __len__(self) -> int:
        return len(self.ranks)

    def __getitem__(self, rows: Ints | Mask) -> Parts:
        return Parts(self.ranks[rows], self.boxes[rows], self.waves[rows])

    @cached_property
    def wave_count(self) -> int:
        return int(self.waves[-1]) + 1 if len(self) else 0

    @cached_property
    def rank_set(self) -> frozenset[int]:
        return frozenset(self.ranks.tolist())

    @property
    def has_one_a_rank(self) -> bool:
        return len(self.rank_set) == len(self)

    @property
    def turns(self) -> Ints:
        """A number for each pair of a wave and a rank."""
        return self.waves * (max(self.rank_set, default=0) + 1) + self.ranks

    def on(self, rank: int) -> list[tuple[int, int, Region]]:
        """The rank's rows, each with its wave and region."""
        if rank not in self._by_rank:
            (rows,) = (self.ranks == rank).nonzero()
            self._by_rank[rank] = list(zip(rows.tolist(), self.waves[rows].tolist(), regions_of(self.boxes[rows])))
        return self._by_rank[rank]

    @cached_property
    def _by_rank(self) -> dict[int, list[tuple[int, int, Region]]]:
        return {}

    def regions(self, rank: int) -> Iterator[Region]:
        return (region for _, _, region in self.on(rank))

    def coalesced(self) -> Parts:
        """The same elements, with those of a rank and a wave joined where that makes a region."""
        parts = self
        for dim in () if self.has_one_a_rank else reversed(range(self.boxes.shape[1])):
            lines, _ = classes(parts.turns, *columns_of(np.delete(parts.boxes, dim, axis=1)))
            spans = parts.boxes[:, dim] + lines[:, None] * (parts.boxes[:, dim].max() + 1)
            order = spans[:, 0].argsort(kind="stable")
            reached = np.maximum.accumulate(spans[order, 1])
            (first,) = np.append(True, spans[order[1:], 0] > reached[:-1]).nonzero()
            stops = np.maximum.reduceat(parts.boxes[order, dim, 1], first)
            parts = parts[order[first]]
            parts.boxes[:, dim, 1] = stops
        return parts

    def merged(self) -> Parts:
        """Fewer regions, such that each of these lies within one, and little else does."""
        if self.has_one_a_rank or len(classes(self.turns)[1]) == len(self):
            return self
        rest, found = self.coalesced(), []
        rest = rest[np.lexsort((-sizes(rest.boxes), rest.turns))]
        while len(rest):
            starts = changes(rest.ranks, rest.waves)
            (first,), group = starts.nonzero(), starts.cumsum() - 1
            largest = rest.boxes[first][group]
            union = sizes(largest) + sizes(rest.boxes) - sizes(overlaps(largest, rest.boxes))
            joins = sizes(hulls(largest, rest.boxes)) <= _MOST_PADDING * union
            grown = np.where(joins[:, None, None], rest.boxes, largest)
            grown = np.stack([np.minimum.reduceat(grown[..., 0], first), np.maximum.reduceat(grown[..., 1], first)], -1)
            found.append(Parts(rest.ranks[first], grown, rest.waves[first]))
            rest = rest[sizes(overlaps(grown[group], rest.boxes)) < sizes(rest.boxes)]
        return Parts.joined(*found)

    def disjoint(self, keys: Ints) -> tuple[Ints, Parts]:
        """What each adds to the earlier ones that have its key, and the rows that those parts come from."""
        if self.has_one_a_rank:
            return np.arange(len(self)), self
        distinct = np.sort(classes(keys, *columns_of(self.boxes))[1])
        keys, boxes = keys[distinct], self.boxes[distinct]
        rows, earlier, common = meeting(keys, boxes, keys, boxes)
        rows, boxes = minus(boxes, rows[earlier < rows], common[earlier < rows])
        return distinct[rows], Parts(self.ranks[distinct[rows]], boxes, self.waves[distinct[rows]])

    @cached_property
    def without_repeats(self) -> Parts:
        """Less the waves in which a rank has just the regions that it had in the wave before."""
        if self.wave_count < 2:
            return self
        lines, _ = classes(self.ranks, *columns_of(self.boxes))
        stamps = lines * (self.wave_count + 1) + self.waves
        turn, _ = classes(self.turns)
        return self[np.bincount(turn, ~np.isin(stamps - 1, stamps))[turn] > 0]

    @cached_property
    def varies(self) -> bool:
        """Whether some rank has other regions in one wave than in another."""
        fresh = self.without_repeats
        return self.wave_count > 1 and len(classes(fresh.turns)[1]) > len(fresh.rank_set)
