"""A thread that works through a queue of kernels while the program goes on without them."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence

from distexec.ops.threads import core_lent

_BATCH_CHARACTERS = 6000
"""Starting the compiler takes about as long as a small kernel, but no kernel of a batch is ready before the last."""


def batches(sources: Iterable[str]) -> list[list[str]]:
    found: list[list[str]] = []
    for source in sources:
        if not found or sum(map(len, found[-1])) >= _BATCH_CHARACTERS:
            found.append([])
        found[-1].append(source)
    return found


class Background:
    def __init__(self, build: Callable[[Sequence[str]], None]) -> None:
        self._build = build
        self.queue: dict[str, None] = {}
        """A source stays in it until it is built."""
        self._thread: threading.Thread | None = None
        self._lock, self._is_pausing = threading.Lock(), False
        _all.add(self)

    def add(self, sources: Iterable[str] = ()) -> None:
        with self._lock:
            self.queue.update(dict.fromkeys(sources))
            if self.queue and self._thread is None:
                thread = threading.Thread(target=self._work, name="distexec-compiler", daemon=True)
                try:
                    thread.start()
                    self._thread = thread
                except RuntimeError:  # the system allows no more threads, so each is built when it is first run
                    self.queue.clear()

    def pause(self) -> None:
        """After the present batch, until the next `add`."""
        if (thread := self._thread) is not None:
            self._is_pausing = True
            thread.join()
            self._is_pausing = False

    def _work(self) -> None:
        while batch := self._next_batch():
            try:
                with core_lent():
                    self._build(batch)
            finally:
                with self._lock:
                    for source in batch:
                        self.queue.pop(source, None)

    def _next_batch(self) -> list[str]:
        with self._lock:
            if self._is_pausing or not self.queue:
                self._thread = None
                return []
            return batches(self.queue)[0]


_all: weakref.WeakSet[Background] = weakref.WeakSet()


def _pause_all() -> None:
    """A child would lack the thread, and could inherit a lock that it holds."""
    for background in list(_all):
        background.pause()


os.register_at_fork(before=_pause_all)
