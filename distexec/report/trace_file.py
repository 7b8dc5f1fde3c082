"""`run --trace`: a call in the Trace Event Format, which Perfetto opens. A host is a process, and a rank a thread."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from distexec.cost.profile import Profile
from distexec.files.atomic import atomic_write
from distexec.report.outline import rank_names
from distexec.report.page import Destination
from distexec.report.recording import Recording
from distexec.report.timeline import HOST_LANE, WAITING, Label, Timeline
from distexec.report.wording import location


def write_trace(path: Destination, recording: Recording, profile: Profile) -> None:
    account = recording.account()
    about = {
        "call": recording.calls[-1].number,
        "segments": account.segments,
        "segments_shown": account.segments_shown,
        "clock_error_seconds": recording.clock_error,
    }
    with atomic_write(path) as file:
        file.write(f'{{"format": 1, "otherData": {json.dumps(about)}, "traceEvents": ['.encode())
        for number, event in enumerate(_events(account.measured, profile)):
            file.write(f"{',' * bool(number)}\n{json.dumps(event)}".encode())
        file.write(b"\n]}\n")


def _events(timeline: Timeline, profile: Profile) -> Iterator[dict[str, Any]]:
    hosts = {host: n for n, host in enumerate(dict.fromkeys(rank.host for rank in profile.ranks), 1)}
    names = dict(enumerate(rank_names(profile))) | {HOST_LANE: "Python"}
    # Perfetto takes 0 for the idle thread, and a thread with its process's number for the main one.
    places = {n: {"pid": hosts[profile.ranks[max(n, 0)].host], "tid": len(hosts) + 2 + n} for n in names}
    yield from ({"ph": "M", "name": "process_name", "pid": n, "args": {"name": host}} for host, n in hosts.items())
    yield from ({"ph": "M", "name": "thread_name", **places[n], "args": {"name": name}} for n, name in names.items())

    def event(phase: str, name: str, kind: str, lane: float, seconds: float, **more: object) -> dict[str, Any]:
        return {"ph": phase, "name": name, "cat": kind, **places[int(lane)], "ts": _nanoseconds(seconds) / 1e3, **more}

    labels = [(label.name, *_kind_and_details(label)) for label in timeline.labels]
    for lane, start, end, label in timeline.bars.rows():
        name, kind, details = labels[int(label)]
        yield event("X", name, kind, lane, start, dur=(_nanoseconds(end) - _nanoseconds(start)) / 1e3, args=details)
    # An arrow is tied to a mark at each end. Marks of one moment would pile up, so they are a nanosecond apart.
    marks: Counter[tuple[float, float]] = Counter()
    for number, (sender, sent, receiver, taken, nbytes) in enumerate(timeline.messages.rows(), 1):
        marks[sender, sent] += 1
        sent += marks[sender, sent] * 1e-9
        for phase, kind, name, lane, time in (
            ("s", "send", f"send to rank {receiver:.0f}", sender, sent),
            ("f", "receive", f"take from rank {sender:.0f}", receiver, max(taken, sent)),
        ):
            yield event("i", name, kind, lane, time, s="t", args={"bytes": int(nbytes)})
            yield event(phase, "message", "message", lane, time, id=number, bp="e")
    for lane, time, nbytes in timeline.memory.rows():
        yield event("C", f"{names[int(lane)]} memory", "memory", lane, time, args={"bytes": int(nbytes)})


def _kind_and_details(label: Label) -> tuple[str, dict[str, object]]:
    if isinstance(label.group, tuple):
        return "task", {"line": location(label.group), "file": label.group[0]}
    return ("wait", {"bytes": label.nbytes}) if label.group == WAITING else ("other", {})


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
