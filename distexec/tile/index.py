"""Finding, among the many regions of a value, those that meet a given one."""

from typing import Generic, TypeVar

import numpy as np

from distexec.graph import Region

T = TypeVar("T")

_FEW = 16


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
