"""A cluster's measured times. Every decision on tiling and placement comes from these."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

from distexec.graph import Work

FORMAT = 1

COMPILED_KINDS = ("arithmetic", "division", "function")
"""Work in a C kernel, which goes on while memory is read and written."""
CACHED_BYTES, STREAMED_BYTES = 1 << 20, 48 << 20
"""The sizes at which the rates "cache" and "memory" are measured."""
_NOISE_SECONDS = 0.02

Rates = Mapping[str, float]
"""Seconds for a unit of each kind of work, a byte through "cache" or "memory", and a "task"."""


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
    latency: float
    per_byte: float
    sharing: float = 1.0
    """From 0, if messages that leave or reach a host together each have the whole rate, to 1, if they divide it."""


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
    memory: int = 1 << 60
    """Bytes: its share of the host's, or the GPU's."""
    gpu: Gpu | None = None
    role: str = "cpu"
    """Ranks of one role share what is learnt of an operation: "cpu", "gpu", or "alone" for `Profile.alone`."""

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
    learnt: dict[str, float] = field(default_factory=dict)
    """The rates of users' tasks, which are known only once they have run."""
    factors: dict[tuple[str, str], float] = field(default_factory=dict)
    """By role and label: how many times longer an operation took, at its real shapes, than the rates say."""

    @property
    def cpus(self) -> int:
        """How many of the ranks are MPI's."""
        return sum(rank.gpu is None for rank in self.ranks)

    def route(self, a: int, b: int) -> Route:
        """From one rank to another. A GPU's messages pass through the rank that drives it."""
        source, target = self.ranks[a].gpu, self.ranks[b].gpu
        if not source and not target:
            return self._mpi_route(a, b)
        first, last = source.driver if source else a, target.driver if target else b
        legs = [source and source.download, first != last and self._mpi_route(first, last), target and target.upload]
        latency, per_byte = (sum(column) for column in zip(*((leg.latency, leg.per_byte) for leg in legs if leg)))
        return Route((self.ranks[a].host, self.ranks[b].host), latency, per_byte)

    def _mpi_route(self, a: int, b: int) -> Route:
        """One that was not timed is taken to be like the slowest of its kind."""
        hosts = {self.ranks[a].host, self.ranks[b].host}
        timed = [route for route in self.routes if set(route.between) == hosts]
        alike = [route for route in self.routes if len(set(route.between)) == len(hosts)]
        return max(timed or alike or self.routes, key=lambda route: route.per_byte)

    def seconds(self, rank: Rank, load: Load) -> float:
        return self.modelled(rank, load) * self.factors.get((rank.role, load.label), 1.0)

    def modelled(self, rank: Rank, load: Load) -> float:
        """By the rates alone."""
        rates, nbytes = rank.rates, load.traffic
        compiled = other = 0.0
        for kind, amount in load.work:
            if kind in COMPILED_KINDS:
                compiled += amount * rates[kind]
            else:
                # A task that has never run counts as a second's work, so that it is spread, and thereby timed.
                other += amount * rates[kind] if kind in rates else amount * self.learnt.get(kind, 1.0)
        missed = math.log(max(nbytes, CACHED_BYTES) / CACHED_BYTES, STREAMED_BYTES / CACHED_BYTES)
        moving = nbytes * (rates["cache"] + (rates["memory"] - rates["cache"]) * min(missed, 1))
        return rates["task"] + other + math.hypot(compiled, moving)

    def learn(self, timings: Sequence[tuple[str, float, float]]) -> bool:
        """Take in some `(kind, amount, seconds)`. Returns whether a rate was new, or far off."""
        surprised = False
        for kind in {kind for kind, _, _ in timings}:
            amount, seconds = (sum(column) for column in zip(*(timing[1:] for timing in timings if timing[0] == kind)))
            rate, known = seconds / amount, self.learnt.get(kind)
            if known is None or (abs(rate - known) * amount > _NOISE_SECONDS and not known / 3 < rate < known * 3):
                self.learnt[kind], surprised = rate, True
        return surprised

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self), "learnt": {}, "factors": {}}, indent=1)

    @staticmethod
    def from_json(text: str | bytes) -> Profile:
        fields = json.loads(text)
        if fields["format"] != FORMAT:
            raise ValueError(f"format {fields['format']} is not {FORMAT}")

        def positive(number: float) -> float:
            if not 0 < number < math.inf:
                raise ValueError(f"{number} is not a time")
            return float(number)

        def rates(given: Rates) -> Rates:
            return {kind: positive(rate) for kind, rate in given.items()}

        return Profile(
            tuple(Rank(rank["host"], rates(rank["rates"])) for rank in fields["ranks"]),
            Rank(fields["alone"]["host"], rates(fields["alone"]["rates"]), role="alone"),
            tuple(
                Route(tuple(r["between"]), positive(r["latency"]), positive(r["per_byte"])) for r in fields["routes"]
            ),
            positive(fields["round_trip"]),
        )
