"""The policy of tiling when memory is short: as many waves as it takes for a tile and its makers to fit a budget."""

import math
from functools import reduce

from distexec.graph import Graph, Node, Region
from distexec.tile.network import Network, Team
from distexec.tile.policy import Style, Tiler, scatter, split_in
from distexec.tile.remaking import Remade
from distexec.tile.tasks import Boundary, Split, TiledGraph, TileTask, signature_of

_MOST_WAVES, _SMALLEST_BUDGET = 4096, 16 << 10
_LIVE_AT_ONCE = 3
"""Of a long chain of makers' results."""


class Streamer(Tiler):
    def __init__(
        self, graph: Graph, boundary: Boundary, network: Network, remade: Remade, style: Style, budget: int
    ) -> None:
        super().__init__(graph, boundary, network, remade, style)
        self.budget = max(budget, _SMALLEST_BUDGET)

    def choose(self, tiled: TiledGraph, node: Node, in_place: bool, team: Team | None) -> Split:
        types, style = tiled.input_types(node), self.style
        allowed = self.network.allowed(node.op, types, node.source, team or style.team, style.prefer_gpus and not team)
        (whole,) = tiled.cut(node, Split.whole(allowed[0]), in_place).tasks
        is_streamed = any(value in self.remade.transient for value, _ in whole.needs + whole.outputs)
        if not is_streamed and self._bundle(tiled, whole, allowed[-1])[0] <= self.budget:
            return super().choose(tiled, node, in_place, team)
        shares = {rank: style.shares[rank] for rank in self.network.by_device(allowed)[1] or allowed}
        nbytes, seconds = self._bundle(tiled, whole, allowed[0])
        options = [(self._excess(nbytes), seconds, Split.whole(allowed[0]))]
        for loop, extent in enumerate(signature_of(node.op, types).extents):
            if split := split_in(loop, extent, shares, self._waves(tiled, node, loop, extent, list(shares))):
                cut = tiled.cut(node, split, in_place)
                nbytes, seconds = self._bundle(tiled, cut.tasks[len(cut.tasks) // 2], split.ranks[-1])
                nbytes += 2 * sum(tiled.types[node.outputs[place]].nbytes for place in cut.partial)
                seconds = seconds * len(cut.tasks) / len(set(split.ranks)) + self.joining(tiled, node, cut)
                options.append((self._excess(nbytes), seconds * (1 + 0.01 * loop), split))
        return min(options)[2]

    def _excess(self, nbytes: int) -> int:
        """In doublings, so that time decides between options that are about as far over the budget."""
        return (nbytes // (2 * self.budget)).bit_length()

    def _waves(self, tiled: TiledGraph, node: Node, loop: int, extent: int, ranks: list[int]) -> int:
        """A tile's bytes grow in step with its length, from those of what every tile needs."""
        starts = {length: (extent - length) // 2 for length in (1, math.ceil(extent / len(ranks)))}  # edges need less
        tiles = [tiled.cut(node, Split(loop, (a, a + n), (ranks[-1],))).tasks[0] for n, a in starts.items()]
        least, most = (self._bundle(tiled, task, ranks[-1])[0] for task in (tiles[0], tiles[-1]))
        growth = max(self.budget - least, self.budget / 2, least / 4)  # shorter tiles would save next to nothing
        return max(1, min(math.ceil((most - least) / growth), _MOST_WAVES))

    def _growth(self, value: int, region: Region, rank: int) -> int:
        """Regions that overlap share a buffer, so rows that cross the columns which a rank holds cost the whole."""
        touched = [held for held in self.held[value].get(rank, ()) if region.overlap(held) is not None]
        return reduce(Region.hull, touched, region).size - sum(held.size for held in touched)

    def _bundle(self, tiled: TiledGraph, task: TileTask, rank: int) -> tuple[int, float]:
        """The bytes that pass through a rank's memory for a task and its makers, and their seconds."""
        tasks = [maker for _, maker in self.remade.bundle(tiled, task.needs, rank, {})] + [task]
        written = [view.size * tiled.types[value].dtype.itemsize for x in tasks for value, view in x.outputs]
        place, received, seconds = self.profile.ranks[rank], 0, 0.0
        for each in tasks:
            seconds += self.profile.seconds(place, each.load)
            for value, region in each.needs:
                shape, dtype = tiled.types[value]
                if value not in self.scalars and value not in self.remade:
                    received += self._growth(value, region, rank) * dtype.itemsize
                elif value in self.remade.boundary.inputs:
                    seconds += scatter(region, shape, dtype.itemsize) * region.size * place.rates["memory"]
        return min(sum(written), _LIVE_AT_ONCE * max(written)) + received, seconds + received * place.rates["memory"]
