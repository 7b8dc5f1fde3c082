"""Some ranks, with the engine that runs on them and the tracer that feeds it."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import distexec.functions  # noqa: F401  (registers the spellings)
from distexec.cost.profile import Profile
from distexec.engine.engine import CallRunner, Engine
from distexec.errors import UsageError
from distexec.gpu import discovery
from distexec.planning.tiers import Tier
from distexec.report.notices import say_once
from distexec.runtime.cluster import Cluster
from distexec.runtime.garbage import collecting_by_segments
from distexec.runtime.transport import Transport
from distexec.trace.cell import Cell
from distexec.trace.containers import lazy_arrays_in
from distexec.trace.lazy import LazyArray
from distexec.trace.segment import Runner
from distexec.trace.tracer import Tracer

if TYPE_CHECKING:
    from distexec.planning.planner import Planner


class Interceptor(Runner, Protocol):
    """Stands between the tracer and a call's runner, as a checkpoint does."""

    def largest_stored(self) -> float: ...


class Session:
    """Some ranks, as rank 0 sees them. Only `size` is public."""

    def __init__(self, transport: Transport, profile: Callable[[Cluster], Profile] | None = None) -> None:
        cluster, may_have_gpus = Cluster(transport), profile is None and not discovery.obstacle()
        self.attach(Engine(cluster, lambda: (profile or self._own_profile)(cluster), may_have_gpus))
        self.runner = self.engine.between_calls()
        """Of the call in progress."""
        self.interceptor: Interceptor | None = None
        self.tracer = Tracer(self.runner)
        self.in_call = threading.Lock()
        self.caller: int | None = None
        """The thread that holds `in_call`."""
        self._limits: weakref.WeakKeyDictionary[Cell, int] = weakref.WeakKeyDictionary()
        """For `save`: the memory limit of the call that left an array on the ranks."""

    def attach(self, engine: Engine) -> None:
        self.engine, self.cluster, self.size = engine, engine.cluster, engine.cluster.size

    @property
    def planner(self) -> Planner:
        return self.engine.planner

    def use(self, runner: CallRunner) -> None:
        self.runner, self.tracer.runner = runner, self.interceptor or runner

    @contextmanager
    def running(self, runner: CallRunner) -> Iterator[None]:
        """Within the block, the tracer's segments belong to this runner's call."""
        self.use(runner)
        runner.call.collects_garbage = runner.call.settings.reproducible and self.interceptor is None
        try:
            self.tracer.largest_stored = (self.interceptor or runner).largest_stored()
            self.tracer.is_reproducible = runner.call.settings.reproducible
            with collecting_by_segments() if runner.call.collects_garbage else nullcontext():
                yield
        finally:
            self.use(self.engine.between_calls())
            with self.engine.lock:
                self.cluster.catch_up()

    def note_limit(self, arrays: Any, limit: int | None) -> None:
        if limit is not None:
            self._limits.update({x.cell.root: limit for x in lazy_arrays_in(arrays)})

    @contextmanager
    def calling(self) -> Iterator[None]:
        with self.in_call:
            self.caller = threading.get_ident()
            try:
                yield
            finally:
                self.caller = None

    def limit_for(self, array: LazyArray) -> int | None:
        """None, once a call with more room has left more than that on a rank."""
        limit = self._limits.get(array.cell.root)
        return limit if limit is not None and max(self.planner.held.values(), default=0) <= limit else None

    def _own_profile(self, cluster: Cluster) -> Profile:
        from distexec.calibration.sweep import cached_profile

        has_choices = cluster.size > 1 or bool(self._cards())
        profile = cached_profile(cluster, otherwise=None if has_choices else self.engine.nominal_profile)
        return self.with_gpus(profile, afresh=False)

    @functools.cached_property
    def _findings(self) -> list[discovery.Finding]:
        return discovery.find_gpus(self.cluster)

    def _cards(self) -> list[discovery.Card]:
        findings = [] if self.engine.devices == "cpu" else self._findings
        for obstacle in (finding.obstacle for finding in findings if finding.is_fault):
            say_once(f"{obstacle}, so the CPUs do its work")
        return [card for finding in findings for card in finding.cards]

    def use_devices(self, kind: str) -> None:
        """Before the profile is first needed. `kind` is "auto", "cpu" or "gpu"."""
        if kind == "gpu" and not any(finding.cards for finding in self._findings):
            raise UsageError(f"--devices gpu needs a GPU, but {self._findings[0].obstacle or 'there is none'}")
        self.engine.devices = kind
        if kind == "gpu":
            self.planner.prefers_gpus, self.engine.lowest_tier = True, Tier.SEARCHED

    def with_gpus(self, profile: Profile, afresh: bool = True) -> Profile:
        """The MPI ranks' profile, and after them the GPUs that they drive, timed now or else taken from the cache."""
        cards = self._cards()
        timed, faults = discovery.measured(self.cluster, cards, afresh)
        if faults and not timed and self.engine.devices == "gpu":
            raise UsageError(f"--devices gpu needs a GPU, but {faults[0]}")
        for fault in faults:
            say_once(f"{fault}, so the CPUs do its work")
        return discovery.attached(self.cluster, profile, timed, cards)

    def with_present_gpus(self, profile: Profile) -> Profile:
        """Less those of its GPUs that are not there."""
        described = profile.ranks[profile.cpus :]
        present = discovery.attached(self.cluster, profile, described, self._cards() if described else [])
        if len(present.ranks) < len(profile.ranks) and self.engine.devices != "cpu":
            say_once(f"{len(profile.ranks) - len(present.ranks)} of the profile's GPUs are not here, and are left out")
        if self.engine.devices == "gpu" and len(present.ranks) == present.cpus:
            return self.with_gpus(present, afresh=False)
        return present

    def use_profile(self, path: str | os.PathLike[str]) -> None:
        """In place of the timing sweep, if it fits these ranks."""
        from distexec.cost.clusters import Misfit, matched
        from distexec.cost.profile_file import read_profile

        profile = read_profile(path)
        try:
            self.planner.profile = profile = self.with_present_gpus(matched(profile, self.cluster.hosts))
            self.planner.fixed = replace(profile, ranks=profile.ranks[: profile.cpus])
        except Misfit as misfit:
            say_once(f"{path} {misfit}, so the ranks are measured afresh")
