"""An order for the rows of consecutive calls, in which each finds what the one before has left in the cache.

Memory is divided among lanes, which run side by side, and a lane goes through its share a block at a time. In each
block, every call does those of its rows that need nothing which is still undone. So the calls of a stencil lag behind
each other, and shrink away from the lane's ends: it is a trapezoid. The seams between the lanes are filled in last.

It knows only which bytes each row spans, so it serves any views, and arrays that are written again and again.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from distexec.graph import Array

_FAR = 1 << 60
_LONGEST_UNALIGNED, _ALIGNMENT = 4096, 16
"""Rows. More are likely to be single elements, and are cut between vectors."""


class Touch(NamedTuple):
    """Row `r` of a call spans the bytes of this memory from `low + r * step` up to `high + r * step`."""

    memory: int
    writes: bool
    low: int
    high: int
    step: int
    """Never negative."""

    def first_from(self, byte: Array) -> Array:
        """The first row that lies wholly at or after it."""
        return -((self.low - byte) // self.step) if self.step else np.where(self.low >= byte, 0, _FAR)

    def stop_before(self, byte: Array) -> Array:
        """How many rows lie wholly before it."""
        return (byte - self.high) // self.step + 1 if self.step else np.where(self.high <= byte, _FAR, 0)


class Footprint(NamedTuple):
    """Of one call, whose rows do not depend on each other. The first touch says where in memory a row belongs."""

    rows: int
    touches: Sequence[Touch]


class _Clearing(NamedTuple):
    """For each lane, the bytes of some memory that no undone row is in the way of."""

    low: Array
    high: Array
    """By block too."""


class Phase(NamedTuple):
    slices: Array
    """Each is a call's number, its first row, and how many. In order, part after part."""
    counts: list[int]
    """Of each part's slices. The parts do not depend on each other."""


class Wavefront:
    def __init__(self, lanes: int, blocks: int, sizes: Mapping[int, int]) -> None:
        """`sizes` has the bytes of each memory."""
        self._sizes = sizes
        self._bounds = (np.arange(lanes)[:, None] + np.arange(blocks + 1) / blocks) / lanes
        self._bounds[1:, 0] = self._bounds[:-1, -1]
        self._middles = (np.arange(lanes) + 0.5) / lanes
        self._open = _Clearing(np.full(lanes, -_FAR), np.full((lanes, blocks), _FAR))
        self._clearings: dict[tuple[int, bool], _Clearing] = {}
        """By memory, to read it and to write it."""
        self._written: set[int] = set()
        self._shared: set[int] = set()
        """The memories of which one seam may touch what another does."""
        self._cuts: list[Array] = []
        """By call and lane: its first row, and the one at which each block stops."""
        self._rows: list[int] = []

    def extended(self, footprints: Sequence[Footprint]) -> Wavefront | None:
        """By these calls, unless the seams would then depend on each other."""
        new = copy.copy(self)
        new._clearings, new._written, new._shared = dict(self._clearings), set(self._written), set(self._shared)
        new._cuts, new._rows = list(self._cuts), list(self._rows)
        for footprint in footprints:
            new._add(footprint)
        return new if new._written.isdisjoint(new._shared) else None

    def shares_of_lanes(self, call: int) -> Array:
        """Of its rows. The rest are in the seams."""
        return (self._cuts[call][:, -1] - self._cuts[call][:, 0]) / self._rows[call]  # type: ignore[no-any-return]

    def _add(self, footprint: Footprint) -> None:
        rows, touches = footprint
        own = self._rows_at(self._bounds, footprint)
        first, stops = own[:, 0], own[:, 1:]
        for touch in touches:
            if clearing := self._clearings.get((touch.memory, touch.writes)):
                first = np.maximum(first, touch.first_from(clearing.low))
                stops = np.minimum(stops, touch.stop_before(clearing.high))
        cuts = np.column_stack([first, np.maximum(stops, first[:, None])])
        if (is_absent := cuts[:, -1] == first).any():
            cuts[is_absent] = self._rows_at(self._middles, footprint)[is_absent, None]
        self._cuts.append(cuts)
        self._rows.append(rows)
        for touch in touches:
            self._block_undone(touch, rows, cuts, is_absent)
            if touch.writes:
                self._written.add(touch.memory)
            if touch.memory not in self._shared and not self._keeps_to_its_seams(touch, rows, cuts):
                self._shared.add(touch.memory)

    def _rows_at(self, shares: Array, footprint: Footprint) -> Array:
        """How many of the call's rows belong before these shares of the memory."""
        rows, (touch, *_) = footprint
        found = touch.first_from((shares * self._sizes[touch.memory]).astype(np.int64))
        found = -(-found // _ALIGNMENT) * _ALIGNMENT if rows > _LONGEST_UNALIGNED else found
        return np.minimum(np.maximum(found, 0), rows)

    def _block_undone(self, touch: Touch, rows: int, cuts: Array, is_absent: Array) -> None:
        memory, writes, low, high, step = touch
        after = np.where(cuts[:, 0] > 0, high + (cuts[:, 0] - 1) * step, -_FAR)
        before = np.where(cuts[:, 1:] < rows, low + cuts[:, 1:] * step, _FAR)
        if is_absent.any():  # as is an edge that wraps around, so its bytes may lie on either side
            end = high + (rows - 1) * step
            is_behind = (low + end) / 2 < self._middles[is_absent] * self._sizes[memory]
            after[is_absent] = np.where(is_behind, end, -_FAR)
            before[is_absent] = np.where(is_behind, _FAR, low)[:, None]
        for key in [(memory, True), (memory, False)][: 1 + writes]:
            old = self._clearings.get(key, self._open)
            self._clearings[key] = _Clearing(np.maximum(old.low, after), np.minimum(old.high, before))

    def _keeps_to_its_seams(self, touch: Touch, rows: int, cuts: Array) -> bool:
        """Whether each stays between the middles of its lanes. The two outer seams count as one."""
        middles = (self._middles * self._sizes[touch.memory]).tolist()
        for seam, (start, stop) in enumerate(zip([0, *cuts[:, -1].tolist()], [*cuts[:, 0].tolist(), rows])):
            low, high = touch.low + start * touch.step, touch.high + (stop - 1) * touch.step
            if 0 < seam < len(middles):
                is_within = middles[seam - 1] <= low and high <= middles[seam]
            else:
                is_within = len(middles) == 1 or high <= middles[0] or middles[-1] <= low
            if start < stop and not is_within:
                return False
        return True

    def phases(self) -> list[Phase]:
        """The lanes, and then any seams."""
        cuts, rows = np.stack(self._cuts, axis=-1), np.array(self._rows)
        starts, stops = np.vstack([0 * rows, cuts[:, -1]]), np.vstack([cuts[:, 0], rows])
        calls = np.arange(len(rows))
        phases = _phase(calls, cuts[:, :-1], cuts[:, 1:]), _phase(calls[:, None], _joined(starts), _joined(stops))
        return [phase for phase in phases if phase.counts]


def _joined(seams: Array) -> Array:
    """By part, call and end. The two outer seams are one part, in which each call does both."""
    found = np.stack([seams[:-1], 0 * seams[:-1]], axis=-1)
    found[0, :, 1] = seams[-1]
    return found


def _phase(calls: Array, starts: Array, stops: Array) -> Phase:
    """The first axis is that of the parts."""
    is_used = stops > starts
    slices = np.column_stack(
        [np.broadcast_to(calls, starts.shape)[is_used], starts[is_used], (stops - starts)[is_used]]
    )
    return Phase(slices, [count for count in is_used.sum(axis=(1, 2)).tolist() if count])
