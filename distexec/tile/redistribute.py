"""Taking a value from where it lies to where tiles need it. No element reaches a rank that has it.

Halo exchange, scatter, gather and all-to-all are what one hop from the owners comes to. Where many ranks want the same
region, some of them fetch a slice each and pass it on, which makes a broadcast or an all-gather. All of it is plain
sends and receives, so GPUs take part, a failure travels as empty messages, and the verifier sees every step.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distexec.tile.boxes import (
    Boxes,
    Ints,
    Mask,
    classes,
    columns_of,
    extents,
    meeting,
    ordinals,
    run_lengths,
    sizes,
    subtract,
)
from distexec.tile.distribution import Distribution, Residence
from distexec.tile.keyed import Keyed
from distexec.tile.network import Topology
from distexec.tile.parts import Parts

_SLICE_BYTES = 64 << 10
"""From here on a message's time is in its bytes, not in its latency."""
_MOST_SLICES_A_HOST = 8


@dataclass(frozen=True, eq=False)
class Demand(Keyed):
    """What some tiles need of a value, set against what their ranks hold."""

    source: Residence
    needs: Parts
    is_passing: bool
    """What arrives for one wave is gone by the next that needs something else."""

    @cached_property
    def fresh(self) -> Parts:
        return self.needs.without_repeats if self.is_passing else self.needs

    @cached_property
    def _shortfall(self) -> tuple[Ints, Parts, Ints, Boxes]:
        needs, held = self.fresh, self.source.held
        origins, parts = needs.disjoint(needs.turns if self.is_passing else needs.ranks)
        rows, missing = subtract(parts.ranks, parts.boxes, held.ranks, held.boxes)
        lacks = np.bincount(rows, minlength=len(parts)) > 0
        return origins[lacks], parts[lacks], (lacks.cumsum() - 1)[rows], missing

    @property
    def wanted(self) -> Parts:
        """The needs that lack something, less what they have in common."""
        return self._shortfall[1]

    @cached_property
    def missing(self) -> Parts:
        _, wanted, rows, boxes = self._shortfall
        return Parts(wanted.ranks[rows], boxes, wanted.waves[rows])

    @cached_property
    def outcome(self) -> Residence:
        if self.is_passing or not len(self.wanted):
            return self.source
        return self.source.with_copies(self.fresh[np.unique(self._shortfall[0])])


class Method(enum.Enum):
    DIRECT = "from its owners"
    """Each rank gets each part from its owner."""
    BY_HOST = "to each host, and on within it"
    """A region crosses to each host once, and spreads there."""
    ACROSS_HOSTS = "from host to host, and on within each"
    """It also leaves its owners only once, and spreads between the hosts."""
    FROM_DRIVERS = "to GPUs from their drivers"
    """GPUs get it from the ranks that drive them, which have made it."""


class Hop(NamedTuple):
    """Messages that may all travel at once."""

    senders: Ints
    arrivals: Parts
    cells: Ints | None
    """Of the source's distribution, if the senders are the owners."""
    is_packed: Mask
    is_unpacked: Mask
    """Whether it is more than one run of memory at the sender, and at the receiver, as far as the plan shows."""

    @property
    def ranks(self) -> list[int]:
        """Those that take part."""
        return np.bincount(np.concatenate([self.senders, self.arrivals.ranks])).nonzero()[0].tolist()


class _Level(NamedTuple):
    """Slices that some ranks get in one hop, so as to pass them on to their cohorts in the next."""

    rows: Ints
    """Of the demand's `wanted`."""
    boxes: Boxes
    cohorts: Ints
    """For every row of `wanted`."""


@dataclass(frozen=True, eq=False)
class Redistribute:
    demand: Demand
    itemsize: int
    topology: Topology
    method: Method

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A rank works out the hops for itself."""
        return Redistribute, (self.demand, self.itemsize, self.topology, self.method)

    @property
    def _source(self) -> Distribution:
        assert self.demand.source.distribution is not None
        return self.demand.source.distribution

    @cached_property
    def _levels(self) -> list[_Level]:
        wanted, sites = self.demand.wanted, self.topology.site[self.demand.wanted.ranks]
        everyone = _Level(rows := np.arange(len(wanted)), wanted.boxes, rows)
        if self.method is Method.DIRECT:
            return [everyone]
        is_gpu = self.topology.driver[wanted.ranks] != wanted.ranks
        is_home = sites == self.topology.site[self._source.owners(wanted.boxes[..., 0])]  # and so needs no relay
        alike, _ = classes(wanted.waves, np.where(is_gpu, rows, -1 - is_home), *columns_of(wanted.boxes))
        near, firsts = classes(alike, sites)
        levels = [self._sliced(rows, near, _MOST_SLICES_A_HOST), everyone]
        if self.method is Method.ACROSS_HOSTS:
            # With many regions on their way at once, a few relays for each keep every host's link busy.
            at_once = (alike.max() + 1) / len(np.unique(wanted.waves))
            levels.insert(0, self._sliced(np.sort(firsts), alike, max(2, int(2 * len(np.unique(sites)) / at_once))))
        return levels

    def _sliced(self, members: Ints, cohorts: Ints, most: int) -> _Level:
        """Each cohort's region, shared out among some of its members. Cohorts start at different ones."""
        own, boxes = cohorts[members], self.demand.wanted.boxes[members]
        size, lengths = np.bincount(own)[own], extents(boxes)
        longest = lengths.max(1, initial=1)
        count = np.clip(sizes(boxes) * self.itemsize // _SLICE_BYTES, 1, np.minimum(np.minimum(size, longest), most))
        nth = (ordinals(own) - (own * count if count.max() > 1 else 0)) % size
        if boxes.shape[1]:
            at = np.arange(len(boxes)), (lengths >= count[:, None]).argmax(1)
            boxes[at] = boxes[at][:, :1] + lengths[at][:, None] * (nth[:, None] + (0, 1)) // count[:, None]
        return _Level(members[nth < count], boxes[nth < count], cohorts)

    @property
    def has_relays(self) -> bool:
        """Whether its first hop's ranks have anyone to pass anything on to. If not, a simpler method is the same."""
        wanted, cohorts = self.demand.wanted, self._levels[0].cohorts
        if self.method is Method.ACROSS_HOSTS:
            cohorts = cohorts[classes(cohorts, self.topology.host[wanted.ranks])[1]]
        return bool(np.bincount(cohorts).max() > 1)

    @cached_property
    def hops(self) -> list[Hop]:
        wanted, source = self.demand.wanted, self.demand.source
        if self.method is Method.FROM_DRIVERS:
            missing = self.demand.missing
            return [Hop(self.topology.driver[missing.ranks], missing, None, *np.zeros((2, len(missing)), bool))]
        having, _, had = meeting(wanted.ranks, wanted.boxes, source.held.ranks, source.held.boxes)
        hops, lengths = [], extents(wanted.boxes)
        for before, level in zip([None, *self._levels], self._levels):
            cells: Ints | None = None
            if before is None:
                origins, boxes = subtract(level.rows, level.boxes, having, had)
                parts, cells, boxes = self._source.meet(boxes)
                rows, owned = level.rows[origins][parts], self._source.cells
                senders, outer = owned.ranks[cells], extents(owned.boxes).take(cells, 0)
            else:
                cohorts = before.cohorts
                takers, givers, boxes = meeting(cohorts[level.rows], level.boxes, cohorts[before.rows], before.boxes)
                origins, boxes = subtract(level.rows[takers], boxes, having, had)
                rows, senders = level.rows[takers[origins]], wanted.ranks[before.rows[givers[origins]]]
                outer = lengths.take(rows, 0)
            having, had = np.concatenate([having, level.rows]), np.concatenate([had, level.boxes])
            elements, arrivals = sizes(boxes), Parts(wanted.ranks[rows], boxes, wanted.waves[rows])
            is_packed, is_unpacked = (run_lengths(boxes, x) < elements for x in (outer, lengths.take(rows, 0)))
            hops += [Hop(senders, arrivals, cells, is_packed, is_unpacked)] * bool(len(rows))
        return hops

    @cached_property
    def first_hop_size(self) -> int:
        """About how many messages the owners send, without listing them."""
        return int(self._source.count(self._levels[0].boxes).sum())
