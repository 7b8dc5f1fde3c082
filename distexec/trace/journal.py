"""Errors that come late. A pending step may raise when it runs, by when the program has gone on and written more."""

import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from distexec.trace.cell import Cell
from distexec.trace.values import Step, Value


class _Write(NamedTuple):
    next_step: int
    """The number of the first step that was recorded after it."""
    cell: weakref.ref[Cell]
    before: Value | None


class Journal:
    """Of the segment that is being recorded."""

    def __init__(self) -> None:
        self.fallible: list[Step] = []
        """The pending steps that can raise."""
        self._writes: list[_Write] = []
        """Those that may have to be taken back."""

    def note_write(self, cell: Cell, value: Value, next_step: int) -> None:
        has_no_other_copy = cell.home is None and cell.value is not None and cell.value.step is None
        if self.fallible or (has_no_other_copy and value.step is not None):
            self._writes.append(_Write(next_step, weakref.ref(cell), cell.value))

    def restorable(self) -> Iterator[Value]:
        """What the failure of a step that can raise may bring back."""
        return (write.before for write in self._after_the_first_fallible() if write.before)

    def commit(self) -> None:
        """The steps before the first that can raise have run, so no write before that one can be taken back."""
        self._writes = self._after_the_first_fallible()

    def _after_the_first_fallible(self) -> list[_Write]:
        return [write for write in self._writes if write.next_step > self.fallible[0].number]

    def undo_after(self, number: int) -> None:
        while self._writes and self._writes[-1].next_step > number:
            _, reference, value = self._writes.pop()
            if (cell := reference()) is not None:
                cell.hold(value)

    def recover(self, failed: Step | None, error: BaseException, named: Iterable[Value]) -> int:
        """Take back the writes that NumPy would never have reached, and fail what it would never have computed.

        Returns the number from which steps have failed.
        """
        # If no step was expected to fail, the operands of any of them may have been overwritten.
        first = failed.number if failed is not None and failed.op.can_raise else -1
        if first >= 0:
            self.undo_after(first)
        for pending in [value.step for value in list(named)]:
            if pending is not None and pending.number >= first:
                pending.fail(error)
        self.fallible = [earlier for earlier in self.fallible if earlier.number < first]
        return first
