"""A process beside a rank that says what the rank is doing when its time is up.

A thread could not: compiled code may hold the interpreter for ever. This runs as a script, with no site packages.
"""

import json
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

NOTE_BYTES = 1024
"""The shared file starts with a note of the instruction under way. The rank's stack is dumped after that."""
DUMP_STACK = signal.SIGURG
"""Ignored by default, so it is harmless if it comes late."""
_PATIENCE_SECONDS = 1.0
GRACE_SECONDS = _PATIENCE_SECONDS + 0.5
"""For all the lookouts to speak, before the launcher ends them with the job."""

Function = TypeVar("Function", bound=Callable[..., object])
Activity = tuple[str, int, int, tuple[str, str]]
"""A function's file, the range of its lines, and the texts that `activity` was given."""
ACTIVITIES: list[Activity] = []


def activity(text: str, idle_worker: str = "") -> Callable[[Function], Function]:
    """Declares what a rank is doing while it is in a function. That is not wrapped, so its calls cost no more.

    A wait for other ranks gives `idle_worker`, the text for all but rank 0. No line of the user's is blamed for it.
    """

    def declare(function: Function) -> Function:
        lines = [line for _, _, line in function.__code__.co_lines() if line]
        ACTIVITIES.append((function.__code__.co_filename, min(lines), max(lines) + 1, (text, idle_worker)))
        return function

    return declare


class Orders(NamedTuple):
    seconds: float
    deadline: float
    """On the host's monotonic clock."""
    rank: int
    host: str
    pid: int
    descriptor: int
    libraries: list[str]
    """Folders whose code is not the user's. The first is distexec's own."""
    abort: tuple[int, str] | None
    """A descriptor, and what to write there to end the job."""
    activities: list[Activity] = ACTIVITIES


class Frame(NamedTuple):
    file: str
    line: str
    function: str


def describe(orders: Orders, note: str, stack: list[Frame]) -> str:
    """`stack` starts with the innermost frame."""
    ours = [n for n, frame in enumerate(stack) if frame.file.startswith(orders.libraries[0])]
    called = stack[: max(ours, default=len(stack))]
    theirs = [frame for frame in called if not frame.file.startswith((*orders.libraries, "<frozen"))]
    declared = {(file, str(n)): texts for file, start, stop, texts in orders.activities for n in range(start, stop)}
    text, idle_worker = next((declared[frame[:2]] for frame in stack if frame[:2] in declared), ("in Python", ""))
    if note:
        # On rank 0, the model that asked for the segment is on the stack too.
        inside = theirs and stack.index(theirs[0]) < min(ours, default=len(stack))
        text = note + (" (now at {}:{}, in {})".format(*theirs[0]) if inside else "")
    elif idle_worker:
        text = idle_worker if orders.rank else text
    elif theirs:
        text += ", at {}:{}, in {}".format(*theirs[0])
    return f"rank {orders.rank} on {orders.host} " + (f"was {text}" if note or stack else "did not respond")


def _stack(orders: Orders) -> list[Frame]:
    os.kill(orders.pid, DUMP_STACK)
    dump, deadline = b"", time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.05)
        earlier, dump = dump, os.pread(orders.descriptor, 1 << 16, NOTE_BYTES)
        if dump and dump == earlier:
            break
    text = re.sub(r"\\(x\w{2}|u\w{4}|U\w{8})", lambda escape: chr(int(escape[1][1:], 16)), dump.decode())
    return [Frame(*found) for found in re.findall(r'File "(.*)", line (\S+) in (.*)', text)]


def _rank_lives_until(moment: float) -> bool:
    """The input ends when the rank does."""
    return not select.select([sys.stdin], [], [], max(0, moment - time.monotonic()))[0]


def _keep_watch(orders: Orders) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if _rank_lives_until(orders.deadline):
        note = os.fsdecode(os.pread(orders.descriptor, NOTE_BYTES, 0).partition(b"\0")[0])
        line = f"distexec: timed out after {orders.seconds:g} s: {describe(orders, note, _stack(orders))}\n"
        os.write(2, line.encode(errors="backslashreplace"))
        if orders.abort and _rank_lives_until(orders.deadline + GRACE_SECONDS + 1):
            os.write(orders.abort[0], orders.abort[1].encode())


if __name__ == "__main__":
    _keep_watch(Orders(*json.loads(sys.argv[1])))
