"""A plan: a placement, the programs that it was lowered to, and how they have fared."""

from collections.abc import Mapping, Sequence

from distexec.cost.profile import Profile
from distexec.graph import Graph, Source
from distexec.lower.lowered import Lowered
from distexec.tile.boundary import Boundary, Holding
from distexec.tile.distribution import Distribution
from distexec.tile.network import Network
from distexec.tile.placement import Placement
from distexec.trace.segment import Segment


class Plan:
    def __init__(self, placement: Placement, lowered: Lowered, boundary: Boundary, network: Network) -> None:
        self.placement, self.lowered, self.boundary, self.network = placement, lowered, boundary, network
        self.graph, self.ranks, self.loads = placement.tiled.graph, lowered.ranks, lowered.loads
        self.uses_other_cores = placement.uses_other_cores(network)
        self.needs_tracing = any(step.source.pin is not None for step in placement.steps) or any(
            holding.reader for holding in boundary.inputs.values()
        )
        """Whether it has pins or files, which plain NumPy would not honour."""
        loads = (load for step in placement.steps for load in step.tiling.loads[0])
        kinds = {kind for load in loads for kind, _ in load.work if kind.startswith("task ")}
        self.is_guessed = not kinds <= network.profile.learnt.keys()
        self.assumed = {n: self.graph.constants[n].tobytes() for n in self.graph.assumed if n in self.graph.inputs}
        self.untiled = _bottlenecks(placement, network.profile)
        """Operations that take a good part of the time on one rank alone."""
        self.name: int | None = None
        """What the ranks know its programs by, once they are shipped."""
        self.uncompiled: list[str] | None = None
        """The sources of its kernels that are not ready, once they have been written."""
        self.unfinished: list[str] = []
        """Those whose final code has not been asked for."""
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
        if output in segment.gathered:
            deliveries.append((value, Distribution.whole(output.type.shape, 0)))
        elif output.step is None:
            deliveries.append((value, Distribution.even(output.type.shape, homes)))
    return Boundary(holdings, deliveries)


def _bottlenecks(placement: Placement, profile: Profile) -> list[tuple[Source, str]]:
    seconds, noticeable = placement.end - placement.start, max(placement.seconds / 20, 1e-3)
    return [
        (step.source, step.tiling.operation.op.name)
        for step, task in zip(placement.steps, placement.first_tasks)
        if len(profile.ranks) > 1 and not step.tiling.operation.cuttable and seconds[task] > noticeable
    ]
