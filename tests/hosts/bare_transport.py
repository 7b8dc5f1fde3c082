"""Run on two ranks, with a thread level and a folder that both see. Prints what each observed of its transport."""

import json
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mpi4py
import numpy as np

from distexec.runtime.mpi import MpiTransport
from distexec.runtime.transport import wait_until


def progress_threads():
    return [thread for thread in threading.enumerate() if thread.name == "distexec-progress"]


def arrives_unattended(transport, arrived):
    """Neither rank calls MPI between starting the message and looking for it."""
    data = np.full(8_000_000, 1 - transport.rank, np.uint8)
    request = transport.receive(data, 0, 1) if transport.rank else transport.send(data, 1, 1)
    deadline = time.monotonic() + (20 if progress_threads() else 0.5)
    while not arrived.exists() and time.monotonic() < deadline:
        if transport.rank and data[-1] and data.all():
            arrived.touch()
        time.sleep(0.01)
    has_arrived = arrived.exists()
    wait_until(request.is_done)
    assert data.all() and not (transport.rank and request.is_empty)
    return has_arrived


def exchange(transport, tag):
    """Returns how many messages came right."""
    peer, right = 1 - transport.rank, 0
    for size in range(1, 40_000, 200):
        landing = np.empty(size)
        requests = transport.receive(landing, peer, tag), transport.send(np.full(size, size / tag), peer, tag)
        for request in requests:
            wait_until(request.is_done)
        right += bool((landing == size / tag).all())
    return right


def wakings():
    statuses = (Path(f"/proc/self/task/{thread.native_id}/status").read_text() for thread in progress_threads())
    return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", status)[1]) for status in statuses)


def main(thread_level, folder):
    mpi4py.rc.thread_level = thread_level
    from mpi4py.MPI import COMM_WORLD

    transport = MpiTransport(COMM_WORLD)
    seen = {"arrived_unattended": arrives_unattended(transport, Path(folder, "arrived"))}
    with ThreadPoolExecutor(1) as second:
        others = [second.submit(exchange, transport, 3)] if transport.allows_threads else []
        seen["exchanges"] = exchange(transport, 2) + sum(other.result() for other in others)
    time.sleep(0.2)
    before = wakings()
    time.sleep(0.1)
    seen |= {"has_thread": bool(progress_threads()), "wakings_when_idle": wakings() - before}
    transport.close()
    if everyone := COMM_WORLD.gather(seen | {"threads_after_close": len(progress_threads())}):
        print(json.dumps(everyone))


if __name__ == "__main__":
    main(*sys.argv[1:])
