"""Models on two and three hosts with no files in common. The switch's counters say what crossed."""

import functools
import json
import shutil

import numpy as np
import pytest
from launching import EXAMPLES, SECONDS, eventually, launch, started

from distexec.cost.profile_file import read_profile

pytestmark = pytest.mark.slow

TWO, THREE, CROWDED = (1, 1), (1, 1, 1), (1, 2, 2)
OVERHEAD_BYTES = 600_000
"""For starting MPI, shipping programs, and acknowledgements. Headers add up to 5% more."""

HELPER = """
import socket

class Homesick(Exception):
    pass

def host():
    return int(socket.gethostname()[-1])
"""
TASKS = """
import os, signal
import numpy as np, distexec, helper

@distexec.task("(),(n)->()")
def look_up(index, table):
    return table[index]

def broadcast(entries):
    return look_up(np.arange(30) * 1000, np.random.RandomState(0).random(entries))  # drawn on rank 0

def gram(rows, columns):
    x = np.sin(np.arange(rows)[:, None] * np.arange(columns))
    return x.T @ np.cos(x)

def from_file(source, target):
    distexec.save(target, np.sin(distexec.load(source)))

def where():
    return distexec.task("()->()")(lambda _: helper.host())(np.arange(30))

def failing(how):
    @distexec.task("()->()")
    def fail(x):
        if helper.host() == 3 and how == "raises":
            raise helper.Homesick("far from home")
        if helper.host() == 3:
            print("dying", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    return fail(np.arange(30))
"""


def command(hosts, ranks, model, *flags):
    """Only the first host gets the model's files."""
    home = hosts.files_of("node1")
    shutil.copytree(EXAMPLES, home, dirs_exist_ok=True)
    (home / "helper.py").write_text(HELPER)
    (home / "tasks.py").write_text(TASKS)
    return hosts.python(ranks, "-m", "distexec", "run", model, "--spread", "--stats=stats.json", *flags)


def run(*arguments, status=0):
    return launch(*command(*arguments), status=status)


def statistics(hosts):
    return json.loads((hosts.files_of("node1") / "stats.json").read_text())["ranks"]


@functools.cache
def profile_flag(hosts, ranks):
    """Keeps the timing sweep's messages out of the count. A cached sweep would be repeated if it was disturbed."""
    run(hosts, ranks, "tasks.py:where")
    home, layout = hosts.files_of("node1"), [host for host, count in zip(hosts.names, ranks) for _ in range(count)]
    sweeps = home.glob(".cache/profiles/*.json")
    cached = next(path for path in sweeps if [rank.host for rank in read_profile(path).ranks] == layout)
    shutil.copy(cached, home)
    return f"--profile={cached.name}"


@pytest.mark.parametrize(
    "ranks, model, size",
    [(TWO, "black_scholes", 400_000), (TWO, "kalman", 400), (THREE, "heat", 1000), (THREE, "kalman", 400)],
)
def test_the_link_carries_what_the_ranks_say_they_sent(hosts, ranks, model, size):
    profile = profile_flag(hosts, ranks)
    with hosts.counting() as traffic:
        out, _ = run(hosts, ranks, f"{model}.py", f"--set=n={size}", "--check", profile)
    assert "check passed" in out
    assert [rank["host"] for rank in statistics(hosts)] == hosts.names[: len(ranks)]
    for rank in statistics(hosts):
        assert rank["tasks"] and rank["sent_bytes"] > OVERHEAD_BYTES
        assert rank["sent_bytes"] < traffic[rank["host"]].sent < 1.05 * rank["sent_bytes"] + OVERHEAD_BYTES
    assert not hosts.processes()


def test_a_broadcast_crosses_to_each_host_once(hosts):
    profile = profile_flag(hosts, CROWDED)
    entries = 2_000_000
    with hosts.counting() as traffic:
        out, _ = run(hosts, CROWDED, "tasks.py:broadcast", f"--set=entries={entries}", "--check", profile)
    assert "check passed" in out and all(rank["tasks"] for rank in statistics(hosts))
    assert sum(rank["sent_bytes"] for rank in statistics(hosts)) >= 4 * 8 * entries  # every rank got it
    for host in ("node2", "node3"):
        assert 8 * entries < traffic[host].received < 1.05 * 8 * entries + OVERHEAD_BYTES


def test_a_sum_leaves_each_host_once(hosts):
    profile = profile_flag(hosts, CROWDED)
    columns = 600
    with hosts.counting() as traffic:
        out, _ = run(
            hosts, CROWDED, "tasks.py:gram", "--set=rows=10000", f"--set=columns={columns}", "--check", profile
        )
    assert "check passed" in out and all(rank["sent_bytes"] for rank in statistics(hosts)[1:])
    for host in ("node2", "node3"):
        assert 8 * columns**2 < traffic[host].sent < 1.05 * 8 * columns**2 + OVERHEAD_BYTES


def test_files_on_a_shared_file_system_spare_the_link(hosts, tmp_path):
    profile = profile_flag(hosts, THREE)
    x, source, target = np.random.default_rng(0).random((1500, 1000)), tmp_path / "x.npy", tmp_path / "y.npy"
    np.save(source, x)
    with hosts.counting() as traffic:
        run(hosts, THREE, "tasks.py:from_file", f"--set=source={source}", f"--set=target={target}", profile)
    np.testing.assert_allclose(np.load(target), np.sin(x))
    assert all(rank["tasks"] for rank in statistics(hosts))
    assert max(map(max, traffic.values())) < OVERHEAD_BYTES


@pytest.mark.parametrize("unshared", ["source", "target"])
def test_a_file_that_other_hosts_cannot_see_is_refused(hosts, tmp_path, unshared):
    earlier = np.ones((300, 100))
    files = {"source": tmp_path / "x.npy", "target": tmp_path / "y.npy", unshared: hosts.home / "private.npy"}
    for path in (tmp_path / "x.npy", hosts.files_of("node1") / "private.npy"):
        np.save(path, earlier)
    _, err = run(hosts, TWO, "tasks.py:from_file", *(f"--set={name}={path}" for name, path in files.items()), status=1)
    assert "every host" in err and str(hosts.home) in err
    np.testing.assert_array_equal(np.load(hosts.files_of("node1") / "private.npy"), earlier)
    assert not (tmp_path / "y.npy").exists() and not list(hosts.files_of("node1").glob(".distexec*"))


def test_a_task_may_use_a_module_that_only_rank_0_has(hosts):
    run(hosts, THREE, "tasks.py:where", "--output=where.npz")
    assert set(np.load(hosts.files_of("node1") / "where.npz")["out0"]) == {1, 2, 3}
    assert not list(hosts.files_of("node2").rglob("*.py"))


def test_an_error_on_another_host_reaches_the_user(hosts):
    _, err = run(hosts, THREE, "tasks.py:failing", "--set=how=raises", status=1)
    assert "Homesick: far from home" in err and "raised on rank 2" in err
    assert eventually(lambda: not hosts.processes(), 20), hosts.processes()


def test_a_rank_killed_on_one_host_ends_the_job_on_all(hosts):
    with started(*command(hosts, THREE, "tasks.py:failing", "--set=how=dies")) as job:
        out, _ = job.communicate(timeout=SECONDS)
    assert job.returncode and "dying" in out  # which status is up to the launcher
    assert eventually(lambda: not hosts.processes(), 20), hosts.processes()


@pytest.mark.parametrize("lacking, other", [("node2", "node1"), ("node1", "node2")])
def test_a_host_needs_no_compiler_and_the_others_use_theirs(fresh_hosts, lacking, other):
    fresh_hosts.remove_compilers(lacking)
    out, _ = run(fresh_hosts, TWO, "black_scholes.py", "--set=n=20000", "--check")
    assert "check passed" in out and all(rank["tasks"] for rank in statistics(fresh_hosts))
    assert list(fresh_hosts.files_of(other).rglob("*.so")) and not list(fresh_hosts.files_of(lacking).rglob("*.so"))
