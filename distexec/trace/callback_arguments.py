"""The large arguments of the user's callbacks. They stay the library's, and are lazy only until they are released."""

import weakref
from contextlib import AbstractContextManager

from distexec.graph import Array
from distexec.trace.cell import Cell


class CallbackArguments(list[Cell]):
    """Those of the callbacks in progress."""

    def __init__(self, lock: AbstractContextManager[object]) -> None:
        self._lock = lock

    def scope(self, cells: list[Cell]) -> "_Scope":
        """They count as long as the callback's frame holds the result. Writes go straight to their memory."""
        for cell in cells:
            cell.overlap_group = (weakref.ref(cell),)
        self.extend(cells)
        return _Scope(self, cells)

    def release_in(self, array: Array) -> None:
        """Their memory may be about to change under another name."""
        self.release([cell for cell in self if cell.overlaps(array)])

    def release(self, cells: list[Cell]) -> None:
        with self._lock:
            for cell in cells:
                cell.expose()
            self[:] = [cell for cell in self if cell not in cells]


class _Scope:
    def __init__(self, arguments: CallbackArguments, cells: list[Cell]) -> None:
        self._arguments, self._cells = arguments, cells

    def __del__(self) -> None:
        self._arguments.release(self._cells)
