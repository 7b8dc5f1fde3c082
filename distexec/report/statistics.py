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
class GpuStatistics:
    name: str
    driver: int
    tasks: int = 0
    busy_seconds: float = 0.0


@dataclass
class CallStatistics:
    ranks: list[RankStatistics]
    gpus: dict[int, GpuStatistics] = field(default_factory=dict)
    """Those that worked, by their numbers in the profile."""
    python: float = 0.0
    """Rank 0's seconds in the user's code and libraries, as are the next four in their ways."""
    planning: float = 0.0
    compiling: float = 0.0
    computing: float = 0.0
    waiting: float = 0.0
    operations: int = 0
    predicted_seconds: float = 0.0
    segments: int = 0
    planned: int = 0
    fused: int = 0
    """The segments that ran by a plan whose kernels were ready."""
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

    def where(self, seconds: float) -> dict[str, float]:
        """The call's seconds by cause. Tracing is all else that distexec does, and so is what remains."""
        parts = {cause: getattr(self, cause) for cause in ("planning", "compiling", "computing", "waiting")}
        if (timed := sum(parts.values())) > seconds:  # they are of different calls, on two threads
            parts = {cause: part * seconds / timed for cause, part in parts.items()}
        left = max(seconds - timed, 0.0)
        python = min(max(self.python, 0.0), left)
        return {"python": python, "tracing": left - python, **parts}
