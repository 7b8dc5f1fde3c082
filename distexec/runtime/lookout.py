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
from typing import NamedTuple

NOTE_BYTES = 1024
"""The shared file starts with a note of the instruction under way. The rank's stack is dumped after that."""
DUMP_STACK = signal.SIGURG
"""Ignored by default, so it is harmless if it comes late."""
_PATIENCE_SECONDS = 1.0
GRACE_SECONDS = _PATIENCE_SECONDS + 0.5
"""For all the lookouts to speak, before the launcher ends them with the job."""

_ACTIVITIES = {
    "execute": "waiting for other ranks to take its messages",
    "run_with_gpus": "waiting for its GPUs",
    "time_kernels": "timing the model's kernels",
    "compile_kernels": "compiling",
    "plan": "planning",
    "cached_profile": "timing the ranks",
}
"""By the function of distexec's that is on the stack."""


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


class Frame(NamedTuple):
    file: str
    line: str
    function: str


def describe(orders: Orders, note: str, stack: list[Frame]) -> str:
    """`stack` starts with the innermost frame."""
    ours = [n for n, frame in enumerate(stack) if frame.file.startswith(orders.libraries[0])]
    called = stack[: max(ours, default=len(stack))]
    theirs = [frame for frame in called if not frame.file.startswith((*orders.libraries, "<frozen"))]
    functions = [stack[n].function for n in ours]
    if note:
        # On rank 0, the model that asked for the segment is on the stack too.
        inside = theirs and stack.index(theirs[0]) < min(ours, default=len(stack))
        activity = note + (" (now at {}:{}, in {})".format(*theirs[0]) if inside else "")
    elif "next_message" in functions:
        activity = "waiting for rank 0's next command" if orders.rank else "waiting for the other ranks to finish"
    else:
        activity = next((_ACTIVITIES[name] for name in functions if name in _ACTIVITIES), "in Python")
        activity += ", at {}:{}, in {}".format(*theirs[0]) if theirs else ""
    return f"rank {orders.rank} on {orders.host} " + (f"was {activity}" if note or stack else "did not respond")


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
