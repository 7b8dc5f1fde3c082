"""Where the planner puts work, on the times recorded beside an H200. Nothing runs."""

import runpy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from launching import EXAMPLES

from distexec.cost.clusters import resized
from distexec.cost.profile_file import read_profile
from distexec.planning.forecast import forecast
from distexec.planning.settings import Settings
from distexec.rewrite.passes import select

PROFILE = resized(read_profile(EXAMPLES / "profiles" / "h200.json"), 2)
GPU = PROFILE.cpus


def planned(function, profile=PROFILE, **arguments):
    (plan,) = forecast(function, arguments, profile, Settings(select("fast_run"))).plans
    return plan


def devices_by_name(plan):
    found = {}
    for task in plan.placement.tasks:
        found.setdefault(task.op.name, set()).add("gpu" if task.rank == GPU else "cpu")
    return found


def product(a, b):
    return a @ b


@pytest.mark.parametrize(("order", "device"), [(48, "cpu"), (2000, "gpu")])
def test_a_product_goes_where_it_is_quicker_with_its_copies(order, device):
    a, b = np.empty((2, order, order))
    assert devices_by_name(planned(product, a=a, b=b))["matmul"] == {device}


def test_a_chain_stays_on_the_gpu():
    plan = planned(runpy.run_path(str(EXAMPLES / "heat.py"))["model"], u=np.empty((2000, 2000)), steps=12)
    assert plan.placement.working == {GPU}
    assert sum(program.sent_bytes for program in plan.lowered.programs) == 2 * 2000 * 2000 * 8


def test_an_operation_is_split_unevenly_with_a_weaker_gpu():
    card = PROFILE.ranks[GPU]
    card = card.slowed(PROFILE.ranks[0].rates["product"] / card.rates["product"] / 4)
    a, b = np.empty((2, 3000, 3000))
    plan, shares = planned(product, replace(PROFILE, ranks=(*PROFILE.ranks[:GPU], card)), a=a, b=b), Counter()
    for task in plan.placement.tasks:
        shares[task.rank] += task.load.work[0].amount
    assert 0 < 2.5 * shares[1] < shares[GPU] < 6 * shares[1]


def test_small_factorisations_stay_on_cpus_beside_large_products():
    def mixed(a, small):
        return np.tanh(a @ a) @ a, [np.linalg.eigvalsh(x) for x in small]

    found = devices_by_name(planned(mixed, a=np.empty((2000, 2000)), small=[np.eye(n) for n in range(20, 40)]))
    assert found["eigvalsh"] == {"cpu"} and found["matmul"] == {"gpu"}


def test_a_plan_keeps_within_the_gpus_memory():
    card = replace(PROFILE.ranks[GPU], memory=40 << 20)
    a, b = np.empty((2, 2000, 2000))
    plan = planned(product, replace(PROFILE, ranks=(*PROFILE.ranks[:GPU], card)), a=a, b=b)
    assert plan.lowered.programs[GPU].peak_bytes <= card.memory
