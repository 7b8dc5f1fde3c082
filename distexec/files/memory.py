"""Refusing what cannot fit, since an allocation that is too large often succeeds and gets the job killed later."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from distexec.errors import UsageError


def usable_memory() -> int:
    """The bytes of the host, or of the container or batch job that this process is in."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()])


def check_fits(source: Path, nbytes: int) -> None:
    """Raise UsageError if reading `source` takes more memory than this process can ever have."""
    limit = usable_memory()
    if nbytes > limit:
        raise UsageError(f"{source} needs {nbytes / 1e9:,.1f} GB of memory and there are {limit / 1e9:,.1f} GB")


def _cgroup_limits() -> Iterator[int]:
    """The limits that a container or a batch system has set, on this process's group or any above it."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
                for level in (Path(group), *Path(group).parents):
                    with suppress(OSError, ValueError):  # absent, or "max"
                        yield int(Path(f"/sys/fs/cgroup/{controller}/{level}/{name}").read_text())
