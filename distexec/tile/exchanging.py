"""The tiling of a gather or a scatter by index that leaves its base with the owners, and moves only what is picked."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from distexec.cost.profile import Load
from distexec.graph import Region, View, Work
from distexec.ops.exchange import Exchange, Roles
from distexec.ops.picking import ByIndex, Picking
from distexec.tile.boxes import Boxes, Floats, Ints, boxes_of, regions_of, sizes, totals
from distexec.tile.distribution import Distribution
from distexec.tile.network import Network
from distexec.tile.operation import OneTile, Operation, footprints
from distexec.tile.parts import Parts
from distexec.tile.split import Cut, Split
from distexec.tile.tiling import Output, Tiling

_STEPS_AN_INDEX = 12
"""Finding an index's owner, sorting by that and putting the answer in its place. An estimate, in sequential steps."""


def exchanges(operation: Operation, present: Distribution | None, team: Sequence[int]) -> Iterator[Split]:
    """Those worth pricing. The base stays where it is if each rank has one cell of it; else it is laid out by rows."""
    picking, view = operation.picking, operation.operands[0][1]
    assert picking is not None
    owners = present and present.coarsest.seen_through(view)
    if not owners or not 1 < len(set(owners.ranks)) == len(owners.ranks) or not set(owners.ranks) <= set(team):
        owners = Distribution.even(view.shape, team, picking.picked[0])
    yield Split((), owners.ranks[:1], owners=owners)
    if picking.shape and picking.shape[0] > 1:
        askers = Distribution.even(picking.shape[:1], team)
        yield Split((Cut(0, askers.bounds[0]),), askers.ranks, owners=owners)


@dataclass(frozen=True, eq=False)
class ExchangeTiling(Tiling):
    """It has one tile for each rank that owns or asks. The split's one cut is of the picks' first axis."""

    shares: Split

    @property
    def picking(self) -> Picking:
        assert self.operation.picking is not None
        return self.operation.picking

    @property
    def owners(self) -> Distribution:
        assert self.shares.owners is not None
        return self.shares.owners

    def _askers(self, shape: Sequence[int], axis: int) -> Distribution:
        """Of an array whose given axis follows the picks' first."""
        (bounds, ranks), edges = self.shares.grid, [np.array([0, extent]) for extent in shape]
        if bounds:
            edges[axis] = bounds[0]
        return Distribution.of(edges, ranks)

    @cached_property
    def roles(self) -> Roles:
        grids = self.owners, self._askers(self.picking.shape, 0)
        return Roles(*(dict(zip(grid.ranks, regions_of(grid.cells.boxes))) for grid in grids))

    @cached_property
    def tiles(self) -> Parts:
        ranks, loops = sorted({*self.roles.owners, *self.roles.askers}), self.operation.all_loops
        return Parts.at_once(np.array(ranks), boxes_of([loops], len(loops)).repeat(len(ranks), 0))

    @cached_property
    def _parts(self) -> list[Parts]:
        """By operand, in its view."""
        return [
            self.owners.cells if not n else self._askers(type.shape, 0).cells if n in self.picking.followers
            else Parts.at_once(self.tiles.ranks, boxes_of([Region(())] * len(self.tiles), 0))
            for n, type in enumerate(self.operation.inputs)
        ]  # fmt: skip

    @cached_property
    def needs(self) -> list[Parts]:
        found: list[list[Parts]] = [[] for _ in self.operation.bases]
        for (base, view), parts in zip(self.operation.operands, self._parts):
            found[base].append(Parts.at_once(parts.ranks, footprints(view, parts.boxes, range(len(view.shape)))))
        return [Parts.joined(*parts).merged() for parts in found]

    @cached_property
    def outputs(self) -> list[Output]:
        (type,) = self.operation.results
        return [Output(self.owners if self.picking.writes else self._askers(type.shape, self.picking.along))]

    def written(self, place: int) -> Boxes:
        cells = self.outputs[place].distribution.cells
        boxes = np.zeros((len(self.tiles), *cells.boxes.shape[1:]), np.int64)
        boxes[self.tiles.ranks.searchsorted(cells.ranks)] = cells.boxes
        return boxes

    def one(self, tile: int, rank: int, box: Region) -> OneTile:
        operation, (loads, kinds) = self.operation, self.loads
        values = operation.inputs[1 + how.arrays :] if isinstance(how := self.picking.how, ByIndex) else ()
        dtypes = tuple(type.dtype for type in values)
        op = Exchange(self.picking, operation.inputs[0], dtypes, self.roles, rank, operation.op.name)
        pairs = zip(operation.operands, self._parts)
        reads = [(base, view.part(region)) for (base, view), parts in pairs for region in parts.regions(rank)]
        writes = tuple(map(View.box, self.outputs[0].distribution.cells.regions(rank)))
        return OneTile(op, reads, writes, loads[kinds[tile]])

    @cached_property
    def _picked_bytes(self) -> float:
        """Of all that is picked, with its indices."""
        (shape, dtype), how, picks = self.operation.inputs[0], self.picking.how, math.prod(self.picking.shape)
        if not isinstance(how, ByIndex):
            return picks * dtype.itemsize
        return picks * (math.prod(shape[axis] for axis in how.order[how.arrays :]) * dtype.itemsize + 8 * how.arrays)

    @cached_property
    def loads(self) -> tuple[list[Load], Ints]:
        """That of the busiest, if the picks fall evenly."""
        whole, askers = self.operation.tile(self.operation.all_loops).load, len(self.roles.askers)
        indices = math.prod(self.picking.shape) * how.arrays if isinstance(how := self.picking.how, ByIndex) else 0
        work = (
            Work("sequential", _STEPS_AN_INDEX * indices / askers),
            Work("call", 10 * (1 + bool(indices)) * len(self.tiles)),
        )
        copied = 0 if self.operation.in_place or not self.picking.writes else 2 * self.operation.results[0].nbytes
        traffic = int(4 * self._picked_bytes / askers + copied / len(self.roles.owners))
        return [Load(work, traffic, whole.dtype, f"exchange {whole.label}")], self.tiles.waves

    @property
    def expected_bytes(self) -> int:
        """Between ranks."""
        return int(self._picked_bytes * (1 - 1 / len(self.roles.owners)))

    def message_seconds(self, network: Network) -> Floats:
        """By tile, if the picks fall evenly. Every asker writes to every owner, unless all ranks know the picks."""
        ranks, (owners, askers) = self.tiles.ranks, self.roles
        cells = self._askers(self.picking.shape, 0).cells
        asked = totals(ranks.searchsorted(cells.ranks), sizes(cells.boxes), len(ranks)) / math.prod(self.picking.shape)
        nbytes = self.expected_bytes * np.maximum(asked, 1 / len(owners))
        route, hosts = network.route(int(ranks[0]), int(ranks[-1])), network.topology.host[ranks]
        on_link = np.maximum(nbytes, route.sharing * totals(hosts, nbytes, 0)[hosts])
        is_known = not isinstance(self.picking.how, ByIndex)
        rounds, peers = (1, len(askers)) if is_known else (3, len(owners) * (asked > 0) + len(askers))
        seconds: Floats = rounds * (route.latency + peers * route.busy_seconds / 2) + on_link * route.per_byte
        return seconds


@lru_cache(maxsize=4096)
def tiling_of(operation: Operation, shares: Split | Parts) -> Tiling:
    """The same object each time, with all that has been worked out about it."""
    if isinstance(shares, Split) and shares.is_movable:
        return tiling_of(operation, Split.whole(shares.ranks[0]))
    return (
        ExchangeTiling(operation, shares) if isinstance(shares, Split) and shares.owners else Tiling(operation, shares)
    )
