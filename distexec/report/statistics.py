"""What one call did."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class RankStatistics:
    host: str
    device: str = "cpu"
    tasks: int = 0
    busy_seconds: float = 0.0
    sent_bytes: int = 0
    peak_bytes: int = 0
    threads: int = 0
    """The most that it computed on, BLAS's included."""


@dataclass
class CallStatistics:
    ranks: list[RankStatistics]
    predicted_seconds: float = 0.0
    segments: int = 0
    planned: int = 0
    searched: int = 0
    """The segments whose plans were chosen from several tilings."""
    saved_seconds: float = 0.0
    """By its segments over NumPy, as estimated, with the cost of tracing left out."""
    promised_seconds: float = 0.0
    """By its segments, if those that recur had their plans already."""
    has_gained: bool = False
    """Whether any segment is estimated to have been worth its tracing."""
    numpy_seconds: float = 0.0
    """What plain NumPy is expected to take for the recorded operations."""
    is_plain: bool = False
    """The function was left to NumPy, wholly or from some point on."""
    is_guessed: bool = False
    """The prediction covers a task that had never run."""
    needs_tracing: bool = False
    """It had pins or files, so it cannot be left to NumPy."""
    forced: Counter[tuple[str, int, str]] = field(default_factory=Counter)
    """The files and lines that ended a segment, with the reasons."""
    plain_lines: list[tuple[str, int]] = field(default_factory=list)
    """The files and lines that were left to NumPy."""
    untiled: dict[tuple[str, int], str] = field(default_factory=dict)
    """The files and lines of costly operations that cannot be split, with their names."""
