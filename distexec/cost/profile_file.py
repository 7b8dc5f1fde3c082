"""A profile as JSON, for people to read and edit. See docs/calibration.md."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from distexec.cost.profile import BLAS_KINDS, KINDS, Gpu, Profile, Rank, Rates, Route
from distexec.errors import UsageError
from distexec.files.atomic import atomic_write
from distexec.files.fields import Field, read_json
from distexec.files.sizes import UNLIMITED

FORMAT = 1
MOST_RANKS = 1 << 16
_LEAST_MEMORY = 4096
_SMALLEST, _LARGEST = 1e-30, 1e30
"""Far beyond any machine, and yet products and quotients of such numbers stay finite and above 0."""
_DTYPES = {np.dtype(code).name for code in np.typecodes["All"]}
_RATE_NAMES = {
    *KINDS,
    *(f"{kind} {dtype}" for kind in KINDS for dtype in _DTYPES),
    *(f"{kind} packing" for kind in BLAS_KINDS),
    "cache outer",
    "factor latency",
}


def read_profile(path: str | os.PathLike[str]) -> Profile:
    if not os.path.exists(path):
        raise UsageError(f"{path} is not a usable profile: there is no such file; distexec calibrate writes one")
    top = read_json(Path(path))
    if top["format"].number() != FORMAT:
        top["format"].fail(f"is {top['format'].number():g}, and this distexec reads only {FORMAT}; upgrade it")
    tables = _Tables(top.get("rates", {}))
    ranks = _read_ranks(top["ranks"], tables)
    gpus = [_read_gpu(entry, ranks, tables) for entry in top.get("gpus", []).items()]
    alone = tables.of(top["alone"]) if top.get("alone", None).value is not None else ranks[0].rates
    return Profile(
        (*ranks, *gpus),
        replace(ranks[0], rates=alone, role="alone"),
        _read_routes(top.get("routes", []), ranks),
        _quantity(top["round_trip"]),
        {kind: _quantity(rate, least=0) for kind, rate in top.get("learnt", {}).members().items()},
        {
            (role, label): _quantity(factor)
            for role, labels in top.get("factors", {}).members().items()
            for label, factor in labels.members().items()
        },
    )


class _Tables:
    """The file's tables of rates. Equal ones become one object."""

    def __init__(self, named: Field) -> None:
        self._named = named.members()
        self._by_content: dict[frozenset[tuple[str, float]], Rates] = {}
        self._by_name: dict[tuple[str, float], Rates] = {}

    def of(self, entry: Field) -> Rates:
        given, slowdown = entry["rates"], _quantity(entry.get("slowdown", 1.0))
        if not isinstance(given.value, str):
            return self._read(given, slowdown)
        if (given.value, slowdown) not in self._by_name:
            self._by_name[given.value, slowdown] = self._read(
                self._named[_one_of(given, self._named, "rates")], slowdown
            )
        return self._by_name[given.value, slowdown]

    def _read(self, table: Field, slowdown: float) -> Rates:
        members = table.members()
        for name in members.keys() - _RATE_NAMES:
            for guess in get_close_matches(name.lower(), _RATE_NAMES, n=1, cutoff=0.85):
                members[name].fail(f'is not a known rate; did you mean "{guess}"?')
        for kind in KINDS:
            if kind not in members:
                table.fail(f'has no "{kind}"; add it')
        rates = {name: _quantity(rate) * slowdown for name, rate in members.items()}
        return self._by_content.setdefault(frozenset(rates.items()), rates)


def _one_of(field: Field, known: Collection[str], where: str) -> str:
    name = field.text()
    if name not in known:
        guess = "".join(f"; did you mean {guess!r}?" for guess in get_close_matches(name, known, n=1))
        field.fail(f'names {name!r}, which is not in "{where}"{guess}')
    return name


def _whole(field: Field, least: int, most: int) -> int:
    number = field.number()
    if not number.is_integer() or not least <= number <= most:
        field.fail(f"must be a whole number from {least} to {most:,}, not {number:g}")
    return int(number)


def _quantity(field: Field, least: float = _SMALLEST) -> float:
    """A time, a bandwidth or a factor."""
    number = field.number(positive=least > 0)
    if not least <= number <= _LARGEST:
        field.fail(f"must be from {least:g} to {_LARGEST:g}, not {number:g}; times are in seconds, and sizes in bytes")
    return number


def _memory(entry: Field) -> int:
    memory = entry.get("memory", float(Rank.memory))
    if memory.number() < _LEAST_MEMORY:
        memory.fail(f"is {memory.number():g} bytes; write 16e9 for 16 GB")
    return round(min(memory.number(), UNLIMITED))


def _read_ranks(entries: Field, tables: _Tables) -> list[Rank]:
    ranks: list[Rank] = []
    groups: dict[str, str] = {}
    for entry in entries.items():
        name, rates, memory = entry["host"].text(), tables.of(entry), _memory(entry)
        count, copies = (_whole(entry.get(key, 1.0), 1, MOST_RANKS) for key in ("count", "copies"))
        if len(ranks) + count * copies > MOST_RANKS:
            entry.fail(f"brings the ranks to {len(ranks) + count * copies:,}; the most is {MOST_RANKS:,}")
        group = entry.get("group", name).text() if "copies" in entry or entry.get("group", None).value else ""
        for host in [f"{name}{n + 1}" for n in range(copies)] if "copies" in entry else [name]:
            if groups.setdefault(host, group) != group:
                entry.fail(f"puts {host} in another group than an earlier entry does; give both the same")
            ranks += [Rank(host, rates, memory, group=group)] * count
    if not ranks:
        entries.fail("is empty; describe at least one rank")
    for name in groups.keys() & groups.values():
        entries.fail(f"has both a host and a group called {name!r}; rename one")
    return ranks


def _read_gpu(entry: Field, ranks: Sequence[Rank], tables: _Tables) -> Rank:
    name, driver = entry["name"].text(), _whole(entry["driver"], 0, len(ranks) - 1)
    host = ranks[driver].host
    gpu = Gpu(name, driver, _read_route(entry["upload"], (host, host)), _read_route(entry["download"], (host, host)))
    return Rank(host, tables.of(entry), _memory(entry), gpu, "gpu")


def _read_route(entry: Field, between: tuple[str, str]) -> Route:
    per_byte = _inverse(_quantity(entry["bandwidth"]))
    sharing = entry.get("sharing", 1.0)
    if sharing.number() > 1:
        sharing.fail(f"must be from 0 to 1, not {sharing.number():g}")
    if (duplex := entry.get("duplex", 1.0)).number() < 1:
        duplex.fail(f"must be 1 or more, not {duplex.number():g}")
    overhead = None if entry.get("overhead", None).value is None else _quantity(entry["overhead"])
    return Route(between, _quantity(entry["latency"]), per_byte, sharing.number(), overhead, _quantity(duplex))


def _read_routes(entries: Field, ranks: Sequence[Rank]) -> tuple[Route, ...]:
    groups = {rank.host: rank.group for rank in ranks}
    names = {*groups, *groups.values()} - {""}
    within: dict[tuple[str, str], Route] = {}
    across: dict[tuple[str, str], Route] = {}
    for entry in entries.items():
        is_within = entry.get("within", None).value is not None
        if is_within and "between" in entry:
            entry.fail('has both "within" and "between"; remove one')
        ends = [entry["within"]] * 2 if is_within else entry["between"].items()
        if len(ends) != 2:
            entry["between"].fail(f"must name two hosts or groups, from and to, not {len(ends)}")
        a, b = (_one_of(end, names, "ranks") for end in ends)
        routes = within if is_within or (a == b and a in groups) else across
        if (a, b) in routes:
            entry.fail(f"is a second route from {a} to {b}; remove one")
        routes[a, b] = _read_route(entry, (a, b))
    if len(groups) > 1 and not across:
        entries.fail(f'has no link between hosts, such as {" and ".join(list(groups)[:2])}; add one with "between"')
    own = {host: within.get((host, host)) or within.get((group, group)) for host, group in groups.items()}
    return (*(replace(route, between=(host, host)) for host, route in own.items() if route), *across.values())


def _inverse(number: float) -> float:
    """Rounded, so that a measured time for a byte comes back from its bandwidth unchanged."""
    return float(f"{1 / number:.6g}")


def write_profile(path: str | os.PathLike[str], profile: Profile) -> None:
    """Atomically. A command checks the destination before its work."""
    tables: dict[str, Rates] = {}
    names: dict[frozenset[tuple[str, float]], str] = {}

    def named(rank: Rank) -> str:
        content = frozenset(rank.rates.items())
        if content not in names:
            names[content] = f"{rank.role}{1 + sum(name.startswith(rank.role) for name in tables)}"
            tables[names[content]] = rank.rates
        return names[content]

    def described(rank: Rank) -> dict[str, Any]:
        known = {"group": rank.group, "rates": named(rank), "memory": rank.memory != Rank.memory and rank.memory}
        return {key: value for key, value in known.items() if value}

    hosts = {rank.host for rank in profile.ranks}
    factors: dict[str, dict[str, float]] = {}
    for (role, label), factor in profile.factors.items():
        factors.setdefault(role, {})[label] = factor
    content = {
        "format": FORMAT,
        "ranks": [{"host": rank.host, **described(rank)} for rank in profile.ranks if not rank.gpu],
        "gpus": [
            {"name": gpu.name, "driver": gpu.driver, **described(rank)}
            | {"upload": _link(gpu.upload), "download": _link(gpu.download)}
            for rank in profile.ranks
            if (gpu := rank.gpu)
        ],
        "alone": {"rates": named(profile.alone)},
        "routes": [
            ({"within": a} if a == b and a in hosts else {"between": [a, b]}) | _link(route)
            for route in profile.routes
            for a, b in [route.between]
        ],
        "round_trip": profile.round_trip,
        "rates": tables,
        "learnt": profile.learnt,
        "factors": factors,
    }
    with atomic_write(path) as file:
        file.write("".join(_laid_out(content, "")).encode() + b"\n")


def _link(route: Route) -> dict[str, Any]:
    bandwidth = round(1 / route.per_byte) or 1 / route.per_byte
    optional = {"overhead": route.overhead, "duplex": route.duplex if route.duplex > 1 else None}
    fields = {"latency": route.latency, "bandwidth": bandwidth, "sharing": route.sharing} | optional
    return {name: value for name, value in fields.items() if value is not None}


def _laid_out(value: object, indent: str) -> Iterator[str]:
    """As `json.dumps` with an indent would, but with each item of a list on one line."""
    inner = f"\n{indent}  "
    if value and isinstance(value, list):
        yield f"[{inner}{f',{inner}'.join(map(json.dumps, value))}\n{indent}]"
    elif value and isinstance(value, Mapping):
        for n, (key, member) in enumerate(value.items()):
            yield f"{',' if n else '{'}{inner}{json.dumps(key)}: "
            yield from _laid_out(member, indent + "  ")
        yield f"\n{indent}}}"
    else:
        yield json.dumps(value)
