"""Which ranks `jit` runs on."""

import atexit
import functools
import operator
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import distexec.functions  # noqa: F401  (registers the spellings)
from distexec.api.engine import Engine
from distexec.api.forks import prepare_for_forks
from distexec.calibration.sweep import cached_profile
from distexec.cost.clusters import Misfit, matched
from distexec.cost.profile import Profile
from distexec.cost.profile_file import read_profile
from distexec.errors import UsageError
from distexec.gpu import discovery
from distexec.report.notices import say_once
from distexec.runtime.cluster import Cluster
from distexec.runtime.mpi import MpiTransport, was_launched
from distexec.runtime.transport import NoNetwork, Transport
from distexec.runtime.worker import serve
from distexec.trace.cell import Cell
from distexec.trace.containers import lazy_arrays_in
from distexec.trace.lazy import LazyArray
from distexec.trace.tracer import Tracer


class Session:
    """Some ranks, as rank 0 sees them. Only `size` is public."""

    def __init__(self, transport: Transport, profile: Callable[[Cluster], Profile] | None = None) -> None:
        self.size = transport.size
        self.cluster = cluster = Cluster(transport)
        self.engine = Engine(cluster, lambda: (profile or self._own_profile)(cluster))
        self._devices = "auto"
        self.tracer = Tracer(self.engine)
        self.in_call = threading.Lock()
        self.caller: int | None = None
        """The thread that holds `in_call`."""
        self._limits: weakref.WeakKeyDictionary[Cell, int] = weakref.WeakKeyDictionary()
        """For `save`: the memory limit of the call that left an array on the ranks."""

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
        return limit if limit is not None and max(self.engine.held.values(), default=0) <= limit else None

    def _own_profile(self, cluster: Cluster) -> Profile:
        return self.with_gpus(cached_profile(cluster), afresh=False)

    @functools.cached_property
    def _findings(self) -> list[discovery.HostGpus]:
        return discovery.find_gpus(self.cluster)

    def _cards(self) -> list[discovery.Card]:
        findings = [] if self._devices == "cpu" else self._findings
        for obstacle in (finding.obstacle for finding in findings if finding.is_fault):
            say_once(f"{obstacle}, so the CPUs do its work")
        return [card for finding in findings for card in finding.cards]

    def use_devices(self, kind: str) -> None:
        """Before the profile is first needed. `kind` is "auto", "cpu" or "gpu"."""
        if kind == "gpu" and not any(finding.cards for finding in self._findings):
            raise UsageError(f"--devices gpu needs a GPU, but {self._findings[0].obstacle or 'there is none'}")
        self._devices = self.engine.devices = kind

    def with_gpus(self, profile: Profile, afresh: bool = True) -> Profile:
        """The MPI ranks' profile, and after them the GPUs that they drive, timed now or else taken from the cache."""
        cards = self._cards()
        timed, faults = discovery.measured(self.cluster, cards, afresh)
        if faults and not timed and self._devices == "gpu":
            raise UsageError(f"--devices gpu needs a GPU, but {faults[0]}")
        for fault in faults:
            say_once(f"{fault}, so the CPUs do its work")
        return discovery.attached(self.cluster, profile, timed, cards)

    def with_present_gpus(self, profile: Profile) -> Profile:
        """Less those of its GPUs that are not there."""
        described = profile.ranks[profile.cpus :]
        present = discovery.attached(self.cluster, profile, described, self._cards() if described else [])
        if len(present.ranks) < len(profile.ranks) and self._devices != "cpu":
            say_once(f"{len(profile.ranks) - len(present.ranks)} of the profile's GPUs are not here, and are left out")
        if self._devices == "gpu" and len(present.ranks) == present.cpus:
            return self.with_gpus(present, afresh=False)
        return present

    def use_profile(self, path: str | os.PathLike[str]) -> None:
        """In place of the timing sweep, if it fits these ranks."""
        profile = read_profile(path)
        try:
            self.engine.profile = self.with_present_gpus(matched(profile, self.cluster.hosts))
        except Misfit as misfit:
            say_once(f"{path} {misfit}, so the ranks are measured afresh")


_sessions: list[Session] = []
"""The last is the current one."""
_started = False
prepare_for_forks(lambda: _sessions)


def current() -> Session:
    if not _sessions:
        _sessions.append(Session(cast(Transport, NoNetwork())))
    return _sessions[-1]


@contextmanager
def using(session: Session) -> Iterator[Session]:
    _sessions.append(session)
    try:
        yield session
    finally:
        _sessions.remove(session)
        session.cluster.close()


def init(ranks: int | None = None, profile: str | os.PathLike[str] | None = None) -> None:
    """Make `jit` use all ranks. Under `mpirun` the others serve here, and exit when rank 0 does.

    Without `mpirun`, `ranks=4` starts three more. `profile` names a saved calibration to use in place of the sweep.
    """
    if ranks is not None and operator.index(ranks) < 1:
        raise UsageError(f"ranks must be at least 1, not {ranks}")
    # The ranks are kept whatever is refused below: MPI cannot start them twice, and init may be called again.
    session = start(ranks or 1)
    if ranks not in (None, session.size):
        raise UsageError(f"init was asked for {ranks} ranks, but {session.size} are running; restart to change that")
    # Now, while the machine is quiet: once the user's own NumPy has run, its BLAS threads spin for a while.
    if profile is not None:
        session.use_profile(profile)
    session.engine.profile  # noqa: B018


def start(ranks: int = 1) -> Session:
    """Only rank 0 returns."""
    global _started
    if _started or not (was_launched() or ranks > 1):
        return current()
    transport = MpiTransport.of_world() if was_launched() else MpiTransport.spawn(ranks - 1, "distexec.api.spawned")
    if transport.rank:
        serve_and_exit(transport)
    _sessions.append(Session(transport))
    atexit.register(current().cluster.close)
    _started = True
    return current()


def serve_and_exit(transport: Transport, on_interrupt: signal.Handlers = signal.SIG_DFL) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, on_interrupt)  # not a traceback from every rank
    serve(transport)
    sys.exit(0)


@contextmanager
def connect(comm: Any) -> Iterator[Session | None]:
    """Inside an MPI program: within the block, `jit` on rank 0 of `comm` uses all its ranks.

    Every rank enters. The others serve until rank 0 leaves the block, and then run it with `None`.
    """
    transport = MpiTransport(comm)
    try:
        if transport.rank:
            serve(transport)
            yield None
        else:
            with using(Session(transport)) as session:
                yield session
    finally:
        transport.close()
