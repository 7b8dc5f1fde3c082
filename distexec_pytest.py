"""The fixture `distexec_cluster`. pytest imports all plugins at every run, so this one is outside the package.

Under a launcher each rank runs pytest, and their runs can part: one alone skips a test, repeats it, or stops after a
failure. So rank 0 gives orders, and the others follow them in whichever test they have got to.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from distexec.engine.session import Session

_FIXTURE = "distexec_cluster"
_COLLECTIVE_FIXTURES = ("mpi_file_name", "mpi_tmpdir", "mpi_tmp_path")
"""pytest-mpi's, which need every rank."""

is_testing = False
"""Read by `init`."""


class _Order(Enum):
    SERVE = auto()
    NEXT_TEST = auto()
    STOP = auto()


class _Ranks:
    def __init__(self, world: Any) -> None:
        self.world, self._orders = world, world.Dup()
        self.order: _Order | None = None
        """The latest in this test."""

    def give(self, order: _Order) -> None:
        self.order = self._orders.bcast(order)

    def follow(self, *last: _Order) -> None:
        """Until one of these orders has been carried out, or rank 0 has stopped."""
        from distexec import connect

        while self.order not in (*last, _Order.STOP):
            self.order = self._orders.bcast(None)
            if self.order is _Order.SERVE:
                with connect(self.world):
                    pass

    def meet(self, order: _Order) -> None:
        if self.world.rank:
            self.follow(order)
        elif self.order is not _Order.STOP:
            self.give(order)


_RANKS = pytest.StashKey[_Ranks]()


def _needs_other_ranks() -> bool:
    """Not if `init` has been called before the tests, since they serve already."""
    from distexec.api.session import has_chosen_ranks
    from distexec.runtime.launcher import ranks_started

    return ranks_started() != "1" and not has_chosen_ranks()


def _join(config: pytest.Config) -> _Ranks:
    from distexec import UsageError
    from distexec.runtime.mpi import world

    if _RANKS not in config.stash:
        try:
            config.stash[_RANKS] = _Ranks(world())
        except UsageError as error:
            pytest.exit(f"distexec: {error}", 2)
    return config.stash[_RANKS]


def _takes_fixture(item: pytest.Item) -> bool:
    return _FIXTURE in getattr(item, "fixturenames", ())


def _is_xdist_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


@pytest.fixture
def distexec_cluster(request: pytest.FixtureRequest) -> Iterator[Session]:
    """During the test, `distexec.jit` uses all the ranks of `mpirun`, or else one. Only rank 0 runs the test."""
    from distexec.api import session

    if not _needs_other_ranks():
        if session.has_chosen_ranks():
            yield session.current()
        else:
            with session.using(session.alone()) as alone:
                yield alone
        return
    if _is_xdist_worker(request.config):
        pytest.fail(f"pytest-xdist's workers are not ranks: under mpirun, {_FIXTURE} needs pytest -n 0", pytrace=False)
    for name in _COLLECTIVE_FIXTURES:
        if name in request.fixturenames:
            request.getfixturevalue(name)
    ranks = _join(request.config)
    if ranks.world.rank:
        ranks.follow(_Order.SERVE, _Order.NEXT_TEST)
        pytest.skip("rank 0 runs this test, while the others serve")
    ranks.give(_Order.SERVE)
    with session.connect(ranks.world) as cluster:
        assert cluster is not None
        yield cluster


def pytest_sessionstart() -> None:
    global is_testing
    is_testing = True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("--only-mpi", False):
        for item in filter(_takes_fixture, items):
            item.keywords["mpi"] = True


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> None:
    """The ranks join before any of them can have gone its own way."""
    config = session.config
    will_run = any(map(_takes_fixture, session.items)) and not config.option.collectonly
    if will_run and not _is_xdist_worker(config) and _needs_other_ranks():
        _join(config)


@pytest.hookimpl(hookwrapper=True)  # the older kind of wrapper, which every pytest can load
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = yield
    session, ranks = item.session, item.config.stash.get(_RANKS, None)
    if ranks is None or outcome.excinfo or not (ranks.order or _takes_fixture(item)):
        return
    is_stopping = ranks.world.rank == 0 and (session.shouldfail or session.shouldstop)
    ranks.meet(_Order.STOP if is_stopping else _Order.NEXT_TEST)
    if ranks.order is not _Order.STOP:
        ranks.order = None
    elif not is_stopping:
        session.shouldfail = "rank 0 has stopped"


@pytest.hookimpl(trylast=True)  # after the fixtures of an interrupted test have ended
def pytest_sessionfinish(session: pytest.Session) -> None:
    global is_testing
    is_testing = False
    if ranks := session.config.stash.get(_RANKS, None):
        ranks.meet(_Order.STOP)
