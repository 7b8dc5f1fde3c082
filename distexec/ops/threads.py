"""The threads that help whichever thread computes. They are started when first needed, and sleep between jobs."""

import contextvars
import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue

from distexec.ops.cores import usable_cores

_lenders: list[None] = []
_core_returned = threading.Condition()


@contextmanager
def core_lent() -> Iterator[None]:
    """For the block, one helper stands aside, and then joins the job in progress. Jobs are cut as ever."""
    _lenders.append(None)
    try:
        yield
    finally:
        with suppress(IndexError):  # in a child, after a fork
            _lenders.pop()
        with _core_returned:
            _core_returned.notify_all()


class _Job:
    """Each thread starts on its own run of parts, which its cache may still hold, and then takes the others' last."""

    def __init__(self, do: Callable[[int], object], parts: int, threads: int) -> None:
        self.do: Callable[[int], object] | None = do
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


_Invitation = tuple[Callable[[int], object], int]
"""What to call with the helper's lane, and the job's threads."""

board = (ctypes.c_long * 8)()
"""Where compiled jobs are posted. Helpers watch it only while its first word is zero."""

_helpers: list[tuple[threading.Thread, "SimpleQueue[_Invitation | None]"]] = []
_current_core = getattr(ctypes.PyDLL(None), "sched_getcpu", None)
_avoided: tuple[int, int] | None = None
"""The core that the helpers were last kept from, and their number then."""


def _help(lane: int, invitations: "SimpleQueue[_Invitation | None]") -> None:
    while invitation := invitations.get():
        if _stands_aside(lane, invitation[1]):
            with _core_returned:
                _core_returned.wait_for(partial(_may_go_on, lane, invitation[1]))
        invitation[0](lane)
        del invitation


def _stands_aside(lane: int, threads: int) -> bool:
    return lane >= threads - len(_lenders)


def _may_go_on(lane: int, threads: int) -> bool:
    return lane > len(_helpers) or not _stands_aside(lane, threads)


def _join(job: _Job, seat: "threading.Lock", context: contextvars.Context, lane: int) -> None:
    """The helper holds the lock while it works, so the caller never waits for one that has not woken yet."""
    if seat.acquire(blocking=False):
        try:
            context.run(job.work, lane)
        finally:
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
    _avoided, board[0] = None, 1
    while _helpers:
        thread, invitations = _helpers.pop()
        invitations.put(None)
        with _core_returned:
            _core_returned.notify_all()
        thread.join()


def _start_afresh() -> None:
    global _core_returned
    _core_returned = threading.Condition()
    _lenders.clear()
    ctypes.memset(board, 0, ctypes.sizeof(board))


os.register_at_fork(before=_dismiss, after_in_child=_start_afresh)


def _team(size: int, threads: int) -> list["SimpleQueue[_Invitation | None]"]:
    """The helpers, for a job that may have so many threads, and has use for `size`."""
    if len(_helpers) < size - 1:
        _hire(size - 1)
    if team := [invitations for _, invitations in _helpers[: max(size - 1, 0)]]:
        _keep_helpers_away()
    for lane, invitations in enumerate(team, 1) if _lenders else ():
        if _stands_aside(lane, threads):
            with suppress(Empty):  # it has missed that job
                if invitations.get_nowait() is None:
                    invitations.put(None)
    return team


def rouse(watch_board: Callable[[int], object], threads: int) -> int:
    """Have helpers at the board for a compiled job. Returns how many threads that makes, with this one."""
    board[0] = 0
    for invitations in (team := _team(threads, threads)):
        if invitations.empty():  # one that watches already may be about to give up
            invitations.put((watch_board, threads))
    return len(team) + 1


def share_out(do: Callable[[int], object], parts: int, threads: int) -> int:
    """`do(part)` for each part, on this thread and helpers, with this thread's `np.errstate`. Returns how many threads.

    If parts fail, the error is that of the first. However it ends, no helper is still at work.
    """
    board[0], helpers = 1, _team(min(parts, threads), threads)
    job, seats = _Job(do, parts, len(helpers) + 1), []
    try:
        for invitations in helpers:
            seats.append(seat := threading.Lock())
            invitations.put((partial(_join, job, seat, contextvars.copy_context()), threads))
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
