"""The threads that help whichever thread computes. They are started when first needed, and sleep between jobs."""

import contextvars
import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue

from distexec.ops.cores import usable_cores

_lenders: list[None] = []


@contextmanager
def core_lent() -> Iterator[None]:
    """For the block, jobs leave one core to something else. They are cut as ever, so their results are the same."""
    _lenders.append(None)
    try:
        yield
    finally:
        with suppress(IndexError):  # in a child, after a fork
            _lenders.pop()


class _Job:
    """Each thread starts on its own run of parts, which its cache may still hold, and then takes the others' last."""

    def __init__(self, do: Callable[[int], None], parts: int, threads: int) -> None:
        self.do: Callable[[int], None] | None = do
        self.lanes = [deque(range(parts * n // threads, parts * (n + 1) // threads)) for n in range(threads)]
        self.errors: dict[int, Exception] = {}

    def work(self, lane: int) -> None:
        for turn, parts in enumerate(self.lanes[lane:] + self.lanes[:lane]):
            while parts and (do := self.do):
                try:
                    part = parts.pop() if turn else parts.popleft()
                except IndexError:
                    break
                try:
                    do(part)
                except Exception as error:
                    self.errors[part] = error


_Invitation = tuple[_Job, "threading.Lock", contextvars.Context]
"""The helper holds the lock while it works, so the caller never waits for one that has not woken yet."""

_helpers: list[tuple[threading.Thread, "SimpleQueue[_Invitation | None]"]] = []
_current_core = getattr(ctypes.PyDLL(None), "sched_getcpu", None)
_avoided: tuple[int, int] | None = None
"""The core that the helpers were last kept from, and their number then."""


def _help(lane: int, invitations: "SimpleQueue[_Invitation | None]") -> None:
    while invitation := invitations.get():
        job, seat, context = invitation
        if seat.acquire(blocking=False):
            try:
                context.run(job.work, lane)
            finally:
                del invitation, job, context
                seat.release()


def _hire(count: int) -> None:
    with suppress(RuntimeError):  # the system allows no more threads, or Python is shutting down
        while (lane := len(_helpers) + 1) <= count:
            invitations: SimpleQueue[_Invitation | None] = SimpleQueue()
            thread = threading.Thread(target=_help, args=(lane, invitations), name=f"distexec-{lane}", daemon=True)
            thread.start()
            _helpers.append((thread, invitations))


def _keep_helpers_away() -> None:
    """From this thread's core. Linux would often wake them there, and a short job would end before it moved them."""
    global _avoided
    if _current_core is not None and (arrangement := (_current_core(), len(_helpers))) != _avoided:
        _avoided, cores = arrangement, usable_cores()
        for thread, _ in _helpers:
            with suppress(OSError):
                os.sched_setaffinity(thread.native_id or 0, cores - {arrangement[0]} or cores)


def _dismiss() -> None:
    """A child would have none of the threads, and Python warns of a fork while there are any."""
    global _avoided
    _avoided = None
    while _helpers:
        thread, invitations = _helpers.pop()
        invitations.put(None)
        thread.join()


os.register_at_fork(before=_dismiss, after_in_child=_lenders.clear)


def share_out(do: Callable[[int], None], parts: int, threads: int) -> int:
    """`do(part)` for each part, on this thread and helpers, with this thread's `np.errstate`. Returns how many threads.

    If parts fail, the error is that of the first. However it ends, no helper is still at work.
    """
    wanted = max(0, min(parts, threads - len(_lenders)) - 1)
    if len(_helpers) < wanted:
        _hire(wanted)
    if helpers := _helpers[:wanted]:
        _keep_helpers_away()
    job, seats = _Job(do, parts, len(helpers) + 1), []
    try:
        for _, invitations in helpers:
            seats.append(seat := threading.Lock())
            invitations.put((job, seat, contextvars.copy_context()))
        job.work(0)
    finally:
        job.do = None  # nor does a late helper keep the arrays alive
        _take(seats)
    if job.errors:
        try:
            raise job.errors[min(job.errors)]
        finally:
            job.errors.clear()
    return len(helpers) + 1


def _take(seats: list["threading.Lock"]) -> None:
    try:
        for seat in seats:
            with seat:
                pass
    except KeyboardInterrupt:
        _take(seats)
        raise
