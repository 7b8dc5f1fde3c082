"""From a cut node to a stage: the redistributions and the makers that supply its tiles, and then those tiles."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import Load
from distexec.graph import FIXED, ArrayType, Op, Operand, Region, Source, View
from distexec.tile.cutting import CutNode
from distexec.tile.distribution import Distribution, Residence
from distexec.tile.exchanging import tiling_of
from distexec.tile.operation import Operation, values_read
from distexec.tile.parts import Parts
from distexec.tile.redistribute import Demand, Redistribute
from distexec.tile.remaking import Remade
from distexec.tile.routing import Router
from distexec.tile.split import Split
from distexec.tile.tiling import Tiling

UNWANTED = -1
"""In place of a result that a tile makes only because it cannot help it."""


class Task(NamedTuple):
    """One tile, spelt out."""

    rank: int
    op: Op
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    combines: tuple[np.ufunc | None, ...]
    """By result: what adds it to the elements that are there, if it does not simply write them."""
    load: Load
    source: Source

    @property
    def writes(self) -> str:
        return ", ".join(f"v{value}{view.footprint()}" for value, view in self.outputs if value != UNWANTED)


class Step(NamedTuple):
    tiling: Tiling
    inputs: tuple[int, ...]
    """The values that the operation's bases stand for."""
    outputs: tuple[int, ...]
    source: Source
    is_passing: bool = False
    """What it makes for one wave is gone by the next."""

    def task(self, tile: int, rank: int, box: Region) -> Task:
        operation, split = self.tiling.operation, self.tiling.shares
        op, reads, writes, load = self.tiling.one(tile, rank, box)
        outputs, combines = list(map(Operand, self.outputs, writes)), list[np.ufunc | None]([None] * len(writes))
        for place, (_, layers, adds) in enumerate(self.tiling.outputs if writes and isinstance(split, Split) else ()):
            value, view = outputs[place]
            if layers is not None and value != UNWANTED:
                outputs[place] = Operand(value, View.of(view.shape, [(FIXED, 0, int(layers[tile])), *view.dims]))
            if adds is not None and value != UNWANTED and adds[tile]:
                combines[place] = operation.signature.combine[place]
        inputs = tuple([Operand(self.inputs[base], view) for base, view in reads])
        return Task(rank, op, inputs, tuple(outputs), tuple(combines), load, self.source)


class Move(NamedTuple):
    value: int
    redistribute: Redistribute


Stage = tuple[Move | Step, ...]
"""Every rank goes through all of it for the first wave, then for the second, and so on."""


def wave_count(stage: Stage) -> int:
    return max((x.tiling.tiles if isinstance(x, Step) else x.redistribute.demand.needs).wave_count for x in stage)


class Supply(NamedTuple):
    """What a wave's tiles take of one value."""

    value: int
    demand: Demand
    makers: Tiling | None
    """If it is remade. Without them it is sent."""


class Stager:
    """Follows where each value lies."""

    def __init__(self, remade: Remade, router: Router) -> None:
        self.remade, self.router, self.network = remade, router, router.network
        graph, inputs = remade.graph, remade.boundary.inputs
        self.residences = {value: Residence.nowhere(graph.types[value].shape) for value in remade.makers}
        self.residences |= {value: holding.residence for value, holding in inputs.items()}
        """Scalars have none."""
        self.types = dict(enumerate(graph.types))
        self.inputs_read: dict[ArrayType, dict[Parts, None]] = defaultdict(dict)

    def add(self, cut: CutNode) -> Stage:
        node, tiling, values, residences = cut.node, cut.tiling, values_read(cut.node), self.residences
        home, supplies = cut.split.ranks[0], []
        if not cut.split.is_whole or any(x in residences and home not in residences[x].whole_on for x in values):
            supplies = self._carry_out(self.supplies(zip(values, tiling.needs), cut.split.is_streamed), node.source)
        outputs = tuple([UNWANTED if value in self.remade else value for value in node.outputs])
        for value, type, (distribution, _, _) in zip(outputs, cut.operation.results, tiling.outputs):
            residences[value], self.types[value] = Residence.of(distribution), ArrayType(distribution.shape, type.dtype)
        return *supplies, Step(tiling, values, outputs, node.source)

    def deliver(self, value: int, target: Distribution) -> Stage:
        before = self.residences[value]
        is_there = len(target.ranks) == 1 and target.ranks[0] in before.whole_on
        stage = [] if is_there else self._carry_out(self.supplies([(value, target.cells)], False), Source())
        self.residences[value] = self.residences[value].delivered(target)
        return tuple(stage)

    def supplies(self, needs: Iterable[tuple[int, Parts]], is_streamed: bool) -> list[Supply]:
        """For these needs and those of their makers, in the order in which they are carried out. Changes nothing."""
        wanted: dict[int, list[Parts]] = {}
        latest_first: list[tuple[float, int]] = []

        def want(needs: Iterable[tuple[int, Parts]]) -> None:
            for value, parts in needs:
                if value in self.residences and len(parts):
                    if value not in wanted:
                        heapq.heappush(latest_first, (-self.remade.position.get(value, -np.inf), -value))
                    wanted.setdefault(value, []).append(parts)

        want(needs)
        found: list[Supply] = []
        while latest_first:
            value = -heapq.heappop(latest_first)[1]
            parts = Parts.joined(*wanted[value]).merged() if len(wanted[value]) > 1 else wanted[value][0]
            is_passing = value in self.remade.transient or (is_streamed and parts.varies)
            demand = self.router.demand(self.residences[value], parts, is_passing)
            found += self._making(value, demand) if value in self.remade else [Supply(value, demand, None)]
            if makers := found[-1].makers:
                want(zip(values_read(self.remade.makers[value]), makers.needs))
        return found[::-1]

    def _making(self, value: int, demand: Demand) -> Iterator[Supply]:
        """What a GPU cannot make, its driver makes for it."""
        node, needs, drivers = self.remade.makers[value], demand.needs, self.network.topology.driver
        operation = Operation.of(node, self.remade.graph.types)
        if self.network.gpus and not self.network.can_run(self.network.gpus[0], node.op, operation.inputs):
            on_gpu = drivers[needs.ranks] != needs.ranks
            held = Residence(demand.source.shape, None, demand.source.held, demand.source.room)
            handed = self.router.demand(held, needs[on_gpu], demand.is_passing)
            yield Supply(value, handed, None)
            asked = Parts(drivers[handed.missing.ranks], handed.missing.boxes, handed.missing.waves)
            demand = self.router.demand(demand.source, Parts.joined(needs[~on_gpu], asked).merged(), demand.is_passing)
        missing = demand.missing
        tiles = Parts(missing.ranks, operation.tiles_for(missing.boxes, node.outputs.index(value)), missing.waves)
        yield Supply(value, demand, tiling_of(operation, tiles.coalesced()) if len(tiles) else None)

    def _carry_out(self, supplies: Iterable[Supply], source: Source) -> list[Move | Step]:
        actions: list[Move | Step] = []
        for value, demand, makers in supplies:
            if value in self.remade.boundary.inputs and not demand.is_passing:
                self.inputs_read[self.types[value]][demand.needs] = None
            if not len(demand.wanted):
                continue
            before = self.residences[value]
            self.residences[value] = demand.outcome if before == demand.source else _also(before, demand)
            if makers is None:
                actions.append(Move(value, self.router.route(demand, self.types[value].dtype.itemsize)))
                continue
            node = self.remade.makers[value]
            outputs = tuple([other if other == value else UNWANTED for other in node.outputs])
            where = node.source if value in self.remade.graph.producer else source
            actions.append(Step(makers, values_read(node), outputs, where, demand.is_passing))
        return actions

    def left(self, value: int) -> Residence:
        """Where a value stays for later segments.

        In a loop an output is the next segment's input, so it gets room for the halo that a like input has here.
        """
        residence, type, inputs = self.residences[value].at_rest, self.types[value], self.remade.boundary.inputs
        if value in inputs or len(residence.ranks) == 1:
            return residence
        alike = [self.residences[other] for other in inputs if self.types[other] == type]
        wishes = [*self.inputs_read[type], *(parts for other in alike for parts in (other.held, other.room))]
        return residence.with_room(Parts.joined(*wishes)) if wishes else residence


def _also(residence: Residence, demand: Demand) -> Residence:
    """With the copies that a demand on an earlier state of it makes."""
    return residence if demand.is_passing else residence.with_copies(demand.outcome.copies)
