"""The messages of one run on a rank that drives GPUs. Those between it and them never meet MPI.

Such a message has no buffer of its own: the GPU copies straight from the array that the rank sends, and straight
into the one that it receives in.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from distexec.graph import Array
from distexec.lower.program import Receive, Send
from distexec.runtime.pool import Pool
from distexec.runtime.transport import Request, Transport


class Parcel:
    """A message of which a GPU is at least one end."""

    def __init__(self, array: Array | None = None, request: Request | None = None) -> None:
        self.array, self.request = array, request
        self.is_filled = self.is_empty = self.is_taken = False

    def fill(self, is_empty: bool) -> None:
        self.is_empty, self.is_filled = is_empty, True

    def has_come(self) -> bool:
        if self.request is not None and self.request.is_done():
            self.fill(self.request.is_empty)
            self.request = None
        return self.is_filled

    def take(self) -> None:
        self.array, self.is_taken = None, True


class Relay:
    def __init__(self, transport: Transport, pool: Pool) -> None:
        self.transport, self.pool = transport, pool
        self._parcels: dict[tuple[int, int, int, int], Parcel] = {}
        self._counts: Counter[tuple[int, int, int, int]] = Counter()

    def parcel(self, sender: int, receiver: int, tag: int, asker: int) -> Parcel:
        """Whichever end asks first makes it, and the other takes it away."""
        self._counts[key := (sender, receiver, tag, asker)] += 1
        fresh, number = Parcel(), (sender, receiver, tag, self._counts[key])
        found = self._parcels.setdefault(number, fresh)  # atomic, as the two ends may be two threads
        if found is not fresh:
            del self._parcels[number]
        return found


class GpuEnd:
    def __init__(self, relay: Relay, number: int) -> None:
        self._relay, self._number, self._transport = relay, number, relay.transport
        self._sending: list[Request] = []

    def _is_remote(self, peer: int) -> bool:
        return self._transport.rank != peer < self._transport.size

    def _buffer(self, nbytes: int) -> Array:
        return np.frombuffer(self._relay.pool.take(nbytes), np.uint8)

    def expect(self, message: Receive) -> Parcel:
        if not self._is_remote(message.peer):
            return self._relay.parcel(message.peer, self._number, message.tag, self._number)
        array = self._buffer(message.window.nbytes)
        return Parcel(array, self._transport.receive(array, message.peer, message.tag))

    def address(self, message: Send) -> Parcel:
        """It can be filled once it has an array."""
        is_remote = self._is_remote(message.peer)
        parcel = Parcel() if is_remote else self._relay.parcel(self._number, message.peer, message.tag, self._number)
        if message.peer != self._transport.rank:
            parcel.array = self._buffer(message.window.nbytes)
        return parcel

    def dispatch(self, message: Send, parcel: Parcel, is_empty: bool) -> None:
        window, peer, tag, _ = message
        if self._is_remote(peer) and parcel.array is not None:
            send: Callable[..., Request] = self._transport.send_nothing if is_empty else self._transport.send
            self._sending.append(send(window.nbytes if is_empty else parcel.array, peer, tag))
        parcel.fill(is_empty)

    def all_sent(self) -> bool:
        self._sending = [request for request in self._sending if not request.is_done()]
        return not self._sending


class _Request:
    def __init__(self, is_done: Callable[[], bool], carrier: Parcel | Request, meanwhile: Callable[[], object]) -> None:
        self._is_done, self._carrier, self._meanwhile = is_done, carrier, meanwhile

    def is_done(self) -> bool:
        if not self._is_done():
            self._meanwhile()
        return self._is_done()

    @property
    def is_empty(self) -> bool:
        return self._carrier.is_empty


class RankEnd:
    """The transport of the rank's own program. It calls `meanwhile` as it waits, and `notify` with news for a GPU."""

    def __init__(self, relay: Relay, meanwhile: Callable[[], object], notify: Callable[[], object]) -> None:
        self._relay, self._transport, self._meanwhile, self._notify = relay, relay.transport, meanwhile, notify
        self.rank, self.size = relay.transport.rank, relay.transport.size

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _remote(self, request: Request) -> Request:
        return _Request(request.is_done, request, self._meanwhile)

    def _offer(self, array: Array | None, peer: int, tag: int) -> Request:
        parcel = self._relay.parcel(self.rank, peer, tag, self.rank)
        parcel.array = array
        parcel.fill(is_empty=array is None)
        self._notify()
        return _Request(lambda: parcel.is_taken, parcel, self._meanwhile)

    def send(self, array: Array, peer: int, tag: int) -> Request:
        return (
            self._offer(array, peer, tag) if peer >= self.size else self._remote(self._transport.send(array, peer, tag))
        )

    def send_nothing(self, nbytes: int, peer: int, tag: int) -> Request:
        if peer >= self.size:
            return self._offer(None, peer, tag)
        return self._remote(self._transport.send_nothing(nbytes, peer, tag))

    def receive(self, array: Array, peer: int, tag: int) -> Request:
        if peer < self.size:
            return self._remote(self._transport.receive(array, peer, tag))
        parcel = self._relay.parcel(peer, self.rank, tag, self.rank)
        parcel.array = array
        self._notify()
        return _Request(parcel.has_come, parcel, self._meanwhile)
