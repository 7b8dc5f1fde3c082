"""The messages of one run on a rank that drives GPUs. Those between it and them never meet MPI.

Such a message has no buffer of its own: the GPU copies straight from the array that the rank sends, and straight
into the one that it receives in.
"""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import Array
from distexec.lower.program import Receive, Send
from distexec.runtime.pool import Pool
from distexec.runtime.transport import Request, Transport


class Parcel:
    """A message of which a GPU is at least one end."""

    def __init__(self, array: Array | None = None, request: Request | None = None) -> None:
        self.array, self.request = array, request
        self.is_filled = self.is_empty = False

    def fill(self, is_empty: bool) -> None:
        self.is_empty, self.is_filled = is_empty, True

    def is_done(self) -> bool:
        if self.request is not None and self.request.is_done():
            self.fill(self.request.is_empty)
            self.request = None
        return self.is_filled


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


class DriverHooks(NamedTuple):
    """How a rank's own program keeps its GPUs going."""

    has_news: Callable[[], object]
    sending: Callable[[], object]
    """Called when it finds a send unfinished, which it may ask about between any two tasks."""
    waiting: Callable[[], object]
    """Called while it waits for a message."""


class _Paced:
    def __init__(self, request: Request, meanwhile: Callable[[], object]) -> None:
        self.request, self._meanwhile = request, meanwhile

    def is_done(self) -> bool:
        if not self.request.is_done():
            self._meanwhile()
        return self.request.is_done()

    @property
    def is_empty(self) -> bool:
        return self.request.is_empty


class RankEnd:
    """The transport of the rank's own program."""

    def __init__(self, relay: Relay, pace: DriverHooks) -> None:
        self._relay, self._transport, self._pace = relay, relay.transport, pace
        self.rank, self.size = relay.transport.rank, relay.transport.size
        self._sending: weakref.WeakSet[_Paced] = weakref.WeakSet()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _offer(self, array: Array | None, peer: int, tag: int) -> Request:
        """It counts as sent at once: the parcel keeps the array, and a program overwrites nothing that it has lent."""
        parcel = self._relay.parcel(self.rank, peer, tag, self.rank)
        parcel.array = array
        parcel.fill(is_empty=array is None)
        self._pace.has_news()
        return parcel

    def _sent(self, request: Request) -> Request:
        self._sending.add(paced := _Paced(request, self._pace.sending))
        return paced

    def _wait(self) -> None:
        """Some libraries move a message only inside their own calls, and waiting for a GPU would make none."""
        all(paced.request.is_done() for paced in self._sending)
        self._pace.waiting()

    def send(self, array: Array, peer: int, tag: int) -> Request:
        if peer >= self.size:
            return self._offer(array, peer, tag)
        return self._sent(self._transport.send(array, peer, tag))

    def send_nothing(self, nbytes: int, peer: int, tag: int) -> Request:
        if peer >= self.size:
            return self._offer(None, peer, tag)
        return self._sent(self._transport.send_nothing(nbytes, peer, tag))

    def receive(self, array: Array, peer: int, tag: int) -> Request:
        if peer < self.size:
            return _Paced(self._transport.receive(array, peer, tag), self._wait)
        parcel = self._relay.parcel(peer, self.rank, tag, self.rank)
        parcel.array = array
        self._pace.has_news()
        return _Paced(parcel, self._wait)
