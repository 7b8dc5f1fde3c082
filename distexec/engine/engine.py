"""Running each of the tracer's segments in the cheapest way that serves, and in a quicker one once that is earned."""

from __future__ import annotations

import functools
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from distexec.cost.nominal import nominal_profile
from distexec.cost.profile import Profile
from distexec.engine.known_indices import acquit
from distexec.engine.stepwise import run_stepwise
from distexec.engine.stretches import run_in_stretches
from distexec.planning.cache import Family, PlanCache
from distexec.planning.estimate import TRIVIAL_SECONDS, estimate, needs_search
from distexec.planning.rounds import Stretch, steady_stretch_of, stretches_of
from distexec.planning.settings import CallContext, Settings, largest_stored
from distexec.planning.tiers import Means, Tier, seconds_saved
from distexec.report.statistics import CallStatistics, RankStatistics
from distexec.runtime.cluster import Cluster
from distexec.runtime.garbage import collect_after, without_collecting
from distexec.runtime.worker import Worker
from distexec.trace.segment import Savings, Segment
from distexec.trace.structure import Structure
from distexec.trace.values import Step, Value

if TYPE_CHECKING:
    from distexec.engine.planned import PlanRunner
    from distexec.engine.timesheet import Timesheet
    from distexec.planning.planner import Planned, Planner

_BETWEEN_CALLS = Settings(())
"""For a segment that only fetches or lays out arrays."""
_SHARE_NEEDING_A_PLAN = 0.25
"""Of rank 0's host's memory. Results of this size, on average, may fit only if they are fused or streamed."""
_MUCH_TO_HAND_OUT = 4 << 20
_CORES_A_GPU, _RUNS_TO_GO_ON = 64, 4


class CallRunner(NamedTuple):
    """The engine, as the tracer of one call sees it."""

    engine: Engine
    call: CallContext

    def run(self, segment: Segment) -> list[tuple[Value, Value]]:
        return self.engine.run(segment, self.call)

    def largest_stored(self) -> float:
        return self.engine.largest_stored(self.call.settings)

    @property
    def needs_tracing(self) -> bool:
        """Whether the call asks for something that plain NumPy would not honour."""
        settings = self.call.settings
        is_asked = settings.spread or settings.check_passes or bool(settings.memory_limit)
        return is_asked or self.engine.devices == "gpu" or self.call.statistics.needs_tracing

    def savings(self, pending: Sequence[Step]) -> Savings:
        ahead = estimate(pending)
        if self.needs_tracing or needs_search(pending, ahead):
            return Savings(self.call.statistics.promised_seconds, math.inf)
        hoped = seconds_saved(ahead, Tier.LOCAL, self.call.means) if pending else 0.0
        means = self.call.means
        return Savings(self.call.statistics.promised_seconds, hoped, means.cores > means.threads)


class Engine:
    def __init__(self, cluster: Cluster, measure: Callable[[], Profile], may_have_gpus: bool = False) -> None:
        self.cluster, self._measure, self._may_have_gpus = cluster, measure, may_have_gpus
        self.lock = threading.RLock()
        """Calls on several threads take turns with their segments."""
        self.devices = "auto"
        """Or "cpu", or "gpu"."""
        self.lowest_tier = Tier.STEPWISE
        self.memory_limit: int | None = None
        """That of the ranks' pools."""
        self.after_segment: Callable[[], object] | None = None
        self.timesheet: Timesheet | None = None
        """Of the call in progress, if its lines are to be named."""
        self._needing_a_plan = _SHARE_NEEDING_A_PLAN * cluster.memories[0]
        self._plans_between_calls = PlanCache()

    @functools.cached_property
    def plan_runner(self) -> PlanRunner:
        with without_collecting():
            from distexec.engine.planned import PlanRunner  # a run that plans nothing does not wait for this import

        return PlanRunner(self.cluster, self._measure, self.nominal_profile)

    @property
    def planner(self) -> Planner:
        return self.plan_runner.planner

    @property
    def has_planner(self) -> bool:
        return "plan_runner" in vars(self)

    @property
    def _has_profile(self) -> bool:
        return self.has_planner and self.planner.has_profile

    @functools.cached_property
    def nominal_profile(self) -> Profile:
        cluster = self.cluster
        return nominal_profile(cluster.hosts, cluster.memories, cluster.shares, cluster.local.threads_alone)

    def means(self, settings: Settings, counting_gpus: bool = True) -> Means:
        cluster = self.cluster
        gpus = self._may_have_gpus and self.devices != "cpu" and not settings.reproducible
        threads = cluster.local.threads_alone

        def is_calibrated() -> bool:
            """A GPU's libraries take as long to start as a sweep does."""
            is_at_hand = settings.reproducible or self._has_profile
            return is_at_hand or (not gpus and self._is_cached)

        cores = max(cluster.cores_reached, threads) + _CORES_A_GPU * (gpus and counting_gpus)
        return Means(cluster.size, threads, cores, is_calibrated)

    @functools.cached_property
    def _is_cached(self) -> bool:
        from distexec.calibration.sweep import has_cached_profile

        return has_cached_profile(self.cluster)

    def largest_stored(self, settings: Settings) -> float:
        is_measured = self._has_profile and not settings.reproducible
        profile = self.planner.profile if is_measured else self.nominal_profile
        return largest_stored(profile, settings.memory_limit)

    def runner_for(self, settings: Settings, plans: PlanCache, so_far: CallStatistics | None = None) -> CallRunner:
        self._limit_pools(settings)
        statistics = so_far or CallStatistics([RankStatistics(host) for host in self.cluster.hosts])
        call = CallContext(settings, plans, statistics, self.means(settings))
        is_due = call.budget.is_unlimited or self._has_profile
        if self._may_have_gpus and self.devices == "auto" and not is_due:
            call.means, call.means_with_gpus = self.means(settings, counting_gpus=False), call.means
        return CallRunner(self, call)

    def between_calls(self) -> CallRunner:
        return self.runner_for(_BETWEEN_CALLS, self._plans_between_calls)

    def _limit_pools(self, settings: Settings) -> None:
        if settings.memory_limit != self.memory_limit and settings is not _BETWEEN_CALLS:
            with self.lock:
                self.memory_limit = settings.memory_limit
                self.cluster.everywhere(_limit_pool, self.memory_limit)

    def run(self, segment: Segment, call: CallContext) -> list[tuple[Value, Value]]:
        with self.lock:
            if segment.fallible and not call.demands_search and self.lowest_tier is not Tier.SEARCHED:
                acquit(segment.fallible)  # a plan that is saved must serve any indices
            in_place = self._run(call, segment)
            if segment.is_forced and _is_rarely_handed_much(segment, call):
                self.cluster.local.pool.stand_down()
            return in_place

    def _run(self, call: CallContext, segment: Segment, runs_ahead: int | None = None) -> list[tuple[Value, Value]]:
        """`runs_ahead` is given for a stretch of a longer one."""
        asked, structure, settings = time.perf_counter(), Structure(segment), call.settings
        if settings.memory_limit != self.memory_limit:
            self._limit_pools(settings)
        if settings.check_passes or settings.reproducible:
            self._fetch_for(settings, structure.inputs, call.statistics)
        family = call.plans.family(structure, call.number)
        if runs_ahead is None and (stretches := self._stretches_of(structure, family, call)):
            return run_in_stretches(segment, stretches, functools.partial(self._run, call))
        family.standing.look_ahead(runs_ahead or 1, segment.loops)
        family.standing.is_looping = family.runs > _RUNS_TO_GO_ON and call.budget.is_first
        tier = self._tier_of(structure, family, call)
        planned = None if tier is Tier.STEPWISE else self._prepare(structure, family, call, tier)
        if self.timesheet:
            self.timesheet.is_compiling = self.has_planner and self.plan_runner.is_compiling()
        if planned is None or (planned.plan.uncompiled and self._had_better_wait(family, call)):
            in_place, seconds = self._run_stepwise(structure, family, call)
        else:
            in_place, seconds = self.plan_runner.run(structure, planned, call, asked, self.timesheet)
            call.statistics.fused += not planned.plan.uncompiled
        self._account(family, tier, call, seconds)
        if call.collects_garbage:
            collect_after(call.statistics.segments)
        if self.after_segment is not None:
            self.after_segment()
        return in_place

    def _prepare(self, structure: Structure, family: Family, call: CallContext, tier: Tier) -> Planned:
        statistics = call.statistics
        started, made, compiling = time.perf_counter(), statistics.planned, statistics.compiling
        planned = self.plan_runner.prepare(structure, family, call, tier)
        if statistics.planned > made:
            statistics.planning += time.perf_counter() - started - (statistics.compiling - compiling)
        return planned

    def _fetch_for(self, settings: Settings, inputs: list[Value], statistics: CallStatistics) -> None:
        """Passes are checked on rank 0, and a reproducible plan knows of no GPU."""
        on_gpus = [x for x in inputs if x.remote and max(x.remote.residence.ranks) >= self.cluster.size]
        if away := [value for value in (inputs if settings.check_passes else on_gpus) if value.host is None]:
            self.runner_for(_BETWEEN_CALLS, PlanCache(), statistics).run(Segment([], away, set(away), set(away)))
        for value in on_gpus if settings.reproducible else ():
            value.remote = None

    def _stretches_of(self, structure: Structure, family: Family, call: CallContext) -> list[Stretch]:
        """Only where rank 0's threads are all the cores that there are. Ranks would pay a round trip for each."""
        if family.stretches == [] or call.means.cores > call.means.threads or self.lowest_tier is Tier.SEARCHED:
            return []
        if call.budget.is_unlimited and family.standing.is_cheap_to_plan:
            return []  # one plan for all rounds fuses more
        segment = structure.segment
        if self._demands_search(structure, family, call) or any(value.step is None for value in segment.outputs):
            return []
        if family.stretches is None:
            steps, kin = segment.steps, family.standing.kin
            family.stretches = stretches_of(steps, call.means.threads, self._needing_a_plan, call.plans.marking)
            family.stretches = family.stretches or steady_stretch_of(steps, kin.forms)
            kin.forms = [step.form for step in steps]
        return family.stretches

    def _demands_search(self, structure: Structure, family: Family, call: CallContext) -> bool:
        if call.demands_search or family.demands_search or family.mean_bytes > self._needing_a_plan:
            return True
        return any(value.host is None or value.remote for value in structure.inputs)

    def _tier_of(self, structure: Structure, family: Family, call: CallContext) -> Tier:
        if self._demands_search(structure, family, call):
            return Tier.SEARCHED
        family.standing.threads = call.means.threads
        if call.means_with_gpus and family.standing.earns_gpus(call.budget):
            call.means, call.means_with_gpus = call.means_with_gpus, None
        family.standing.promote(call.means, call.budget)
        return max(family.standing.tier, self.lowest_tier, call.lowest_tier)

    def _had_better_wait(self, family: Family, call: CallContext) -> bool:
        """Step by step, until its kernels are ready."""
        return not family.standing.prefers_blocks and max(call.lowest_tier, self.lowest_tier) is Tier.STEPWISE

    def _run_stepwise(
        self, structure: Structure, family: Family, call: CallContext
    ) -> tuple[list[tuple[Value, Value]], float]:
        if family.standing.runs == 1:
            family.note_changes(structure, structure.scalars())
        statistics, started = call.statistics, time.perf_counter()
        in_place = run_stepwise(structure, family, self.cluster.local, call, self.timesheet)
        statistics.ranks[0].busy_seconds += (seconds := time.perf_counter() - started)
        statistics.computing += seconds
        statistics.predicted_seconds += family.standing.expected_seconds
        return in_place, seconds

    def _account(self, family: Family, tier: Tier, call: CallContext, seconds: float) -> None:
        standing, statistics = family.standing, call.statistics
        estimate, saved = standing.estimate, standing.saved(tier, call.means)
        standing.note_run(seconds := estimate.seconds if call.settings.reproducible else seconds)
        call.budget.earn(seconds)
        statistics.segments += 1
        statistics.searched += tier is Tier.SEARCHED
        statistics.numpy_seconds += estimate.seconds
        statistics.saved_seconds += saved
        statistics.has_gained |= saved > TRIVIAL_SECONDS * estimate.steps
        if tier is Tier.STEPWISE and (family.runs > 1 or family.is_a_loop):  # it may go on, and get a plan
            hoped = standing.saved(Tier.LOCAL, call.means)
            saved = max(saved, hoped if family.runs > _RUNS_TO_GO_ON else (saved + hoped) / 2)
        statistics.promised_seconds += saved


def _is_rarely_handed_much(segment: Segment, call: CallContext) -> bool:
    """Whether real arrays are wanted that are large, and not again and again, which the pool's blocks would repay."""
    handed = frozenset(value.type for value in segment.gathered if value.type.nbytes >= _MUCH_TO_HAND_OUT)
    is_new = not handed <= call.plans.handed_out
    call.plans.handed_out |= handed
    return is_new


def _limit_pool(worker: Worker, nbytes: int | None) -> None:
    worker.pool.limit = nbytes
