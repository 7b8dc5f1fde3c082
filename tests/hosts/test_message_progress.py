"""Messages between hosts move while their ranks do something else."""

import json
import queue
import time
from pathlib import Path

import pytest
from launching import launch

from distexec.runtime.progress import Progress

PROGRAM = Path(__file__).with_name("bare_transport.py")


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
def test_there_is_no_thread_within_a_host(hosts, tmp_path):
    for rank in observed(hosts, (2,), "multiple", tmp_path):
        assert not rank["has_thread"] and rank["exchanges"] == 400
