"""Which tracer records the code that this thread runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from distexec.trace.arming import arm_hooks
from distexec.trace.tracer import Tracer, current_tracer, this_thread

__all__ = ["current_tracer", "is_only_thread", "recorded_by", "this_thread"]


def is_only_thread() -> bool:
    """But for distexec's own."""
    return all(x is threading.current_thread() or x.name.startswith("distexec") for x in threading.enumerate())


@contextmanager
def recorded_by(tracer: Tracer) -> Iterator[None]:
    previous, this_thread.tracer = this_thread.tracer, tracer
    arm_hooks()
    try:
        yield
    finally:
        this_thread.tracer = previous
