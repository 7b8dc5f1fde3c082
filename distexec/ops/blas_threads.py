"""BLAS's own threads. It starts one for each core that it sees, regardless of quotas and of other ranks."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_SPIN_VARIABLE, _SPIN_CYCLES_LOG2 = "OPENBLAS_THREAD_TIMEOUT", 20
_RESTART = "openblas_read_env", "blas_thread_shutdown_"
_SCIPYS = "scipy.linalg._fblas"
_shortened: set[str] = set()
"""The libraries' paths, and "numpy" if that was imported so."""


def blas_libraries() -> list[Any]:
    """Those that are loaded. SciPy's wheels bring one apart from NumPy's."""
    return _libraries(_SCIPYS in sys.modules)


@cache
def _libraries(has_scipy: bool) -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def load_scipy_blas() -> None:
    """To be called before `blas_threads`, which holds back only what is loaded."""
    import scipy.linalg  # noqa: F401


@contextmanager
def spinning_briefly() -> Iterator[None]:
    """For an OpenBLAS that starts its threads within the block, unless the user has said otherwise."""
    if is_ours := _SPIN_VARIABLE not in os.environ:
        os.environ[_SPIN_VARIABLE] = str(_SPIN_CYCLES_LOG2)
    was_loaded = "numpy" in sys.modules
    try:
        yield
        _shortened.update(["numpy"] * (not was_loaded and "numpy" in sys.modules))
    finally:
        if is_ours:
            del os.environ[_SPIN_VARIABLE]


def shorten_spinning() -> None:
    """After each call, OpenBLAS's threads spin for 0.1 s in the way of ours. This makes it less than a millisecond.

    It reads that setting when it starts them. So they are stopped once, as at a fork, and start again when needed.
    """
    if "numpy" in _shortened and _SCIPYS not in sys.modules:
        return  # without looking for the libraries, which takes 10 ms
    for library in blas_libraries():
        if library.filepath in _shortened:
            continue
        if not all(x is threading.current_thread() or x.name.startswith("distexec") for x in threading.enumerate()):
            return  # that one may be in BLAS
        _shortened.add(library.filepath)
        steps = [getattr(library.dynlib, name, None) for name in _RESTART]
        if all(steps) and library.threading_layer == "pthreads" and _SPIN_VARIABLE not in os.environ:
            with spinning_briefly():
                for step in filter(None, steps):
                    step()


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
