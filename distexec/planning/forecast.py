"""Planning a function for a described cluster without running it, as far as the first line that needs a value."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from distexec.cost.clusters import resized
from distexec.cost.profile import Profile
from distexec.errors import UsageError
from distexec.graph import Source
from distexec.planning.cache import PlanCache
from distexec.planning.estimate import estimate, needs_search
from distexec.planning.peek import DryTracer
from distexec.planning.plan import Plan
from distexec.planning.planner import Planner, Resident
from distexec.planning.settings import CallContext, Settings, largest_stored
from distexec.report.statistics import CallStatistics
from distexec.runtime.convoys import foreseen_convoys
from distexec.trace.segment import Segment
from distexec.trace.structure import Structure
from distexec.trace.values import Value

_LEAST_OF_THE_RANKS = 0.7
"""Of their speed together, that rank 0's threads reach if they have all of the ranks' cores."""
_MOST_SERIAL = 0.25


class Forecast(NamedTuple):
    planner: Planner
    plans: list[Plan]
    """One for each segment. A loop's rounds share theirs."""
    stopped_at: Source | None
    statistics: CallStatistics
    needs_ranks: bool = False
    """Whether a segment has work that threads cannot share, or that only a search can place."""

    @property
    def seconds(self) -> float:
        return self.statistics.predicted_seconds


def plan_segment(structure: Structure, planner: Planner, call: CallContext) -> Plan:
    """Its results are then taken to lie where the plan would leave them."""
    planned = planner.plan(structure, call.plans.family(structure, call.number), call)
    planned.add_to(call.statistics, len(structure.segment.steps))
    call.statistics.predicted_seconds -= _saved_by_convoys(planned.plan)
    call.statistics.segments += 1
    results = planned.plan.lowered.results
    for value, residence in zip(structure.values_of(planned.plan.graph, results), results.values()):
        value.remote = Resident(planner, 0, residence, value) if residence.ranks else None
    return planned.plan


@functools.lru_cache(maxsize=64)
def _saved_by_convoys(plan: Plan) -> float:
    """A placement's times are of tasks that each stream through memory."""
    if list(plan.ranks) != [0] or 0 not in plan.lowered.written:
        return 0.0
    profile, saved = plan.network.profile, 0.0
    rank = profile.ranks[0] if plan.uses_other_cores else profile.alone
    cached = replace(rank, rates={**rank.rates, "memory": rank.rates["cache"], "cache outer": rank.rates["cache"]})
    for tasks, nbytes in foreseen_convoys(plan.lowered.written[0], threads=1):
        loads = [plan.placement.load(run.task) for run in tasks if run.task is not None]
        together = math.hypot(sum(profile.seconds(cached, load) for load in loads), nbytes * rank.rates["memory"])
        saved += max(sum(profile.seconds(rank, load) for load in loads) - together, 0)
    return saved


class _PlanningTracer(DryTracer):
    """A long loop is cut as in a run."""

    def __init__(self, planner: Planner, call: CallContext) -> None:
        super().__init__()
        self.planner, self.context, self.plans = planner, call, list[Plan]()
        self.needs_ranks = call.demands_search

    def see(self, segment: Segment, is_last: bool) -> None:
        if not segment.steps and not segment.outputs:
            return
        work = estimate(segment.steps)
        self.needs_ranks |= needs_search(segment.steps, work) or work.serial > _MOST_SERIAL * work.seconds
        self.plans.append(plan_segment(Structure(segment), self.planner, self.context))
        if not is_last:
            self.stored(segment)
            self.start_segment()

    def flush(self, wanted: Sequence[Value] = (), reason: str | None = None) -> None:
        wanted = list(wanted)
        if self.recording and all(value.host is not None for value in wanted):
            self.see(self.segment_for([]), is_last=False)
        else:
            super().flush(wanted, reason)


def forecast(function: Callable[..., Any], keywords: dict[str, Any], profile: Profile, settings: Settings) -> Forecast:
    planner, call = Planner(lambda: profile, profile), CallContext(settings, PlanCache(), CallStatistics([]))
    planner.saved.recorded = []
    tracer = _PlanningTracer(planner, call)
    tracer.largest_stored = largest_stored(profile, settings.memory_limit)
    stopped_at = tracer.trace(function, (), keywords)
    return Forecast(planner, tracer.plans, stopped_at, call.statistics, tracer.needs_ranks)


def forecast_of_plain_run(
    function: Callable[..., Any], keywords: dict[str, Any], profile: Profile, settings: Settings
) -> Forecast:
    """Such a run searches for no plan where the other ranks only lend rank 0 their cores."""
    is_one_host = 1 < profile.cpus == len(profile.ranks) and len({rank.host for rank in profile.ranks}) == 1
    together = sum(1 / rank.rates["product"] for rank in profile.ranks)
    if is_one_host and 1 / profile.alone.rates["product"] >= _LEAST_OF_THE_RANKS * together:
        with suppress(UsageError):  # it does not fit on one rank, or is pinned to another
            if not (alone := forecast(function, keywords, resized(profile, 1), settings)).needs_ranks:
                return alone
    return forecast(function, keywords, profile, settings)
