"""How many threads a rank may compute on: by its binding, `OMP_NUM_THREADS`, CPU quotas, and its host's other ranks."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Quota(NamedTuple):
    """The processor time that the processes of one cgroup have between them."""

    group: tuple[int, int]
    """Its folder's device and inode. Containers know one group by different paths."""
    cores: float


class Allowance(NamedTuple):
    """What one process may use."""

    host: str
    cores: frozenset[int]
    quotas: tuple[Quota, ...] = ()
    most_threads: int | None = None
    """From `OMP_NUM_THREADS`."""

    @property
    def threads(self) -> int:
        """If it is the only one at work on its host."""
        return shares_of_cores([self])[0]


def usable_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def own_allowance(host: str) -> Allowance:
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    most_threads = int(outermost) if outermost.isdecimal() else 0
    return Allowance(host, usable_cores(), tuple(cpu_quotas()), most_threads or None)


def cpu_quotas(process: Path = Path("/proc/self")) -> Iterator[Quota]:
    """Of the process's group and of those above it, since each of them can hold it back."""
    with suppress(OSError, ValueError):
        for folder in _cpu_groups(process):
            with suppress(OSError, ValueError):  # absent, or "max"
                if (folder / "cpu.max").exists():
                    quota, period = map(int, (folder / "cpu.max").read_text().split())
                else:
                    quota, period = (int((folder / f"cpu.cfs_{name}_us").read_text()) for name in ("quota", "period"))
                if quota > 0:
                    yield Quota(((status := folder.stat()).st_dev, status.st_ino), quota / period)


def _cpu_groups(process: Path) -> Iterator[Path]:
    groups = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in (process / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        if system[0] in groups and (system[0] == "cgroup2" or "cpu" in system[-1].split(",")):
            # In a container, what is mounted is often the container's own group and not the root.
            own, (root, point) = groups[system[0]], mount[3:5]
            below = own.relative_to(root) if own.is_relative_to(root) else Path()
            yield from (point / level for level in (below, *below.parents))


def _fractions(ranks: Sequence[Allowance]) -> list[float]:
    """Each core and each quota is divided among the ranks that draw on it."""
    on_core = Counter((rank.host, core) for rank in ranks for core in rank.cores)
    in_group = Counter((rank.host, quota.group) for rank in ranks for quota in rank.quotas)
    return [
        min(
            sum(1 / on_core[host, core] for core in cores),
            most_threads or len(cores),
            *(quota.cores / in_group[host, quota.group] for quota in quotas),
        )
        for host, cores, quotas, most_threads in ranks
    ]


def shares_of_cores(ranks: Sequence[Allowance]) -> list[int]:
    """Each rank's threads, while all of these work."""
    return [max(1, int(fraction + 1e-9)) for fraction in _fractions(ranks)]


def cores_reached(ranks: Sequence[Allowance]) -> float:
    """How many cores these ranks keep busy together."""
    return round(sum(map(min, _fractions(ranks), shares_of_cores(ranks))), 6)
