"""A cluster's measured times. Every decision on tiling and placement comes from these."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from distexec.graph import Work

FORMAT = 1

COMPILED_KINDS = ("arithmetic", "division", "function")
"""Work in a C kernel, which goes on while memory is read and written."""
CACHED_BYTES, STREAMED_BYTES = 1 << 20, 48 << 20
"""The sizes at which the rates "cache" and "memory" are measured."""
_NOISE_SECONDS = 0.02

Rates = Mapping[str, float]
"""Seconds for a unit of each kind of work, a byte through "cache" or "memory", and a "task"."""


@dataclass(frozen=True)
class Rank:
    host: str
    rates: Rates
    """With all ranks busy."""


@dataclass(frozen=True)
class Route:
    """A message between two hosts, or within one, takes `latency + bytes * per_byte`."""

    between: tuple[str, str]
    latency: float
    per_byte: float


@dataclass(frozen=True)
class Profile:
    ranks: tuple[Rank, ...]
    alone: Rates
    """Of rank 0 while the others sleep and leave it their cores."""
    routes: tuple[Route, ...]
    round_trip: float
    """Seconds to start all ranks on a segment and hear back from them."""
    learnt: dict[str, float] = field(default_factory=dict)
    """The rates of users' tasks, which are known only once they have run."""

    def route(self, a: int, b: int) -> Route:
        """Routes that were not timed are taken to be like the slowest of their kind that was."""
        hosts = {self.ranks[a].host, self.ranks[b].host}
        timed = [route for route in self.routes if set(route.between) == hosts]
        alike = [route for route in self.routes if len(set(route.between)) == len(hosts)]
        return max(timed or alike or self.routes, key=lambda route: route.per_byte)

    def seconds(self, rates: Rates, work: Iterable[Work], nbytes: float) -> float:
        """For one task that does this work, and reads and writes this many bytes."""
        compiled = other = 0.0
        for kind, amount in work:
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
        return json.dumps({"format": FORMAT, **asdict(self), "learnt": {}}, indent=1)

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
            rates(fields["alone"]),
            tuple(
                Route(tuple(r["between"]), positive(r["latency"]), positive(r["per_byte"])) for r in fields["routes"]
            ),
            positive(fields["round_trip"]),
        )
