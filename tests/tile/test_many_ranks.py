"""As ranks are added, a rank's memory falls, and a plan hardly grows. The cluster is described."""

import json
import pickle
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from threaded import described

from distexec.cost.clusters import resized
from distexec.cost.profile_file import read_profile
from distexec.lower.program import Receive, Send
from distexec.planning.forecast import forecast
from distexec.planning.saved import fields_of
from distexec.planning.settings import Settings
from distexec.rewrite.passes import select

FEW, MANY = 4, 64


def square(n=8192):
    t = np.linspace(0, 1, n)
    return np.sin(t[:, None] * 2 * t)


def cube(n=384):
    t = np.linspace(0, 1, n)
    return np.sin(t[:, None, None] * t[:, None] + t)


def transposes():
    a = np.sort(square(), 1)
    return np.sort(a + a.T, 0)[::999].sum()


def reshapes():
    return np.sort(np.sort(square(), 1).reshape(3 * 2731 - 1, 4, -1).reshape(2, -1).T.reshape(-1, 64), 0).max(0)[0]


def product():
    a = np.sort(square(32768), 1)
    return np.tanh(a @ np.cos(a)).sum()


def fft3():
    return np.abs(np.fft.fftn(cube())).max()


def stencil():
    u = cube()
    for _ in range(3):
        u = u + 0.1 * (sum(np.roll(u, shift, axis) for axis in range(3) for shift in (1, -1)) - 6 * u)
    return u.sum()


def gather():
    a = np.sort(square(), 1)
    return a[a[:, 77].argsort()[:50]].sum()


PROGRAMS = [transposes, reshapes, product, fft3, stencil, gather]


@cache
def planned(function, count):
    profile = described([f"host{n // 4}" for n in range(count)])
    (plan,) = forecast(function, {}, profile, Settings(select("fast_run"), spread=True)).plans
    return plan


def peak(plan):
    """Of the programs themselves, not of the sample that the planner looks at."""
    return max(plan.lowered.program(rank).peak_bytes for rank in {*plan.lowered.ranks[::9], plan.lowered.ranks[-1]})


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_ranks_memory_falls_with_the_ranks(function):
    assert peak(planned(function, MANY)) < 2 * FEW / MANY * peak(planned(function, FEW))


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_saved_plan_does_not_grow_with_the_ranks(function):
    few, many = (len(json.dumps(fields_of(planned(function, count)))) for count in (FEW, MANY))
    assert many < 3 * few


def test_what_a_rank_is_sent_grows_with_the_ranks_and_not_with_their_messages():
    few, many = (planned(transposes, count) for count in (16, 128))
    assert many.placement.message_count > 30 * few.placement.message_count
    assert not many.lowered.is_complete
    assert len(pickle.dumps(many.lowered.blueprint)) < 8 * len(pickle.dumps(few.lowered.blueprint))


def test_the_memory_of_ranks_that_write_their_own_programs_is_foreseen():
    plan = planned(transposes, 128)
    assert len(plan.lowered.written) < 4
    for rank in (5, 64, 127):
        assert plan.loads[rank].peak_bytes == pytest.approx(plan.lowered.program(rank).peak_bytes, rel=0.1)


def sent_by_rank(plan):
    return [load.sent_bytes for load in plan.loads]


def test_a_stencil_in_blocks_sends_less_than_in_slabs():
    slabs = 3 * MANY * 2 * 384**2 * 8
    assert sum(sent_by_rank(planned(stencil, MANY))) < slabs / 3


def test_a_product_sends_what_summa_does():
    summa = 2 * (MANY**0.5 - 1) * 32768**2 * 8
    assert sum(sent_by_rank(planned(product, MANY))) < 1.3 * summa


@pytest.mark.slow
def test_the_search_keeps_a_products_operands_in_panels():
    profile = resized(read_profile(Path(__file__).parents[2] / "examples/profiles/infiniband-1024.json"), 256)
    (plan,) = forecast(product, {}, profile, Settings(select("fast_run"))).plans
    assert peak(plan) < 8 * 32768**2 * 8 / 256


def test_no_rank_sends_to_all_in_a_broadcast():
    def broadcast(x):
        return np.sin(np.arange(6400.0)[:, None] * x).max(1).sum()

    profile, x = described([f"host{n // 4}" for n in range(MANY)]), np.empty(1 << 20)
    (plan,) = forecast(broadcast, {"x": x}, profile, Settings(select("none"), spread=True)).plans
    assert max(sent_by_rank(plan)) < 5 * x.nbytes


def test_two_hosts_that_exchange_large_messages_each_send_before_they_receive():
    """Or an answer to the other's message would queue behind the first's data."""
    (plan,) = forecast(transposes, {}, described("abcd"), Settings(select("fast_run"), spread=True)).plans
    for program in plan.lowered.programs:
        owed = Counter()
        for x in program.instructions:
            if type(x) in (Send, Receive) and x.window.nbytes > 1 << 20:
                owed[x.peer] += 1 if type(x) is Send else -1
                assert owed[x.peer] >= 0
        assert len(owed) == 3
