"""The ranks' clocks, as tiles and messages go by. All ranks advance together, one hop or one wave at a time.

Schedulers work with a simpler model. This one also has relays, packing, the sender's overhead, receives that are
posted only a task ahead, and links that a host's ranks share. It decides between tilings, and gives the prediction.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from distexec.cost.profile import Rank
from distexec.tile.boxes import Floats, Ints, Mask, sizes, totals
from distexec.tile.exchanging import ExchangeTiling
from distexec.tile.network import Network, Topology
from distexec.tile.redistribute import Hop, Redistribute
from distexec.tile.split import Split
from distexec.tile.tiling import Tiling

_PREFETCHED_BYTES = 256 << 10
"""A rule of thumb, the same for every link: smaller messages have too little time to hide."""
_SENDERS_SHARE = 1 / 3
"""Of a message's overhead."""
_WAVES_PRICED = 3
_MEMORY, _OUT, _IN = range(1, 4)


def is_prefetched(nbytes: Ints, senders: Ints, receivers: Ints, topology: Topology) -> Mask:
    """Whether it is worth receiving long before it is needed, because it travels while its receiver computes."""
    is_far: Mask = topology.site[senders] != topology.site[receivers]
    return is_far & (nbytes >= _PREFETCHED_BYTES)


@lru_cache(maxsize=4096)
def tile_seconds(tiling: Tiling, network: Network, rank_0_is_alone: bool = False) -> Floats:
    profile, (loads, kinds), ranks = network.profile, tiling.loads, tiling.tiles.ranks

    def place(rank: int) -> Rank:
        return profile.alone if rank_0_is_alone and not rank else profile.ranks[rank]

    if len(ranks) == 1:
        return np.array([profile.seconds(place(tiling.ranks[0]), loads[0])])
    pairs, back = np.unique(network.peers[ranks] * len(loads) + kinds, return_inverse=True)
    seconds = np.array([profile.seconds(place(n // len(loads)), loads[n % len(loads)]) for n in pairs.tolist()])[back]
    for number, output in enumerate(tiling.outputs if isinstance(tiling.shares, Split) else ()):
        if output.adds is not None:
            nbytes = sizes(tiling.written(number)) * tiling.operation.results[number].dtype.itemsize
            seconds += output.adds * (3 * nbytes * network.memory_rates[ranks] + place(0).rates["task"])
    return seconds + tiling.message_seconds(network) if isinstance(tiling, ExchangeTiling) else seconds


class Traffic:
    """The messages of one hop in one wave. Each time has a fixed part, and a part that grows with the bytes."""

    def __init__(self, hop: Hop, rows: slice, redistribute: Redistribute, network: Network) -> None:
        self.senders, self.receivers = senders, receivers = hop.senders[rows], hop.arrivals.ranks[rows]
        self.cells = None if hop.cells is None else hop.cells[rows]
        boxes, is_passing = hop.arrivals.boxes[rows], redistribute.demand.is_passing
        nbytes, routes = sizes(boxes) * redistribute.itemsize, network.routes(senders, receivers)
        within, moving = network.topology.site[senders] == network.topology.site[receivers], nbytes * routes.per_byte
        self.awaits_receiver = within | is_passing
        self.is_prefetched = is_prefetched(nbytes, senders, receivers, network.topology) & (not is_passing)
        copying = 2 * nbytes * network.memory_rates[receivers]
        self.flight = routes.latency - routes.busy_seconds, moving * ~within
        self.taking = (1 - _SENDERS_SHARE) * routes.busy_seconds, copying * hop.is_unpacked[rows] + moving * within
        giving = _SENDERS_SHARE * routes.busy_seconds, copying * _packed_once(senders, boxes, hop.is_packed[rows])
        self.sending = [np.bincount(senders, part, network.size) for part in giving]
        self.receiving = [np.bincount(receivers, part, network.size) for part in self.taking]
        channels = _channels(senders, receivers, network.topology)
        load = totals(np.concatenate(channels), np.tile(moving * routes.sharing, 2), channel_count(network))
        load = _with_opposing(load, network, float(routes.duplex.max()))
        self.load = np.where(load > routes.latency.min(), load, 0.0)
        """By channel: for how long these messages fill it."""
        self.load[0] = 0
        self.channels = [ends * (self.load[ends] > 0) for ends in channels if self.load[ends].any()]


def _packed_once(senders: Ints, boxes: Ints, is_packed: Mask) -> Mask:
    """A region that goes to several ranks is packed for the first."""
    if is_packed.sum() < 2:
        return is_packed
    mixed = senders.copy()
    for column in boxes.reshape(len(boxes), -1).T:
        mixed = mixed * 1_000_003 + column
    is_first = np.zeros(len(senders), bool)
    is_first[np.unique(mixed, return_index=True)[1]] = True
    return is_packed & is_first


def _with_opposing(load: Floats, network: Network, duplex: float) -> Floats:
    """Each way of a host's link is slowed for as long as the other is busy too."""
    ways = load[1:].reshape(-1, 3)[: max(network.host) + 1, _OUT - 1 :]
    ways += (duplex - 1) * ways.min(1, keepdims=True)
    return load


def channel_count(network: Network) -> int:
    return 3 * (max(network.site) + 1) + 1


def _channels(senders: Ints, receivers: Ints, topology: Topology) -> tuple[Ints, Ints]:
    """What a message occupies: a host's memory, or the ways out and in of hosts or GPUs. 0 is nothing."""
    host, site, _ = topology
    crosses, within = host[senders] != host[receivers], site[senders] == site[receivers]
    out, into = (
        np.where(crosses, 3 * host[ranks] + way, (3 * site[ranks] + way) * (site[ranks] != host[ranks]))
        for ranks, way in ((senders, _OUT), (receivers, _IN))
    )
    return np.where(within, 3 * site[senders] + _MEMORY, out), into


class _Timetable:
    """A redistribution's traffic, worked out for a wave when that is first asked for."""

    def __init__(self, redistribute: Redistribute) -> None:
        count = redistribute.demand.wanted.wave_count
        edges = (hop.arrivals.waves.searchsorted(np.arange(count + 1)).tolist() for hop in redistribute.hops)
        self.rows = [[slice(*span) for span in spans] for spans in zip(*map(pairwise, edges))]
        self.traffic: dict[int, list[Traffic]] = {}


_TIMETABLES: WeakKeyDictionary[Redistribute, _Timetable] = WeakKeyDictionary()


def traffic_of(redistribute: Redistribute, wave: int, network: Network) -> list[Traffic]:
    table = _TIMETABLES.get(redistribute) or _TIMETABLES.setdefault(redistribute, _Timetable(redistribute))
    if wave not in table.traffic:
        hops = zip(redistribute.hops, table.rows[wave] if wave < len(table.rows) else ())
        table.traffic[wave] = [
            Traffic(hop, rows, redistribute, network) for hop, rows in hops if rows.stop > rows.start
        ]
    return table.traffic[wave]


def price(redistribute: Redistribute, network: Network, share: float = 1.0) -> Floats:
    """By rank: its seconds, if all start together. Only this `share` of the bytes counts."""
    clocks, waves = Clocks(network), np.unique(redistribute.demand.wanted.waves)
    sample = waves[:: -(-len(waves) // _WAVES_PRICED)].tolist()
    for wave in sample:
        for traffic in traffic_of(redistribute, wave, network):
            clocks.pass_on(traffic, share)
    return clocks.now * (len(waves) / len(sample))


class Clocks:
    def __init__(self, network: Network, prefetches: bool = False) -> None:
        self.now, self.busy, self._posted = np.zeros((3, network.size))
        self._free, self._prefetches = np.zeros(channel_count(network)), prefetches

    def meet(self, ranks: Ints) -> None:
        self.now[ranks] = self.now[ranks].max()

    def compute(self, ranks: Ints, seconds: Floats, queued: Floats | float = 0.0) -> Floats:
        """Returns when the tiles start. `queued` is the time of those among them that come first on the same rank."""
        starts = self.now[ranks] + queued
        self._posted[ranks], self.now[ranks] = starts, starts + seconds
        np.add.at(self.busy, ranks, seconds)
        return starts

    def pass_on(self, traffic: Traffic, share: float, made: Floats | None = None) -> None:
        """Owners send a cell as soon as it is `made`, if that is given. Messages that share a link end together."""
        senders, receivers = traffic.senders, traffic.receivers
        times = traffic.sending, traffic.receiving, traffic.flight, traffic.taking
        sending, receiving, flight, taking = (fixed + growing * share for fixed, growing in times)
        ready = self.now[senders] if made is None or traffic.cells is None else made[traffic.cells]
        posted = np.where(traffic.awaits_receiver, self.now[receivers], self._posted[receivers])
        begun = np.maximum(ready + sending[senders], posted * ~traffic.is_prefetched if self._prefetches else posted)
        arrived = begun + flight
        ended = arrived + taking
        if traffic.channels:
            first = np.full(len(self._free), np.inf)
            for ends in traffic.channels:
                np.minimum.at(first, ends, begun)
            np.add(np.maximum(self._free, first), traffic.load * share, out=self._free, where=traffic.load > 0)
            for ends in traffic.channels:
                np.maximum(ended, self._free[ends] + traffic.flight[0] + traffic.taking[0], out=ended)
        first = np.where(receiving > 0, np.inf, 0.0)
        np.minimum.at(first, receivers, arrived)
        self.now = np.maximum(self.now + sending, first) + receiving
        np.maximum.at(self.now, receivers, ended)
        self.busy += sending + receiving
