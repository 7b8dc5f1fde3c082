"""Which regions travel between which ranks. Each element reaches a rank at most once, and crosses to a host once.

A region that many ranks need spreads along a tree: a rank that has waited for it passes it on before it computes.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from distexec.graph import Region
from distexec.tile.index import RegionIndex
from distexec.tile.network import Network
from distexec.tile.tasks import Boundary, TiledGraph

BEFORE_ALL = -1

_FAN_OUT = 8
_LARGE_BYTES = 64 << 10
"""From here on a message's time is in its bytes, not in its latency."""


class Message(NamedTuple):
    value: int
    region: Region
    nbytes: int
    sender: int
    receiver: int
    after: int
    """The turn, in the placement's order, of the task that makes it or, if it `is_relayed`, that waited for it."""
    before: int
    """The turn of the first task that needs it. Deliveries come after the last."""
    is_relayed: bool
    is_dense: bool
    """Whether it is one run of memory at both ends, as far as their tiles show."""


class _Holder(NamedTuple):
    rank: int
    turn: int
    is_relay: bool


class _Tree:
    """The ranks that have a region, and who serves the next."""

    def __init__(self, root: _Holder, network: Network, is_large: bool) -> None:
        self.network, self.is_large = network, is_large
        self.by_site = {network.site[root.rank]: [root]}
        self.by_host = {network.host[root.rank]: root}
        self.gateways = [root]

    def sender_for(self, rank: int) -> _Holder:
        host = self.network.host[rank]
        if near := self.by_site.get(self.network.site[rank]) or self.by_site.get(host):
            return near[(len(near) - 1) // _FAN_OUT]
        if host in self.by_host:
            return self.by_host[host]
        count = len(self.gateways)
        # A large message fills its sender's link, so the hosts that have it double with each round.
        return self.gateways[count - (1 << count.bit_length() >> 1) if self.is_large else (count - 1) // _FAN_OUT]

    def add(self, holder: _Holder) -> None:
        self.by_site.setdefault(self.network.site[holder.rank], []).append(holder)
        if self.by_host.setdefault(self.network.host[holder.rank], holder) is holder:
            self.gateways.append(holder)


def find_messages(
    tiled: TiledGraph, ranks: Sequence[int], order: Sequence[int], boundary: Boundary, network: Network
) -> list[Message]:
    """In the order in which they are needed."""
    if not any(ranks) and not boundary.reaches_beyond_rank_0:
        return []
    router = _Router(tiled, network, len(order))
    for value, holding in boundary.inputs.items():
        for piece in holding.pieces:
            for region in piece.valid:
                router.make(value, region, piece.rank, BEFORE_ALL)
    for turn, number in enumerate(order):
        task, rank = tiled.tasks[number], ranks[number]
        for value, region in task.needs:
            router.need(value, region, rank, turn)
        for value, view in task.outputs:
            router.make(value, view.footprint(), rank, turn)
    for value, rank, region in boundary.deliveries:
        router.need(value, region, rank, len(order))
    return router.messages


class _Router:
    def __init__(self, tiled: TiledGraph, network: Network, end: int) -> None:
        self.types, self.network, self.end = tiled.types, network, end
        self.origins: dict[int, RegionIndex[_Holder]] = defaultdict(RegionIndex)
        self.present: dict[tuple[int, int], list[Region]] = defaultdict(list)
        self.trees: dict[tuple[int, Region], _Tree] = {}
        self.gathered: dict[tuple[int, Region], _Tree] = {}
        """Regions that one rank put together from many small parts. Others get them from it, in one message."""
        self.messages: list[Message] = []

    def make(self, value: int, region: Region, rank: int, turn: int) -> None:
        self.origins[value].add(region, _Holder(rank, turn, False))
        self.present[value, rank].append(region)

    def need(self, value: int, region: Region, rank: int, turn: int) -> None:
        missing = region.minus(self.present[value, rank]) if value in self.origins else []
        if not missing:
            return
        nbytes, first = region.size * self.types[value].dtype.itemsize, len(self.messages)
        if tree := self.gathered.get((value, region)):
            self._send(tree, value, missing, (region,), rank, turn)
        else:
            self._collect(value, region, missing, rank, turn)
            count = len(self.messages) - first
            if count > _FAN_OUT and nbytes < count * _LARGE_BYTES and turn < self.end:
                self.gathered[value, region] = _Tree(_Holder(rank, turn, True), self.network, nbytes >= _LARGE_BYTES)
        self.present[value, rank].insert(0, region)

    def _collect(self, value: int, region: Region, missing: list[Region], rank: int, turn: int) -> None:
        site, host = self.network.site, self.network.host
        origins = self.origins[value].meeting(region)
        # The nearest first, and of those the one with the least: rank 0 may have it all, but should not serve all.
        origins.sort(key=lambda x: (host[x[1].rank] != host[rank], site[x[1].rank] != site[rank], x[0].size))
        for made, origin in origins:
            for part in [part for gap in missing if (part := gap.overlap(made)) is not None]:
                if (value, part) not in self.trees:
                    is_large = part.size * self.types[value].dtype.itemsize >= _LARGE_BYTES
                    self.trees[value, part] = _Tree(origin, self.network, is_large)
                tree = self.trees[value, part]
                if host[origin.rank] == host[rank] and host[rank] not in tree.by_host:
                    tree.add(origin)  # a second copy, from an earlier segment
                self._send(tree, value, [part], (made, region), rank, turn)
            missing = [rest for gap in missing for rest in gap.minus([made])]
        assert not missing, f"nothing makes {missing} of v{value}"

    def _send(self, tree: _Tree, value: int, parts: list[Region], ends: Sequence[Region], rank: int, turn: int) -> None:
        sender, itemsize = tree.sender_for(rank), self.types[value].dtype.itemsize
        for part in parts:
            is_dense = all(map(part.is_dense_in, ends))
            self.messages.append(
                Message(
                    value, part, part.size * itemsize, sender.rank, rank, sender.turn, turn, sender.is_relay, is_dense
                )
            )
        if turn < self.end:
            tree.add(_Holder(rank, turn, True))
