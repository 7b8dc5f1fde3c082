"""Keeping the outcome of a search in the cache, so that a later run need only carry it out."""

import json
from contextlib import suppress
from pathlib import Path

from distexec.errors import UsageError
from distexec.files.atomic import atomic_write
from distexec.files.cache import cache_folder, keep_within, mark_used
from distexec.files.fields import read_json
from distexec.planning.memory import Room
from distexec.planning.plan import Plan
from distexec.planning.plan_format import FORMAT, decisions_in
from distexec.planning.saved import digest, fields_of, fingerprint_of
from distexec.tile.replay import Unusable, replay
from distexec.tile.search import Search
from distexec.version import __version__

_CACHE_BYTES = 64 << 20


class StoredPlan:
    """The entry for one search. It holds only decisions, which are checked as they are carried out."""

    def __init__(self, search: Search, room: Room) -> None:
        self._search, self._room = search, room
        profile, boundary = room.network.profile, search.boundary
        ranks = [(rank.host, rank.rates, rank.gpu and rank.gpu.name) for rank in (profile.alone, *profile.ranks)]
        inputs = [(value, *holding[:3]) for value, holding in boundary.inputs.items()]
        problem = fingerprint_of(search.graph), inputs, boundary.deliveries, search.goal
        key = digest((__version__, FORMAT, problem, ranks, profile.routes, room.is_given and room.limits))
        self._path: Path = cache_folder("plans") / f"{key}.json"

    def read(self) -> Plan | None:
        graph, boundary, room = self._search.graph, self._search.boundary, self._room
        with suppress(UsageError, Unusable):  # it is missing, or damaged
            placement = replay(graph, boundary, room.network, decisions_in(read_json(self._path)))
            if room.allows(plan := room.fitted(placement, boundary)):
                mark_used(self._path)
                return plan
        return None

    def write(self, plan: Plan) -> None:
        with suppress(OSError, UsageError), atomic_write(self._path) as file:  # the cache may be full
            file.write(json.dumps(fields_of(plan)).encode())
        keep_within(self._path.parent, _CACHE_BYTES)
