"""From a segment to verified programs, and finding those again when the segment recurs."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from distexec.api.checking import check_tiling, optimise_checked
from distexec.cost.profile import Load, Profile
from distexec.graph import Array, ArrayType, Graph, Region, Source
from distexec.kernels.compiler import compiler
from distexec.lower.lowering import Lowered, lower
from distexec.lower.verify import verify
from distexec.rewrite.passes import Pass, optimise
from distexec.tile.placement import Goal, Placement, on_one_rank, place
from distexec.tile.tasks import Boundary, Holding
from distexec.trace.structure import Structure

_MOST_FAMILIES, _MOST_PLANS = 256, 16
_REACH_FOR_BLOCKED_LU = 2.5
"""How many times rank 0's BLAS the ranks must have together. LU in panels takes about twice LAPACK's work."""


@dataclass(frozen=True)
class Settings:
    passes: tuple[Pass, ...]
    scheduler: str = "auto"
    spread: bool = False
    check_passes: bool = False

    def usable_passes(self, profile: Profile) -> Sequence[Pass]:
        """Less those that would not pay on these ranks."""
        reach = sum(profile.alone.rates["product"] / rank.rates["product"] for rank in profile.ranks)
        pays = {
            "thin_products": not compiler().problem,  # BLAS beats a product that NumPy spells out
            "blocked_cholesky": len(profile.ranks) > 1,
            "blocked_lu": reach > _REACH_FOR_BLOCKED_LU,
        }
        return [p for p in self.passes if pays.get(p.name, True)]


@dataclass(eq=False)
class Plan:
    lowered: Lowered
    placement: Placement
    untiled: list[tuple[Source, str]]
    """Operations that take a good part of the time on one rank alone."""
    name: int | None = None
    """What the ranks know its programs by, once they are shipped."""

    def __post_init__(self) -> None:
        programs = self.lowered.programs
        self.graph, self.seconds = self.placement.tiled.graph, self.placement.seconds
        self.ranks = [rank for rank, p in enumerate(programs) if not rank or p.instructions or p.kept]
        self.loads = [(p.tasks, p.sent_bytes, p.peak_bytes) for p in programs]
        self.is_distributed = any(tasks for tasks, _, _ in self.loads[1:])
        self.assumed = {n: self.graph.constants[n].tobytes() for n in self.graph.assumed if n in self.graph.inputs}


@dataclass(eq=False)
class Family:
    """The plans for segments of one structure. Offsets and scalars are built in until they are seen to change."""

    starts: Array
    numpy_seconds: float
    moving: frozenset[int] = frozenset()
    varying: frozenset[int] = frozenset()
    plans: dict[Hashable, Plan] = field(default_factory=dict)
    call: int = -1
    runs: int = 0
    """In that call."""

    def find(self, key: Hashable, structure: Structure, scalars: Mapping[int, Array]) -> Plan | None:
        if changed := set(np.flatnonzero(self.starts != np.array(structure.starts)).tolist()) - self.moving:
            self.moving |= structure.with_kin(changed)
            self.plans.clear()
        plan = self.plans.get(key)
        if plan and (changed := {n for n, assumed in plan.assumed.items() if scalars[n].tobytes() != assumed}):
            self.varying |= changed
            return None
        return plan

    def add(self, key: Hashable, plan: Plan) -> None:
        self.plans[key] = plan
        if len(self.plans) > _MOST_PLANS:
            del self.plans[next(iter(self.plans))]


class PlanCache:
    def __init__(self) -> None:
        self._families: dict[Hashable, Family] = {}

    def family(self, structure: Structure, profile: Profile) -> Family:
        family = self._families.get(structure.key)
        if family is None:
            if len(self._families) >= _MOST_FAMILIES:
                del self._families[min(self._families, key=lambda key: self._families[key].call)]
            family = self._families[structure.key] = Family(
                np.array(structure.starts), _numpy_seconds(structure, profile)
            )
        return family


def _numpy_seconds(structure: Structure, profile: Profile) -> float:
    total = 0.0
    for step in structure.segment.steps:
        types = tuple(ArrayType(view.shape, value.type.dtype) for value, view in step.inputs)
        traffic = step.op.traffic(types, True)
        if traffic is None:
            traffic = sum(view.distinct_size * value.type.dtype.itemsize for value, view in step.inputs)
            traffic += sum(type.nbytes for type in step.types)
        total += profile.seconds(profile.alone, Load(step.op.work(types), traffic, step.types[0].dtype.name))
        total -= profile.alone.rates["task"]
    return total


def boundary_of(graph: Graph, structure: Structure, holdings: Mapping[int, Holding], ranks: int) -> Boundary:
    deliveries = []
    for output, (value, _) in zip(structure.segment.outputs, graph.outputs):
        whole = Region.whole(output.type.shape)
        if output in structure.segment.gathered:
            deliveries.append((value, 0, whole))
        elif output.step is None:  # from `put`: by rows, as most operations will want it
            bounds = [round(whole[0][1] * rank / ranks) for rank in range(ranks + 1)]
            spans = enumerate(itertools.pairwise(bounds))
            deliveries += [(value, rank, whole.along(0, start, stop)) for rank, (start, stop) in spans if start < stop]
    return Boundary(holdings, deliveries)


def make_plan(
    structure: Structure,
    family: Family,
    holdings: Mapping[int, Holding],
    profile: Profile,
    settings: Settings,
    goal: Goal | None,
) -> Plan:
    """With no goal, the segment is too small to be worth any thought."""
    graph = structure.graph(family.moving, family.varying)
    inputs = None
    if settings.check_passes:
        offsets = [np.array(structure.starts[entry], np.intp) for entry in sorted(family.moving)]
        inputs = [value.host for value in structure.inputs if value.host is not None] + offsets
        graph = optimise_checked(graph, settings.usable_passes(profile), inputs)
    elif goal is not None:
        graph = optimise(graph, settings.usable_passes(profile))
    boundary = boundary_of(graph, structure, holdings, len(profile.ranks))
    placement = on_one_rank(graph, boundary, profile) if goal is None else place(graph, boundary, profile, goal)
    if inputs is not None:
        check_tiling(placement.tiled, inputs)
    lowered = lower(placement, boundary, len(profile.ranks))
    verify(lowered.programs)
    return Plan(lowered, placement, _bottlenecks(placement, profile))


def _bottlenecks(placement: Placement, profile: Profile) -> list[tuple[Source, str]]:
    return [
        (task.source, task.op.name)
        for task in placement.tiled.tasks
        if len(profile.ranks) > 1 and not task.is_cuttable
        if profile.seconds(profile.alone, task.load) > max(placement.seconds / 20, 1e-3)
    ]
