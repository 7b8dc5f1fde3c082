"""What every test shares: a cache of its own, and an end to the whole job when a rank fails."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Generator

import pytest

from distexec.kernels import kernel
from distexec.rewrite import chains


def _is_on_ranks(config: pytest.Config) -> bool:
    return config.getoption("--only-mpi") or config.getoption("--with-mpi")


def pytest_configure(config: pytest.Config) -> None:
    # A shell makes its background jobs ignore Ctrl-C, and what the tests launch would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if _is_on_ranks(config) and "DISTEXEC_CACHE" in os.environ:
        return  # the folder of the tests that launched these ranks
    folder = tempfile.TemporaryDirectory(prefix="distexec-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["DISTEXEC_CACHE"] = folder.name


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
    monkeypatch.setattr(chains, "SMALLEST_BLOCKED", 64)
