"""The ranks as the planner sees them: which share memory, what a message costs, and who may run what."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import Profile, Route
from distexec.errors import UsageError
from distexec.graph import Op, Source, Types
from distexec.kernels.gpu_support import runs_on_gpu
from distexec.schedule import Link
from distexec.tile.boxes import Floats, Ints

Team = tuple[int, ...]

_runs_on_gpu = lru_cache(maxsize=4096)(runs_on_gpu)


class Topology(NamedTuple):
    """By rank."""

    host: Ints
    site: Ints
    """The same for ranks that share memory: a host's CPU ranks have its number, and each GPU is alone."""
    driver: Ints
    """The MPI rank that it is, or that drives it."""


class Routes(NamedTuple):
    """By message."""

    latency: Floats
    busy_seconds: Floats
    per_byte: Floats
    sharing: Floats
    duplex: Floats


class Network:
    def __init__(self, profile: Profile) -> None:
        self.profile, self.size = profile, len(profile.ranks)
        hosts = {host: n for n, host in enumerate(dict.fromkeys(rank.host for rank in profile.ranks))}
        self.host = [hosts[rank.host] for rank in profile.ranks]
        self.site = [len(hosts) + n if rank.gpu else self.host[n] for n, rank in enumerate(profile.ranks)]
        self.driver = [rank.gpu.driver if rank.gpu else n for n, rank in enumerate(profile.ranks)]
        self.cpus: Team = tuple(sorted(range(profile.cpus), key=self.host.__getitem__))
        """Host by host, so that neighbouring tiles share one."""
        self.gpus: Team = tuple(range(profile.cpus, self.size))
        self.speeds = tuple(1 / math.sqrt(rank.rates["product"] * rank.rates["arithmetic"]) for rank in profile.ranks)
        drivers = {self.driver[gpu] for gpu in self.gpus}
        self._kind = [~n if n in drivers else site for n, site in enumerate(self.site)]
        self._routes: dict[tuple[int, int], Route] = {}
        self.topology = Topology(np.array(self.host), np.array(self.site), np.array(self.driver))
        self.memory_rates = np.array([rank.rates["memory"] for rank in profile.ranks])
        known: dict[tuple[int, str], int] = {}
        self.peers = np.array(
            [known.setdefault((id(x.rates), x.role), n) if n else 0 for n, x in enumerate(profile.ranks)]
        )
        """For each rank, the first that takes the same times. Rank 0 stands apart, since it may have more cores."""
        _, self._examples, self._kinds = np.unique(self._kind, return_index=True, return_inverse=True)
        self._table = np.full((len(Routes._fields), len(self._examples) ** 2), np.nan)

    def is_gpu(self, rank: int) -> bool:
        return self.driver[rank] != rank

    def route(self, a: int, b: int) -> Route:
        key = self._kind[a], self._kind[b]
        if key not in self._routes:
            self._routes[key] = self.profile.route(a, b)
        return self._routes[key]

    def routes(self, senders: Ints, receivers: Ints) -> Routes:
        count = len(self._examples)
        pairs = self._kinds[senders] * count + self._kinds[receivers]
        if (is_new := np.isnan(self._table[0, pairs])).any():
            for pair in np.unique(pairs[is_new]).tolist():
                route = self.route(*self._examples[list(divmod(pair, count))].tolist())
                self._table[:, pair] = [getattr(route, field) for field in Routes._fields]
        return Routes(*self._table.take(pairs, 1))

    def link(self, a: int, b: int) -> Link:
        """Within a site, the receiver copies the message, and computes nothing meanwhile."""
        route = self.route(a, b)
        wire, copy = (0.0, route.per_byte) if self.site[a] == self.site[b] else (route.per_byte, 0.0)
        return Link(route.latency / 2, wire, route.latency / 2, copy)

    def links(self, ranks: Sequence[int]) -> list[list[Link]]:
        known: dict[tuple[int, int], Link] = {}

        def link(a: int, b: int) -> Link:
            key = self._kind[a], self._kind[b]
            return known.get(key) or known.setdefault(key, self.link(a, b))

        return [[link(a, b) if a != b else Link(0, 0) for b in ranks] for a in ranks]

    def can_run(self, rank: int, op: Op, inputs: Types) -> bool:
        return not self.is_gpu(rank) or _runs_on_gpu(op, inputs)

    def allowed(self, op: Op, inputs: Types, source: Source, team: Team, prefer_gpus: bool = False) -> Team:
        """Those of the team that may run an operation. A pin overrides the team."""
        pin = source.pin
        if isinstance(pin, int):
            if pin >= len(self.cpus):
                raise UsageError(f"{source} is pinned to rank {pin}, but the ranks are 0 to {len(self.cpus) - 1}")
            return (pin,)
        if not self.gpus:
            if pin == "gpu":
                raise UsageError(f"{source} is pinned to a GPU, and no rank has one; see `distexec doctor`")
            return team
        cpus, gpus = self.by_device(team)
        if pin == "cpu" or not _runs_on_gpu(op, inputs):
            return cpus or (0,)
        return gpus or self.gpus if pin == "gpu" or prefer_gpus else team

    def by_device(self, team: Sequence[int]) -> tuple[Team, Team]:
        return tuple(r for r in team if not self.is_gpu(r)), tuple(r for r in team if self.is_gpu(r))
