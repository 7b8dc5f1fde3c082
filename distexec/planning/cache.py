"""Finding a plan again when its segment recurs."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from distexec.cost.profile import Load, Profile, Rank
from distexec.graph import Array, ArrayType
from distexec.planning.plan import Plan
from distexec.trace.structure import Structure
from distexec.trace.values import Step

TRIVIAL_SECONDS = 10e-6
"""Operations that average less than this cost more to trace than they could gain."""
_MOST_FAMILIES, _MOST_PLANS = 256, 16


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
    surprises: int = 0
    """How often its plans were dropped because their prediction was far off."""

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
                np.array(structure.starts),
                sum(numpy_seconds(step, profile, profile.alone) for step in structure.segment.steps),
            )
        return family


def numpy_seconds(step: Step, profile: Profile, rank: Rank) -> float:
    types = tuple(ArrayType(view.shape, value.type.dtype) for value, view in step.inputs)
    traffic = step.op.traffic(types, True)
    if traffic is None:
        traffic = sum(view.distinct_size * value.type.dtype.itemsize for value, view in step.inputs)
        traffic += sum(type.nbytes for type in step.types)
    load = Load(step.op.work(types), traffic, step.types[0].dtype.name)
    return profile.seconds(rank, load) - rank.rates["task"]
