"""Correcting the cost model: by timing a new plan's own kernels before it runs, and by every run after that."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from distexec.calibration.rehearsal import Trial, rehearse, shortened
from distexec.cost.profile import Load, Profile, Rank
from distexec.lower.program import Run, Wait
from distexec.ops.exchange import Exchange
from distexec.planning.plan import Plan
from distexec.runtime.cluster import Cluster
from distexec.runtime.executor import Outcome
from distexec.runtime.lookout import activity

_NOTICEABLE_SECONDS = 0.005
_REHEARSAL_SECONDS, _TRIAL_SECONDS = 0.15, 0.03
_NEGLIGIBLE_SHARE = 0.02
_RUNS_TO_LEARN_FROM = 3
_FAR_OFF_SECONDS, _FAR_OFF, _OFF = 0.02, 4.0, 1.5
"""A prediction is far off if an early run differs from it by the first factor, or two in a row by the second."""
_FRESH_PASSES = 50
"""A plan's first runs pay for fresh pages: on a virtual machine, as much as this many passes over them."""

Sample = tuple[int, Load, float]
"""A rank, and the seconds that a load took there."""


def _is_modelled(run: Run) -> bool:
    """Users' tasks have rates of their own, and an exchange waits for other ranks."""
    return not run.learns and type(run.op) is not Exchange


def _place(plan: Plan, profile: Profile, rank: int) -> Rank:
    return profile.ranks[rank] if rank or plan.uses_other_cores else profile.alone


@activity("timing the model's kernels")
def time_kernels(plan: Plan, profile: Profile, cluster: Cluster) -> Profile:
    """The profile, once the heaviest operations that have no times yet are timed on made-up data."""
    placement, programs = plan.placement, plan.lowered.written
    ranks = [rank for rank in programs if rank < cluster.size] if plan.seconds > _NOTICEABLE_SECONDS else []
    trials: dict[int, list[tuple[Trial, Load]]] = {}
    for rank in ranks:
        place, totals = _place(plan, profile, rank), defaultdict[str, float](float)
        runs: dict[str, tuple[Run, Load, float]] = {}
        for run in programs[rank].instructions:
            if type(run) is Run and run.task is not None and _is_modelled(run) and not run.op.touches_files:
                load = placement.load(run.task)
                totals[load.label] += (seconds := float(placement.end[run.task] - placement.start[run.task]))
                runs.setdefault(load.label, (run, load, seconds))
        left, trials[rank] = _REHEARSAL_SECONDS, []
        for label in sorted(totals, key=totals.__getitem__, reverse=True):
            if (place.role, label) not in profile.factors and totals[label] > _NEGLIGIBLE_SHARE * plan.seconds:
                run, load, seconds = runs[label]
                trial, load = shortened(run, load, _TRIAL_SECONDS / seconds)
                if (seconds := profile.seconds(place, load)) < left:
                    left -= seconds
                    trials[rank].append((trial, load))
    if not any(trials.values()):
        return profile
    parts = {rank: [trial for trial, _ in own] for rank, own in trials.items()}
    timed = cluster.on(ranks, rehearse, plan.name, parts, not plan.uses_other_cores)
    samples = [
        (rank, load, seconds)
        for rank, times in zip(ranks, timed)
        for (_, load), seconds in zip(trials[rank], times)
        if seconds is not None
    ]
    return _with_factors(plan, profile, _stragglers(plan, profile, samples))


def _stragglers(plan: Plan, profile: Profile, samples: Sequence[Sample]) -> list[Sample]:
    """For each operation, the sample that lags most. Ranks meet, so the slowest sets the pace."""
    lagging = sorted(samples, key=lambda x: x[2] / profile.modelled(_place(plan, profile, x[0]), x[1]))
    return list({sample[1].label: sample for sample in lagging}.values())


def is_far_off(plan: Plan, seconds: float, profile: Profile) -> bool:
    """Count a run of the plan. A stall is no reason for a new one, and neither is less time than making it takes."""
    if not plan.runs and plan.ranks[-1] >= profile.cpus:
        seconds = min(seconds, plan.seconds)  # a GPU loads its libraries' kernels on first use
    elif plan.runs < 2:  # during the second, the caller still holds the results of the first
        fresh = _FRESH_PASSES * sum(plan.loads[rank][2] for rank in plan.ranks) * profile.alone.rates["memory"]
        seconds = max(seconds - fresh, min(seconds, plan.seconds))
    ratio = max(seconds, plan.seconds) / max(min(seconds, plan.seconds), 1e-9)
    error = abs(seconds - plan.seconds)
    is_off = error > _FAR_OFF_SECONDS and ratio > _OFF
    plan.runs += 1
    plan.misses = plan.misses + 1 if is_off and plan.runs > 1 else 0
    plan.drift = plan.drift + error if is_off else 0.0
    is_clear = plan.misses > 1 or (ratio > _FAR_OFF and plan.runs <= _RUNS_TO_LEARN_FROM)
    return is_clear and plan.drift > plan.planning_seconds


def is_instructive(plan: Plan, seconds: float) -> bool:
    return 1 < plan.runs <= _RUNS_TO_LEARN_FROM and seconds > _NOTICEABLE_SECONDS and not plan.misses


def learn_from(plan: Plan, profile: Profile, outcomes: Sequence[Outcome], judge_ranks: bool) -> Profile:
    """The profile, with the operations' real times and, if asked, with ranks that lag behind the rest slowed."""
    samples = list(_samples(plan, outcomes))
    if judge_ranks:
        totals = defaultdict[int, list[float]](lambda: [0.0, 0.0])
        for rank, load, seconds in samples:
            totals[rank][0] += seconds
            totals[rank][1] += profile.seconds(_place(plan, profile, rank), load)
        for rank, outcome in zip(plan.ranks, outcomes):
            if rank not in plan.lowered.written and rank in plan.placement.working:
                totals[rank] = [outcome.busy_seconds, float(plan.placement.computing[rank])]
        lags = {
            r: took / meant for r, (took, meant) in totals.items() if r < profile.cpus and took > _NOTICEABLE_SECONDS
        }
        usual = statistics.median_low(lags.values()) if lags else 1.0
        odd = {rank: lag / usual for rank, lag in lags.items() if not 1 / _OFF < lag / usual < _OFF}
        if odd:
            profile = replace(
                profile, ranks=tuple(x.slowed(odd[n]) if n in odd else x for n, x in enumerate(profile.ranks))
            )
    return _with_factors(plan, profile, samples)


def _samples(plan: Plan, outcomes: Sequence[Outcome]) -> Iterator[Sample]:
    """Of the ranks whose programs are at hand."""
    for rank, outcome in zip(plan.ranks, outcomes):
        program = plan.lowered.written.get(rank)
        timed = (x for x in (program.instructions if program else ()) if type(x) in (Run, Wait))
        for run, start, end in zip(timed, outcome.spans[::2], outcome.spans[1::2]):
            if type(run) is Run and run.task is not None and _is_modelled(run):
                yield rank, plan.placement.load(run.task), end - start


def _with_factors(plan: Plan, profile: Profile, samples: Sequence[Sample]) -> Profile:
    factors = dict(profile.factors)
    totals = defaultdict[tuple[str, str], list[float]](lambda: [0.0, 0.0])
    for rank, load, seconds in samples:
        place = _place(plan, profile, rank)
        total = totals[place.role, load.label]
        total[0] += seconds + place.rates["task"]
        total[1] += profile.modelled(place, load)
    for (role, label), (took, meant) in totals.items():
        if took > _NEGLIGIBLE_SHARE * _NOTICEABLE_SECONDS:
            factors[role, label] = took / meant
            if role != "gpu":  # or the way of running it that was never tried would always look the better
                factors.setdefault(("cpu" if role == "alone" else "alone", label), took / meant)
    return replace(profile, factors=factors)
