"""A cluster's measured times. Every decision on tiling and placement comes from these."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from distexec.files.sizes import UNLIMITED
from distexec.graph import Work

COMPILED_KINDS = ("arithmetic", "division", "function")
"""Work in a C kernel, which goes on while memory is read and written."""
BLAS_KINDS = ("product", "factor")
KINDS = (
    *COMPILED_KINDS,
    *(f"numpy {kind}" for kind in COMPILED_KINDS),
    *BLAS_KINDS,
    *("sequential", "sort", "fft", "call", "task", "cache", "memory"),
)
"""Every MPI rank has a rate for each."""
CACHED_BYTES, OUTER_BYTES, STREAMED_BYTES = 1 << 20, 16 << 20, 48 << 20
"""The sizes at which the rates "cache", "cache outer" and "memory" are measured."""
COMMAND_BRANCHES = 8
"""To how many others a rank passes a command on."""
_NOISE_SECONDS = 0.02

Rates = Mapping[str, float]
"""Seconds for a unit of each kind of work, a byte through "cache" or "memory", and a "task".

Refinements are optional: a kind's rate in one dtype, as in "product float32"; what BLAS spends on rearranging a byte of
its operands, as in "product packing"; "factor latency", since a GPU waits on each column of a factorisation; and
"cache outer", since the last level of cache may hold nothing of that size, or all of it.
"""


class Load(NamedTuple):
    """What a task asks of its rank."""

    work: Sequence[Work]
    traffic: int
    """Bytes read and written."""
    dtype: str = "float64"
    """Of its largest array."""
    label: str = ""
    """Names the operation that it is a tile of, with that one's shapes. The same in every process."""


@dataclass(frozen=True)
class Route:
    """A message from one host to another, or within one, takes `latency + bytes * per_byte`."""

    between: tuple[str, str]
    """From and to. A host twice means within it; a group twice, from one of its hosts to another."""
    latency: float
    per_byte: float
    sharing: float = 1.0
    """From 0, if messages that leave or reach a host together each have the whole rate, to 1, if they divide it."""
    overhead: float | None = None
    """The part of the latency that keeps the two ranks busy, so that each further message of a batch adds it."""
    duplex: float = 1.0
    """How many times longer a byte takes between hosts while as many go the other way, as in an all-to-all."""

    @property
    def busy_seconds(self) -> float:
        """Unless it is known, it is taken to be most of the latency, as it is within a host."""
        return 0.75 * self.latency if self.overhead is None else min(self.overhead, self.latency)


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: int
    """The MPI rank that drives it."""
    upload: Route
    download: Route


@dataclass(frozen=True)
class Rank:
    """A place where tasks run: an MPI rank's cores or, numbered after all those, a GPU."""

    host: str
    rates: Rates
    """With all ranks busy."""
    memory: int = UNLIMITED
    """Bytes: its share of the host's, or the GPU's."""
    gpu: Gpu | None = None
    role: str = "cpu"
    """Ranks of one role share what is learnt of an operation: "cpu", "gpu", or "alone" for `Profile.alone`."""
    group: str = ""
    """Names the hosts that are linked as its own is, so that one route serves them all."""

    def slowed(self, factor: float) -> Rank:
        return replace(self, rates={kind: rate * factor for kind, rate in self.rates.items()})


@dataclass(frozen=True)
class Profile:
    ranks: tuple[Rank, ...]
    alone: Rank
    """Rank 0 while the others sleep and leave it their cores."""
    routes: tuple[Route, ...]
    round_trip: float
    """Seconds to start all ranks on a segment and hear back from them."""
    learnt: Rates = field(default_factory=dict)
    """The rates of users' tasks, which are known only once they have run."""
    factors: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """By role and label: how many times longer an operation took, at its real shapes, than the rates say."""

    @cached_property
    def cpus(self) -> int:
        """How many of the ranks are MPI's."""
        return sum(rank.gpu is None for rank in self.ranks)

    @cached_property
    def _network(self) -> _Network:
        return _Network(self.ranks, self.routes)

    def route(self, a: int, b: int) -> Route:
        """From one rank to another. A GPU's messages pass through the rank that drives it."""
        source, target = self.ranks[a].gpu, self.ranks[b].gpu
        if not source and not target:
            return self._network.route(a, b)
        first, last = source.driver if source else a, target.driver if target else b
        legs = [source and source.download, first != last and self.route(first, last), target and target.upload]
        latency, per_byte = (sum(column) for column in zip(*((leg.latency, leg.per_byte) for leg in legs if leg)))
        return Route((self.ranks[a].host, self.ranks[b].host), latency, per_byte)

    def seconds(self, rank: Rank, load: Load) -> float:
        return self.modelled(rank, load) * self.factors.get((rank.role, load.label), 1.0)

    def modelled(self, rank: Rank, load: Load) -> float:
        """By the rates alone."""
        return rank.rates["task"] + work_seconds(rank.rates, load, self.learnt)

    def with_learnt(self, timings: Sequence[tuple[str, float, float]]) -> Profile:
        """After some `(kind, amount, seconds)`. It is this very profile, unless a rate was new or far off."""
        rates = {}
        for kind in {kind for kind, _, _ in timings}:
            amount, seconds = (sum(column) for column in zip(*(timing[1:] for timing in timings if timing[0] == kind)))
            rate, known = seconds / amount, self.learnt.get(kind)
            if known is None or (abs(rate - known) * amount > _NOISE_SECONDS and not known / 3 < rate < known * 3):
                rates[kind] = rate
        return replace(self, learnt={**self.learnt, **rates}) if rates else self


def work_seconds(rates: Rates, load: Load, learnt: Rates) -> float:
    """A task's time, less what every task costs."""
    work, nbytes, dtype, _ = load
    compiled = divisions = other = 0.0
    for kind, amount in work:
        # A task that has never run counts as a second's work, so that it is spread, and thereby timed.
        rate = rates.get(f"{kind} {dtype}") or rates.get(kind) or learnt.get(kind, 1.0)
        if kind == "division":  # a unit of its own does these meanwhile
            divisions += amount * rate
        elif kind in COMPILED_KINDS:
            compiled += amount * rate
        else:
            other += amount * rate
            if kind in BLAS_KINDS:
                other += packed_bytes(amount, nbytes) * rates.get(f"{kind} packing", 0.0)
            if kind == "factor":
                other += (amount / 8) ** (1 / 3) * rates.get("factor latency", 0.0)
    return other + math.hypot(compiled, divisions, nbytes * _moving_rate(rates, nbytes))


def packed_bytes(amount: float, nbytes: int) -> float:
    """BLAS rearranges its operands only if it uses them many times."""
    return min(nbytes, amount / 8)


def _moving_rate(rates: Rates, nbytes: int) -> float:
    """Between the measured sizes, it is linear in the logarithm of the size."""
    if not CACHED_BYTES < nbytes < STREAMED_BYTES:
        return rates["cache" if nbytes <= CACHED_BYTES else "memory"]
    (small, quick), (large, slow) = (CACHED_BYTES, rates["cache"]), (STREAMED_BYTES, rates["memory"])
    if (outer := rates.get("cache outer")) and nbytes < OUTER_BYTES:
        large, slow = OUTER_BYTES, outer
    elif outer:
        small, quick = OUTER_BYTES, outer
    return quick + (slow - quick) * math.log(nbytes / small, large / small)


class _Network:
    """Finds the route between two MPI ranks, at a cost that grows with the kinds of link and not with the ranks."""

    def __init__(self, ranks: Sequence[Rank], routes: Sequence[Route]) -> None:
        self._ranks, hosts = ranks, {rank.host for rank in ranks}
        groups = {rank.group for rank in ranks}
        self._within = {a: route for route in routes for a, b in [route.between] if a == b and a not in groups}
        self._across = {route.between: route for route in routes if self._within.get(route.between[0]) is not route}
        named = hosts.intersection(name for pair in self._across for name in pair)
        self._names = [(rank.host if rank.host in named else "", rank.group) for rank in ranks]
        self._found: dict[tuple[tuple[str, str], tuple[str, str]], Route] = {}

    def route(self, a: int, b: int) -> Route:
        rank = self._ranks[a]
        if rank.host == self._ranks[b].host:
            if rank.host not in self._within:
                self._within[rank.host] = _slowest(self._within.values()) or copying_route(rank)
            return self._within[rank.host]
        ends = self._names[a], self._names[b]
        if ends not in self._found:
            # A host's own route comes before its group's, and a route serves both ways unless there is one back.
            pairs = (pair for x in ends[0] for y in ends[1] for pair in ((x, y), (y, x)))
            given = next(filter(None, map(self._across.get, pairs)), None)
            self._found[ends] = given or _slowest(self._across.values()) or ASSUMED_ROUTE
        return self._found[ends]


ASSUMED_ROUTE = Route(("a host", "another"), latency=5e-5, per_byte=1 / 1.2e9)
"""10 Gbit/s Ethernet, for want of any timed link between hosts."""


def copying_route(rank: Rank) -> Route:
    """Within a host, for want of a timed one: each byte is read and written once."""
    return Route((rank.host, rank.host), 8 * rank.rates["task"], 2 * rank.rates["memory"], sharing=0.0)


def _slowest(routes: Iterable[Route]) -> Route | None:
    return max(routes, key=lambda route: route.per_byte, default=None)
