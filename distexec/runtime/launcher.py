"""The launcher that started this rank: whether it fits the MPI library, and what it leaves undone."""

import atexit
import os
import re
import signal
import stat
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from distexec.errors import UsageError
from distexec.files.temporary import removed_if_killed, until_exit
from distexec.runtime.launch_variables import launch_variables

_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")


def is_first() -> bool:
    """Whether this is rank 0, or was not launched at all. It needs no MPI."""
    variables = launch_variables()
    return next((variables[name] for name in _RANKS if name in variables), "0") == "0"


def is_open_mpi(version: str) -> bool:
    """From what a library or a launcher says of itself. The others (MPICH, Intel MPI, MVAPICH) share launchers."""
    return bool(re.search("Open MPI|OpenRTE|Spectrum MPI", version))


def check_launcher(library: str) -> None:
    """Before MPI starts, since MPICH aborts there under a foreign launcher. `library` is its version text."""
    variables = launch_variables()
    if is_open_mpi(library):
        foreign = "MPI_LOCALNRANKS" in variables and "OMPI_COMM_WORLD_SIZE" not in variables
    else:
        foreign = "OMPI_COMM_WORLD_SIZE" in variables and "pmix" not in library.lower()
    if foreign:
        end_job_at_exit(2)
        raise UsageError(mismatch("MPICH" if is_open_mpi(library) else "Open MPI", library))


def mismatch(launcher: str, library: str) -> str:
    return (
        f"the launcher is {launcher}'s, but the library is {short_name(library)}: "
        "use the mpirun that belongs to the MPI library that mpi4py loads"
    )


def short_name(library: str) -> str:
    return " ".join(re.split("[,\n]", library)[0].replace("Version:", "").split())


def abort_request(status: int) -> tuple[int, str] | None:
    """A socket to MPICH's launcher, and the line that makes it end the job with this status, without MPI's help."""
    with suppress(KeyError, ValueError, OSError):
        if stat.S_ISSOCK(os.fstat(descriptor := int(launch_variables()["PMI_FD"])).st_mode):
            return descriptor, f"cmd=abort exitcode={status}\n"
    return None


def end_job_at_exit(status: int) -> None:
    """For a rank that cannot start MPI. MPICH's launcher would let the others wait for it for ever."""

    def abort(descriptor: int, line: str) -> None:
        time.sleep(0.5)  # the launcher drops what it has not yet passed on
        with suppress(OSError):
            os.write(descriptor, line.encode())
            time.sleep(2)  # an exit now would race with the request

    if request := abort_request(status):
        atexit.register(abort, *request)


def spare_the_pool(library: str) -> None:
    """Before starting ranks. A pool ends its workers by a signal, and MPICH would then kill their process group."""
    multiprocessing = sys.modules.get("multiprocessing")
    # By its name, since a worker has no parent_process() while it imports the program.
    if multiprocessing and multiprocessing.current_process().name != "MainProcess" and not is_open_mpi(library):
        with suppress(PermissionError):  # it leads a session already
            os.setpgid(0, 0)


def leave_nothing_behind() -> None:
    """Once MPI has started. Open MPI's ranks outlive a killed launcher, and MPICH's shared memory a killed rank."""
    if "OMPI_COMM_WORLD_SIZE" in launch_variables():
        threading.Thread(target=_end_with, args=[os.getppid()], name="distexec-launcher", daemon=True).start()
    if launch_variables().get("MPI_LOCALRANKID") == "0":
        with suppress(OSError):
            if segments := re.findall(rb"/dev/shm/mpich_shm_\w+$", Path("/proc/self/maps").read_bytes(), re.MULTILINE):
                until_exit().enter_context(removed_if_killed(*map(os.fsdecode, segments)))


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGKILL)
