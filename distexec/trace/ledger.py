"""Whether tracing pays, and on which lines it does not.

A call starts with some credit. Each operation costs some, and each segment earns what it is expected to save. When half
of the credit is gone, the ledger notes the lines that run. When all is gone, it leaves those to NumPy, for arrays up to
twice the size that they had. It counts and never times, so a program is cut into the same segments at every run.
"""

import math
from collections.abc import Callable

from distexec.graph import Line
from distexec.trace.segment import Runner
from distexec.trace.values import Step

DERIVATION_WEIGHT = 7
"""An operation that is not replayed costs as much as this many more."""
OPERATIONS_PER_REVIEW = 256
"""At least, in replayed operations."""
_OPERATION = 12e-6
_FIRST_CREDIT, _LATER_CREDIT, _MOST_CREDIT = 0.04, 0.01, 0.15
"""Seconds."""


class Ledger:
    def __init__(self) -> None:
        self.plain_below: dict[Line, int] = {}
        """The lines that are left to NumPy, for arrays of fewer bytes than this."""
        self.is_watching = False
        self.is_alert = False
        """Whether it watches, or has left any line to NumPy."""
        self.cost = 0.0
        """The seconds that tracing has taken, by its count."""
        self._balance = self._credit = _FIRST_CREDIT
        self._saved = 0.0
        self._watched: dict[Line, int] = {}

    def note(self, line: Line, nbytes: int) -> None:
        if self.is_watching and nbytes >= self._watched.get(line, 0):
            self._watched[line] = nbytes

    def admits(self, line: Line, nbytes: int) -> bool:
        """Whether an operation on so many bytes is traced there."""
        if nbytes < self.plain_below.get(line, 0):
            return False
        self.note(line, nbytes)
        return True

    def review(self, effort: int, runner: Runner, pending: Callable[[], list[Step]]) -> int:
        """`effort` is the call's so far, in replayed operations. Returns how much more may pass before the next."""
        so_far, ahead, _ = runner.savings([])
        self._balance = min(self._balance + (so_far - self._saved) - (effort * _OPERATION - self.cost), _MOST_CREDIT)
        self._saved, self.cost = so_far, effort * _OPERATION
        if self._balance < self._credit / 2 and ahead != math.inf:
            ahead = max(runner.savings(pending()).ahead, 0)
        outlook = min(self._balance + ahead, _MOST_CREDIT)
        if outlook < 0 and self.is_watching:
            for line, nbytes in self._watched.items():
                self.plain_below[line] = max(2 * nbytes + 1, self.plain_below.get(line, 0))
            outlook = self._balance = self._credit = _LATER_CREDIT
        if not (is_low := outlook < self._credit / 2):
            self._watched = {}
        self.is_watching, self.is_alert = is_low, is_low or bool(self.plain_below)
        return max(OPERATIONS_PER_REVIEW, int((outlook - self._credit / 2) / _OPERATION / 2))

    def close(self, effort: int) -> None:
        self.cost = effort * _OPERATION
