"""One rank's part of a blueprint: its tiles and messages, in the order that all ranks share.

Within a hop, a rank starts its sends, which never block, before it waits. So every wait is for something earlier in
that order.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from distexec.graph import ArrayType, Op, Operand, Region, Source, Work
from distexec.lower.blueprint import Blueprint
from distexec.ops.elementwise import Elementwise
from distexec.tile.boxes import regions_of, sizes
from distexec.tile.redistribute import Hop
from distexec.tile.staging import UNWANTED, Move, Stage, Step, Task
from distexec.tile.timing import is_prefetched


class Computation(NamedTuple):
    op: Op
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    source: Source
    task: int | None = None
    """Its number in the placement, if it is a tile."""
    learns: Work | None = None


class Departure(NamedTuple):
    value: int
    region: Region
    peer: int
    serial: int
    """How many earlier messages go the same way between the two."""
    is_eager: bool
    """Whether it should leave as soon as it is made."""


class Arrival(NamedTuple):
    value: int
    region: Region
    peer: int
    serial: int
    need: Region
    """Of which it is a part."""
    is_passing: bool
    is_prefetched: bool


Event = Computation | Departure | Arrival


class _Wave(NamedTuple):
    """A temporary that holds what one wave has of a passing value."""

    temporary: int
    regions: list[Region]


class Agenda:
    def __init__(self, blueprint: Blueprint, rank: int) -> None:
        self.rank, self.events, self.types = rank, list[Event](), list(blueprint.types)
        self.originals: dict[int, int] = {}
        """By temporary: the value whose own buffers have the rest of what is read of it."""
        self._first_tasks = iter(blueprint.first_tasks)
        self._sent, self._received = Counter[int](), Counter[int]()
        for stage in blueprint.stages:
            self._add_stage(stage)

    def _add_stage(self, stage: Stage) -> None:
        self._waves: dict[int, _Wave] = {}
        runs = [self._step(x, next(self._first_tasks)) if isinstance(x, Step) else self._move(x) for x in stage]
        waves = [next(run, None) for run in runs]
        while (wave := min((wave for wave in waves if wave is not None), default=None)) is not None:
            waves = [next(run, None) if own == wave else own for run, own in zip(runs, waves)]

    def _temporary(self, type: ArrayType) -> int:
        self.types.append(type)
        return len(self.types) - 1

    def _begin_wave(self, value: int, regions: list[Region]) -> int:
        self._waves[value] = _Wave(temporary := self._temporary(self.types[value]), regions)
        self.originals[temporary] = value
        return temporary

    def _holder(self, value: int, region: Region) -> int:
        wave = self._waves.get(value)
        return wave.temporary if wave and any(region.overlap(x) is not None for x in wave.regions) else value

    def _step(self, step: Step, first_task: int) -> Iterator[int]:
        """Yields each wave in which the rank has something to do, and does that when it is resumed. So does `_move`."""
        by_wave = defaultdict(list)
        for tile, wave, box in step.tiling.tiles.on(self.rank):
            by_wave[wave].append((first_task + tile, step.task(tile, self.rank, box)))
        for wave, tasks in by_wave.items():
            yield wave
            renamed = {}
            for place, value in enumerate(step.outputs if step.is_passing else ()):
                if value != UNWANTED:
                    renamed[value] = self._begin_wave(
                        value, [task.outputs[place].view.footprint() for _, task in tasks]
                    )
            for number, task in tasks:
                self._add_task(number, task, step.tiling.operation.results, renamed)

    def _add_task(self, number: int, task: Task, types: tuple[ArrayType, ...], renamed: dict[int, int]) -> None:
        inputs, outputs, sums = task.inputs, [], []
        if self._waves:
            inputs = tuple([Operand(self._holder(value, view.footprint()), view) for value, view in inputs])
        for total, combine, type in zip(task.outputs, task.combines, types):
            value, view = total
            if value == UNWANTED or combine is not None:
                value = self._temporary(type if value == UNWANTED else self.types[value])
            outputs.append(Operand(renamed.get(value, value), view))
            if combine is not None:
                sums.append(
                    Computation(Elementwise(combine, (type.dtype,)), (total, outputs[-1]), (total,), task.source)
                )
        learns = next((work for work in task.load.work if work.kind.startswith("task ")), None)
        self.events += [Computation(task.op, inputs, tuple(outputs), task.source, number, learns), *sums]

    def _move(self, move: Move) -> Iterator[int]:
        demand, needs = move.redistribute.demand, defaultdict(list)
        for _, wave, region in demand.fresh.on(self.rank):
            needs[wave].append(region)
        hops = [
            (self._own(hop, move, is_sender=True), self._own(hop, move, is_sender=False))
            for hop in move.redistribute.hops
        ]
        for wave in sorted({wave for hop in hops for messages in hop for wave in messages}):
            yield wave
            target, arriving = move.value, [region for _, taken in hops for _, region, _ in taken.get(wave, ())]
            if demand.is_passing and arriving:
                target = self._begin_wave(move.value, [x for x in needs[wave] if any(map(x.covers, arriving))])
            for hop, (given, taken) in zip(move.redistribute.hops, hops):
                for peer, region, _ in given.get(wave, ()):
                    holder = move.value if hop.cells is not None else self._holder(move.value, region)
                    self.events.append(Departure(holder, region, peer, self._sent[peer], not demand.is_passing))
                    self._sent[peer] += 1
                for peer, region, is_early in taken.get(wave, ()):
                    need, serial = next(x for x in needs[wave] if x.covers(region)), self._received[peer]
                    self.events.append(Arrival(target, region, peer, serial, need, demand.is_passing, is_early))
                    self._received[peer] += 1

    def _own(self, hop: Hop, move: Move, is_sender: bool) -> dict[int, list[tuple[int, Region, bool]]]:
        """By wave: the peer and the region of each message, and whether it is prefetched.

        Each rank starts with its neighbour, so that in an all-to-all no rank is everyone's first.
        """
        senders, receivers, topology = hop.senders, hop.arrivals.ranks, move.redistribute.topology
        (rows,) = ((senders if is_sender else receivers) == self.rank).nonzero()
        if not len(rows):
            return {}
        rows = rows[np.argsort((receivers[rows] - senders[rows]) % len(topology.host), kind="stable")]
        boxes, peers = hop.arrivals.boxes[rows], (receivers if is_sender else senders)[rows]
        early = is_prefetched(sizes(boxes) * move.redistribute.itemsize, senders[rows], receivers[rows], topology)
        found = defaultdict(list)
        for wave, message in zip(
            hop.arrivals.waves[rows].tolist(), zip(peers.tolist(), regions_of(boxes), early.tolist())
        ):
            found[wave].append(message)
        return found
