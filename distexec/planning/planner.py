"""Finding or making the plan for each segment, given where earlier ones left their results."""

import functools
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import Profile
from distexec.graph import Array
from distexec.kernels.compiler import compiler
from distexec.ops.splitting import uses_scipy
from distexec.planning import learning
from distexec.planning.cache import Family
from distexec.planning.checking import check_tiling, optimise_checked
from distexec.planning.estimate import TRIVIAL_SECONDS
from distexec.planning.memory import Room, TooLarge
from distexec.planning.plan import Plan, boundary_of
from distexec.planning.saved import SavedPlans
from distexec.planning.settings import CallContext, Settings
from distexec.planning.stored import StoredPlan
from distexec.planning.tiers import Standing, Tier
from distexec.report.statistics import CallStatistics
from distexec.rewrite.passes import optimise
from distexec.runtime.cluster import Cluster
from distexec.runtime.executor import Outcome
from distexec.runtime.garbage import without_collecting
from distexec.runtime.lookout import activity
from distexec.tile.boundary import Holding
from distexec.tile.distribution import Residence
from distexec.tile.network import Network
from distexec.tile.search import Goal, Search
from distexec.trace.structure import Structure, Ties
from distexec.trace.values import Value

_REPEATS = 32
"""A segment that has already recurred is expected to run this often, and is worth moving its inputs for."""
_TASKS_TO_TRACE = 7
"""Recording an operation, and finding its plan again, takes about as long as starting this many tasks."""
_WARM_UP_SHARE, _MOST_TASKS_TO_WARM_UP = 0.15, 500
"""Kernels push the interpreter out of the processor's caches. Its return costs a share of their time, up to a bound."""
_COPIES_TO_SOLVE = 3
"""Of a matrix, on the one rank that factorises it whole."""
_MOST_SURPRISES = 3
"""After this many, a segment's time is taken to vary by itself, and replanning to be no use."""


class Resident:
    """The shards of a value that lie on the ranks. They count towards the ranks' memory as long as this lives."""

    def __init__(self, planner: "Planner", name: int, residence: Residence, value: Value) -> None:
        self.name, self.residence = name, residence
        nbytes = {rank: count * value.type.dtype.itemsize for rank, count in residence.elements.items()}
        if _is_the_callers(value):
            nbytes.pop(0, None)
        planner.held.update(nbytes)
        planner.resident_values.add(value)
        weakref.finalize(self, planner.held.subtract, nbytes).atexit = False


def _is_the_callers(value: Value) -> bool:
    return value.host is not None and (value.owner is not None or value.borrowed)


class Planned(NamedTuple):
    plan: Plan
    family: Family
    scalars: Mapping[int, Array]
    holdings: Mapping[int, Holding]

    def add_to(self, statistics: CallStatistics, steps: int) -> None:
        plan, standing = self.plan, self.family.standing
        task = plan.network.profile.ranks[0].rates["task"]
        seconds = plan.seconds if plan.is_measured else standing.latest_seconds or plan.seconds
        warming_up = min(_WARM_UP_SHARE * seconds, _MOST_TASKS_TO_WARM_UP * task)
        statistics.predicted_seconds += seconds + _TASKS_TO_TRACE * task * steps + warming_up
        statistics.needs_tracing |= plan.needs_tracing
        statistics.is_guessed |= plan.is_guessed


class Planner:
    def __init__(self, measure: Callable[[], Profile], fixed: Profile) -> None:
        self._measure = measure
        self.fixed = fixed
        """For plans that must not depend on any measurement."""
        self.corrects_profile = True
        """Whether the kernels' real times are taken into the profile. Those of users' tasks always are."""
        self.prefers_gpus = False
        """Whether whatever a GPU can run goes there."""
        self.saved = SavedPlans()
        self.held: Counter[int] = Counter()
        """By rank: the bytes of resident values."""
        self.resident_values: weakref.WeakSet[Value] = weakref.WeakSet()
        self.from_files: weakref.WeakSet[Value] = weakref.WeakSet()
        """Resident values that may be dropped to make room."""
        self._network: Network | None = None

    @functools.cached_property
    def profile(self) -> Profile:
        return self._measure()

    @property
    def has_profile(self) -> bool:
        return "profile" in vars(self)

    @property
    def network(self) -> Network:
        if self._network is None or self._network.profile is not self.profile:
            self._network = Network(self.profile)
        return self._network

    @functools.cached_property
    def _fixed_network(self) -> Network:
        return Network(self.fixed)

    @functools.cached_property
    def _local_network(self) -> Network:
        """Rank 0, with its host's memory."""
        fixed = self.fixed
        memory = sum(rank.memory for rank in fixed.ranks if rank.host == fixed.ranks[0].host)
        return Network(replace(fixed, ranks=(replace(fixed.alone, memory=memory, role="cpu"),)))

    def room(self, settings: Settings, tier: Tier = Tier.SEARCHED) -> Room:
        if tier is Tier.LOCAL:
            return Room(self._local_network, settings.memory_limit, self.held)
        return Room(self._fixed_network if settings.reproducible else self.network, settings.memory_limit, self.held)

    def plan(self, structure: Structure, family: Family, call: CallContext, tier: Tier = Tier.SEARCHED) -> Planned:
        try:
            return self._find(structure, family, call, tier)
        except TooLarge:
            if tier is Tier.LOCAL:
                family.standing.tier = Tier.SEARCHED
                return self.plan(structure, family, call)
            if not (cached := [value for value in self.from_files if value.remote]):
                raise
            for value in cached:
                value.remote = None
            return self._find(structure, family, call, tier)

    def _find(self, structure: Structure, family: Family, call: CallContext, tier: Tier) -> Planned:
        settings, scalars = call.settings, structure.scalars()
        holdings = _holdings(structure, scalars, family.can_raise, tier)
        family.note_changes(structure, scalars)
        stays = tier is Tier.SEARCHED and any(x.remote or (x.reader and x.holders) for x in structure.inputs)
        if family.lacks_scipy and _may_use_scipy(family.standing, call):
            family.lacks_scipy, family.plans = False, {}
        ties = family.ties * (tier is Tier.LOCAL)  # another plan may be saved, and must then serve any offsets
        key = (*holdings.values(), ties), tier, _REPEATS if stays else 1
        plan = family.find(key, scalars)
        if plan is not None and tier is Tier.LOCAL:
            return Planned(plan, family, scalars, holdings)
        room = self.room(settings, tier)
        if family.runs > 2 and room.network.size > 1 and (plan is None or plan.placement.is_alone):
            key = key[0], tier, _REPEATS
            plan = family.find(key, scalars)
        if plan is None or settings.check_passes or not room.allows(plan):
            estimate = family.standing.estimate
            goal = Goal(settings.scheduler, settings.spread, key[2], self.prefers_gpus)
            is_trivial = estimate.seconds <= TRIVIAL_SECONDS * estimate.steps and tier is Tier.SEARCHED
            is_worthwhile = settings.spread or goal.prefer_gpus or stays or not is_trivial
            make = functools.partial(self._make, structure, family, ties, holdings, call, room, goal, is_worthwhile)
            if settings.reproducible and not settings.check_passes:
                fixed = [scalar.tobytes() for n, scalar in scalars.items() if n not in family.varying]
                problem = structure.key, *structure.starts, family.moving, family.varying, *fixed, key
                plan = call.plans.shelved((problem, frozenset((+self.held).items())), make)
            else:
                plan = make()
            family.add(key, plan)
        return Planned(plan, family, scalars, holdings)

    @without_collecting()
    @activity("planning")
    def _make(
        self,
        structure: Structure,
        family: Family,
        ties: Ties,
        holdings: Mapping[int, Holding],
        call: CallContext,
        room: Room,
        goal: Goal,
        is_worthwhile: bool,
    ) -> Plan:
        started = time.perf_counter()
        network, settings = room.network, call.settings
        is_local = network is self._local_network
        graph = structure.graph(family.moving, family.varying, ties)
        if not is_local or settings.reproducible:
            compiler().problem  # noqa: B018  (the passes depend on it, and this plan waits for its kernels anyway)
        is_tight = _COPIES_TO_SOLVE * max((type.nbytes for type in graph.types), default=0) > min(room.limits)
        passes, inputs = self.saved.passes(settings.passes, network.profile, settings.spread or is_tight), None
        if settings.check_passes:
            offsets = [np.array(structure.starts[entry], np.intp) for entry in sorted(family.moving)]
            inputs = [value.host for value in structure.inputs if value.host is not None] + offsets
            graph = optimise_checked(graph, passes, inputs)
        elif is_worthwhile:
            traced, graph = graph, optimise(graph, passes)
            if is_local and any(uses_scipy(x.op) for x in graph.nodes) and not _may_use_scipy(family.standing, call):
                family.lacks_scipy, graph = True, optimise(traced, [p for p in passes if not p.needs_scipy])
        boundary = boundary_of(graph, structure.segment, holdings, self._homes(structure, room))
        plan = self.saved.find(graph, boundary, room)
        if plan is None:
            search, has_choices = Search(graph, boundary, network, goal), is_worthwhile and graph.nodes
            plan = self._search(search, room, family) if has_choices else room.choose(search, search.alone())
        if inputs is not None:
            check_tiling(plan.placement, inputs)
        plan.lowered.verify()
        self.saved.record(plan)
        plan.planning_seconds, plan.is_measured = time.perf_counter() - started, network is self._network
        call.statistics.planned += 1
        return plan

    def _search(self, search: Search, room: Room, family: Family) -> Plan:
        """What an earlier run found serves until this one's own times say otherwise."""
        if room.network is not self._network or room.network.size == 1 or not self.corrects_profile:
            return room.choose(search, search.quickest())
        stored = StoredPlan(search, room)
        if family.was_corrected or (plan := stored.read()) is None:
            plan = room.choose(search, search.quickest())
            if not plan.is_guessed and len(search.found) > 1:
                stored.write(plan)
        return plan

    def rehearse(self, plan: Plan, settings: Settings, cluster: Cluster) -> None:
        """Correct the prediction of a plan that has just been shipped, where memory leaves room for that."""
        has_room = settings.memory_limit is None and plan.placement.prefetches and not settings.spread
        if self.corrects_profile and has_room and plan.is_measured:
            before, self.profile = self.profile, learning.time_kernels(plan, self.profile, cluster)
            if self.profile is not before:
                plan.placement = plan.placement.timed(self.network)

    def learn(self, planned: Planned, settings: Settings, outcomes: list[Outcome], seconds: float) -> None:
        """From a run. When the prediction was far off, the next such segment is planned anew."""
        if not planned.plan.is_measured:
            return
        plan, family, before = planned.plan, planned.family, self.profile
        self.profile = before.with_learnt([timing for outcome in outcomes for timing in outcome.timed])
        is_new = self.profile is not before
        if self.corrects_profile and not is_new:
            is_new = learning.is_far_off(plan, seconds, self.profile) and family.surprises < _MOST_SURPRISES
            if is_new or learning.is_instructive(plan, seconds):
                judge_ranks = is_new and plan.runs > 1  # a first run is uneven by itself: it reads files, and pages in
                self.profile = learning.learn_from(plan, self.profile, outcomes, judge_ranks)
                plan.placement = plan.placement.timed(self.network)
            family.surprises += is_new
        if plan.is_guessed:
            plan.placement, plan.is_guessed = plan.placement.timed(self.network), False
        if is_new and not settings.spread:
            family.plans.clear()
            family.was_corrected = True

    def _homes(self, structure: Structure, room: Room) -> Sequence[int]:
        """Where `put` lays an array: on the GPUs, if it leaves them room to work."""
        gpus, nbytes = room.network.gpus, sum(value.type.nbytes for value in structure.segment.outputs)
        fits = all(2 * nbytes / len(gpus) <= room.limits[gpu] - self.held[gpu] for gpu in gpus)
        return gpus if gpus and fits else room.network.cpus


def _may_use_scipy(standing: Standing, call: CallContext) -> bool:
    standing.weigh_scipy(call.budget, is_imported="scipy.linalg" in sys.modules)
    return standing.may_use_scipy or call.settings.reproducible or call.settings.chosen_passes is not None


def _holdings(structure: Structure, scalars: Mapping[int, Array], can_raise: bool, tier: Tier) -> dict[int, Holding]:
    """After an error the program may go on, with its arrays as they were. Only a lone rank knows that none has come."""
    segment, holdings = structure.segment, {}
    for n, value in enumerate(structure.inputs):
        if n not in scalars:
            is_kept = (segment.outlives(value) and not value.borrowed) or value in segment.gathered
            is_writable = value.host is None or (value.host.flags.writeable and not value.borrowed)
            reader = value.reader if value.host is None else None
            default = Residence.nowhere if reader else Residence.on_host
            residence = value.remote.residence if value.remote else default(value.type.shape)
            is_dead = is_writable and not is_kept
            is_spare = is_dead and (not can_raise or value in segment.expendable)
            holdings[n] = Holding(residence, is_kept, is_spare, reader, is_dead and not is_spare and tier is Tier.LOCAL)
    return holdings
