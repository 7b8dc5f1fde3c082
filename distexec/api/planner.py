"""Finding or making the plan for each segment, given where earlier ones left their results."""

import functools
import gc
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from distexec.api.checking import check_tiling, optimise_checked
from distexec.api.memory import Room, TooLarge
from distexec.api.plan_cache import Family, PlanCache
from distexec.api.planning import Plan, Settings, boundary_of
from distexec.api.saved_plans import SavedPlans
from distexec.api.shortcut import TRIVIAL_SECONDS
from distexec.cost.profile import Profile
from distexec.graph import Array
from distexec.lower.verify import verify
from distexec.report.statistics import CallStatistics
from distexec.rewrite.passes import optimise
from distexec.runtime.lookout import activity
from distexec.tile.network import Network
from distexec.tile.search import Goal, Search
from distexec.tile.tasks import Holding, Shard
from distexec.trace.structure import Structure
from distexec.trace.values import Value

_REPEATS = 32
"""A segment that has already recurred is expected to run this often, and is worth moving its inputs for."""
_TASKS_TO_TRACE = 7
"""Recording an operation, and finding its plan again, takes about as long as starting this many tasks."""
_WARM_UP_SHARE, _MOST_TASKS_TO_WARM_UP = 0.15, 500
"""Kernels push the interpreter out of the processor's caches. Its return costs a share of their time, up to a bound."""
_STORED_SHARE = 0.4


class Resident:
    """The pieces of a value that lie on the ranks. They are dropped when this is."""

    def __init__(self, planner: "Planner", name: int, pieces: Sequence[Shard], value: Value) -> None:
        self.name, self.pieces = name, tuple(pieces)
        nbytes: Counter[int] = Counter()
        for piece in pieces[1:] if _is_the_callers(value) else pieces:
            nbytes[piece.rank] += piece.box.size * value.type.dtype.itemsize
        planner.held.update(nbytes)
        planner.resident_values.add(value)
        weakref.finalize(self, planner.drop, name, {piece.rank for piece in pieces}, nbytes).atexit = False


def _is_the_callers(value: Value) -> bool:
    return value.host is not None and (value.landlord is not None or value.borrowed)


class Planned(NamedTuple):
    plan: Plan
    family: Family
    scalars: Mapping[int, Array]
    holdings: Mapping[int, Holding]


class Planner:
    def __init__(self, measure: Callable[[], Profile]) -> None:
        self._measure = measure
        self.lock = threading.RLock()
        """Held while a call's settings are relied on, since calls on other threads bring their own."""
        self.devices = "auto"
        """With "gpu", whatever a GPU can run goes there."""
        self.saved = SavedPlans()
        self.held: Counter[int] = Counter()
        """By rank: the bytes of resident values."""
        self.resident_values: weakref.WeakSet[Value] = weakref.WeakSet()
        self.from_files: weakref.WeakSet[Value] = weakref.WeakSet()
        """Resident values that may be dropped to make room."""
        self.settings, self.plans = self.between_calls = Settings(()), PlanCache()
        self.statistics = CallStatistics([])
        self.calls, self.spread = 0, False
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

    @property
    def room(self) -> Room:
        return Room(self.network, self.settings.memory_limit, self.held)

    def largest_stored(self) -> float:
        """Bytes. A larger value is better made again than kept between segments."""
        with self.lock:
            return _STORED_SHARE * sum(self.room.limits)

    def drop(self, name: int, ranks: set[int], nbytes: Counter[int]) -> None:
        self.held.subtract(nbytes)

    @property
    def needs_tracing(self) -> bool:
        """Whether the present call asks for something that plain NumPy would not honour."""
        with self.lock:
            is_limited = self.settings.memory_limit is not None
            return self.spread or is_limited or self.devices == "gpu" or self.statistics.needs_tracing

    def is_trivial(self, operations: int) -> bool:
        with self.lock:
            return not self.needs_tracing and self.statistics.numpy_seconds <= TRIVIAL_SECONDS * operations

    def prepare(self, plan: Plan) -> None:
        """Called once for each new plan."""

    @activity("planning")
    def plan(self, structure: Structure) -> Planned:
        family, scalars = self.plans.family(structure, self.profile), structure.scalars()
        family.call, family.runs = self.calls, family.runs + 1 if family.call == self.calls else 1
        try:
            planned = self._find(structure, family, scalars)
        except TooLarge:
            if not (cached := [value for value in self.from_files if value.remote]):
                raise
            for value in cached:
                value.remote = None
            planned = self._find(structure, family, scalars)
        statistics = self.statistics
        statistics.segments += 1
        statistics.predicted_seconds += planned.plan.seconds + self._python_seconds(planned.plan, structure)
        statistics.numpy_seconds += family.numpy_seconds
        statistics.needs_tracing |= planned.plan.needs_tracing
        statistics.is_guessed |= planned.plan.is_guessed
        statistics.untiled.update((source[:2], name) for source, name in planned.plan.untiled)
        return planned

    def _python_seconds(self, plan: Plan, structure: Structure) -> float:
        task = self.profile.ranks[0].rates["task"]
        warming_up = min(_WARM_UP_SHARE * plan.seconds, _MOST_TASKS_TO_WARM_UP * task)
        return _TASKS_TO_TRACE * task * len(structure.segment.steps) + warming_up

    def _find(self, structure: Structure, family: Family, scalars: Mapping[int, Array]) -> Planned:
        settings, holdings = self.settings, _holdings(structure, scalars)
        stays = any(x.remote or (x.reader and x.holders) for x in structure.inputs)
        key = tuple(holdings.values()), _REPEATS if stays else 1
        plan = family.find(key, structure, scalars)
        if family.runs > 2 and self.network.size > 1 and (plan is None or plan.placement.is_alone):
            key = key[0], _REPEATS
            plan = family.find(key, structure, scalars)
        if plan is None or settings.check_passes or not self.room.allows(plan):
            is_trivial = family.numpy_seconds <= TRIVIAL_SECONDS * len(structure.segment.steps)
            goal = Goal(settings.scheduler, settings.spread, key[1], self.devices == "gpu")
            is_worthwhile = settings.spread or goal.prefer_gpus or stays or not is_trivial
            with _without_collecting():
                started = time.perf_counter()
                plan = self._make(structure, family, holdings, goal, is_worthwhile)
                plan.planning_seconds = time.perf_counter() - started
            self.prepare(plan)
            family.add(key, plan)
            self.statistics.planned += 1
        return Planned(plan, family, scalars, holdings)

    def _make(
        self, structure: Structure, family: Family, holdings: Mapping[int, Holding], goal: Goal, is_worthwhile: bool
    ) -> Plan:
        graph, network, room = structure.graph(family.moving, family.varying), self.network, self.room
        passes, inputs = self.settings.usable_passes(self.profile), None
        if self.settings.check_passes:
            offsets = [np.array(structure.starts[entry], np.intp) for entry in sorted(family.moving)]
            inputs = [value.host for value in structure.inputs if value.host is not None] + offsets
            graph = optimise_checked(graph, passes, inputs)
        elif is_worthwhile:
            graph = optimise(graph, passes)
        boundary = boundary_of(graph, structure.segment, holdings, self._homes(structure, room))
        plan = self.saved.find(graph, boundary, room)
        if plan is None:
            search = Search(graph, boundary, network, goal)
            plan = room.choose(search, search.quickest() if is_worthwhile and graph.nodes else search.alone())
        if inputs is not None:
            check_tiling(plan.placement, inputs)
        verify(plan.lowered.programs)
        self.saved.record(plan)
        return plan

    def _homes(self, structure: Structure, room: Room) -> Sequence[int]:
        """Where `put` lays an array: on the GPUs, if it leaves them room to work."""
        gpus, nbytes = self.network.gpus, sum(value.type.nbytes for value in structure.segment.outputs)
        fits = all(2 * nbytes / len(gpus) <= room.limits[gpu] - self.held[gpu] for gpu in gpus)
        return gpus if gpus and fits else self.network.cpus


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Planning makes many objects that last, and the collector would go through them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _holdings(structure: Structure, scalars: Mapping[int, Array]) -> dict[int, Holding]:
    segment = structure.segment
    # After an error the program may go on, with its arrays as they were.
    may_overwrite = not any(step.op.can_raise for step in segment.steps)
    holdings = {}
    for n, value in enumerate(structure.inputs):
        if n not in scalars:
            is_kept = (segment.outlives(value) and not value.borrowed) or value in segment.gathered
            is_writable = value.host is None or (value.host.flags.writeable and not value.borrowed)
            reader = value.reader if value.host is None else None
            pieces = value.remote.pieces if value.remote else () if reader else (Shard.on_host(value.type.shape),)
            holdings[n] = Holding(pieces, is_kept, may_overwrite and is_writable and not is_kept, reader)
    return holdings
