"""The policy of tiling when memory is short: as many waves as it takes for a tile and its makers to fit a budget."""

from collections.abc import Iterator
from functools import cache

from distexec.graph import Node
from distexec.tile.boxes import sizes
from distexec.tile.candidates import on_grids, streamed
from distexec.tile.exchanging import tiling_of
from distexec.tile.network import Team
from distexec.tile.operation import Operation, values_read
from distexec.tile.parts import Parts
from distexec.tile.policy import FEWEST_IN_A_GRID, Choice, Style, Tiler, reducing_seconds, scatter
from distexec.tile.split import Split
from distexec.tile.staging import Stager
from distexec.tile.tiling import Tiling
from distexec.tile.timing import tile_seconds

_SMALLEST_BUDGET = 16 << 10
_LIVE_AT_ONCE = 3
"""Of a long chain of makers' results."""


class Streamer(Tiler):
    def __init__(self, stager: Stager, style: Style, budget: int) -> None:
        super().__init__(stager, style)
        self.budget = max(budget, _SMALLEST_BUDGET)

    def choose(self, node: Node, operation: Operation, team: Team | None) -> Split:
        choice, values = self.choice_for(node, operation, team), values_read(node)
        bundle = cache(lambda tile: self._bundle(values, tile, choice.allowed))
        is_transient = not self.stager.remade.transient.isdisjoint(values + node.outputs)
        if not is_transient and bundle(tiling_of(operation, Split.whole(choice.allowed[-1])))[0] <= self.budget:
            return super().choose(node, operation, team)

        def weighed(split: Split) -> tuple[int, float]:
            """The excess goes in doublings, so that time decides between splits that are about as far over."""
            tiling = tiling_of(operation, split)
            middle = len(tiling.tiles) // 2
            nbytes, seconds = bundle(
                tiling_of(operation, Parts.one(int(tiling.tiles.ranks[middle]), tiling.box(middle)))
            )
            for place, (_, layers, adds) in enumerate(tiling.outputs):
                if layers is not None or adds is not None:
                    nbytes += 2 * int(sizes(tiling.written(place)).max()) * operation.results[place].dtype.itemsize
            seconds = seconds * len(tiling.tiles) / len(tiling.ranks) + reducing_seconds(tiling, self.network)
            return (nbytes // (2 * self.budget)).bit_length(), seconds * (1 + 0.01 * sum(x.loop for x in split.cuts))

        splits = (
            streamed(operation, split, self.budget, lambda tile: bundle(tile)[0]) for split in self._grids(choice)
        )
        return min([Split.whole(choice.allowed[0]), *(x for x in splits if x.grid[1].size > 1)], key=weighed)

    def _grids(self, choice: Choice) -> Iterator[Split]:
        shares = {rank: self.style.shares[rank] for rank in self.network.by_device(choice.allowed)[1] or choice.allowed}
        for axes in (1, 2) if len(shares) >= FEWEST_IN_A_GRID else (1,):
            yield from on_grids(choice.operation, choice.loops, axes, shares, self.network.host)

    def _bundle(self, values: tuple[int, ...], tile: Tiling, team: Team) -> tuple[int, float]:
        """The bytes that pass through a rank's memory for a tile and its makers, and their seconds."""
        tilings, received, seconds = [tile], 0, 0.0
        per_byte = self.network.memory_rates[tile.ranks[0]]
        for value, demand, makers in self.stager.supplies(zip(values, tile.needs), is_streamed=False):
            type, boxes = self.stager.types[value], demand.missing.boxes
            if makers is None:
                received += int(sizes(boxes).sum()) * type.dtype.itemsize
                continue
            tilings.append(makers)
            if value in self.stager.remade.boundary.inputs:
                seconds += (scatter(boxes, type) * sizes(boxes)).sum() * per_byte
        written = [
            int(sizes(x.operation.writes(x.tiles.boxes, place)).sum()) * type.dtype.itemsize
            for x in tilings
            for place, type in enumerate(x.operation.results)
        ]
        seconds += sum(tile_seconds(tiling, self.network).sum() for tiling in tilings)
        seconds += received * max(per_byte, self.network.route(team[0], team[-1]).per_byte * (len(team) > 1))
        return min(sum(written), _LIVE_AT_ONCE * max(written)) + received, seconds
