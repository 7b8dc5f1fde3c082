"""When to save."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHORTEST, _LONGEST = 1.0, 600.0
_SHARE_AT_RISK, _SHARE_SPENT_SAVING = 0.1, 0.05


class Pace:
    """With no interval given, saves grow rarer as the run grows longer, and never take much of its time."""

    def __init__(self, interval: float | None) -> None:
        self._interval = interval
        self._started = time.monotonic()
        self._due = self._started + self._wait(0.0, 0.0)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @contextmanager
    def saving(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        now = time.monotonic()
        self._due = now + self._wait(now - self._started, now - start)

    def _wait(self, elapsed: float, cost: float) -> float:
        if self._interval is not None:
            return self._interval
        return max(_SHORTEST, min(_SHARE_AT_RISK * elapsed, _LONGEST), cost / _SHARE_SPENT_SAVING)
