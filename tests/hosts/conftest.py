import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from virtual_hosts import Unavailable, virtual_hosts

sys.path.append(str(Path(__file__).parents[1] / "launched"))


def _three_hosts():
    with ExitStack() as stack:
        try:
            hosts = stack.enter_context(virtual_hosts(3))
        except Unavailable as reason:
            pytest.skip(str(reason))
        yield hosts


hosts = pytest.fixture(_three_hosts, scope="session", name="hosts")
"""Shared, so that each layout of ranks is calibrated once."""
fresh_hosts = pytest.fixture(_three_hosts, name="fresh_hosts")
