"""BLAS threads. Ranks that share a host must share its cores, or each starts a full pool and they starve each other."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any


def usable_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def shares_of_cores(places: Sequence[tuple[str, frozenset[int]]]) -> list[int]:
    """For each rank's host and cores: its threads, with each core divided among the ranks that may run on it."""
    users: dict[tuple[str, int], int] = {}
    for host, cores in places:
        for core in cores:
            users[host, core] = users.get((host, core), 0) + 1
    return [max(1, int(sum(1 / users[host, core] for core in cores) + 1e-9)) for host, cores in places]


@cache
def blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def blas_threads(most: int) -> Iterator[None]:
    """Only for the block, so that the user's own NumPy has all its threads between segments."""
    lowered = [(library, count) for library in blas_libraries() if (count := library.num_threads) > most]
    for library, _ in lowered:
        library.set_num_threads(most)
    try:
        yield
    finally:
        for library, count in lowered:
            library.set_num_threads(count)
