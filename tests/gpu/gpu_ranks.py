"""Ranks as threads, with GPUs beside them, on made-up rates."""

from contextlib import contextmanager
from dataclasses import replace

from stand_in import NAME
from threaded import RATES, described, ranks

from distexec import jit
from distexec.cost.profile import Gpu, Rank, Route
from distexec.gpu.driver import Driver

_COPY = Route(("here", "here"), 3e-5, 5e-11)
_RATES = {kind: rate if kind == "task" else rate / 100 for kind, rate in RATES.items()}


def card_of(driver, host="here", name=NAME):
    return Rank(host, _RATES, gpu=Gpu(name, driver, _COPY, _COPY), role="gpu")


@contextmanager
def ranks_with(*devices, cpus=1, kind="gpu", driver=0):
    """Within the block, `jit` uses these devices, which `driver` drives, beside this many MPI ranks."""
    hosts = ["here" if rank < driver or not driver else "there" for rank in range(cpus)]
    profile = described(hosts)
    cards = (card_of(driver, hosts[driver], x.name) for x in devices)
    with ranks(cpus) as session:
        _waiting[driver] = devices
        session.cluster.everywhere(_take_devices)
        session.cluster.hosts = tuple(hosts)
        session.use_devices(kind)
        session.planner.profile = session.with_present_gpus(replace(profile, ranks=(*profile.ranks, *cards)))
        yield session


_waiting = {}


def _take_devices(worker):
    worker.gpus = Driver(_waiting.pop(worker.transport.rank, ()), worker.transport)


def places_of(session, action):
    """The action's result, and the names of the operations that ran meanwhile on CPUs and on GPUs."""
    names = {"cpu": [], "gpu": []}

    def note(run):
        for task in run.plan.placement.tasks:
            names["gpu" if task.rank >= session.size else "cpu"].append(task.op.name)

    session.engine.plan_runner.observers.append(note)
    try:
        return action(), names
    finally:
        session.engine.plan_runner.observers.remove(note)


def on_gpu(device, function, *arguments, **options):
    """The function's result, all computed on the device."""
    with ranks_with(device) as session:
        result, names = places_of(session, lambda: jit(function, spread=True, **options)(*arguments))
    assert names["gpu"] and not names["cpu"], names
    return result
