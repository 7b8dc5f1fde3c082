"""The launcher that started this rank: whether it fits the MPI library, and what it leaves undone."""

import atexit
import os
import re
import shutil
import signal
import stat
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from distexec.errors import UsageError
from distexec.files.temporary import removed_if_killed, until_exit
from distexec.runtime.launch_variables import launch_variables

_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_LOCAL_SIZES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
_OWN_MPIRUN = "use the mpirun that belongs to the MPI library that mpi4py loads"
_SPAWNING = {
    # Open MPI 5
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_ALLOW_RUN_AS_ROOT": "1",
    "PRTE_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Open MPI 4
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # In a job of Slurm's, launchers start their helpers by srun, which would wait for the CPUs of this very step.
    "SLURM_OVERLAP": "1",
    "SLURM_MPI_TYPE": "none",
}


def is_first() -> bool:
    """Whether this is rank 0, or was not launched at all. It needs no MPI."""
    variables = launch_variables()
    return next((variables[name] for name in _RANKS if name in variables), "0") == "0"


def ranks_started() -> str:
    """As the innermost launcher says."""
    variables = launch_variables()
    return next((variables[name] for name in (*_SIZES, "SLURM_STEP_NUM_TASKS") if name in variables), "1")


def was_launched() -> bool:
    return ranks_started() != "1" or bool(launch_variables().keys() & {*_SIZES, *_RANKS})


def is_srun() -> bool:
    return "SLURM_STEP_ID" in launch_variables()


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
    # Only MPICH and its near kin say how they were built.
    lacks_pmix = "configure:" in library and "pmix" not in library.lower()
    if lacks_pmix and variables.get("PMIX_NAMESPACE", "").startswith("slurm."):
        raise UsageError(f"srun started the ranks by PMIx, which this {short_name(library)} lacks: {_cure(library)}")


def check_world(size: int, library: str) -> None:
    """Once MPI has started. Ranks that cannot find each other would each run the whole program."""
    if size == 1 and ranks_started() != "1":
        raise UsageError(f"the launcher started {ranks_started()} ranks, but MPI sees 1: {_cure(library)}")


def _cure(library: str) -> str:
    if not is_srun():
        return _OWN_MPIRUN
    return f"give srun --mpi={'pmix' if is_open_mpi(library) else 'pmi2'}, or {_OWN_MPIRUN}"


def mismatch(launcher: str, library: str) -> str:
    return f"the launcher is {launcher}'s, but the library is {short_name(library)}: {_OWN_MPIRUN}"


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


@contextmanager
def ready_to_spawn() -> Iterator[None]:
    """Within the block, MPI may start a launcher of its own, for any number of unbound ranks."""
    # The launcher's helpers must be on the path, or MPICH hangs.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    if not shutil.which("mpiexec"):
        raise UsageError("found no mpiexec to start ranks with: install distexec's extra mpich or openmpi")
    # Interrupting a notebook signals its whole process group. The launcher would end the job, the kernel included,
    # so it inherits a mask that keeps the signal from it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        with _by_default(_SPAWNING):
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def ready_to_start() -> AbstractContextManager[None]:
    """Within the block, MPI is loaded and started.

    UCX takes 40 ms to hook `mmap`, so that it can keep memory registered with a network card. One host needs none.
    """
    variables = launch_variables()
    is_on_one_host = any(variables.get(name) == ranks_started() for name in _LOCAL_SIZES)
    return _by_default({"UCX_MEM_EVENTS": "no"} if is_on_one_host else {})


@contextmanager
def _by_default(variables: Mapping[str, str]) -> Iterator[None]:
    """For the block, and unless the user has set them."""
    added = {name: text for name, text in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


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
