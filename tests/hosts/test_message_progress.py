"""Messages move while their ranks do something else."""

import json
import queue
import time
from pathlib import Path

import pytest
from launching import launch, python

from distexec.runtime.progress import Progress

PROGRAM = Path(__file__).with_name("bare_transport.py")
YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")


def observed(hosts, ranks, thread_level, folder):
    out, _ = launch(*hosts.python(ranks, PROGRAM, thread_level, folder))
    return json.loads(out)


def test_each_message_is_watched_until_it_ends_and_no_longer():
    progress, looks = Progress(), queue.Queue()

    def ending_at_the_third_look(name):
        answers = [True, False, False]
        return lambda: looks.put(name) or answers.pop()

    for first, second in ("ab", "cd"):  # the second pair must wake the thread
        progress.watch(ending_at_the_third_look(first))
        progress.watch(ending_at_the_third_look(second))
        assert [looks.get(timeout=10) for _ in range(6)] == [first] * 3 + [second] * 3
        time.sleep(0.01)
    progress.watch(lambda: False)
    progress.close()  # does not wait for that one
    assert looks.empty()


@pytest.mark.parametrize(
    "level",
    ["multiple", pytest.param("serialized", marks=pytest.mark.slow), pytest.param("funneled", marks=pytest.mark.slow)],
)
def test_a_message_crosses_unattended_where_mpi_allows_a_thread(hosts, tmp_path, level):
    for rank in observed(hosts, (1, 1), level, tmp_path):
        assert rank["arrived_unattended"] == rank["has_thread"] == (level == "multiple")
        assert rank["exchanges"] == (1 if level == "funneled" else 2) * 200
        assert rank["wakings_when_idle"] == rank["threads_after_close"] == 0


@pytest.mark.slow
@pytest.mark.skipif(YAMA.exists() and int(YAMA.read_text()) > 0, reason="ranks may not read each other's memory")
def test_there_is_no_thread_within_a_host_where_ranks_copy_from_each_other(hosts, tmp_path):
    for rank in observed(hosts, (2,), "multiple", tmp_path):
        assert not rank["has_thread"] and rank["exchanges"] == 400


@pytest.mark.slow
def test_a_message_moves_unattended_within_a_host_where_they_cannot(tmp_path):
    out, _ = python(PROGRAM, "multiple", tmp_path, ranks=2, MPIR_CVAR_CH4_CMA_ENABLE="0", OMPI_MCA_smsc="^cma")
    for rank in json.loads(out):
        assert rank["arrived_unattended"] and rank["has_thread"] and rank["exchanges"] == 400
        assert rank["wakings_when_idle"] == rank["threads_after_close"] == 0
