"""The sweep over real links between hosts."""

import json

import pytest
from launching import launch

PROGRAM = """
import json, distexec
from distexec.api import session
distexec.init()
profile = session.current().planner.profile
print(json.dumps([8e-6 / profile.route(a, b).per_byte for a, b in ((0, 1), (2, 0), (2, 1))]))
"""


@pytest.mark.slow
def test_the_quick_sweep_finds_the_host_with_a_slow_link(fresh_hosts):
    shaping = "root tbf rate 10mbit burst 4kb latency 500ms"
    launch(*fresh_hosts.on("node3", "tc", "qdisc", "add", "dev", "eth0", *shaping.split()))
    quick, *slow = json.loads(launch(*fresh_hosts.python((1, 1, 1), "-c", PROGRAM)).out)
    assert all(3 < megabits < 15 for megabits in slow) and quick > 30, (quick, slow)
