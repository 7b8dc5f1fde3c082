"""Timing messages. Every host's link is tried briefly, and then each kind of link is swept once."""

import itertools
import statistics
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distexec.cost.fitting import banded, fit_route, grouped, rounded
from distexec.cost.profile import Route
from distexec.graph import Array
from distexec.runtime.cluster import Cluster
from distexec.runtime.pool import Pool
from distexec.runtime.transport import Transport, wait_until
from distexec.runtime.worker import Worker

Flow = tuple[int, int]
"""The rank that sends, and the one that receives."""

_TAG, _ANSWER_TAG, _MEETING_TAG = 1, 2, 3
_SIZES = {False: (8, *(8 << 2 * n for n in range(3, 12))), True: (8, *(16 << 2 * n for n in range(1, 12)))}
"""Bytes: to 32 MB in the quick sweep, and to 64 MB in the thorough one."""
_SECONDS_FOR_ALL_LINKS = {False: 0.6, True: 24.0}
_SECONDS_FOR_SCREENING = {False: 0.1, True: 0.5}
_ALWAYS_TIMED = 32 << 10
_MOST_ROUNDS, _BYTES_A_SIZE = 11, 32 << 20
_MOST_FLOWS, _MOST_RETRIES = 8, 3
_BATCH, _HOSTS_IN_AN_ALL_TO_ALL = 16, 4
_ALIKE = 2.0
"""Hosts whose links differ by less than this factor are grouped. They are tried all at once, which is not exact."""


class LinkKind(NamedTuple):
    """A kind of link."""

    route: Route
    timings: Mapping[int, float]
    """Seconds, by the bytes of a message."""
    inside: Sequence[str]
    """The hosts within each of which it is, if it is not between hosts."""


class _Probe(NamedTuple):
    between: tuple[str, str]
    flows: list[Flow]
    """The first is swept. All go together to show what they share."""
    inside: Sequence[str] = ()


def _exchange(worker: Worker, flows: Sequence[Flow], nbytes: int, rounds: int) -> float:
    """Returns the seconds from starting this rank's messages to hearing that they have all arrived.

    As in a real program, each message leaves from other memory than the last, and lands in memory from a pool.
    """
    transport, pool = worker.transport, Pool()
    targets = [b for a, b in flows if a == transport.rank]
    sources = [a for a, b in flows if b == transport.rank]
    messages = np.ones((min(rounds, max(1, _BYTES_A_SIZE // nbytes)), nbytes if targets else 0), np.uint8)

    def landings() -> list[Array]:
        return [np.frombuffer(pool.take(nbytes), np.uint8) for _ in sources]

    def timed(message: Array, landings: Sequence[Array]) -> float:
        start = time.perf_counter()
        arrivals = [transport.receive(landing, a, _TAG) for landing, a in zip(landings, sources)]
        pending = [transport.send(message, b, _TAG) for b in targets]
        for arrival, a in zip(arrivals, sources):
            wait_until(arrival.is_done)
            pending.append(transport.send(np.ones(1, np.uint8), a, _ANSWER_TAG))
        pending += [transport.receive(np.empty(1, np.uint8), b, _ANSWER_TAG) for b in targets]
        for request in pending:
            wait_until(request.is_done)
        return time.perf_counter() - start

    def touched(landing: Array) -> Array:
        landing[...] = 0  # a pool's pages are new only in a program's first call
        return landing[:1]

    timed(messages[0, :1], list(map(touched, landings())))  # both ends are now awake
    _meet(transport, sorted({a for a, _ in flows}))
    return statistics.median_low(timed(messages[n % len(messages)], landings()) for n in range(rounds))


def _meet(transport: Transport, ranks: Sequence[int]) -> None:
    """So that flows that are to share a link start together."""
    first, *others = ranks
    peers = others if transport.rank == first else [first] * (transport.rank in others)
    for way in (transport.receive, transport.send)[:: 1 if transport.rank == first else -1]:
        for request in [way(np.ones(1, np.uint8), peer, _MEETING_TAG) for peer in peers]:
            wait_until(request.is_done)


def _time_flows(cluster: Cluster, flows: Sequence[Flow], nbytes: int, rounds: int) -> list[float]:
    ranks = sorted({0, *itertools.chain(*flows)})
    seconds = dict(zip(ranks, cluster.on(ranks, _exchange, flows, nbytes, rounds)))
    return [seconds[sender] for sender, _ in flows]


def _sweep(cluster: Cluster, flows: Sequence[Flow], sizes: Sequence[int], budget: float) -> list[dict[int, float]]:
    """One way, for each flow. The messages grow until the next would overrun the budget, as on a slow link."""
    timings: list[dict[int, float]] = [{} for _ in flows]
    expected = 0.0
    for nbytes in sizes:
        if expected > budget / 2 and nbytes > _ALWAYS_TIMED:
            break
        affordable = max(1, int(budget / 4 / expected)) if expected else _MOST_ROUNDS
        rounds = min(affordable, _MOST_ROUNDS, 3 + _BYTES_A_SIZE // 4 // nbytes)
        for own, seconds in zip(timings, _time_flows(cluster, flows, nbytes, rounds)):
            back = own.get(sizes[0], seconds / 2)  # what the answer took
            own[nbytes] = max(seconds - back, seconds / 2)
        expected = max(4 * own[nbytes] - 3 * min(own.values()) for own in timings)  # for four times the bytes
    return timings


def _sharing(cluster: Cluster, flows: Sequence[Flow], timings: Mapping[int, float]) -> float:
    if len(flows) < 2:
        return 1.0
    nbytes = sorted(timings)[-2 if len(flows) > 2 else -1]
    single = timings[nbytes]
    together = max(_time_flows(cluster, flows, nbytes, 1 if single > 0.02 else 3)) - min(timings.values())
    return round(min(max((together / single - 1) / (len(flows) - 1), 0.0), 1.0), 2)


def _overhead(cluster: Cluster, flow: Flow, latency: float) -> float:
    """What each further short message of a batch adds. Each is answered, so either rank does both ends' work."""
    one, batch = (max(_time_flows(cluster, [flow] * count, 8, 3)) for count in (1, _BATCH))
    return rounded(min(max((batch - one) / (_BATCH - 1), latency / 100), latency))


def _duplex(cluster: Cluster, link: LinkKind, opposite: LinkKind, ranks: Sequence[int]) -> float:
    """By an all-to-all of these ranks, each on a host of its own, beside its time if neither way hindered the other."""
    nbytes, route, back = min(max(link.timings), max(opposite.timings)), link.route, opposite.route
    ideal = nbytes * max(route.per_byte, back.per_byte) * (1 + (len(ranks) - 2) * route.sharing)
    seconds = max(_time_flows(cluster, list(itertools.permutations(ranks, 2)), nbytes, 1 if ideal > 0.02 else 3))
    return round(min(max((seconds - route.latency - back.latency) / ideal, 1.0), 2.0), 2)


def _with_duplex(
    cluster: Cluster, links: Sequence[LinkKind], groups: Mapping[str, Sequence[Sequence[int]]]
) -> Iterator[LinkKind]:
    across, found = {link.route.between: link for link in links if not link.inside}, dict[frozenset[str], float]()
    for link in links:
        (a, b), pair = link.route.between, frozenset(link.route.between)
        if not link.inside and pair not in found:
            hosts = groups[a][:_HOSTS_IN_AN_ALL_TO_ALL] if a == b else (groups[a][0], groups[b][0])
            found[pair] = _duplex(cluster, link, across[b, a], [ranks[0] for ranks in hosts])
        yield link if link.inside else link._replace(route=replace(link.route, duplex=found[pair]))


def _screen(cluster: Cluster, leaders: Sequence[int], thorough: bool) -> list[float]:
    """For each host, the time for a byte on its link. Round a ring, a slow link shows on both sides of its host."""

    def per_byte(pairs: Sequence[tuple[int, int]]) -> list[float]:
        """Of the slower direction."""
        flows = [(leaders[a], leaders[b]) for pair in pairs for a, b in (pair, pair[::-1])]
        swept = _sweep(cluster, flows, _SIZES[False][:-1], _SECONDS_FOR_SCREENING[thorough])
        each_way = [fit_route(("", ""), timings).per_byte for timings in swept]
        return list(map(max, each_way[::2], each_way[1::2]))

    count, onward = len(leaders), dict[int, float]()
    for turn in grouped(range(count), lambda n: "last" if count % 2 and n == count - 1 else n % 2):
        onward |= zip(turn, per_byte([(n, (n + 1) % count) for n in turn]))
    own = [min(onward[n], onward[(n - 1) % count]) for n in range(count)]
    # Mere noise, or two slow neighbours, can make a host look slow. So it is tried again, with one of the quick.
    quick = [n for n in range(count) if own[n] <= _ALIKE * min(own)]
    doubtful = sorted(set(range(count)).difference(quick))
    for start in range(0, len(doubtful), len(quick))[:_MOST_RETRIES]:
        pairs = list(zip(doubtful[start:], quick))
        for (n, _), seconds in zip(pairs, per_byte(pairs)):
            own[n] = min(own[n], seconds)
    return own


def _probes(groups: Mapping[str, Sequence[Sequence[int]]], hosts: Sequence[str]) -> list[_Probe]:
    """`groups` gives each group's hosts, each as its ranks."""
    probes = []
    for members in groups.values():
        inside, ranks = [hosts[own[0]] for own in members], members[0][:_MOST_FLOWS]
        if len(ranks) > 1:
            probes.append(_Probe((inside[0], inside[0]), list(zip(ranks, [*ranks[1:], ranks[0]])), inside))
    for a, b in itertools.product(groups, repeat=2):
        source = groups[a][0]
        if targets := [own for own in groups[b] if own is not source]:
            # Other ranks of the same two hosts if there are any, and other hosts if not.
            receivers = [*targets[0], *(own[0] for own in targets[1:])][:4]
            probes.append(_Probe((a, b), list(zip(itertools.cycle(source), receivers))))
    return probes


def time_links(
    cluster: Cluster, kinds: Sequence[Hashable], thorough: bool, advance: Callable[[float], object]
) -> tuple[list[LinkKind], dict[str, str]]:
    """Given what kind each rank is, returns the links and the hosts' groups. `advance` is told shares of the whole."""
    hosts = grouped(range(cluster.size), cluster.hosts.__getitem__)
    per_byte = _screen(cluster, [ranks[0] for ranks in hosts], thorough) if len(hosts) > 2 else [1.0] * len(hosts)
    groups: dict[str, list[list[int]]] = {}
    for same in grouped(range(len(hosts)), lambda n: (len(hosts[n]), kinds[hosts[n][0]])):
        # Two hosts have one link, and groups would hide that its directions differ.
        for band in banded(same, per_byte.__getitem__, _ALIKE) if len(hosts) > 2 else [[n] for n in same]:
            members = [hosts[n] for n in sorted(band)]
            first = cluster.hosts[members[0][0]]
            groups[f"like {first}" if len(members) > 1 else first] = members
    probes, links = _probes(groups, cluster.hosts), []
    for between, flows, inside in probes:
        budget = _SECONDS_FOR_ALL_LINKS[thorough] / max(len(probes), 3)
        (timings,) = _sweep(cluster, flows[:1], _SIZES[thorough], budget)
        route = fit_route(between, timings)
        route = replace(
            route, sharing=_sharing(cluster, flows, timings), overhead=_overhead(cluster, flows[0], route.latency)
        )
        links.append(LinkKind(route, timings, inside))
        advance(1 / len(probes))
    shared = {name: members for name, members in groups.items() if len(members) > 1}
    group_of = {cluster.hosts[ranks[0]]: name for name, members in shared.items() for ranks in members}
    return list(_with_duplex(cluster, links, groups)), group_of
