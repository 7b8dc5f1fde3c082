"""Fitting a profile to other ranks than those it was measured on."""

import functools
import itertools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from distexec.cost.profile import ASSUMED_ROUTE, COMMAND_BRANCHES, Profile, Rank, Route

_MOST_NAMED = 4


class Misfit(Exception):
    """Says what differs, as the rest of a sentence that starts with the profile's name."""


def matched(profile: Profile, hosts: Sequence[str]) -> Profile:
    """For MPI ranks on these hosts, in this order. Whole hosts may be left out."""
    described = _by_host(profile)
    if unknown := [host for host in dict.fromkeys(hosts) if host not in described]:
        raise Misfit(f"describes {profile.cpus} ranks on {_some(described)}, and none on {_some(unknown)}")
    for host, count in Counter(hosts).items():
        if count != len(described[host]):  # they would share its cores and its memory otherwise
            raise Misfit(f"describes {len(described[host])} ranks, not these {count}, on {host}")
    waiting = {host: iter(numbers) for host, numbers in described.items()}
    models = [next(waiting[host]) for host in hosts]
    ranks = [profile.ranks[n] for n in models]
    alone = profile.alone if ranks[0].rates == profile.ranks[0].rates else ranks[0]
    alone = replace(ranks[0], rates=alone.rates, role="alone")
    return replace(
        profile, ranks=_with_gpus(profile, ranks, models), alone=alone, routes=_in_use(profile.routes, ranks)
    )


def resized(profile: Profile, ranks: int) -> Profile:
    """This many MPI ranks: the profile's own, and then more hosts like its commonest one, each filled as far."""
    places = [(n, profile.ranks[n]) for n in range(min(ranks, profile.cpus))]
    routes, in_turn = list(profile.routes), _commands_in_turn(ranks)
    round_trip = profile.round_trip * in_turn / _commands_in_turn(profile.cpus)
    described = _by_host(profile)
    if ranks > profile.cpus:
        numbers = _commonest_host(profile, described.values())
        model = profile.ranks[numbers[0]]
        group = model.group or f"like {model.host}"
        places = [(n, replace(rank, group=group) if rank.host == model.host else rank) for n, rank in places]
        routes += _routes_of_group(profile, numbers[0], group)
        names = (name for n in itertools.count(2) if (name := f"{model.host}-{n}") not in described)
        while len(places) < ranks:
            host = next(names)
            places += [(n, replace(profile.ranks[n], host=host, group=group)) for n in numbers[: ranks - len(places)]]
            routes.append(replace(profile.route(numbers[0], numbers[0]), between=(host, host)))
        if len(described) == 1:
            _say_what_is_assumed()
            round_trip = max(round_trip, 10 * model.rates["task"] * in_turn) + 2 * ASSUMED_ROUTE.latency
    filled = Counter(rank.host for _, rank in places)
    chosen = [
        replace(rank, memory=rank.memory * len(described[profile.ranks[n].host]) // filled[rank.host])
        for n, rank in places
    ]
    return replace(
        profile,
        ranks=_with_gpus(profile, chosen, [n for n, _ in places]),
        alone=replace(chosen[0], rates=profile.alone.rates, role="alone"),
        routes=_in_use(routes, chosen),
        round_trip=round_trip,
    )


def _commands_in_turn(ranks: int) -> float:
    """On the longest way down their tree, with rank 0's own. Replies come up it likewise."""
    return ranks if ranks <= COMMAND_BRANCHES else COMMAND_BRANCHES * math.log(ranks, COMMAND_BRANCHES)


def _by_host(profile: Profile) -> dict[str, list[int]]:
    numbers = defaultdict(list)
    for n in range(profile.cpus):
        numbers[profile.ranks[n].host].append(n)
    return dict(numbers)


def _commonest_host(profile: Profile, hosts: Iterable[list[int]]) -> list[int]:
    alike = defaultdict(list)
    for numbers in hosts:
        alike[tuple((profile.ranks[n].group, profile.ranks[n].rates["product"]) for n in numbers)].append(numbers)
    return max(alike.values(), key=len)[0]


def _routes_of_group(profile: Profile, number: int, group: str) -> list[Route]:
    """Those that more hosts like this rank's need, if they are to make up `group`."""
    model, known = profile.ranks[number], {route.between for route in profile.routes}
    others = [numbers[0] for host, numbers in _by_host(profile).items() if host != model.host]
    routes = []
    for route in () if model.group else profile.routes:
        source, target = (group if name == model.host else name for name in route.between)
        if (source == group) != (target == group):
            routes.append(replace(route, between=(source, target)))
    if (group, group) not in known:
        links = (profile.route(number, other) for other in others)
        routes.append(
            replace(min(links, key=lambda link: link.per_byte, default=ASSUMED_ROUTE), between=(group, group))
        )
    return routes


@functools.cache
def _say_what_is_assumed() -> None:
    logging.getLogger("distexec").warning(
        "distexec: the profile has no link between hosts, so further hosts are assumed to be joined by 10 Gbit/s "
        "Ethernet (%g GB/s, %g µs); calibrate on two hosts, or describe their link in the profile",
        1e-9 / ASSUMED_ROUTE.per_byte,
        1e6 * ASSUMED_ROUTE.latency,
    )


def _with_gpus(profile: Profile, ranks: Sequence[Rank], models: Sequence[int]) -> tuple[Rank, ...]:
    """The ranks, and then a GPU for each that the profile's rank of number `models[n]` drives."""
    cards = defaultdict(list)
    for card in profile.ranks:
        if card.gpu:
            cards[card.gpu.driver].append((card, card.gpu))
    gpus = []
    for driver, (rank, model) in enumerate(zip(ranks, models)):
        for card, gpu in cards[model]:
            upload, download = (replace(leg, between=(rank.host, rank.host)) for leg in (gpu.upload, gpu.download))
            gpus.append(
                replace(card, host=rank.host, gpu=replace(gpu, driver=driver, upload=upload, download=download))
            )
    return (*ranks, *gpus)


def _in_use(routes: Iterable[Route], ranks: Sequence[Rank]) -> tuple[Route, ...]:
    names = {name for rank in ranks for name in (rank.host, rank.group)}
    return tuple(route for route in routes if names.issuperset(route.between))


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    return ", ".join(listed[:_MOST_NAMED]) + more
