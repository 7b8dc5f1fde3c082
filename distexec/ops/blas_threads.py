"""BLAS's own threads. It starts one for each core that it sees, regardless of quotas and of other ranks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


def blas_libraries() -> list[Any]:
    """Those that are loaded. SciPy's wheels bring one apart from NumPy's."""
    return _libraries("scipy.linalg._fblas" in sys.modules)


@cache
def _libraries(has_scipy: bool) -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def load_scipy_blas() -> None:
    """To be called before `blas_threads`, which holds back only what is loaded."""
    import scipy.linalg  # noqa: F401


@contextmanager
def blas_threads(most: int) -> Iterator[int]:
    """Only for the block, so that the user's own NumPy has all its threads between segments. Gives the number left."""
    counts = [(library, library.num_threads) for library in blas_libraries()]
    lowered = [(library, count) for library, count in counts if count > most]
    try:
        for library, _ in lowered:
            library.set_num_threads(most)
        yield min(most, max([count for _, count in counts], default=1))
    finally:
        for library, count in lowered:
            library.set_num_threads(count)
