"""Arrays that stay on the ranks."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distexec.api.session import current
from distexec.errors import UsageError
from distexec.trace.lazy import LazyArray, is_traceable
from distexec.trace.segment import Segment, StepFailed
from distexec.trace.values import Value


def put(array: ArrayLike) -> Any:
    """A copy of the array that stays on the ranks between calls. `np.asarray` fetches it."""
    if type(array) is LazyArray:
        return array.__copy__()
    copy = np.array(array, order="C")
    if copy.dtype.kind not in "biufc":
        raise UsageError(f"put takes an array of numbers, not of {copy.dtype}")
    copy = copy.astype(copy.dtype.newbyteorder("="), copy=False)
    if not is_traceable(copy):
        return copy
    session, value = current(), Value.of(copy)
    with session.tracer.lock:
        resident = session.tracer.fresh(value)
        if session.engine.network.size > 1 and copy.ndim:
            try:
                session.engine.run(Segment([], [value], set(), set()))
            except StepFailed as failure:
                raise failure.unwrap() from None
    return resident
