"""The transport over MPI."""

from __future__ import annotations

import os
import shutil
import signal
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
from distexec.runtime.launch_variables import drop_inherited, launch_variables, withdraw
from distexec.runtime.progress import Progress
from distexec.runtime.transport import wait_until

LARGEST_MESSAGE = 1 << 30
"""Bytes. Open MPI refuses a count of 2**31, so larger arrays travel in parts."""
_TRIAL_BYTES, _SMALLEST_PUMPED = 1 << 20, 256 << 10
_STROKES = 32
"""Calls to MPI at each look at a pumped message. Each moves at most a buffer's worth."""
_COMMANDS = 0
_LAUNCHERS_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


def _ranks_started() -> str:
    """As the innermost launcher says. A shell from `srun --pty` is one process, whatever the size of its step."""
    names = _LAUNCHERS_SIZES if "SLURM_PTY_PORT" in os.environ else (*_LAUNCHERS_SIZES, "SLURM_STEP_NUM_TASKS")
    variables = launch_variables()
    return next((variables[name] for name in names if name in variables), "1")


def was_launched() -> bool:
    return _ranks_started() != "1" or bool(launch_variables().keys() & {*_LAUNCHERS_SIZES, "PMIX_RANK", "PMI_RANK"})


def _library() -> Any:
    """Starts MPI, unless the program has. Importing would too, but the launcher must be checked first."""
    drop_inherited()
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
        MPI.Init_thread()
        until_exit().callback(_end, MPI)
        launcher.leave_nothing_behind()
    withdraw()
    return MPI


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
        (sender, receiver, *_), verdict = neighbours, np.zeros(1, bool)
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
    def of_world() -> MpiTransport:
        world = _library().COMM_WORLD
        if world.Get_size() == 1 and _ranks_started() != "1":
            raise UsageError(
                f"the launcher started {_ranks_started()} ranks, but MPI sees 1: "
                "use the mpirun that belongs to the MPI library that mpi4py loads"
                + (", or give srun the --mpi that fits that library" if "SLURM_STEP_ID" in launch_variables() else "")
            )
        return MpiTransport(world)

    @staticmethod
    def spawn(workers: int, module: str) -> MpiTransport:
        """Start further ranks, which run `python -m module`."""
        # The launcher's helpers must be on the path, or MPICH hangs.
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        os.environ.setdefault("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
        os.environ.setdefault("PRTE_MCA_hwloc_default_binding_policy", "none")
        if os.geteuid() == 0:
            os.environ.update(PRTE_ALLOW_RUN_AS_ROOT="1", PRTE_ALLOW_RUN_AS_ROOT_CONFIRM="1")
        if not shutil.which("mpiexec"):
            raise UsageError("found no mpiexec to start ranks with: install distexec's extra mpich or openmpi")
        # Interrupting a notebook signals its whole process group. The launcher would end the job, the kernel included,
        # so it inherits a mask that keeps the signal from it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            launcher.spare_the_pool(_library().Get_library_version())
            link = _library().COMM_SELF.Spawn(sys.executable, ["-m", module], workers)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return MpiTransport(link.Merge(high=False))

    @staticmethod
    def of_parent() -> MpiTransport:
        return MpiTransport(_library().Comm.Get_parent().Merge(high=True))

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
        self._communicator.Free()

    def abort(self, status: int) -> None:
        sys.stderr.flush()
        time.sleep(0.2)  # the launcher drops what it has not yet passed on
        self._mpi.COMM_WORLD.Abort(status)  # on any other communicator, MPICH's launcher mostly exits with 9
