"""Finding, among the many regions of a value on one rank, those that meet a given one."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np

from distexec.graph import Region

T = TypeVar("T")

_FEW = 16
SMALL_HULL = 1 << 18
"""Elements. Up to here, the copies between two buffers would cost more than their memory is worth."""


class RegionIndex(Generic[T]):
    def __init__(self) -> None:
        self.entries: list[tuple[Region, T]] = []
        self._bounds = np.empty((0, 0, 2), np.int64)

    def add(self, region: Region, item: T) -> None:
        self.entries.append((region, item))

    def meeting(self, region: Region) -> list[tuple[Region, T]]:
        """In the order in which they were added."""
        entries, indexed = self.entries, len(self._bounds)
        if len(entries) - indexed > _FEW and region:
            added = np.array([tuple(other) for other, _ in entries[indexed:]], np.int64)
            self._bounds = np.concatenate([self._bounds, added]) if indexed else added
            indexed = len(entries)
        found = []
        if indexed:
            meets = np.ones(indexed, bool)
            for dim, (start, stop) in enumerate(region):
                meets &= (self._bounds[:, dim, 0] < stop) & (self._bounds[:, dim, 1] > start)
            found = [entries[n] for n in meets.nonzero()[0].tolist()]
        return found + [entry for entry in entries[indexed:] if region.overlap(entry[0]) is not None]


def grouped(regions: Iterable[Region]) -> list[Region]:
    """Regions such that each given one lies within one of them. Two that overlap share one, if that saves memory.

    So a tile and its halo do, and long rows and the columns that cross them do not.
    """
    if len(distinct := set(regions)) < 2:
        return list(distinct)
    starts = [len({start for start, _ in spans}) for spans in zip(*distinct)]
    dim = starts.index(max(starts))
    closed: list[Region] = []
    reached: list[Region] = []
    for region in sorted(distinct, key=lambda x: (x[dim][0], -x.size, x)):
        closed += [group for group in reached if group[dim][1] <= region[dim][0]]  # no later one can meet these
        reached = [group for group in reached if group[dim][1] > region[dim][0]]
        while (other := next((group for group in reached if _may_share(group, region)), None)) is not None:
            reached.remove(other)
            region = region.hull(other)
        reached.append(region)
    return sorted(closed + reached)


def _may_share(a: Region, b: Region) -> bool:
    return a.overlap(b) is not None and a.hull(b).size <= max(a.size + b.size, SMALL_HULL)
