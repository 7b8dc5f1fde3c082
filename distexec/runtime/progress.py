"""Keeping messages moving while their rank computes.

Between hosts, and within some, MPI moves data only inside its own calls: a large message stalls until both ends call
again. So a thread calls for them. Kernels and BLAS leave it the interpreter.
"""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable

_PAUSE = 0.001
"""Seconds. A socket's buffer lasts longer, even at 10 Gbit/s, and each look takes the core for some tens of µs."""
_HURRIED_SECONDS = 0.008
"""Longer than any sleep of `wait_until`."""


class Progress:
    """Its thread starts with the first message to watch, and sleeps while there is none."""

    def __init__(self) -> None:
        self._watched: deque[Callable[[], bool]] = deque()
        self._has_work, self._is_closed = threading.Event(), False
        self._hurried_until = 0.0
        self._thread = threading.Thread(target=self._run, name="distexec-progress", daemon=True)

    def watch(self, has_ended: Callable[[], bool]) -> None:
        """Call this until it returns true. Not for two threads at once."""
        self._watched.append(has_ended)
        if not self._has_work.is_set():
            self._has_work.set()
            if self._thread.ident is None:
                self._thread.start()
                atexit.register(self.close)  # MPI must not end with this thread inside it

    def hurry(self) -> None:
        """Look without pause for a moment, on behalf of a thread that waits."""
        self._hurried_until = time.monotonic() + _HURRIED_SECONDS

    def close(self) -> None:
        self._is_closed = True
        self._has_work.set()
        if self._thread.ident is not None:
            self._thread.join()
            atexit.unregister(self.close)

    def _run(self) -> None:
        watched = self._watched
        while not self._is_closed:
            if time.monotonic() < self._hurried_until:
                os.sched_yield()
            else:
                time.sleep(_PAUSE)
            while watched and watched[0]():  # asking after one unfinished message moves them all
                watched.popleft()
            if not watched:
                self._has_work.clear()
                if not watched and not self._is_closed:  # again, since either may have changed before the clearing
                    self._has_work.wait()
