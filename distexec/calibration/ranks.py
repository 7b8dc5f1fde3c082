"""Timing the ranks: how fast each works, how much of its core it gets, and how much memory it has.

Speed is timed on the thread's own clock, which stops while another process has the core. A short sample would see
such a process either not at all or far too much. The share of the core is timed apart, over many time slices.
"""

import functools
import statistics
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from distexec.calibration.samples import Action, benchmarks
from distexec.cost.fitting import Sample, Timings, banded, grouped
from distexec.cost.profile import BLAS_KINDS, CACHED_BYTES, COMPILED_KINDS
from distexec.files.memory import usable_memory
from distexec.kernels import stock
from distexec.kernels.compiler import compiler, processor
from distexec.ops.cores import usable_cores
from distexec.ops.threads import share_out
from distexec.runtime.cluster import Cluster
from distexec.runtime.worker import Worker

_ALIKE, _ALIKE_WHEN_QUICK, _ALIKE_IN_MEMORY = 1.2, 1.4, 1.6
"""Ranks whose speeds differ by less than these factors are given the same: the rest is noise."""

# By whether the sweep is thorough.
_SECONDS_A_SAMPLE = {False: 0.008, True: 0.025}
_ROUNDS = {False: 2, True: 3}
_SECONDS_FOR_ROUNDS = {False: 0.6, True: 14.0}
"""On a slow or busy host, no further round starts after so long."""

_THREADED_KINDS = ("memory", "fft", *COMPILED_KINDS, *(f"numpy {kind}" for kind in COMPILED_KINDS))
_MOST_THREADS_TIMED = 8
"""Each has its own operands. Further ones are taken to compute as fast, and to add no bandwidth."""

_OUTLIER = 1.5
_SECONDS_A_WATCH = 0.04
_UNDISTURBED = 0.85
"""A rank that gets this much of the time that is its due counts as having all of it."""


class Speed(NamedTuple):
    """Of some ranks that are alike."""

    ranks: list[int]
    timings: Timings


class Surroundings(NamedTuple):
    """What a rank has at this moment."""

    memory: int
    crowding: float
    """How many times longer it takes because the ranks outnumber their cores."""
    disturbance: float
    """And again, because other processes take turns on its core."""


class _Look(NamedTuple):
    setting: Hashable
    cores: frozenset[int]
    memory: int


@functools.cache
def _own_clock() -> Callable[[], float]:
    """Some sandboxes move a thread's clock only once a time slice."""
    return time.thread_time if len({time.thread_time() for _ in range(20)}) > 10 else time.perf_counter


def _time(action: Action, seconds: float) -> float:
    """A mean, not the best: a plan pays for the slower runs too. Freaks, as from new pages, are left out."""
    clock, deadline = _own_clock(), time.perf_counter() + seconds
    runs: list[float] = []
    while len(runs) < (3 if sum(runs) < 4 * seconds else 2) or time.perf_counter() < deadline:
        start = clock()
        action()
        runs.append(clock() - start)
    usual = statistics.median_low(runs)
    return statistics.fmean([run for run in runs[1:] if run <= _OUTLIER * usual] or [usual])


def _compile(worker: Worker, thorough: bool) -> None:
    compiler().prepare([*(x.kernel.source for x in benchmarks(thorough) if x.kernel), *stock.sources()])


def _run_benchmark(worker: Worker, thorough: bool, number: int, alone: bool = False) -> float:
    """Where threads would share such work, each does the whole sample, and they are credited with all of it."""
    benchmark, seconds = benchmarks(thorough)[number], _SECONDS_A_SAMPLE[thorough]
    with worker.on_cores(alone) as threads:
        if threads == 1 or benchmark.sample.kind not in _THREADED_KINDS:
            return _time(benchmark.prepare(worker), seconds)
        actions, times = [benchmark.prepare(worker) for _ in range(min(threads, _MOST_THREADS_TIMED))], list[float]()
        used = share_out(lambda n: times.append(_time(actions[n], seconds)), len(actions), len(actions))
        is_bound_by_memory = benchmark.sample.kind == "memory" and benchmark.sample.load.traffic > CACHED_BYTES
        return statistics.fmean(times) / used / (1 if is_bound_by_memory else threads / len(actions))


def _look(worker: Worker) -> _Look:
    return _Look((processor(), worker.threads, compiler().problem is None), usable_cores(), usable_memory())


def _timed_alone(cluster: Cluster, thorough: bool) -> list[int]:
    """Alone, rank 0 has more threads and all of the memory's bandwidth. The rest differs little."""
    has_more_threads = cluster.local.threads_alone > cluster.local.threads
    kinds = (*(_THREADED_KINDS if has_more_threads else ["memory"]), *BLAS_KINDS) if cluster.size > 1 else ()
    return [n for n, benchmark in enumerate(benchmarks(thorough)) if benchmark.sample.kind in kinds]


def count_steps(cluster: Cluster, thorough: bool) -> int:
    return _ROUNDS[thorough] * (len(benchmarks(thorough)) + len(_timed_alone(cluster, thorough)))


def time_ranks(cluster: Cluster, thorough: bool, advance: Callable[[], object]) -> tuple[list[Speed], Timings]:
    """All ranks at once, so that this takes no longer for more of them; then rank 0 alone."""
    _compile(cluster.local, thorough)  # first here, so that the other ranks of this host find the kernels cached
    cluster.everywhere(_compile, thorough)
    samples = [benchmark.sample for benchmark in benchmarks(thorough)]

    def medians(numbers: Sequence[int], run: Callable[[int], list[float]]) -> list[dict[Sample, float]]:
        rounds: dict[Sample, list[list[float]]] = {samples[n]: [] for n in numbers}
        deadline = time.perf_counter() + _SECONDS_FOR_ROUNDS[thorough] * len(numbers) / len(samples)
        for turn in range(_ROUNDS[thorough]):
            is_due = not turn or time.perf_counter() < deadline
            for number in numbers:
                if is_due:
                    rounds[samples[number]].append(run(number))
                advance()
        by_sample = [map(statistics.median, zip(*timed)) for timed in rounds.values()]
        return [dict(zip(rounds, seconds)) for seconds in zip(*by_sample)]

    timings = medians(range(len(samples)), lambda n: cluster.everywhere(_run_benchmark, thorough, n))
    filled = Counter(cluster.hosts)
    settings = [(look.setting, filled[host]) for look, host in zip(cluster.everywhere(_look), cluster.hosts)]
    speeds = alike(timings, cluster.hosts, settings, _ALIKE if thorough else _ALIKE_WHEN_QUICK)
    alone = dict(next(speed.timings for speed in speeds if 0 in speed.ranks))
    for own in medians(_timed_alone(cluster, thorough), lambda n: [_run_benchmark(cluster.local, thorough, n, True)]):
        alone |= {sample: min(seconds, alone[sample]) for sample, seconds in own.items()}
    return speeds, alone


def alike(timings: Sequence[Timings], hosts: Sequence[str], settings: Sequence[Hashable], ratio: float) -> list[Speed]:
    """Ranks of one setting pool their samples, unless one is off in most of them, or its host's memory is."""

    def pooled(ranks: Iterable[int]) -> Timings:
        own = [timings[rank] for rank in ranks]
        return {sample: statistics.median(timed[sample] for timed in own) for sample in timings[0]}

    largest = max((sample for sample in timings[0] if sample.kind == "memory"), key=lambda sample: sample.amount)
    streaming = {
        hosts[ranks[0]]: statistics.median(timings[rank][largest] for rank in ranks)
        for ranks in grouped(range(len(hosts)), hosts.__getitem__)
    }
    bands: list[list[int]] = []
    for ranks in grouped(range(len(hosts)), settings.__getitem__):
        typical = pooled(ranks)
        pace = {rank: statistics.median(timings[rank][s] / typical[s] for s in typical) for rank in ranks}
        for band in banded(ranks, pace.__getitem__, ratio):
            bands += map(sorted, banded(band, lambda rank: streaming[hosts[rank]], _ALIKE_IN_MEMORY))
    return [Speed(ranks, pooled(ranks)) for ranks in sorted(bands)]


def _watch(worker: Worker) -> float:
    """Keep busy for some time slices. Returns how much of that time this thread ran."""
    clock = _own_clock()
    start, own = time.perf_counter(), clock()
    while (passed := time.perf_counter() - start) < _SECONDS_A_WATCH:
        pass
    return (clock() - own) / passed


def find_surroundings(cluster: Cluster, watches: int, thorough: bool = False) -> list[Surroundings]:
    """Watches the cores up to this many times. Unless `thorough`, a rank that once has its due is taken to keep it."""
    looks, filled = cluster.everywhere(_look), Counter(cluster.hosts)
    crowding: dict[int, float] = {}
    suspects = []
    for ranks in grouped(range(cluster.size), lambda rank: (cluster.hosts[rank], looks[rank].cores)):
        crowding |= dict.fromkeys(ranks, max(1.0, len(ranks) / len(looks[ranks[0]].cores)))
        # In a crowd, it is chance which ranks share a core at the moment.
        suspects += [ranks] if crowding[ranks[0]] > 1 else [[rank] for rank in ranks]
    watched: list[list[float]] = []

    def share(ranks: Sequence[int], watch: Sequence[float]) -> float:
        return statistics.fmean(watch[rank] * crowding[rank] for rank in ranks)

    while suspects and len(watched) < watches:
        watched.append(cluster.everywhere(_watch))
        suspects = [ranks for ranks in suspects if thorough or share(ranks, watched[-1]) < _UNDISTURBED]
    shares = dict.fromkeys(range(cluster.size), 1.0)
    for ranks in suspects if watched else ():
        if (mean := statistics.fmean(share(ranks, watch) for watch in watched)) < _UNDISTURBED:
            shares |= dict.fromkeys(ranks, mean)
    for ranks in banded(shares, shares.__getitem__, _ALIKE):
        shares |= dict.fromkeys(ranks, statistics.fmean(shares[rank] for rank in ranks))
    return [
        Surroundings(look.memory // filled[host], crowding[rank], round(1 / shares[rank], 2))
        for rank, (look, host) in enumerate(zip(looks, cluster.hosts))
    ]
