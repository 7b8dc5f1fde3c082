"""A plan: a placement, the programs that it was lowered to, and how they have fared."""

import itertools
from collections.abc import Mapping, Sequence

from distexec.cost.profile import Profile
from distexec.graph import Graph, Region, Source
from distexec.lower.lowering import Lowered
from distexec.tile.network import Network
from distexec.tile.placement import Placement
from distexec.tile.tasks import Boundary, Holding
from distexec.trace.segment import Segment


class Plan:
    def __init__(self, placement: Placement, lowered: Lowered, boundary: Boundary, network: Network) -> None:
        self.placement, self.lowered, self.boundary, self.network = placement, lowered, boundary, network
        self.graph, programs = placement.tiled.graph, lowered.programs
        self.ranks = [rank for rank, p in enumerate(programs) if not rank or p.instructions or p.kept]
        self.loads = [(p.tasks, p.sent_bytes, p.peak_bytes) for p in programs]
        self.uses_other_cores = placement.uses_other_cores(network)
        self.needs_tracing = any(task.source.pin is not None for task in placement.tiled.tasks) or any(
            holding.reader for holding in boundary.inputs.values()
        )
        """Whether it has pins or files, which plain NumPy would not honour."""
        kinds = {kind for task in placement.tiled.tasks for kind, _ in task.load.work if kind.startswith("task ")}
        self.is_guessed = not kinds <= network.profile.learnt.keys()
        self.assumed = {n: self.graph.constants[n].tobytes() for n in self.graph.assumed if n in self.graph.inputs}
        self.untiled = _bottlenecks(placement, network.profile)
        """Operations that take a good part of the time on one rank alone."""
        self.name: int | None = None
        """What the ranks know its programs by, once they are shipped."""
        self.uncompiled: list[str] | None = None
        """The sources of its kernels that are not ready, once they have been written."""
        self.runs = self.misses = 0
        """How often it has run, and how many of the latest runs were far from the prediction."""
        self.drift = 0.0
        """The seconds by which those runs differed from it, together."""
        self.planning_seconds = 0.0
        self.is_measured = True
        """Whether its times come from the measured profile, which its runs then correct."""

    @property
    def seconds(self) -> float:
        return self.placement.seconds


def boundary_of(graph: Graph, segment: Segment, holdings: Mapping[int, Holding], homes: Sequence[int]) -> Boundary:
    """An array from `put` is laid over the `homes` by rows, as most operations will want it."""
    deliveries = []
    for output, (value, _) in zip(segment.outputs, graph.outputs):
        whole = Region.whole(output.type.shape)
        if output in segment.gathered:
            deliveries.append((value, 0, whole))
        elif output.step is None:
            bounds = [round(whole[0][1] * n / len(homes)) for n in range(len(homes) + 1)]
            spans = zip(homes, itertools.pairwise(bounds))
            deliveries += [(value, rank, whole.along(0, start, stop)) for rank, (start, stop) in spans if start < stop]
    return Boundary(holdings, deliveries)


def _bottlenecks(placement: Placement, profile: Profile) -> list[tuple[Source, str]]:
    return [
        (task.source, task.op.name)
        for task, start, end in zip(placement.tiled.tasks, placement.start, placement.end)
        if len(profile.ranks) > 1 and not task.is_cuttable and end - start > max(placement.seconds / 20, 1e-3)
    ]
