"""Switching off the hooks that have nothing to do, and switching them on again."""

from typing import Any

_MOST_IDLE, _LEAST_IDLE = 64, 8
"""Idle calls before a hook disarms: fewer each time, for an inner loop between traced operations."""


class Hook(list[None]):
    """It is called only while it is true, which a list can answer without running any Python.

    One that keeps having nothing to do disarms itself until the next traced operation, so loops of plain Python stay
    nearly as quick as they were.
    """

    __slots__ = ("_idle", "_idle_limit")
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self) -> None:
        self._idle_limit = _MOST_IDLE
        self.arm()

    def arm(self) -> None:
        self[:], self._idle = [None], 0

    def note_idle(self) -> None:
        self._idle += 1
        if self._idle == self._idle_limit:
            self.clear()
            disarmed.append(self)
            self._idle_limit = max(self._idle_limit // 2, _LEAST_IDLE)

    @property
    def stays_armed(self) -> bool:
        return self._idle_limit < 0

    def stay_armed(self) -> None:
        """For good, since here a lazy array that was made long before would do harm unseen."""
        self._idle_limit = -1

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Code that is pickled by value arrives with its hooks off for good."""
        return tuple, ()


disarmed: list[Hook] = []


def arm_hooks() -> None:
    while disarmed:
        try:
            hook = disarmed.pop()
        except IndexError:  # another thread took the last
            return
        hook.arm()
