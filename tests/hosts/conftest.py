import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from virtual_hosts import Unavailable, virtual_hosts

sys.path.append(str(Path(__file__).parents[1] / "launched"))


def _hosts(count):
    with ExitStack() as stack:
        try:
            hosts = stack.enter_context(virtual_hosts(count))
        except Unavailable as reason:
            pytest.skip(str(reason))
        yield hosts


@pytest.fixture(scope="session")
def hosts():
    """Shared, so that each layout of ranks is calibrated once."""
    yield from _hosts(3)


@pytest.fixture
def fresh_hosts():
    yield from _hosts(3)


@pytest.fixture(scope="module")
def one_host():
    yield from _hosts(1)
