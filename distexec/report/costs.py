"""What each line of the user's cost in one call, and in which way."""

from collections import Counter, defaultdict
from enum import Enum, auto

from distexec.graph import Line

_SHORT_OPERATION = 200e-6
"""Seconds. Less gains little from a second core."""


class Way(Enum):
    PYTHON = auto()
    """In the user's code or a library's."""
    TRACING = auto()
    SHORT = auto()
    """Computing on one core, in short operations."""
    SERIAL = auto()
    """Computing on one core, in long ones."""
    CROWDED = auto()
    """Computing on one core, since the compiler had the other."""
    UNCUT = auto()
    """Computing on LAPACK's threads, which further ranks could not join."""
    SHARED = auto()
    """Computing on several threads or ranks."""
    GPU = auto()

    @staticmethod
    def of_computing(seconds_each: float, is_shared: bool) -> "Way":
        return Way.SHARED if is_shared else Way.SHORT if seconds_each < _SHORT_OPERATION else Way.SERIAL


class Costs:
    def __init__(self) -> None:
        self.seconds: dict[tuple[Line, Way, str], float] = defaultdict(float)
        """By line, way, and the name of the operation or of the library's package, if that is known."""

    def total(self, *ways: Way) -> float:
        return sum(seconds for (_, way, _), seconds in self.seconds.items() if way in ways)

    def by_line(self) -> dict[Line, Counter[tuple[Way, str]]]:
        """The costliest first."""
        lines: dict[Line, Counter[tuple[Way, str]]] = defaultdict(Counter)
        for (line, way, name), seconds in self.seconds.items():
            lines[line][way, name] += seconds  # type: ignore[assignment]
        return dict(sorted(lines.items(), key=lambda item: -item[1].total()))
