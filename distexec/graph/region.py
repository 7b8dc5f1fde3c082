"""Boxes of indices: the unit in which dependencies, messages and buffers are counted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

Shape = tuple[int, ...]


class Region(tuple[tuple[int, int], ...]):
    """A half-open `(start, stop)` for each dimension. Never empty: where nothing is meant, there is `None`."""

    __slots__ = ()

    @staticmethod
    def whole(shape: Shape) -> Region:
        return Region((0, extent) for extent in shape)

    @property
    def shape(self) -> Shape:
        return tuple([stop - start for start, stop in self])

    @property
    def size(self) -> int:
        size = 1
        for start, stop in self:
            size *= stop - start
        return size

    @property
    def key(self) -> tuple[Any, ...]:
        """The NumPy index that selects this region, as an array even when it has no dimensions."""
        return (*(slice(start, stop) for start, stop in self), ...)

    def along(self, dim: int, start: int, stop: int) -> Region:
        return Region((*self[:dim], (start, stop), *self[dim + 1 :]))

    def relative_to(self, outer: Region) -> Region:
        return Region((start - origin, stop - origin) for (start, stop), (origin, _) in zip(self, outer))

    def covers(self, other: Region) -> bool:
        for (a, b), (c, d) in zip(self, other):  # noqa: SIM110  (twice as quick as `all`, and planning lives here)
            if c < a or b < d:
                return False
        return True

    def overlap(self, other: Region) -> Region | None:
        spans = []
        for (a, b), (c, d) in zip(self, other):
            if a >= d or c >= b:
                return None
            spans.append((a if a > c else c, b if b < d else d))
        return Region(spans)

    def hull(self, other: Region) -> Region:
        return Region((min(a, c), max(b, d)) for (a, b), (c, d) in zip(self, other))

    def minus(self, holes: Iterable[Region]) -> list[Region]:
        """What the holes leave, as disjoint regions that are as long as can be in the last dimensions."""
        left = [self]
        for hole in holes:
            if self.overlap(hole) is None:
                continue
            if hole.covers(self):
                return []
            left = [part for region in left for part in region._around(hole)]
            if not left:
                break
        return left

    def _around(self, hole: Region) -> list[Region]:
        common = self.overlap(hole)
        if common is None:
            return [self]
        parts, rest = [], self
        for dim, ((start, stop), (low, high)) in enumerate(zip(self, common)):
            if start < low:
                parts.append(rest.along(dim, start, low))
            if high < stop:
                parts.append(rest.along(dim, high, stop))
            rest = rest.along(dim, low, high)
        return parts

    def is_dense_in(self, outer: Region) -> bool:
        """Whether this is one run of memory in a C-ordered array that holds `outer`."""
        shape = self.shape
        first = next((dim for dim, extent in enumerate(shape) if extent > 1), len(shape))
        return shape[first + 1 :] == outer.shape[first + 1 :]

    def __repr__(self) -> str:
        return "[" + ", ".join(f"{start}:{stop}" for start, stop in self) + "]"


def disjoint_hulls(regions: Iterable[Region]) -> list[Region]:
    """Disjoint regions such that each given one lies within one of them."""
    hulls: list[Region] = []
    frontier, distinct = 0, set(regions)
    if len(distinct) == 1:
        return list(distinct)
    for region in sorted(distinct):
        # In sorted order, one that starts beyond all others in the first dimension can overlap none.
        while (not region or region[0][0] < frontier) and (
            touched := [h for h in hulls if h.overlap(region) is not None]
        ):
            for hull in touched:
                hulls.remove(hull)
                region = region.hull(hull)
        hulls.append(region)
        frontier = max(frontier, region[0][1] if region else 0)
    return hulls


def coalesced(regions: Iterable[Region]) -> list[Region]:
    """The same elements as these disjoint regions, with neighbours joined where that makes a region."""
    joined: list[Region] = []
    for region in sorted(regions):
        if joined and (hull := joined[-1].hull(region)).size == joined[-1].size + region.size:
            joined[-1] = hull
        else:
            joined.append(region)
    return joined
