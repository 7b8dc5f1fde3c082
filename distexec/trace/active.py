"""Which tracer records the code that this thread runs."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distexec.trace.tracer import Tracer

this_thread = threading.local()


def current_tracer() -> Tracer | None:
    tracer: Tracer | None = getattr(this_thread, "tracer", None)
    return tracer if tracer is not None and tracer.recording and not tracer.is_busy else None
