"""Noticing that a function gains nothing from being traced, so that it is left to NumPy from then on."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from distexec.planning.estimate import TRIVIAL_SECONDS
from distexec.report.notices import say_once
from distexec.report.statistics import CallStatistics
from distexec.trace.lazy import LazyArray

_OPERATIONS_FOR_A_TRIAL = 500
_BEARABLE_SECONDS, _BEARABLE_SHARE = 0.003, 0.06
_TOO_SMALL = "is made of operations too small to gain from ranks"
_NOTHING_TRACED = "does no operation of its own on a large array of numbers"


class Shortcut:
    """For one function, by the sizes of its arguments."""

    def __init__(self, name: str) -> None:
        self._name, self._cause = name, _TOO_SMALL
        self._limits: dict[Hashable, float] = {}
        """The seconds beyond which a plain call shows that tracing is the better after all."""
        self._tried: set[Hashable] = set()
        self._rests: dict[Hashable, float] = {}
        """The seconds of plain calls that are to pass before tracing is tried again."""

    def applies(self, sizes: Hashable) -> bool:
        return sizes in self._limits or sizes in self._rests

    def after_traced(self, sizes: Hashable, seconds: float, operations: int, cost: float, call: CallStatistics) -> None:
        """`cost` is the seconds that tracing took."""
        if call.is_plain or call.numpy_seconds <= TRIVIAL_SECONDS * operations:
            self._limits[sizes] = 4 * seconds + 0.01  # its work may grow in a way that the sizes do not show
            self._cause = _TOO_SMALL if operations else _NOTHING_TRACED
            self._say_why()
            return
        loss = cost - (call.promised_seconds if call.planned else call.saved_seconds)
        if loss > _BEARABLE_SECONDS + _BEARABLE_SHARE * seconds:
            self._rests[sizes] = loss / _BEARABLE_SHARE / 2
        # A little above that limit, only a trial can tell.
        useful = max(call.numpy_seconds, *(rank.busy_seconds for rank in call.ranks))
        if (
            not call.planned
            and all(rank.device == "cpu" for rank in call.ranks)
            and operations >= _OPERATIONS_FOR_A_TRIAL
            and seconds > 2 * useful
            and sizes not in self._tried
        ):
            self._tried.add(sizes)
            self._limits[sizes] = seconds

    def after_plain(self, sizes: Hashable, seconds: float) -> None:
        if sizes in self._rests:
            if (left := self._rests.pop(sizes) - seconds) > 0:
                self._rests[sizes] = left
        elif seconds > self._limits[sizes]:
            del self._limits[sizes]
        else:
            self._say_why()

    def _say_why(self) -> None:
        say_once(f"{self._name} {self._cause}, so it runs as plain NumPy")


def sizes_of(x: Any, depth: int = 4) -> Hashable:
    """As much of the arguments as is likely to decide how much work they are."""
    kind = type(x)
    if kind is LazyArray:
        return "resident"
    if isinstance(x, np.ndarray):
        return x.shape, x.itemsize
    if isinstance(x, (int, np.integer)) and kind is not np.timedelta64:
        return int(x).bit_length()
    members = x if isinstance(x, (list, tuple)) else x.values() if isinstance(x, dict) else None
    if members is None and not callable(x) and hasattr(x, "__dict__"):
        members = vars(x).values()
    if members is None or not depth:
        return None
    return len(members).bit_length(), *(sizes_of(member, depth - 1) for member, _ in zip(members, range(16)))
