"""What every test shares: a cache of its own, turns on the machine, and an end to the whole job when a rank fails."""

import fcntl
import functools
import gc
import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from distexec.functions import large, sample_sort
from distexec.kernels import c_source, kernel
from distexec.report.notices import logger
from distexec.rewrite import chains
from distexec.trace import registry


def _is_on_ranks(config: pytest.Config) -> bool:
    return config.getoption("--only-mpi") or config.getoption("--with-mpi")


def pytest_configure(config: pytest.Config) -> None:
    # A shell makes its background jobs ignore Ctrl-C, and what the tests launch would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if _is_on_ranks(config) and "DISTEXEC_CACHE" in os.environ:
        return  # the folder of the tests that launched these ranks
    folder = tempfile.TemporaryDirectory(prefix="distexec-tests-", ignore_cleanup_errors=True)  # a compiler may run on
    config.add_cleanup(folder.cleanup)
    os.environ["DISTEXEC_CACHE"] = folder.name


def _starts_ranks(item: pytest.Item) -> bool:
    return _has_launches(item.path)


@functools.cache
def _has_launches(path: Path) -> bool:
    return path.parent.name in ("launched", "hosts") or "launching import" in path.read_text("utf-8")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Among parallel workers, one runs all that starts ranks, and a file's fixtures are made once.

    Those come last, since the other worker has to wait for each.
    """
    items.sort(key=_starts_ranks)
    for item in items:
        item.add_marker(pytest.mark.xdist_group("ranks" if _starts_ranks(item) else item.path.stem))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Real ranks time the machine, so a test that starts them has it to itself."""
    if not hasattr(item.config, "workerinput"):
        return (yield)
    folder = Path(item.config.option.basetemp).parent
    with open(folder / "machine.lock", "a") as machine:
        with open(folder / "queue.lock", "a") as queue:  # so that neither kind waits for ever
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(machine, fcntl.LOCK_EX if _starts_ranks(item) else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            fcntl.flock(machine, fcntl.LOCK_UN)  # a forked child may still have the file open


@pytest.fixture(autouse=True)
def notices_heard() -> None:
    """An earlier test may have run a command with `--quiet`."""
    logger.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True, scope="module")
def small_heap() -> Iterator[None]:
    """A call that fails searches the heap, most of which is earlier tests' and pytest's own."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """The other ranks would wait for ever for one that has failed."""
    report = yield
    if report.failed and item.get_closest_marker("mpi") and _is_on_ranks(item.config):
        from mpi4py.MPI import COMM_WORLD

        item.config.pluginmanager.getplugin("capturemanager").suspend_global_capture(in_=True)
        print(f"\n{item.nodeid} failed on rank {COMM_WORLD.rank}\n{report.longreprtext}", file=sys.stderr, flush=True)
        time.sleep(0.2)  # the launcher drops what it has not yet passed on
        COMM_WORLD.Abort(1)
    return report


@pytest.fixture
def small_limits(monkeypatch):
    """Compile and block even the smallest arrays, so that small tests reach the code for large ones."""
    monkeypatch.setattr(kernel, "SMALLEST_COMPILED", 0)
    monkeypatch.setattr(c_source, "_LONG_EXTENT", 6)
    monkeypatch.setattr(chains, "SMALLEST_BLOCKED", 64)


@pytest.fixture
def as_if_large(monkeypatch):
    """Spell even small arrays in the ways for large ones."""
    monkeypatch.setattr(large, "FEWEST_ELEMENTS", 40)
    monkeypatch.setattr(large, "FEWEST_FOR_LIGHT_WORK", 40)
    monkeypatch.setattr(large, "FEWEST_FOR_HEAVY_WORK", 40)
    monkeypatch.setattr(large, "BLOCK", 50)
    monkeypatch.setattr(sample_sort, "RUNS", 5)
    monkeypatch.setattr(sample_sort, "BUCKETS", 12)
    registry.RECIPES.clear()
    yield
    registry.RECIPES.clear()
