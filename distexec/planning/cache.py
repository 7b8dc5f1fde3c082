"""Finding a plan again when its segment recurs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from distexec.graph import Array, ArrayType
from distexec.planning.estimate import estimate, needs_search
from distexec.planning.rounds import Stretch
from distexec.planning.routine import Routine
from distexec.planning.tiers import Kin, Standing
from distexec.trace.frames import line_at
from distexec.trace.structure import Structure, Ties

if TYPE_CHECKING:
    from distexec.planning.plan import Plan

_MOST_FAMILIES, _MOST_PLANS = 256, 16


class Family:
    """The plans for segments of one structure. Offsets and scalars are built in until they are seen to change."""

    def __init__(self, structure: Structure, kin: Kin) -> None:
        steps = structure.segment.steps
        self.standing = Standing(estimate(steps), kin)
        self.demands_search = not steps or needs_search(steps, self.standing.estimate)
        self.mean_bytes = self.standing.estimate.nbytes / max(len(steps), 1)
        self.is_a_loop = 3 * len({step.form for step in steps}) < len(steps)
        self.can_raise = any(step.op.can_raise for step in steps)
        self.moving: frozenset[int] = frozenset()
        self.ties: Ties = ()
        self.varying: frozenset[int] = frozenset()
        self.plans: dict[Hashable, Plan] = {}
        self.routines: dict[Hashable, Routine] = {}
        self.stretches: list[Stretch] | None = None
        """Once they have been looked for."""
        self.call = -1
        self.runs = 0
        """In that call."""
        self.surprises = 0
        """How often its plans were dropped because their prediction was far off."""
        self.lacks_scipy = False
        """Whether its plans would be better with that, which was not worth importing."""
        self.was_corrected = False
        """Whether they were ever dropped for new times."""
        self._starts = structure.starts
        self._scalars = {n: scalar.tobytes() for n, scalar in structure.scalars().items()}

    def note_changes(self, structure: Structure, scalars: Mapping[int, Array]) -> None:
        """Since its first run."""
        if structure.starts != self._starts:
            differing = {n for n, (first, now) in enumerate(zip(self._starts, structure.starts)) if first != now}
            if changed := differing - self.moving:
                self.moving |= structure.with_kin(changed)
                self.ties = _ties(self.moving, lambda entry: (self._starts[entry], structure.starts[entry]))
                self.plans.clear()
            elif any(structure.starts[entry] != structure.starts[leader] for entry, leader in self.ties):
                leaders = dict(self.ties)
                self.ties = _ties(self.moving, lambda entry: (leaders.get(entry, entry), structure.starts[entry]))
        if not self.plans:
            self.varying |= {n for n, scalar in scalars.items() if scalar.tobytes() != self._scalars.get(n)}

    def find(self, key: Hashable, scalars: Mapping[int, Array]) -> Plan | None:
        plan = self.plans.get(key)
        if plan and (changed := {n for n, assumed in plan.assumed.items() if scalars[n].tobytes() != assumed}):
            self.varying |= changed
            return None
        return plan

    def add(self, key: Hashable, plan: Plan) -> None:
        self.plans[key] = plan
        if len(self.plans) > _MOST_PLANS:
            del self.plans[next(iter(self.plans))]


def _ties(entries: Iterable[int], history: Callable[[int], Hashable]) -> Ties:
    firsts: dict[Hashable, int] = {}
    leaders = [(entry, firsts.setdefault(history(entry), entry)) for entry in sorted(entries)]
    return tuple([(entry, leader) for entry, leader in leaders if entry != leader])


class PlanCache:
    """Of one function."""

    def __init__(self) -> None:
        self.calls = 0
        self.marking: set[Hashable] = set()
        """The kinds of step at which loops were cut into stretches."""
        self.handed_out: set[ArrayType] = set()
        """The types of the large arrays that libraries have been given."""
        self._families: dict[Hashable, Family] = {}
        self._shelf: dict[Hashable, Plan] = {}
        self._kin: WeakValueDictionary[Hashable, Kin] = WeakValueDictionary()

    def family(self, structure: Structure, call: int) -> Family:
        """For a run in the call of that number."""
        family = self._families.get(structure.key)
        if family is None:
            if len(self._families) >= _MOST_FAMILIES:
                self._drop_some()
            outline = tuple([line_at(*step.site) for step in structure.segment.steps])
            family = self._families[structure.key] = Family(structure, self._kin.setdefault(outline, Kin()))
        family.call, family.runs = call, family.runs + 1 if family.call == call else 1
        return family

    def start_afresh(self) -> None:
        """So that a call makes the same choices as the first did. Only `shelved` spares it their cost."""
        self._families, self._kin, self.marking = {}, WeakValueDictionary(), set()

    def shelved(self, problem: Hashable, make: Callable[[], Plan]) -> Plan:
        """`problem` is all that the plan depends on."""
        if problem not in self._shelf:
            if len(self._shelf) >= _MOST_FAMILIES:
                del self._shelf[next(iter(self._shelf))]
            self._shelf[problem] = make()
        return self._shelf[problem]

    def _drop_some(self) -> None:
        """Those without plans first, and among equals those of the earliest calls."""
        by_worth = sorted(self._families.items(), key=lambda item: (bool(item[1].plans), item[1].call, item[1].runs))
        self.marking.clear()
        self._families = dict(by_worth[_MOST_FAMILIES // 4 :])
