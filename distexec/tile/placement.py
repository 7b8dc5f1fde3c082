"""A tiled graph with its ranks, order, messages and predicted times."""

from collections.abc import Sequence
from typing import NamedTuple

from distexec.tile.messages import Message, find_messages
from distexec.tile.network import Network
from distexec.tile.remaking import Remade
from distexec.tile.tasks import Split, TiledGraph
from distexec.tile.timing import play


class Decisions(NamedTuple):
    """With the graph and its boundary, these determine a placement. They are what a saved plan holds."""

    splits: Sequence[Split]
    rank: Sequence[int]
    """By task, before the makers of remade values are added."""
    order: Sequence[int]
    transient_over: int | None


class Placement(NamedTuple):
    tiled: TiledGraph
    rank: Sequence[int]
    order: Sequence[int]
    messages: Sequence[Message]
    decisions: Decisions
    seconds: float = 0.0
    cost: float = 0.0
    """Its seconds, with the moving of inputs that many segments share counted only in part."""
    busy: Sequence[float] = ()
    start: Sequence[float] = ()
    """By task, as predicted, from the start of the segment."""
    end: Sequence[float] = ()

    @staticmethod
    def of(tiled: TiledGraph, ranks: Sequence[int], order: Sequence[int], remade: Remade, repeats: int) -> "Placement":
        decisions = Decisions(tiled.splits, ranks, order, remade.transient_over)
        tiled, ranks, order = remade.insert(tiled, ranks, order)
        messages = find_messages(tiled, ranks, order, remade.boundary, remade.network)
        return Placement(tiled, ranks, order, messages, decisions).timed(remade.network, repeats)

    @property
    def is_alone(self) -> bool:
        return not any(self.rank)

    def uses_other_cores(self, network: Network) -> bool:
        """If not, rank 0 has all its host's."""
        return any(0 < rank < len(network.cpus) for rank in set(self.rank))

    @property
    def prefetches(self) -> bool:
        return self.decisions.transient_over is None

    def timed(self, network: Network, repeats: int = 1) -> "Placement":
        profile, tasks, is_alone = network.profile, self.tiled.tasks, self.is_alone
        places = profile.ranks if self.uses_other_cores(network) else (profile.alone, *profile.ranks[1:])
        seconds = [profile.seconds(places[rank], task.load) for task, rank in zip(tasks, self.rank)]
        real = shared = play(seconds, self.rank, self.order, self.messages, network, self.prefetches)
        if repeats > 1:
            inputs = set(self.tiled.graph.inputs if self.prefetches else ())
            seconds = [s / repeats if task.outputs[0].value in inputs else s for s, task in zip(seconds, tasks)]
            shared = play(seconds, self.rank, self.order, self.messages, network, self.prefetches, repeats)
        overhead = profile.round_trip if self.messages or not is_alone else 0.0
        return self._replace(
            seconds=real.makespan + overhead,
            cost=shared.makespan + overhead,
            busy=real.busy,
            start=real.start,
            end=real.end,
        )
