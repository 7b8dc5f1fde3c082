"""The hostfiles, rankfile and command lines that put each rank on the host that a plan expects."""

import os
import re
import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from distexec.errors import UsageError
from distexec.files.atomic import atomic_write, check_writable

_HOST_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
"""Neither launcher's files have any quoting, and ssh would take a leading dash for a flag."""


def write_launch_files(folder: str | os.PathLike[str], hosts: Sequence[str], command: Sequence[str]) -> str:
    """`hosts` has the host of each MPI rank, and `command` the arguments of Python. Returns what to tell the user."""
    folder = Path(folder)
    if not hosts:
        raise UsageError("there are no ranks to launch")
    for host in hosts:
        if not _HOST_NAME.fullmatch(host):
            raise UsageError(f"a hostfile cannot name {host!r}: use letters, digits, dots and hyphens in host names")
    if set(str(folder)) & set(",:"):
        raise UsageError(f"Open MPI cannot read a rankfile in {folder}: choose a folder with no comma or colon")

    mpich, open_mpi, rankfile = (folder / name for name in ("mpich.hosts", "openmpi.hosts", "openmpi.ranks"))
    program = ["-n", str(len(hosts)), sys.executable, *command]
    # With no slots in the rankfile, ranks are unbound, so one that works alone can give BLAS every core. Adding
    # `--bind-to none` would fail: Open MPI 5 takes any "pe" in the path for its qualifier PE.
    mapping = ["--map-by", f"rankfile:file={rankfile}"]
    for_mpich = shlex.join(["mpirun", "-f", _not_a_flag(mpich), *program])
    for_open_mpi = shlex.join(["mpirun", "--hostfile", _not_a_flag(open_mpi), *mapping, *program])
    files = {
        mpich: [f"{host}:{len(list(run))}" for host, run in groupby(hosts)],  # MPICH numbers ranks down the lines
        open_mpi: [f"{host} slots={count}" for host, count in Counter(hosts).items()],
        rankfile: [f"rank {rank}={host}" for rank, host in enumerate(hosts)],
        folder / "mpich.sh": [f'exec {for_mpich} "$@"'],
        folder / "openmpi.sh": [f'exec {for_open_mpi} "$@"'],
    }
    _write_all(folder, files)
    return (
        f"Wrote {', '.join(path.name for path in files)} in {folder}. From the present folder, on {hosts[0]}, run\n"
        f"with MPICH:\n  {for_mpich}\nwith Open MPI 5:\n  {for_open_mpi}"
    )


def _not_a_flag(path: Path) -> str:
    return os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)


def _write_all(folder: Path, files: dict[Path, list[str]]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in files:  # all first, so that a refusal leaves no mixture of two layouts
            check_writable(path)
        for path, lines in files.items():
            with atomic_write(path) as file:
                file.write(os.fsencode("".join(f"{line}\n" for line in lines)))
    except OSError as error:
        raise UsageError(f"cannot write launch files in {folder}: {error.strerror}; choose another folder") from None
