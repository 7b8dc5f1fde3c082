import functools

import pytest
from stand_in import StandIn

from distexec.gpu import discovery


@functools.cache
def _real_device():
    reason = discovery.obstacle()
    return (None, reason) if reason else (discovery.open_device(0), "")


@pytest.fixture
def gpu():
    device, reason = _real_device()
    return device or pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(params=["stand-in", "gpu"])
def device(request):
    return StandIn() if request.param == "stand-in" else request.getfixturevalue("gpu")
