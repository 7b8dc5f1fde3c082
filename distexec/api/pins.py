"""`on`: saying where operations run."""

import contextlib
import numbers
import sys
from typing import Any

from distexec.errors import UsageError
from distexec.graph import Pin
from distexec.trace.tracer import current_tracer


class on:
    """Within the block, operations run on this rank, or on ranks of this device: "cpu" or "gpu".

    Outside `jit` it does nothing. An operation that no GPU can run stays on a CPU.
    """

    def __init__(self, rank: int | None = None, *, device: str | None = None) -> None:
        if (rank is None) == (device is None):
            raise UsageError('on takes either a rank or a device, as in on(rank=1) or on(device="gpu")')
        if rank is None and device not in ("cpu", "gpu"):
            raise UsageError(f'the device is "cpu" or "gpu", not {device!r}')
        if device is None and not (isinstance(rank, numbers.Integral) and rank >= 0):
            raise UsageError(f"a rank is a whole number from 0, not {rank!r}")
        self._pin: Pin = device if rank is None else int(rank)
        self._entered: list[Any] = []

    def __enter__(self) -> None:
        tracer, is_statement = current_tracer(), sys._getframe(1).f_globals is not vars(contextlib)
        self._entered.append((tracer, is_statement))
        if tracer is not None:
            tracer.pins.append(self._pin)
            tracer.pinning_blocks += is_statement

    def __exit__(self, *error: object) -> None:
        tracer, is_statement = self._entered.pop()
        if tracer is not None and len(tracer.pins) > 1:
            tracer.pins.pop()
            tracer.pinning_blocks -= is_statement
