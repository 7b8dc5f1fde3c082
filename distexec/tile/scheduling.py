"""Handing a tiled graph to the schedulers, as plain numbers. They place whole operations, and order them all."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from distexec.graph import Alias, Region
from distexec.schedule import Problem, solve
from distexec.tile.cutting import CutNode, TiledGraph
from distexec.tile.index import RegionIndex
from distexec.tile.network import Network
from distexec.tile.operation import values_read
from distexec.tile.remaking import Remade
from distexec.tile.split import Split
from distexec.tile.staging import Step

_MOST_SCHEDULED = 10_000
"""With more tasks, all placed by their tiling, the program's own order is as good as any."""
_FEWEST_MACHINES = 8
_SEARCH_SHARE = 0.02
"""Of the expected run time."""
_STEP_SECONDS = 20e-6
"""For each task. A constant, so that the same graph and profile always give the same plan."""
_HEURISTICS_STEPS, _MOST_STEPS = 10, 2000


def schedule(
    tiled: TiledGraph, remade: Remade, network: Network, scheduler: str, repeats: int
) -> tuple[TiledGraph, Sequence[int] | None]:
    """With one rank for each whole operation, and an order for the nodes unless the program's will do."""
    movable = [cut.split for cut in tiled.nodes if cut.split.is_movable]
    if scheduler == "auto" and not movable:
        tilings = [cut.tiling for cut in tiled.nodes]
        working = frozenset().union(*{tiling.tiles.rank_set for tiling in tilings})
        if not 1 < len(working) <= _FEWEST_MACHINES or sum(len(tiling.tiles) for tiling in tilings) > _MOST_SCHEDULED:
            return tiled, None
    machines = _machines(tiled, movable, network)
    numbers, steps = _Numbers(tiled, remade, network, machines), 100
    problem = numbers.problem(repeats)
    if scheduler == "auto":
        expected = repeats * sum(map(min, problem.seconds)) / len(machines)
        steps = min(int(_SEARCH_SHARE * expected / (_STEP_SECONDS * len(problem.needs))), _MOST_STEPS)
        # With all tasks placed by their tiling, a search finds next to nothing that HEFT does not.
        scheduler = "auto" if movable and steps >= _HEURISTICS_STEPS else "heft"
    solved = solve(problem, scheduler, steps, seconds=None if scheduler == "auto" else 10)
    nodes = [
        cut._replace(split=Split.whole(machines[solved.machine[tasks[0]]])) if cut.split.is_movable else cut
        for cut, tasks in zip(tiled.nodes, numbers.tasks)
    ]
    turn = {task: turn for turn, task in enumerate(solved.order)}
    priorities = [sum(map(turn.__getitem__, tasks)) / len(tasks) for tasks in numbers.tasks]
    tiled = tiled._replace(nodes=nodes)
    return tiled, tiled.in_order_of(priorities, _readers_first(nodes))


def _machines(tiled: TiledGraph, movable: Sequence[Split], network: Network) -> list[int]:
    """The ranks that the schedulers see: enough for the whole operations, and a sample of every other one's tiles."""
    if network.size <= _FEWEST_MACHINES:
        return list(range(network.size))
    chosen = {0, *network.gpus[:_FEWEST_MACHINES]}
    for split in set(movable):
        chosen.update(split.ranks[: max(_FEWEST_MACHINES, len(movable))])
    for cut in tiled.nodes:
        if chosen.isdisjoint(cut.tiling.tiles.rank_set):
            chosen.add(cut.tiling.ranks[0])
    return sorted(chosen)


def _readers_first(nodes: Sequence[CutNode]) -> list[list[int]]:
    """By node: the earlier ones that read, on one of its ranks, what it would like to overwrite."""
    readers: dict[int, list[int]] = defaultdict(list)
    after = []
    for number, cut in enumerate(nodes):
        earlier = readers[cut.node.inputs[0].value] if cut.node.op.alias is Alias.OVERWRITES else ()
        after.append([n for n in earlier if not cut.tiling.tiles.rank_set.isdisjoint(nodes[n].tiling.tiles.rank_set)])
        for value in values_read(cut.node):
            readers[value].append(number)
    return after


class _Numbers:
    """Inputs and deliveries become tasks of no time, pinned to their ranks."""

    def __init__(self, tiled: TiledGraph, remade: Remade, network: Network, machines: Sequence[int]) -> None:
        self.tiled, self.remade, self.network, self.inputs = tiled, remade, network, remade.boundary.inputs
        self.machines = {rank: machine for machine, rank in enumerate(machines)}
        self.seconds = [self._row({rank: 0.0}) for rank in machines]
        self.needs: list[list[int]] = [[] for _ in machines]
        self.producer: list[int] = []
        self.nbytes: list[float] = []
        self.copies: dict[int, frozenset[int]] = {}
        self._data: dict[tuple[int, Region], int] = {}
        self._writes: dict[int, RegionIndex[int]] = defaultdict(RegionIndex)
        self._readers: dict[int, list[tuple[int, int | None]]] = defaultdict(list)
        for value in self.inputs:
            for region, machine in sorted(self._held(value), key=lambda held: held[0].size):
                for part in region.minus(known for known, _ in self._writes[value].meeting(region)):
                    self._writes[value].add(part, machine)
        self.tasks = [list(self._add_tiles(cut)) for cut in tiled.nodes]
        """By node."""
        for value, target in remade.boundary.deliveries:
            for rank in machines:
                for datum in (x for region in target.cells.regions(rank) for x in self._needed(value, region)):
                    self.needs.append([datum])
                    self.seconds.append(self._row({rank: 0.0}))

    def problem(self, repeats: int) -> Problem:
        nbytes = [nbytes / (repeats if datum in self.copies else 1) for datum, nbytes in enumerate(self.nbytes)]
        links = self.network.links(list(self.machines))
        return Problem(self.seconds, self.needs, self.producer, nbytes, links, self.copies)

    def _held(self, value: int) -> list[tuple[Region, int]]:
        held = self.inputs[value].residence.held
        return [(region, machine) for rank, machine in self.machines.items() for region in held.regions(rank)]

    def _row(self, seconds: dict[int, float]) -> list[float]:
        return [seconds.get(rank, math.inf) for rank in self.machines]

    def _add_tiles(self, cut: CutNode) -> Iterator[int]:
        profile, tiling, values = self.network.profile, cut.tiling, values_read(cut.node)
        step = Step(tiling, values, cut.node.outputs, cut.node.source)
        for rank in self.machines.keys() & tiling.tiles.rank_set:
            wanted = defaultdict(list)
            for value, parts in zip(values, tiling.needs):
                for _, wave, region in parts.on(rank):
                    wanted[wave].append((value, region))
            ranks = self.machines.keys() & cut.split.ranks if cut.split.is_movable else [rank]
            for tile, wave, box in tiling.tiles.on(rank):
                task, number, here = step.task(tile, rank, box), len(self.needs), rank if len(ranks) == 1 else None
                needs = [datum for value, region in wanted[wave] for datum in self._needed(value, region)]
                if task.op.alias is Alias.OVERWRITES:  # let those who still read the old contents go first
                    for reader, there in self._readers[values[0]]:
                        if there == here or there is None or here is None:
                            needs.append(self._new_datum(reader, 0))
                for value in {value for value, _ in wanted[wave] if value in self._writes}:
                    self._readers[value].append((number, here))
                self.needs.append(needs)
                self.seconds.append(self._row({r: profile.seconds(profile.ranks[r], task.load) for r in ranks}))
                for value, view in task.outputs:
                    self._writes[value].add(view.footprint(), number)
                yield number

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
                if value in self.inputs:
                    self.copies[datum] = frozenset(machine for held, machine in self._held(value) if held.covers(part))
            yield self._data[value, part]
