"""What a short run of a model showed, and the forecast from that for a described cluster."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from distexec.cost.clusters import resized
from distexec.cost.fitting import grouped
from distexec.cost.profile import Profile, Rates
from distexec.graph import Line
from distexec.planning.cache import PlanCache
from distexec.planning.estimate import estimate, needs_search
from distexec.planning.forecast import Forecast, plan_segment
from distexec.planning.plan import Plan
from distexec.planning.planner import Planner
from distexec.planning.settings import CallContext, Settings
from distexec.planning.tiers import Budget, Kin, Means, Standing, Tier
from distexec.report.statistics import CallStatistics
from distexec.trace.segment import Segment
from distexec.trace.structure import Structure
from distexec.trace.values import Step, Value

_SOME_ARRAY = np.empty(0)
_MOST_SAVED = 0.7


@dataclass
class SeenSegment:
    structure: Structure
    """Of a copy that holds no arrays."""
    family: Hashable
    inputs: Sequence[int]
    outputs: Sequence[int]
    """Both by names that last from segment to segment."""
    alive: frozenset[int]
    seconds: float = 0.0
    has_ended: bool = False
    is_fused: bool = False
    again: float = 0.0
    """How often it is taken to recur after the measurement."""


class Sighting(NamedTuple):
    """The first of a loop at some distance from its end."""

    distance: float
    segments: int
    serial_seconds: float


@dataclass
class Measurement:
    segments: list[SeenSegment] = field(default_factory=list)
    serial_seconds: float = 0.0
    """In Python, libraries and tracing."""
    planning_seconds: float = 0.0
    learnt: Rates = field(default_factory=dict)
    stopped_at: Line | None = None
    """Unless the model had been traced to its end."""
    loop: Line | None = None
    """The one that is taken to go on as it went."""
    share_seen: float = 1.0
    """Of the way that this loop had to go."""

    def extend(self, loop: Line, sightings: Sequence[Sighting]) -> None:
        """To the loop's end, at the pace of the later half of what was seen: the first rounds are slower."""
        first, last = sightings[(len(sightings) - 1) // 2], sightings[-1]
        again = max(last.distance, 0) / (first.distance - last.distance)
        self.loop, self.share_seen = loop, 1 - max(last.distance, 0) / sightings[0].distance
        self.serial_seconds = last.serial_seconds + again * (last.serial_seconds - first.serial_seconds)
        del self.segments[last.segments :]
        for segment in self.segments[first.segments :]:
            segment.again = again


def without_arrays(structure: Structure) -> Structure:
    segment, twins = structure.segment, dict[Value, Value]()
    for value in structure.inputs:
        is_scalar = value.host is not None and not value.type.shape
        twin = twins[value] = Value(value.type, host=np.array(value.host) if is_scalar else None)
        twin.holders, twin.borrowed, twin.reader = int(segment.outlives(value)), value.borrowed, value.reader
    steps: dict[Step | None, Step] = {}

    def twin_of(value: Value) -> Value:
        return twins.get(value) or twins.setdefault(value, Value(value.type, steps[value.step], value.index))

    for step in segment.steps:
        inputs = [(twin_of(value), view) for value, view in step.inputs]
        steps[step] = Step(step.op, inputs, step.types, step.site, step.number, step.pin, step.form)
    outputs = [twin_of(value) for value in segment.outputs]
    gathered = {twin for value, twin in zip(segment.outputs, outputs) if value in segment.gathered}
    return Structure(Segment(list(steps.values()), outputs, gathered, set()))


class _Outlook(NamedTuple):
    is_searched: bool
    later_seconds: float | None
    """Of a run on one rank, once it has the plan and the kernels that it will get."""


class Forecaster:
    """A segment keeps its measured time, unless a run would search for its plan. That time then changes as planned."""

    def __init__(self, seen: Measurement, profile: Profile, settings: Settings, searches_all: bool) -> None:
        self._seen, self._settings, self._searches_all = seen, settings, searches_all
        self._per_host = sum(rank.host == profile.ranks[0].host for rank in profile.ranks[: profile.cpus])
        alone = resized(profile, 1)
        self._alone = self._planning(replace(alone, ranks=alone.ranks[:1]), Settings(settings.chosen_passes))

    def _planning(self, profile: Profile, settings: Settings) -> tuple[Planner, CallContext]:
        profile = replace(profile, learnt={**self._seen.learnt, **profile.learnt})
        return Planner(lambda: profile, profile), CallContext(settings, PlanCache(), CallStatistics([]))

    def forecast(self, profile: Profile) -> Forecast:
        planner, call = self._planning(profile, self._settings)
        planner.saved.recorded, plans, statistics = [], list[Plan](), call.statistics
        outlooks, residents = self._outlooks(profile, call), dict[int, object]()
        for seen in self._seen.segments:
            structure, (is_searched, later_seconds) = seen.structure, outlooks[seen.family]
            seconds = seen.seconds + seen.again * (later_seconds or seen.seconds)
            residents = {name: resident for name, resident in residents.items() if resident and name in seen.alive}
            is_searched |= not residents.keys().isdisjoint(seen.inputs)
            if is_searched or not seen.has_ended:
                on_one = _plan(structure, [None] * len(seen.inputs), *self._alone)[0].seconds
                seconds = seconds if seen.has_ended else max(seconds, on_one)
            if is_searched:
                plan, stored = _plan(structure, [residents.get(name) for name in seen.inputs], planner, call)
                names = dict(zip([*structure.inputs, *structure.segment.outputs], [*seen.inputs, *seen.outputs]))
                residents.update((names[value], resident) for value, resident in stored.items())
                seconds *= plan.seconds / on_one if on_one else 1
                plans.append(plan)
            statistics.computing += seconds
        searching = sum(plan.planning_seconds for plan in set(plans)) if len(profile.ranks) > 1 else 0
        statistics.python, statistics.planning = self._seen.serial_seconds, self._seen.planning_seconds + searching
        statistics.predicted_seconds = statistics.python + statistics.planning + statistics.computing
        return Forecast(planner, plans, None, statistics)

    def _outlooks(self, profile: Profile, call: CallContext) -> dict[Hashable, _Outlook]:
        """By family, from the tier that it would have earned by the end of the run."""
        cores = math.inf if len(profile.ranks) > profile.cpus else max(profile.cpus, self._per_host)
        means, budget, outlooks = Means(profile.cpus, self._per_host, cores, lambda: True), Budget(0), {}
        budget.earn(sum(seen.seconds * (1 + seen.again) for seen in self._seen.segments))
        for runs in grouped(self._seen.segments, lambda seen: seen.family):
            steps, latest = runs[0].structure.segment.steps, runs[-1].seconds
            before = sum(seen.seconds * (1 + seen.again) for seen in runs) - latest
            standing = Standing(estimate(steps), Kin(), runs=len(runs), seconds=before, latest_seconds=latest)
            standing.promote(means, budget)
            later = None
            if fused := [seen.seconds for seen in runs if seen.is_fused]:
                later = fmean(fused[len(fused) // 2 :])
            elif standing.tier is not Tier.STEPWISE:
                saved = standing.saved(Tier.LOCAL, means) - standing.saved(Tier.STEPWISE, means)
                later = latest * (1 - min(max(saved / standing.estimate.seconds, 0), _MOST_SAVED))
            is_demanded = needs_search(steps, standing.estimate)
            is_asked = call.demands_search or self._searches_all
            outlooks[runs[0].family] = _Outlook(standing.tier is Tier.SEARCHED or is_demanded or is_asked, later)
        return outlooks


def _plan(
    structure: Structure, residents: Sequence[object], planner: Planner, call: CallContext
) -> tuple[Plan, dict[Value, object]]:
    """With its inputs on the ranks as given, or else on rank 0. Gives the values that it leaves on other ranks."""
    for value, resident in zip(structure.inputs, residents):
        value.remote = resident
        if value.type.shape:
            value.host = None if value.reader else _SOME_ARRAY
    plan = plan_segment(structure, planner, call)
    stored: dict[Value, object] = {}
    for value in structure.values_of(plan.graph, plan.lowered.results):
        is_away = value.remote is not None and value.remote.residence.ranks != {0} and value.type.shape
        stored[value] = value.remote if is_away else None
    for value in (*structure.inputs, *structure.segment.outputs):
        value.remote = None
    return plan, stored
