"""Finding the GPUs of each host, whose first rank then drives them. Without one, CuPy is never imported."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

from distexec.cost.profile import Profile, Rank
from distexec.runtime.cluster import Cluster
from distexec.runtime.worker import Worker

if TYPE_CHECKING:
    from distexec.gpu.device import Device
    from distexec.gpu.driver import Driver

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")
"""Linux's, and that of its subsystem in Windows."""
_USABLE_SHARE = 0.85
"""Of a GPU's free memory. The rest is for scratch arrays, libraries and fragments."""


class Card(NamedTuple):
    driver: int
    place: int
    """Among its driver's."""
    name: str
    memory: int


class HostGpus(NamedTuple):
    cards: list[Card]
    obstacle: str = ""
    """Why there are none, with the cure."""
    is_fault: bool = False
    """Whether CuPy and a GPU are both there, so that the user will have counted on them."""


def obstacle() -> str:
    """What rules GPUs out on this host, as far as can be told at no cost."""
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed; install distexec's extra gpu"
    if not any(map(os.path.exists, _DRIVER_FILES)):
        return "there is no NVIDIA driver; run on a host with a GPU"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides all GPUs; unset it"
    return ""


def open_devices() -> Sequence[Device]:
    from distexec.gpu.device import Device, count_gpus

    return [Device(index) for index in range(count_gpus())]


def _fault(error: Exception) -> str:
    return f"CuPy cannot use the GPU ({' '.join(str(error).split())})"


def _find(worker: Worker) -> HostGpus:
    if worker.gpus is None:
        if reason := obstacle():
            return HostGpus([], reason)
        try:
            devices = open_devices()
        except Exception as error:  # no card, a full one, or a CuPy for another CUDA
            return HostGpus([], _fault(error), is_fault=True)
        from distexec.gpu.driver import Driver

        worker.gpus = Driver(devices, worker.transport)
    rank, devices = worker.transport.rank, _driver(worker).devices
    return HostGpus([Card(rank, n, x.name, int(_USABLE_SHARE * x.free_bytes)) for n, x in enumerate(devices)])


def _driver(worker: Worker) -> Driver:
    return cast("Driver", worker.gpus)


def find_gpus(cluster: Cluster) -> list[HostGpus]:
    """On each host."""
    return cluster.on([cluster.hosts.index(host) for host in dict.fromkeys(cluster.hosts)], _find)


def _drivers(cards: Sequence[Card]) -> list[int]:
    return sorted({0, *(card.driver for card in cards)})


def _time(worker: Worker, cards: Sequence[Card], afresh: bool) -> list[Rank] | str:
    from distexec.gpu.calibration import timed

    own = [card for card in cards if card.driver == worker.transport.rank]
    try:
        return [timed(_driver(worker).devices[card.place], worker, afresh) for card in own]
    except Exception as error:  # a library of CUDA's that is missing, or memory that another process has
        return _fault(error)


def measured(cluster: Cluster, cards: Sequence[Card], afresh: bool) -> tuple[list[Rank], list[str]]:
    """The cards that could be timed, and what was wrong with any others."""
    replies = cluster.on(_drivers(cards), _time, cards, afresh) if cards else []
    faults = [reply for reply in replies if isinstance(reply, str)]
    return [rank for reply in replies if isinstance(reply, list) for rank in reply], faults


def _number(worker: Worker, cards: dict[int, Card]) -> None:
    if worker.gpus is not None:
        driver, rank = _driver(worker), worker.transport.rank
        driver.numbered |= {n: driver.devices[card.place] for n, card in cards.items() if card.driver == rank}


def attached(cluster: Cluster, profile: Profile, described: Sequence[Rank], cards: Sequence[Card]) -> Profile:
    """The profile's MPI ranks, and those of the described GPUs that are among the cards. The cluster learns of them."""
    ranks, free, numbered = list(profile.ranks[: profile.cpus]), list(cards), {}
    for rank in described:
        assert rank.gpu is not None
        if card := next((x for x in free if (x.driver, x.name) == (rank.gpu.driver, rank.gpu.name)), None):
            free.remove(card)
            numbered[len(ranks)] = card
            ranks.append(replace(rank, host=ranks[card.driver].host, memory=card.memory))
    if numbered:
        cluster.on(_drivers(cards), _number, numbered)
        cluster.drivers |= {number: card.driver for number, card in numbered.items()}
    return replace(profile, ranks=tuple(ranks))
