"""When the cycle collector runs: at the same points of a program in every run, or not where it would find nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_TO_COLLECT_ANYWAY = 1_000_000


@contextmanager
def collecting_by_segments() -> Iterator[None]:
    """An array that only a dead cycle names is still computed, so `collect_after` alone may decide when it goes."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_TO_COLLECT_ANYWAY)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def without_collecting() -> Iterator[None]:
    """Imports and planning make many objects that last, and the collector would go through them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_after(segments: int) -> None:
    """The generations as often, in proportion, as Python would."""
    gc.collect((segments % 10 == 0) + (segments % 100 == 0))
