"""Which tracer records the code that this thread runs, and which hooks in that code have been switched off."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distexec.trace.tracer import Tracer

_MOST_IDLE, _LEAST_IDLE = 64, 8
"""Idle calls before a hook disarms: fewer each time, for an inner loop between traced operations."""


class _ThisThread(threading.local):
    tracer: Tracer | None = None


this_thread = _ThisThread()


def current_tracer() -> Tracer | None:
    tracer = this_thread.tracer
    return tracer if tracer is not None and tracer.recording and not tracer.is_busy else None


def is_only_thread() -> bool:
    """But for distexec's own."""
    return all(x is threading.current_thread() or x.name.startswith("distexec") for x in threading.enumerate())


@contextmanager
def recorded_by(tracer: Tracer) -> Iterator[None]:
    previous, this_thread.tracer = this_thread.tracer, tracer
    arm_hooks()
    try:
        yield
    finally:
        this_thread.tracer = previous


class Hook(list[None]):
    """It is called only while it is true, which a list can answer without running any Python.

    One that keeps having nothing to do disarms itself until the next traced operation, so loops of plain Python stay
    nearly as quick as they were.
    """

    __slots__ = ("_idle", "_idle_limit")
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self) -> None:
        self._idle_limit = _MOST_IDLE
        self.arm()

    def arm(self) -> None:
        self[:], self._idle = [None], 0

    def note_idle(self) -> None:
        self._idle += 1
        if self._idle == self._idle_limit:
            self.clear()
            disarmed.append(self)
            self._idle_limit = max(self._idle_limit // 2, _LEAST_IDLE)

    @property
    def stays_armed(self) -> bool:
        return self._idle_limit < 0

    def stay_armed(self) -> None:
        """For good, since here a lazy array that was made long before would do harm unseen."""
        self._idle_limit = -1

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Code that is pickled by value arrives with its hooks off for good."""
        return tuple, ()


disarmed: list[Hook] = []


def arm_hooks() -> None:
    with suppress(IndexError):
        while True:  # another thread may take the last
            disarmed.pop().arm()
