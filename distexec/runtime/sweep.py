"""The timing sweep: each kind of work on all ranks at once, and messages on each kind of link."""

import hashlib
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from distexec.cost.profile import CACHED_BYTES, FORMAT, STREAMED_BYTES, Profile, Rank, Rates, Route
from distexec.files.atomic import atomic_write
from distexec.files.cache import cache_folder
from distexec.graph import ArrayType, Operand, Source, View
from distexec.kernels.blocked import Chain, Member
from distexec.kernels.compiler import compiler, processor
from distexec.kernels.kernel import Kernel
from distexec.kernels.nest import Nest, Term
from distexec.lower.program import Allocate, Free, Instruction, Program, Run, Window
from distexec.ops.elementwise import Cast, Elementwise
from distexec.ops.threads import blas_libraries
from distexec.runtime.cluster import Cluster
from distexec.runtime.executor import execute
from distexec.runtime.transport import wait_until
from distexec.runtime.worker import Worker
from distexec.version import __version__

_SECONDS_A_SAMPLE = 0.012
_SECONDS_FOR_A_SECOND_ROUND = 1.2
_MOST_ROUTES = 4
_ALIKE = 1.2
"""Ranks of one host whose rates differ by less than this factor are given the same: the rest is noise."""
_F8 = np.dtype("f8")
_ELEMENTS = 1 << 15

Sample = tuple[str, Callable[[], object], float]
"""A kind of work, something that does it, and how much."""


def _kernel(ufuncs: Sequence[np.ufunc]) -> Kernel:
    """Applies the ufuncs in turn, each to the one before and, if it takes two, to the operand."""
    terms = tuple(Term(Elementwise(f, (_F8,)), (n, 0)[: f.nin], _F8) for n, f in enumerate(ufuncs))
    member = Member(Nest(terms), (Operand(0, View.whole((_ELEMENTS,))),), (1,), (0,))
    return Kernel.of(Chain((ArrayType((_ELEMENTS,), _F8),) * 2, 1, (member,), (1,), (_ELEMENTS,)), ((1,), (1,)))


_MIXES = {"arithmetic": (np.multiply, np.add) * 8, "division": (np.sqrt, np.divide) * 2, "function": (np.log, np.exp)}


def _samples(worker: Worker, with_blas: bool) -> Iterator[Sample]:
    x, out = np.linspace(1, 2, _ELEMENTS), np.empty(_ELEMENTS)
    for kind, ufuncs in _MIXES.items():
        kernel, amount = _kernel(ufuncs), x.nbytes * len(ufuncs)
        yield kind, lambda kernel=kernel: kernel.run([x], [out]), amount  # type: ignore[misc]
        yield f"numpy {kind}", lambda ufuncs=ufuncs: [f(*[x] * f.nin, out) for f in ufuncs], amount  # type: ignore[misc]
    yield "sequential", lambda: np.cumsum(x, out=out), x.size
    noise = np.random.default_rng(0).random((512, 512))
    yield "sort", lambda: np.sort(noise[:64]), 64 * 512 * 9
    yield "fft", lambda: np.fft.fft(noise[:64]), 64 * 512 * 9
    for kind, nbytes in (("cache", CACHED_BYTES), ("memory", STREAMED_BYTES)):
        source, target = np.ones((2, nbytes // 16))
        yield kind, lambda: np.negative(source, out=target), nbytes  # noqa: B023  (it is timed before the next round)
    yield "call", lambda: [np.add(x[:2], x[:2]) for _ in range(100)], 100
    windows = [(Window(n, (2,), _F8, 0, (8,)),) for n in range(101)]
    steps: list[Instruction] = []
    for n in range(100):
        steps += [Allocate(n + 1, 16), Run(Cast(_F8), windows[n], windows[n + 1], Source()), Free(n)]
    program = Program(tuple(steps), (), (), 0)
    yield "task", lambda: execute(program, {0: x}, worker.transport, worker.pool), 100
    if with_blas:  # last, because its threads spin for a while afterwards
        other, product = noise.copy(), np.empty_like(noise)
        yield "product", lambda: np.matmul(noise, other, out=product), 512**3 * 8
        yield "factor", lambda: np.linalg.slogdet(noise), 512**3 / 3 * 8


def _time(action: Callable[[], object]) -> float:
    """The median of a few runs after a first, which warms the caches."""
    action()
    times: list[float] = []
    while sum(times) < _SECONDS_A_SAMPLE or len(times) < 2:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    # On a shared core most short runs are not interrupted, so there the mean tells the truth.
    return max(statistics.median(times), 0.9 * statistics.fmean(times))


def _compile(worker: Worker) -> None:
    compiler().prepare(_kernel(ufuncs).source for ufuncs in _MIXES.values())


def _rates(worker: Worker, with_blas: bool) -> Rates:
    return {kind: _time(action) / amount for kind, action, amount in _samples(worker, with_blas)}


def _rates_together(worker: Worker) -> Rates:
    with worker.sharing_cores():
        return _rates(worker, with_blas=True)


def _ping_pong(worker: Worker, peer: int) -> tuple[float, float]:
    """The seconds that a short and a long message take, one way, between rank 0 and the peer."""
    transport, seconds = worker.transport, []
    for nbytes, rounds in ((8, 30), (CACHED_BYTES, 2), (STREAMED_BYTES, 3)):
        message, times = np.ones(nbytes, np.uint8), []
        for _ in range(rounds):
            start = time.perf_counter()
            for operation in (
                (transport.receive, transport.send) if transport.rank else (transport.send, transport.receive)
            ):
                wait_until(operation(message, 0 if transport.rank else peer, 1).is_done)
            times.append((time.perf_counter() - start) / 2)
        seconds.append(statistics.median_low(times))
        # Both ends must agree to stop, so rank 0 decides. A slow link has shown its rate already.
        is_slow = np.array([nbytes > 8 and seconds[-1] > _SECONDS_A_SAMPLE / 3])
        wait_until((transport.receive(is_slow, 0, 1) if transport.rank else transport.send(is_slow, peer, 1)).is_done)
        if is_slow[0]:
            break
    return seconds[0], max(seconds[-1] - seconds[0], seconds[-1] / 2) / nbytes


def _nothing(worker: Worker) -> None:
    with worker.sharing_cores():
        pass


def measure(cluster: Cluster) -> Profile:
    deadline = time.perf_counter() + _SECONDS_FOR_A_SECOND_ROUND
    _compile(cluster.local)  # first here, so that the other ranks of this host find the kernels cached
    cluster.everywhere(_compile)
    peers = {host: rank for rank, host in reversed(list(enumerate(cluster.hosts))) if rank}
    routes = tuple(
        Route((cluster.hosts[0], host), *cluster.on([0, peer], _ping_pong, peer)[0])
        for host, peer in sorted(peers.items(), key=lambda item: item[1])[:_MOST_ROUTES]
    )
    round_trip = _time(lambda: cluster.everywhere(_nothing))
    # Whatever else the machine does can only slow a sample down, so the better of two rounds is the truer.
    together, alone = [cluster.everywhere(_rates_together)], []
    if time.perf_counter() < deadline:
        alone += [_rates(cluster.local, with_blas=False)] if peers else []
        together.append(cluster.everywhere(_rates_together))
    alone += [_rates(cluster.local, with_blas=True)] if peers else []
    rates = [_best(rounds) for rounds in zip(*together)]
    by_host = {host: [own for other, own in zip(cluster.hosts, rates) if other == host] for host in set(cluster.hosts)}
    ranks = tuple(Rank(host, _smoothed(own, by_host[host])) for host, own in zip(cluster.hosts, rates))
    # A message is also four instructions of the executor, each about as dear as a task.
    routes = tuple(replace(route, latency=route.latency + 4 * ranks[0].rates["task"]) for route in routes)
    return Profile(ranks, Rank(ranks[0].host, _best([*alone, ranks[0].rates]), role="alone"), routes, round_trip)


def _best(rounds: Sequence[Rates]) -> Rates:
    return {kind: min(rates[kind] for rates in rounds if kind in rates) for kind in rounds[-1]}


def _smoothed(own: Rates, neighbours: Sequence[Rates]) -> Rates:
    """The host's typical rates, scaled only if this rank is off in most of them."""
    typical = {kind: statistics.geometric_mean(rates[kind] for rates in neighbours) for kind in own}
    factor = statistics.median(own[kind] / typical[kind] for kind in own)
    return typical if 1 / _ALIKE < factor < _ALIKE else {kind: rate * factor for kind, rate in typical.items()}


def cached_profile(cluster: Cluster) -> Profile:
    """Measured on first use of these ranks."""
    blas = [(library.internal_api, library.num_threads) for library in blas_libraries()]
    setting = (cluster.hosts, list(map(sorted, cluster.cores)), processor(), compiler().identity, blas)
    key = hashlib.sha256(repr((setting, np.__version__, __version__, FORMAT)).encode()).hexdigest()[:32]
    path = cache_folder("profiles") / f"{key}.json"
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        return Profile.from_json(path.read_text())
    profile = measure(cluster)
    with suppress(OSError), atomic_write(path) as file:
        file.write(profile.to_json().encode())
    return profile
