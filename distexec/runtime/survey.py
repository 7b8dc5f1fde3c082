"""What a rank finds on its host, for `doctor`."""

import importlib.metadata
import os
import platform
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from distexec.files.cache import cache_problem, cache_root
from distexec.kernels.compiler import compiler
from distexec.ops.blas_threads import blas_libraries, load_scipy_blas
from distexec.ops.cores import Allowance, usable_cores
from distexec.runtime.worker import Worker
from distexec.version import __version__

_PACKAGES = "numpy", "scipy", "mpi4py", "cloudpickle"
_TRIAL_KERNEL = "int kernel(void) { return 0; }"


class RankSetup(NamedTuple):
    host: str
    cores: frozenset[int]
    """Those that the rank is bound to."""
    allotted_cores: frozenset[int]
    """Those that it could be bound to: the host's, or its job's or container's."""
    versions: dict[str, str]
    library: str | None
    """What MPI says of itself."""
    blas: dict[str, int]
    """The threads of each library."""
    compiler: str
    compiler_problem: str | None
    cache: str
    cache_problem: str | None
    allowance: Allowance


def survey(worker: Worker) -> RankSetup:
    load_scipy_blas()
    compiler().function(_TRIAL_KERNEL)
    versions = {"Python": platform.python_version(), "distexec": __version__}
    for package in _PACKAGES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    with ThreadPoolExecutor(1) as spare_thread:
        allotted_cores = spare_thread.submit(_unbind).result()
    return RankSetup(
        socket.gethostname(),
        usable_cores(),
        allotted_cores,
        versions,
        output_of(sys.executable, "-m", "mpi4py", "--mpi-lib-version"),  # this does not start MPI
        {f"{library.internal_api} {library.version}": library.num_threads for library in blas_libraries()},
        " ".join(compiler().command),
        compiler().problem or compiler().failure,
        str(cache_root()),
        cache_problem("kernels") or cache_problem("profiles"),
        worker.allowance,
    )


def output_of(*command: str) -> str | None:
    """`None` if it is absent, fails or hangs."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=30)
        return (done.stdout or done.stderr).decode(errors="replace")
    return None


def _unbind() -> frozenset[int]:
    """Lets this thread run anywhere. The kernel leaves out the cores that belong to other jobs."""
    with suppress(AttributeError, OSError):
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    return usable_cores()
