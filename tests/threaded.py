"""Ranks as threads of this process, on a transport that is as strict as MPI is allowed to be.

It never buffers: a send completes only once it is received. It spoils a buffer as soon as a receive is posted, and
copies the payload as late as it may, when the receiver asks. So a buffer that is reused too early shows.
"""

import threading
from collections import defaultdict, deque
from contextlib import contextmanager

import numpy as np

from distexec.api.session import using
from distexec.cost.profile import Profile, Rank, Route
from distexec.engine.session import Session
from distexec.planning.tiers import Tier
from distexec.runtime.worker import serve

RATES = {
    **{"arithmetic": 1e-11, "division": 5e-11, "function": 1e-10, "product": 6e-12, "factor": 1e-11},
    **{"numpy arithmetic": 3e-11, "numpy division": 6e-11, "numpy function": 2e-10},
    **{"sequential": 2e-9, "sort": 5e-10, "fft": 1e-9, "call": 5e-7, "task": 3e-6},
    **{"cache": 2e-11, "memory": 6e-11},
}


def described(hosts, latency=1e-5, per_byte=1.3e-10):
    """A made-up cluster, with a rank on each of these hosts."""
    routes = tuple(Route((hosts[0], host), latency, per_byte) for host in dict.fromkeys(hosts[1:]))
    return Profile(
        tuple(Rank(host, RATES) for host in hosts), Rank(hosts[0], RATES, role="alone"), routes, 10 * latency
    )


class Send:
    def __init__(self, array, transport):
        assert array is None or array.flags.c_contiguous
        self.array, self.transport, self.done = array, transport, False

    def is_done(self):
        self.transport.end_if_aborted()
        return self.done


class Receive:
    def __init__(self, array, sends, number, transport):
        assert array.flags.c_contiguous
        self.bytes, self.sends, self.number = array.reshape(-1).view(np.uint8), sends, number
        self.bytes[:], self.transport = 0xFF, transport

    def is_done(self):
        self.transport.end_if_aborted()
        if len(self.sends) <= self.number:
            return False
        send = self.sends[self.number]
        if not send.done:
            self.is_empty = send.array is None
            if not self.is_empty:
                self.bytes[:] = send.array.reshape(-1).view(np.uint8)
            send.array, send.done = None, True
        return True


class StrictTransport:
    def __init__(self, rank, size, sends, posts):
        self.rank, self.size, self.sends, self.posts = rank, size, sends, posts
        self.received = defaultdict(int)

    def send(self, array, peer, tag):
        request = Send(array, self)
        self.sends.setdefault((self.rank, peer, tag), []).append(request)
        return request

    def send_nothing(self, nbytes, peer, tag):
        return self.send(None, peer, tag)

    def receive(self, array, peer, tag):
        self.received[peer, tag] += 1
        return Receive(array, self.sends.setdefault((peer, self.rank, tag), []), self.received[peer, tag] - 1, self)

    def post(self, message, peer):
        self.posts[self.rank, peer].append(message)

    def collect(self, peer):
        self.end_if_aborted()
        box = self.posts[peer, self.rank]
        return box.popleft() if box else None

    def abort(self, status):
        self.posts[None] = status

    def end_if_aborted(self):
        if None in self.posts:
            raise SystemExit("another rank aborted")


@contextmanager
def ranks(count, profile=None, lowest_tier=Tier.SEARCHED):
    """Within the block, `jit` uses this many ranks, and no sweep. By default it searches for every segment's plan."""
    sends, posts = {}, {(a, b): deque() for a in range(count) for b in range(count)}
    transports = [StrictTransport(rank, count, sends, posts) for rank in range(count)]
    threads = [threading.Thread(None, serve, "distexec rank", [transport], daemon=True) for transport in transports[1:]]
    for thread in threads:
        thread.start()
    with using(Session(transports[0], lambda _: profile or described(["here"] * count))) as session:
        session.cluster.everywhere(use_one_thread)
        session.planner.corrects_profile = False  # threads' times say nothing of the described cluster
        session.engine.lowest_tier = lowest_tier
        yield session
    for thread in threads:
        thread.join(10)
        assert not thread.is_alive()


def use_one_thread(worker):
    """Helper threads and BLAS's belong to the process, so these ranks cannot each have some."""
    worker.threads = 1
