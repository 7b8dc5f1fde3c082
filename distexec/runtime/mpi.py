"""The transport over MPI."""

from __future__ import annotations

import socket
import sys
import threading
import time
from functools import partial
from typing import Any

import numpy as np

from distexec.errors import UsageError
from distexec.files.temporary import until_exit
from distexec.graph import Array
from distexec.runtime import launcher
from distexec.runtime.launch_variables import withdraw, withdraw_stray
from distexec.runtime.progress import Progress
from distexec.runtime.transport import wait_until

LARGEST_MESSAGE = 1 << 30
"""Bytes. Open MPI refuses a count of 2**31, so larger arrays travel in parts."""
_TRIAL_BYTES, _SMALLEST_PUMPED = 1 << 20, 256 << 10
_STROKES = 32
"""Calls to MPI at each look at a pumped message. Each moves at most a buffer's worth."""
_COMMANDS = 0


def _library(thread_level: int | None = None) -> Any:
    """Starts MPI, unless the program has. Importing would too, but the launcher must be checked first."""
    withdraw_stray()
    try:
        from mpi4py import rc

        if "mpi4py.MPI" not in sys.modules:
            rc.initialize = rc.finalize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError, OSError):
        launcher.end_job_at_exit(2)
        raise UsageError(
            "found no MPI library: load your cluster's MPI module, or install distexec's extra mpich or openmpi"
        ) from None
    if not MPI.Is_initialized():
        launcher.check_launcher(MPI.Get_library_version())
        MPI.Init_thread(_level_asked_for(MPI, rc) if thread_level is None else thread_level)
        until_exit().callback(_end, MPI)
        launcher.leave_nothing_behind()
    withdraw()
    return MPI


def _level_asked_for(mpi: Any, rc: Any) -> int:
    """As mpi4py would choose it. Its import has brought the `MPI4PY_RC_` variables into `rc`."""
    if rc.threads in (False, "no"):
        return int(mpi.THREAD_SINGLE)
    return int(getattr(mpi, f"THREAD_{rc.thread_level}".upper(), mpi.THREAD_MULTIPLE))


def world() -> Any:
    """The communicator of all the ranks that the launcher started."""
    with launcher.ready_to_start():
        mpi = _library()
    launcher.check_world(mpi.COMM_WORLD.Get_size(), mpi.Get_library_version())
    return mpi.COMM_WORLD


def _end(mpi: Any) -> None:
    """mpi4py would end MPI in a forked child too, which then hangs, and only after Python's own teardown.

    After a failure, Open MPI's launcher would meanwhile kill the other ranks, and print errors of its own about that.
    """
    if not mpi.Is_finalized():
        mpi.Finalize()


def _parts(array: Array) -> list[Array]:
    data = array.reshape(-1).view(np.uint8)
    if len(data) <= LARGEST_MESSAGE:
        return [data]
    return [data[start : start + LARGEST_MESSAGE] for start in range(0, len(data), LARGEST_MESSAGE)]


class _Request:
    __slots__ = ("_array", "_lock", "_parts", "_pump", "_status")

    def __init__(
        self, parts: list[Any], array: Array | None, status: Any, lock: threading.RLock, pump: Progress | None = None
    ) -> None:
        self._parts, self._array, self._status, self._lock, self._pump = parts, array, status, lock, pump

    def is_done(self) -> bool:
        with self._lock:
            while self._parts and self._parts[-1].Test(self._status):
                self._parts.pop()
            if self._pump and self._parts:
                self._pump.hurry()
            return not self._parts

    @property
    def is_empty(self) -> bool:
        with self._lock:
            return not self._status.Get_count()


class MpiTransport:
    """On a duplicate of the communicator, so that its messages never meet the user's.

    Its calls to MPI take turns, so any thread may make them if `allows_threads`.
    """

    def __init__(self, communicator: Any) -> None:
        self._mpi = mpi = _library()
        self._communicator = communicator.Dup()
        self.rank: int = communicator.Get_rank()
        self.size: int = communicator.Get_size()
        self.allows_threads: bool = mpi.Query_thread() >= mpi.THREAD_SERIALIZED
        self._lock, self._progress = threading.RLock(), Progress()
        hosts = self._communicator.allgather(socket.gethostname())
        # The program's own calls to MPI, as in a task, take no turns, so the progress thread needs the highest level.
        may_watch = mpi.Query_thread() == mpi.THREAD_MULTIPLE
        self._is_watched = [may_watch and host != hosts[self.rank] for host in hosts]
        self._pumped: set[int] = set()
        neighbours = [rank for rank, host in enumerate(hosts) if host == hosts[self.rank]]
        if len(neighbours) > 1 and self._must_pump(neighbours) and may_watch:
            self._pumped = set(neighbours)

    def _must_pump(self, neighbours: list[int]) -> bool:
        """Whether a large message within this host needs both ends inside MPI at once. Its first two ranks try one.

        Usually the receiver copies it straight from the sender. But containers often forbid that, and some builds of
        MPI cannot. Then it passes through a small buffer, and ends that sleep between looks would take ages.
        """
        (receiver, sender, *_), verdict = neighbours, np.zeros(1, bool)  # rank 0 has imports to go on with
        if self.rank == sender:
            request = self.send(np.zeros(_TRIAL_BYTES, np.uint8), receiver, _COMMANDS)
            time.sleep(0.01)  # as if in a kernel
            wait_until(request.is_done)
        elif self.rank == receiver:
            wait_until(lambda: self._communicator.Iprobe(sender, _COMMANDS))
            request = self.receive(np.empty(_TRIAL_BYTES, np.uint8), sender, _COMMANDS)
            verdict[0] = not any(request.is_done() for _ in range(8))
            wait_until(request.is_done)
            for rank in set(neighbours) - {receiver}:
                wait_until(self.send(verdict, rank, _COMMANDS).is_done)
        if self.rank != receiver:
            wait_until(self.receive(verdict, receiver, _COMMANDS).is_done)
        return bool(verdict[0])

    @staticmethod
    def spawn(workers: int, module: str) -> MpiTransport:
        """Start further ranks, which run `python -m module LEVEL`, with this one's level of threads."""
        with launcher.ready_to_spawn():
            mpi = _library()
            launcher.spare_the_pool(mpi.Get_library_version())
            link = mpi.COMM_SELF.Spawn(sys.executable, ["-m", module, str(mpi.Query_thread())], workers)
        return MpiTransport._merged(link, is_spawned=False)

    @staticmethod
    def of_parent(thread_level: int) -> MpiTransport:
        return MpiTransport._merged(_library(thread_level).Comm.Get_parent(), is_spawned=True)

    @staticmethod
    def _merged(link: Any, is_spawned: bool) -> MpiTransport:
        """Open MPI 4 prints errors at its end if a communicator still spans both sides of the link."""
        merged = link.Merge(high=is_spawned)
        transport = MpiTransport(merged)
        merged.Free()
        until_exit().callback(transport.close)
        return transport

    def _start(
        self, operation: Any, parts: list[Any], peer: int, tag: int, array: Array | None = None, status: Any = None
    ) -> _Request:
        is_pumped = peer in self._pumped and array is not None and array.nbytes >= _SMALLEST_PUMPED
        with self._lock:
            started = [operation([part, self._mpi.BYTE], peer, tag) for part in parts]
            for part in started if is_pumped or self._is_watched[peer] else ():
                self._progress.watch(partial(self._has_ended, part, _STROKES if is_pumped else 1))
        return _Request(started, array, status, self._lock, self._progress if is_pumped else None)

    def _has_ended(self, request: Any, calls: int) -> bool:
        """Unlike `Test`, this leaves the request alone: its owner gets the status or error, and frees the array."""
        try:
            with self._lock:
                return any(request.Get_status() for _ in range(calls))
        except self._mpi.Exception:
            return True

    def send(self, array: Array, peer: int, tag: int) -> _Request:
        return self._start(self._communicator.Isend, _parts(array), peer, tag, array)

    def send_nothing(self, nbytes: int, peer: int, tag: int) -> _Request:
        return self._start(self._communicator.Isend, [b"" for _ in range(0, nbytes, LARGEST_MESSAGE)], peer, tag)

    def receive(self, array: Array, peer: int, tag: int) -> _Request:
        return self._start(self._communicator.Irecv, _parts(array), peer, tag, array, self._mpi.Status())

    def post(self, message: bytes, peer: int) -> None:
        with self._lock:
            request = self._communicator.Isend([message, self._mpi.BYTE], peer, _COMMANDS)
        wait_until(_Request([request], None, None, self._lock).is_done)

    def collect(self, peer: int) -> bytes | None:
        status = self._mpi.Status()
        with self._lock:
            found = self._communicator.Improbe(peer, _COMMANDS, status)
            if found is None:
                return None
            message = bytearray(status.Get_count())
            request = found.Irecv([message, self._mpi.BYTE])
        wait_until(_Request([request], None, None, self._lock).is_done)
        return bytes(message)

    def close(self) -> None:
        self._progress.close()
        self._communicator.free()  # unlike Free, this does nothing once MPI has ended

    def abort(self, status: int) -> None:
        sys.stderr.flush()
        time.sleep(0.2)  # the launcher drops what it has not yet passed on
        self._mpi.COMM_WORLD.Abort(status)  # on any other communicator, MPICH's launcher mostly exits with 9
