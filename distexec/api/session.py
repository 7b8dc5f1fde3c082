"""Which ranks `jit` runs on."""

from __future__ import annotations

import atexit
import functools
import operator
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

from distexec.errors import UsageError
from distexec.runtime.garbage import without_collecting
from distexec.runtime.launcher import ranks_started, was_launched
from distexec.runtime.mpi import MpiTransport, world
from distexec.runtime.transport import NoNetwork, Transport
from distexec.runtime.worker import serve, serve_and_exit

if TYPE_CHECKING:
    from distexec.engine.session import Session

_sessions: list[Session] = []
"""The last is the current one."""
_chosen: list[Session] = []
"""Those that `init` or a block has asked for, unlike the single rank that stands in for them."""


def _session_on(transport: Transport) -> Session:
    with without_collecting():
        from distexec.engine.session import Session  # the other ranks never wait for this import

    return Session(transport)


def _make_current(session: Session) -> None:
    _prepare_for_forks()
    _sessions.append(session)


@functools.cache
def _prepare_for_forks() -> None:
    from distexec.engine.forks import prepare_for_forks

    prepare_for_forks(lambda: _sessions)


def current() -> Session:
    if not _sessions:
        _make_current(alone())
    return _sessions[-1]


def alone() -> Session:
    """One rank, without MPI."""
    return _session_on(cast(Transport, NoNetwork()))


def has_chosen_ranks() -> bool:
    return bool(_chosen)


@contextmanager
def using(session: Session) -> Iterator[Session]:
    _make_current(session)
    _chosen.append(session)
    try:
        yield session
    finally:
        _chosen.remove(session)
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
    if profile is not None:
        session.use_profile(profile)
    from distexec.planning.settings import Settings

    planner, means = session.planner, session.engine.means(Settings())
    if means.cores > means.threads:  # now, while the machine is quiet: BLAS's threads spin for a while after any use
        planner.profile  # noqa: B018


def start(ranks: int = 1) -> Session:
    """Only rank 0 returns."""
    if _chosen or not (was_launched() or ranks > 1):
        return current()
    if ranks_started() != "1" and getattr(sys.modules.get("distexec_pytest"), "is_testing", False):
        raise UsageError(
            "under pytest, init would keep the other ranks from their tests: give the test the fixture distexec_cluster"
            ', and keep a module\'s own init under if __name__ == "__main__"'
        )
    transport = MpiTransport(world()) if was_launched() else MpiTransport.spawn(ranks - 1, "distexec.engine.spawned")
    if transport.rank:
        serve_and_exit(transport)
    _make_current(_session_on(transport))
    atexit.register(current().cluster.close)
    _chosen.append(current())
    return current()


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
            with using(_session_on(transport)) as session:
                yield session
    finally:
        transport.close()
