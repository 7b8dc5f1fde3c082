"""Handing a task graph to the schedulers, as plain numbers."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from distexec.graph import Alias, Region
from distexec.schedule import Problem, solve
from distexec.tile.index import RegionIndex
from distexec.tile.network import Network
from distexec.tile.tasks import Boundary, TiledGraph

_MOST_SCHEDULED = 10_000
"""With more tasks, all placed by their tiling, the program's own order is as good as any."""
_SEARCH_SHARE = 0.02
"""Of the expected run time."""
_STEP_SECONDS = 20e-6
"""For each task. A constant, so that the same graph and profile always give the same plan."""
_HEURISTICS_STEPS, _MOST_STEPS = 10, 2000


def schedule(
    tiled: TiledGraph, remade: Container[int], boundary: Boundary, network: Network, scheduler: str, repeats: int
) -> tuple[Sequence[int], Sequence[int]]:
    """Each task's rank, and the order of them all."""
    tasks = tiled.tasks
    is_movable = any(len(task.ranks) > 1 for task in tasks)
    if scheduler == "auto" and not is_movable and (len(tasks) > _MOST_SCHEDULED or len({t.ranks for t in tasks}) == 1):
        return in_program_order(tiled)
    problem, steps = _Numbers(tiled, remade, boundary, network).problem(repeats), 100
    if scheduler == "auto":
        expected = repeats * sum(map(min, problem.seconds)) / network.size
        steps = min(int(_SEARCH_SHARE * expected / (_STEP_SECONDS * len(problem.needs))), _MOST_STEPS)
        # With all tasks placed by their tiling, a search finds next to nothing that HEFT does not.
        scheduler = "auto" if is_movable and steps >= _HEURISTICS_STEPS else "heft"
    solved = solve(problem, scheduler, steps, seconds=None if scheduler == "auto" else 10)
    first, stop = network.size, network.size + len(tasks)
    return solved.machine[first:stop], [task - first for task in solved.order if first <= task < stop]


def in_program_order(tiled: TiledGraph) -> tuple[Sequence[int], Sequence[int]]:
    return [task.ranks[0] for task in tiled.tasks], range(len(tiled.tasks))


class _Numbers:
    """Inputs and deliveries become tasks of no time, pinned to their ranks."""

    def __init__(self, tiled: TiledGraph, remade: Container[int], boundary: Boundary, network: Network) -> None:
        self.tiled, self.remade, self.boundary, self.network = tiled, remade, boundary, network
        self.seconds = [self._row({rank: 0.0}) for rank in range(network.size)]
        self.needs: list[list[int]] = [[] for _ in range(network.size)]
        self.producer: list[int] = []
        self.nbytes: list[float] = []
        self.copies: dict[int, frozenset[int]] = {}
        self._data: dict[tuple[int, Region], int] = {}
        self._writes: dict[int, RegionIndex[int]] = defaultdict(RegionIndex)
        for value, holding in boundary.inputs.items():
            for piece in sorted(holding.pieces, key=lambda piece: piece.box.size):
                for region in piece.valid:
                    for part in region.minus(known for known, _ in self._writes[value].meeting(region)):
                        self._writes[value].add(part, piece.rank)
        self._add_tasks()
        for value, rank, region in boundary.deliveries:
            for datum in self._needed(value, region):
                self.needs.append([datum])
                self.seconds.append(self._row({rank: 0.0}))

    def problem(self, repeats: int) -> Problem:
        nbytes = [nbytes / (repeats if datum in self.copies else 1) for datum, nbytes in enumerate(self.nbytes)]
        return Problem(self.seconds, self.needs, self.producer, nbytes, self.network.links(), self.copies)

    def _row(self, seconds: dict[int, float]) -> list[float]:
        row = [math.inf] * self.network.size
        for rank, own in seconds.items():
            row[rank] = own
        return row

    def _add_tasks(self) -> None:
        profile = self.network.profile
        readers: dict[int, list[tuple[int, int | None]]] = defaultdict(list)
        for task in self.tiled.tasks:
            number, here = len(self.needs), task.ranks[0] if len(task.ranks) == 1 else None
            needs = [datum for value, region in task.needs for datum in self._needed(value, region)]
            if task.op.alias is Alias.OVERWRITES:  # let those who still read the old contents go first
                for reader, there in readers[task.inputs[0].value]:
                    if there == here or there is None or here is None:
                        needs.append(self._new_datum(reader, 0))
            for value in {value for value, _ in task.needs if value in self._writes}:
                readers[value].append((number, here))
            self.needs.append(needs)
            self.seconds.append(self._row({r: profile.seconds(profile.ranks[r], task.load) for r in task.ranks}))
            for value, view in task.outputs:
                self._writes[value].add(view.footprint(), number)

    def _new_datum(self, producer: int, nbytes: float) -> int:
        self.producer.append(producer)
        self.nbytes.append(nbytes)
        return len(self.producer) - 1

    def _needed(self, value: int, region: Region) -> Iterator[int]:
        is_sent = value in self._writes and value not in self.remade
        for written, producer in self._writes[value].meeting(region) if is_sent else ():
            part = region.overlap(written)
            assert part is not None
            if (value, part) not in self._data:
                packing = 1 if part.is_dense_in(written) and part.is_dense_in(region) else 2
                datum = self._new_datum(producer, part.size * self.tiled.types[value].dtype.itemsize * packing)
                self._data[value, part] = datum
                if holding := self.boundary.inputs.get(value):
                    holders = (piece.rank for piece in holding.pieces if any(r.covers(part) for r in piece.valid))
                    self.copies[datum] = frozenset(holders)
            yield self._data[value, part]
