"""Finding the GPUs, each of which the first rank that sees it then drives. Without one, CuPy is never imported."""

from __future__ import annotations

import glob
import importlib.util
import os
from collections.abc import Hashable, Mapping, Sequence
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


class Finding(NamedTuple):
    """Of one rank, which speaks for those of its host that see the same GPUs."""

    rank: int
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


def view() -> Hashable:
    """What decides which GPUs this process sees. Slurm may call each task's card 0, and forbid it the others' files."""
    allowed = frozenset(path for path in glob.glob("/dev/nvidia[0-9]*") if os.access(path, os.R_OK))
    return os.environ.get("CUDA_VISIBLE_DEVICES"), allowed


def visible_gpus() -> Sequence[Hashable]:
    from distexec.gpu.device import identify_gpus

    return identify_gpus()


def open_device(index: int) -> Device:
    from distexec.gpu.device import Device

    return Device(index)


def _fault(error: Exception) -> str:
    text = " ".join(str(error).split())
    cure = "; a driver for CUDA 12 needs the extra gpu-cuda12 in place of gpu" if "InsufficientDriver" in text else ""
    return f"CuPy cannot use the GPU ({text}{cure})"


def _view(_: Worker) -> Hashable:
    return view()


def _look(worker: Worker) -> Sequence[Hashable] | Finding:
    """This takes no memory on the cards, so ranks that will drive none may look too."""
    if reason := obstacle():
        return Finding(worker.transport.rank, [], reason)
    try:
        return visible_gpus()
    except Exception as error:  # no card, or a CuPy for another CUDA
        return Finding(worker.transport.rank, [], _fault(error), is_fault=True)


def _open(worker: Worker, indices: Mapping[int, Sequence[int]]) -> Finding:
    rank = worker.transport.rank
    if worker.gpus is None and indices.get(rank):
        try:
            opened = [open_device(index) for index in indices[rank]]
        except Exception as error:  # a full card, or a library of CUDA's that is missing
            return Finding(rank, [], _fault(error), is_fault=True)
        from distexec.gpu.driver import Driver

        worker.gpus = Driver(opened, worker.transport)
    devices = _driver(worker).devices if worker.gpus else ()
    return Finding(rank, [Card(rank, n, x.name, int(_USABLE_SHARE * x.free_bytes)) for n, x in enumerate(devices)])


def _driver(worker: Worker) -> Driver:
    return cast("Driver", worker.gpus)


def find_gpus(cluster: Cluster) -> list[Finding]:
    """Of the first rank with each view, on each host."""
    views = list(zip(cluster.hosts, cluster.everywhere(_view)))
    lookers = [views.index(own) for own in dict.fromkeys(views)]
    hindered, indices, taken = {}, {}, set[Hashable]()
    for rank, seen in zip(lookers, cluster.on(lookers, _look)):
        if isinstance(seen, Finding):
            hindered[rank] = seen
        else:
            indices[rank] = [index for index, gpu in enumerate(seen) if (cluster.hosts[rank], gpu) not in taken]
            taken |= {(cluster.hosts[rank], gpu) for gpu in seen}
    return [own if own.cards else hindered.get(own.rank, own) for own in cluster.on(lookers, _open, indices)]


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
