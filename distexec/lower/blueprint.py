"""What a rank needs to write its own program. Its size grows with the ranks, and not with their messages."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from distexec.graph import ArrayType
from distexec.lower.program import TAGS
from distexec.tile.boundary import Boundary, Holding
from distexec.tile.distribution import Residence
from distexec.tile.network import Network
from distexec.tile.placement import Placement
from distexec.tile.staging import Stage, Step


class Blueprint(NamedTuple):
    types: Sequence[ArrayType]
    stages: Sequence[Stage]
    first_tasks: Sequence[int]
    """By step: the number of its first tile in the placement."""
    inputs: Mapping[int, Holding]
    results: Mapping[int, Residence]
    """Where the outputs end up, and the kept inputs that gain copies. `Program.kept` numbers them in this order."""
    scalars: Sequence[int]
    """The values in the slots of the scalars' storage."""
    tags: int
    """How many a pair of ranks may use."""
    prefetches: bool
    hosts: Sequence[int]
    """By rank."""
    cpus: int
    """How many of the ranks are no GPUs."""

    @staticmethod
    def of(placement: Placement, boundary: Boundary, network: Network) -> "Blueprint":
        graph, steps, inputs, left = placement.tiled.graph, placement.steps, boundary.inputs, placement.left
        known = {*graph.inputs, *graph.constants} - set(inputs)
        scalars = sorted(known.intersection(value for step in steps for value in step.inputs))
        changed = [value for value, held in inputs.items() if held.is_kept and left[value] != held.residence]
        results = {value: left[value] for value in (*(operand.value for operand in graph.outputs), *changed)}
        # All that two MPI ranks and their GPUs tell each other goes over one link, so each pair gets some of its tags.
        tags = TAGS // max(Counter(network.driver).values()) ** 2
        work = placement.tiled.types, placement.stages, placement.first_tasks
        return Blueprint(*work, inputs, results, scalars, tags, placement.prefetches, network.host, len(network.cpus))

    def for_other_ranks(self) -> "Blueprint":
        """Without the operations that only rank 0 runs, which need not be able to travel."""
        steps = (action for stage in self.stages for action in stage if type(action) is Step)
        firsts = [first for step, first in zip(steps, self.first_tasks) if any(step.tiling.ranks)]
        stages = (tuple(x for x in stage if type(x) is not Step or any(x.tiling.ranks)) for stage in self.stages)
        return self._replace(stages=list(filter(None, stages)), first_tasks=firsts)
