"""The timing sweep, quick or thorough, and the profile that it leaves in the cache."""

import hashlib
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distexec.calibration.links import LinkKind, time_links
from distexec.calibration.ranks import Speed, Surroundings, count_steps, find_surroundings, time_ranks
from distexec.cost.fitting import Timings, fit_rates, rounded
from distexec.cost.profile import Profile, Rank, Rates
from distexec.cost.profile_file import FORMAT, read_profile, write_profile
from distexec.errors import UsageError
from distexec.files.cache import cache_folder
from distexec.kernels.compiler import compiler, processor
from distexec.runtime.cluster import Cluster
from distexec.runtime.executor import Outcome
from distexec.runtime.lookout import activity
from distexec.runtime.worker import Worker
from distexec.version import __version__

STEPS = 100
"""Of progress, in a sweep."""
_STEPS_FOR_LINKS = 20
_WATCHES = {False: 6, True: 25}
_BLAS_VARIABLES = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"
_INSTRUCTIONS_A_MESSAGE = 4
"""Allocate, send, receive and wait, each about as dear as a task."""


class Calibration(NamedTuple):
    """A profile, and the measurements behind it."""

    profile: Profile
    speeds: Sequence[Speed]
    alone: Timings
    links: Sequence[LinkKind]
    surroundings: Sequence[Surroundings]


def measure(cluster: Cluster, thorough: bool = False, advance: Callable[[int], object] = lambda _: None) -> Calibration:
    """Sweeps afresh, and keeps the outcome for later runs on these ranks."""
    done = 0.0

    def progress(steps: float) -> None:
        nonlocal done
        advance(round(done + steps) - round(done))
        done += steps

    # The cores and the links come before BLAS, whose threads spin for a while afterwards.
    surroundings = find_surroundings(cluster, _WATCHES[thorough] if thorough or cluster.size > 1 else 0, thorough)
    round_trip, kinds = _round_trip(cluster), cluster.everywhere(_processor)
    links, groups = time_links(cluster, kinds, thorough, lambda share: progress(share * _STEPS_FOR_LINKS))
    step = (STEPS - done) / count_steps(cluster, thorough)
    speeds, alone = time_ranks(cluster, thorough, lambda: progress(step))
    profile = _assembled(cluster.hosts, groups, speeds, alone, links, round_trip)
    quiet, disturbed = _cache_files(cluster)
    with suppress(OSError):
        is_disturbed = _is_disturbed(surroundings)
        write_profile(disturbed if is_disturbed else quiet, profile)
        if not is_disturbed:
            disturbed.unlink(missing_ok=True)
    return Calibration(_under_load(profile, surroundings), speeds, alone, links, surroundings)


@activity("timing the ranks")
def cached_profile(cluster: Cluster, otherwise: Profile | None = None) -> Profile:
    """Measured on first use, unless `otherwise` serves. The ranks' memory and shares of their cores are today's."""
    quiet, disturbed = _cache_files(cluster)
    for path in (quiet, disturbed):
        try:
            profile = read_profile(path)
        except UsageError:
            continue
        surroundings = find_surroundings(cluster, _WATCHES[False] if cluster.size > 1 or path is disturbed else 0)
        # Messages and threads that were timed beside other processes are timed again once those have gone.
        if len(profile.ranks) == cluster.size and (path is quiet or _is_disturbed(surroundings)):
            return _under_load(profile, surroundings)
    return otherwise or measure(cluster).profile


def has_cached_profile(cluster: Cluster) -> bool:
    return any(map(os.path.exists, _cache_files(cluster)))


def _cache_files(cluster: Cluster) -> tuple[Path, Path]:
    """For a sweep that had the cores to itself, and for one that did not."""
    threads = cluster.shares, cluster.local.threads_alone, [os.environ.get(name) for name in _BLAS_VARIABLES]
    setting = (cluster.hosts, list(map(sorted, cluster.cores)), processor(), compiler().identity, threads)
    key = hashlib.sha256(repr((setting, np.__version__, __version__, FORMAT)).encode()).hexdigest()[:32]
    folder = cache_folder("profiles")
    return folder / f"{key}.json", folder / f"{key}-disturbed.json"


def _is_disturbed(surroundings: Sequence[Surroundings]) -> bool:
    return any(own.disturbance > 1 for own in surroundings)


def _processor(worker: Worker) -> str:
    return processor()


def _idle_segment(worker: Worker) -> Outcome:
    with worker.on_cores(), np.errstate(all="ignore"):
        return Outcome()


def _round_trip(cluster: Cluster) -> float:
    seconds = []
    for _ in range(9):
        start = time.perf_counter()
        cluster.everywhere(_idle_segment)
        seconds.append(time.perf_counter() - start)
    return rounded(statistics.median(seconds))


def _assembled(
    hosts: Sequence[str],
    groups: Mapping[str, str],
    speeds: Sequence[Speed],
    alone: Timings,
    links: Sequence[LinkKind],
    round_trip: float,
) -> Profile:
    """As if each rank had a core to itself."""
    rates = {rank: fitted for speed in speeds for fitted in [fit_rates(speed.timings)] for rank in speed.ranks}
    ranks = tuple(Rank(host, rates[n], group=groups.get(host, "")) for n, host in enumerate(hosts))
    own = _INSTRUCTIONS_A_MESSAGE * rates[0]["task"]
    routes = tuple(
        replace(
            route, between=between, latency=rounded(route.latency + own), overhead=rounded(route.busy_seconds + own)
        )
        for route, _, inside in links
        for between in [(host, host) for host in inside] or [route.between]
    )
    return Profile(ranks, replace(ranks[0], rates=fit_rates(alone), role="alone"), routes, round_trip)


def _under_load(profile: Profile, surroundings: Sequence[Surroundings]) -> Profile:
    slowed: dict[tuple[int, float], Rates] = {}

    def as_it_is(rank: Rank, memory: int, factor: float) -> Rank:
        key = id(rank.rates), factor
        if key not in slowed:
            slowed[key] = {kind: rounded(rate * factor) for kind, rate in rank.rates.items()}
        return replace(rank, rates=slowed[key], memory=memory)

    ranks = (
        as_it_is(rank, own.memory, own.crowding * own.disturbance) for rank, own in zip(profile.ranks, surroundings)
    )
    first = surroundings[0]
    return replace(profile, ranks=tuple(ranks), alone=as_it_is(profile.alone, first.memory, first.disturbance))
