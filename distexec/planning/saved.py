"""Plans as files: each segment's fingerprint, tiling and order. They are checked as they are carried out."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distexec.cost.profile import Profile
from distexec.files.atomic import atomic_write
from distexec.files.fields import Field, read_json
from distexec.graph import Graph
from distexec.planning.memory import Room
from distexec.planning.plan import Plan
from distexec.planning.plan_format import FORMAT, decision_fields, decisions_in, integer
from distexec.planning.plan_format_1 import TaskDecisions, passes_of_its_graphs
from distexec.report.notices import say_once
from distexec.rewrite.passes import Pass, usable
from distexec.tile.boundary import Boundary
from distexec.tile.network import Network
from distexec.tile.placement import Decisions, Placement
from distexec.tile.replay import Unusable, replay
from distexec.trace.fingerprint import describe


class _Entry(NamedTuple):
    fingerprint: str
    residency: str
    """A digest of where the inputs lay. The same decisions work, if less well, wherever they lie."""
    decisions: Decisions | TaskDecisions

    def replayed(self, graph: Graph, boundary: Boundary, network: Network) -> Placement:
        decisions = self.decisions
        if isinstance(decisions, TaskDecisions):
            decisions = decisions.migrated(graph, boundary, network)
        return replay(graph, boundary, network, decisions)


class SavedPlans:
    def __init__(self) -> None:
        self.recorded: list[Plan] | None = None
        """A list, to collect the plans that are made."""
        self._path: Path | None = None
        self._format = FORMAT
        self._unused: set[str] = set()
        self._entries: dict[str, list[_Entry]] = {}

    def read(self, path: str | os.PathLike[str], network: Network) -> None:
        top = read_json(Path(path))
        if (format := integer(top["format"])) not in (1, FORMAT):
            top["format"].fail(f"is {format}, and this distexec reads only 1 and {FORMAT}; upgrade it, or plan again")
        entries = [_entry(field, format) for field in top["segments"].items()]
        saved, here = [_device(field["device"]) for field in top["ranks"].items()], _devices(network)
        if saved != here:
            say_once(f"{path} is for {_counted(saved)}, not for {_counted(here)}, so the model is planned afresh")
            return
        self._path, self._format, self._unused = Path(path), format, {entry.fingerprint for entry in entries}
        for entry in entries:
            self._entries.setdefault(entry.fingerprint, []).append(entry)

    def passes(self, chosen: Sequence[Pass], profile: Profile, must_share: bool) -> list[Pass]:
        """Those that make the graphs which the plans are for."""
        return passes_of_its_graphs(chosen, profile) if self._format == 1 else usable(chosen, profile, must_share)

    def find(self, graph: Graph, boundary: Boundary, room: Room) -> Plan | None:
        if self._path is None or not graph.nodes:
            return None
        fault, residency = "its operations, shapes or mode differ", _residency(boundary)
        if (fingerprint := fingerprint_of(graph)) not in self._entries and not self._unused:
            say_once(f"{self._path} has no plans for the later segments, so those are planned afresh")
            return None
        self._unused.discard(fingerprint)
        for entry in sorted(self._entries.get(fingerprint, ()), key=lambda x: x.residency != residency):
            try:
                plan = room.fitted(entry.replayed(graph, boundary, room.network), boundary)
            except Unusable as error:
                fault = str(error)
                continue
            if room.allows(plan):
                return plan
            fault = "it needs more memory than the ranks have"
        say_once(f"{self._path} does not fit the segment up to {graph.nodes[-1].source}: {fault}; planning afresh")
        return None

    def record(self, plan: Plan) -> None:
        if self.recorded is not None:
            self.recorded.append(plan)

    def write(self, path: str | os.PathLike[str], network: Network, **more: Any) -> None:
        """Of plans for one segment, the latest."""
        segments = {(x["fingerprint"], x["residency"]): x for x in map(fields_of, self.recorded or ())}
        places = zip(network.profile.ranks, _devices(network))
        head = {"format": FORMAT, **more, "ranks": [{"host": rank.host, "device": kind} for rank, kind in places]}
        lines = [f" {json.dumps(name)}: {json.dumps(value)}," for name, value in head.items()]
        body = ",\n".join(f"  {json.dumps(segment)}" for segment in segments.values())
        with atomic_write(path) as file:
            file.write("\n".join(["{", *lines, ' "segments": [', body, " ]", "}\n"]).encode())


def _device(field: Field) -> str:
    if (kind := field.text()) not in ("cpu", "gpu"):
        field.fail(f'must be "cpu" or "gpu", not {json.dumps(kind, ensure_ascii=False)}')
    return kind


def _devices(network: Network) -> list[str]:
    return ["gpu" if rank.gpu else "cpu" for rank in network.profile.ranks]


def _counted(devices: Sequence[str]) -> str:
    cpus, gpus = devices.count("cpu"), devices.count("gpu")
    return f"{cpus} rank{'s' * (cpus != 1)}" + f" with {gpus} GPU{'s' * (gpus != 1)}" * bool(gpus)


def digest(x: Any) -> str:
    return hashlib.sha256(describe(x).encode()).hexdigest()[:32]


def fingerprint_of(graph: Graph) -> str:
    return digest((graph.types, [(*node[:3], node.source.pin) for node in graph.nodes], graph.outputs))


def _residency(boundary: Boundary) -> str:
    return digest([(value, holding.residence) for value, holding in boundary.inputs.items()])


def fields_of(plan: Plan) -> dict[str, Any]:
    head = {"fingerprint": fingerprint_of(plan.graph), "residency": _residency(plan.boundary)}
    return head | {"predicted_seconds": plan.seconds} | decision_fields(plan.placement.decisions)


def _entry(field: Field, format: int) -> _Entry:
    decisions = decisions_in(field) if format == FORMAT else TaskDecisions.read(field)
    return _Entry(field["fingerprint"].text(), field["residency"].text(), decisions)
