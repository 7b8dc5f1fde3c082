"""How an operation is shared out: which loops are cut, where, and over which grid of ranks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distexec.graph import Shape
from distexec.tile.boxes import Floats, Ints
from distexec.tile.distribution import Distribution
from distexec.tile.keyed import Keyed


class Cut(NamedTuple):
    loop: int
    bounds: tuple[int, ...]
    """From 0 to the loop's extent. Between two that are equal there is no tile."""
    waves: int = 1
    """Into how many equal tiles each part is cut again, which its rank does one after another."""


@dataclass(frozen=True, eq=False)
class Split(Keyed):
    cuts: tuple[Cut, ...]
    ranks: tuple[int, ...]
    """Of the parts, in C order. With no cuts: those among which the scheduler may choose, the likeliest first."""
    is_streamed: bool = False
    """What a wave fetches is dropped after it. With waves along the inner loop of a product, that is SUMMA."""
    owners: Distribution | None = None
    """For a gather or a scatter by index: those who keep its base, and serve the ranks that have the indices."""

    @staticmethod
    def whole(*ranks: int) -> Split:
        return Split((), ranks)

    @staticmethod
    def over(loops: Sequence[int], extents: Shape, ranks: Ints, shares: Floats) -> Split:
        """The grid of `ranks` has an axis for each loop. Its slices get parts in proportion to their ranks' shares."""
        cuts = []
        for axis, loop in enumerate(loops):
            if ranks.shape[axis] > 1 or len(loops) == 1:
                ends = np.moveaxis(shares / shares.max(), axis, 0).reshape(ranks.shape[axis], -1).sum(1).cumsum()
                cuts.append(Cut(loop, (0, *np.rint(extents[loop] * ends / ends[-1]).astype(int).tolist())))
        return Split(tuple(cuts), tuple(ranks.ravel().tolist()))

    def in_waves(self, waves: Mapping[int, int], extents: Shape) -> Split:
        """With so many along each of these loops."""
        cuts = {cut.loop: cut for cut in self.cuts}
        for loop, count in waves.items():
            cuts[loop] = cuts.get(loop, Cut(loop, (0, extents[loop])))._replace(waves=count)
        return replace(self, cuts=tuple(cuts.values()), ranks=self.ranks if self.cuts else self.ranks[:1])

    @property
    def is_whole(self) -> bool:
        return not self.cuts and self.owners is None

    @property
    def is_movable(self) -> bool:
        return self.is_whole and len(self.ranks) > 1

    @cached_property
    def grid(self) -> tuple[list[Ints], Ints]:
        """The tiles' bounds along each cut, and their ranks."""
        ranks = np.array(self.ranks if self.cuts else self.ranks[0]).reshape([len(cut.bounds) - 1 for cut in self.cuts])
        bounds = []
        for axis, cut in enumerate(self.cuts):
            fine = subdivided(np.array(cut.bounds), cut.waves)
            exists = fine[1:] > fine[:-1]
            bounds.append(np.append(0, fine[1:][exists]))
            ranks = ranks.take(exists.nonzero()[0] // cut.waves, axis)
        return bounds, ranks


def subdivided(bounds: Ints, parts: int) -> Ints:
    return np.append(0, bounds[:-1, None] + np.diff(bounds)[:, None] * np.arange(1, parts + 1) // parts)


def arranged(team: Sequence[int], hosts: Sequence[int], extents: Shape) -> Ints:
    """The ranks in a grid that cuts these extents into near cubes. If the hosts are alike, so are their parts."""
    if len(extents) == 1:
        return np.array(team[: extents[0]])
    counts = {len(list(run)) for _, run in itertools.groupby(team, hosts.__getitem__)}
    together = counts.pop() if len(counts) == 1 else 1
    outer = _factors(len(team) // together, extents)
    inner = _factors(together, [extent / parts for extent, parts in zip(extents, outer)])
    interleaved = [axis + level for axis in range(len(extents)) for level in (0, len(extents))]
    return np.array(team).reshape(*outer, *inner).transpose(interleaved).reshape(np.multiply(outer, inner))


def _factors(count: int, extents: Sequence[float]) -> list[int]:
    primes, factors = [], [1] * len(extents)
    while count > 1:
        primes.append(next((p for p in range(2, math.isqrt(count) + 1) if count % p == 0), count))
        count //= primes[-1]
    for prime in reversed(primes):
        factors[max(range(len(extents)), key=lambda axis: extents[axis] / factors[axis])] *= prime
    return factors
