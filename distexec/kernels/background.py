"""A thread that works through a queue of kernels while the program goes on without them."""

import itertools
import math
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from distexec.ops.cores import usable_cores
from distexec.ops.threads import core_lent, share_out

_SMALLEST_BATCH, _LARGEST_BATCH = 6000, 25_000
"""Characters. Starting the compiler takes as long as two small kernels, but a batch is ready only as a whole."""
_SWITCH_INTERVAL = 1 / 4000
"""Seconds. A batch waits for the interpreter some fifty times, and by default each wait may take 5 ms."""


@contextmanager
def _prompt_turns() -> Iterator[None]:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_INTERVAL))
    ours = sys.getswitchinterval()
    try:
        yield
    finally:
        if ours < usual and sys.getswitchinterval() == ours:
            sys.setswitchinterval(usual)


def batches(sources: Sequence[str]) -> list[list[str]]:
    """In order, and as even as can be, so that all cores can help."""
    total, cores = sum(map(len, sources)), len(usable_cores())
    count = min(max(total // _SMALLEST_BATCH, 1), cores * math.ceil(total / cores / _LARGEST_BATCH))
    found: dict[int, list[str]] = {}
    for source, end in zip(sources, itertools.accumulate(map(len, sources))):
        found.setdefault(int((end - len(source) / 2) / total * count), []).append(source)
    return list(found.values())


class Background:
    def __init__(self, build: Callable[[Sequence[str]], None]) -> None:
        self._build = build
        self.queue: set[str] = set()
        """A source stays in it until it is built."""
        self._batches: deque[list[str]] = deque()
        self._thread: threading.Thread | None = None
        self._lock, self._is_pausing = threading.Lock(), False
        _all.add(self)

    def add(self, sources: Iterable[str] = ()) -> None:
        with self._lock:
            self._batches += batches(new := [source for source in sources if source not in self.queue])
            self.queue.update(new)
            if self._batches and self._thread is None:
                thread = threading.Thread(target=self._work, name="distexec-compiler", daemon=True)
                try:
                    thread.start()
                    self._thread = thread
                except RuntimeError:  # the system allows no more threads, so each is built when it is first run
                    self.queue.clear()
                    self._batches.clear()

    def pause(self) -> None:
        """After the present batch, until the next `add`."""
        if (thread := self._thread) is not None:
            self._is_pausing = True
            thread.join()
            self._is_pausing = False

    def finish(self) -> None:
        """With the help of all cores."""
        share_out(lambda _: self._build_next(), len(self._batches), len(usable_cores()))
        self.pause()

    def _work(self) -> None:
        while True:
            with core_lent(), _prompt_turns():
                while self._build_next():
                    pass
            with self._lock:
                if self._is_pausing or not self._batches:
                    self._thread = None
                    return

    def _build_next(self) -> bool:
        with self._lock:
            if self._is_pausing or not self._batches:
                return False
            batch = self._batches.popleft()
        try:
            self._build(batch)
        finally:
            self.queue.difference_update(batch)
        return True


_all: weakref.WeakSet[Background] = weakref.WeakSet()


def _pause_all() -> None:
    """A child would lack the thread, and could inherit a lock that it holds."""
    for background in list(_all):
        background.pause()


os.register_at_fork(before=_pause_all)
