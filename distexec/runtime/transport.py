"""What the runtime needs of a network, and how it waits on one."""

import os
import time
from collections.abc import Callable
from typing import Any, Protocol

from distexec.graph import Array

_YIELDING_SECONDS = 0.02
_LONGEST_SLEEP = 0.005


class Request(Protocol):
    def is_done(self) -> bool: ...

    @property
    def is_empty(self) -> bool:
        """Of a finished receive: whether no bytes came."""


class Transport(Protocol):
    rank: int
    size: int

    def send(self, array: Array, peer: int, tag: int) -> Request:
        """Of a C-contiguous array, which the request keeps alive."""

    def send_nothing(self, nbytes: int, peer: int, tag: int) -> Request:
        """An empty message in place of one of this size."""

    def receive(self, array: Array, peer: int, tag: int) -> Request: ...

    def post(self, message: bytes, peer: int) -> None:
        """A command or a reply."""

    def collect(self, peer: int) -> bytes | None:
        """The peer's next command or reply, if it has come."""

    def abort(self, status: int) -> Any:
        """End every rank."""


def wait_until(condition: Callable[[], object]) -> None:
    """MPI's own waits spin, and starve ranks that share the core. This yields at first, and then sleeps.

    Each sleep is a small share of the wait so far, so waking late costs only that share.
    """
    if condition():
        return
    start = time.perf_counter()
    while not condition():
        waited = time.perf_counter() - start
        if waited < _YIELDING_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 64, _LONGEST_SLEEP))


class NoNetwork:
    """One rank, with no MPI."""

    rank, size = 0, 1

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a lone rank has no use for {name}")
