"""Playing a placement through as the executor will run it, message by message.

Schedulers work with a simpler model. This one also has relays, packing, the sender's overhead, receives that are
posted only a task ahead, and messages that share a host's link. It decides between tilings, and gives the prediction.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from distexec.schedule.timetable import IdleGaps
from distexec.tile.messages import BEFORE_ALL, Message
from distexec.tile.network import Network

_PREFETCHED_BYTES = 256 << 10
"""A rule of thumb, the same for every link: smaller messages have too little time to hide."""


class Timing(NamedTuple):
    start: list[float]
    """By task, from the start of the segment."""
    end: list[float]
    busy: list[float]
    """By rank, with the copying of messages."""
    makespan: float


def is_prefetched(message: Message, network: Network) -> bool:
    """Whether it is worth receiving long before it is needed, because it travels while its receiver computes."""
    return message.nbytes >= _PREFETCHED_BYTES and network.site[message.sender] != network.site[message.receiver]


def play(
    seconds: Sequence[float],
    ranks: Sequence[int],
    order: Sequence[int],
    messages: Sequence[Message],
    network: Network,
    prefetches: bool = True,
    repeats: int = 1,
) -> Timing:
    """The moving of inputs counts `1 / repeats`, as if that many segments shared it."""
    start, end = [0.0] * len(seconds), [0.0] * len(seconds)
    clock, busy, posted = ([0.0] * network.size for _ in range(3))
    sent: dict[tuple[int, int, bool], float] = {}
    channels: dict[tuple[int, int], IdleGaps] = defaultdict(IdleGaps)
    site, position = network.site, 0

    def receive(message: Message) -> None:
        _, _, nbytes, sender, receiver, after, _, is_relayed, is_dense = message
        route, within = network.route(sender, receiver), site[sender] == site[receiver]
        made = 0.0 if after == BEFORE_ALL else (start if is_relayed else end)[order[after]]
        ready = sent[sender, after, is_relayed] = sent.get((sender, after, is_relayed), made) + route.latency / 4
        size = nbytes / repeats if after == BEFORE_ALL or message.value in inputs else nbytes
        moving = size * route.per_byte
        packing = 0.0 if is_dense else 2 * size * network.profile.ranks[receiver].rates["memory"]
        if within:
            ready = max(ready, clock[receiver])
        elif not (prefetches and is_prefetched(message, network)):
            ready = max(ready, posted[receiver])
        if (shared := moving * route.sharing) > route.latency:
            ready = _book([channels[key] for key in _channels(network, sender, receiver)], ready, shared)
        work = route.latency / 2 + packing + (moving if within else 0.0)
        clock[receiver] = max(clock[receiver], ready + route.latency / 4 + (0.0 if within else moving)) + work
        busy[receiver] += work

    inputs = {message.value for message in messages if message.after == BEFORE_ALL}
    for turn, task in enumerate(order):
        while position < len(messages) and messages[position].before == turn:
            receive(messages[position])
            position += 1
        rank = ranks[task]
        start[task] = posted[rank] = clock[rank]
        end[task] = clock[rank] = clock[rank] + seconds[task]
        busy[rank] += seconds[task]
    for message in messages[position:]:
        receive(message)
    return Timing(start, end, busy, max(clock))


_MEMORY, _OUT, _IN = range(3)


def _channels(network: Network, sender: int, receiver: int) -> list[tuple[int, int]]:
    """What a message occupies: a host's memory, or the ways out and in of hosts and GPUs."""
    site, host = network.site, network.host
    if site[sender] == site[receiver]:
        return [(site[sender], _MEMORY)]
    ends = (sender, _OUT), (receiver, _IN)
    gpus = [(site[rank], way) for rank, way in ends if network.is_gpu(rank)]
    return gpus + [(host[rank], way) for rank, way in ends if host[sender] != host[receiver]]


def _book(channels: Sequence[IdleGaps], ready: float, seconds: float) -> float:
    """The first time from `ready` on at which all are free for this long."""
    while (later := max(channel.earliest(ready, seconds) for channel in channels)) > ready:
        ready = later
    for channel in channels:
        channel.book(ready, ready + seconds)
    return ready
