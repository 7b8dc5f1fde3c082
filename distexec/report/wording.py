"""Quantities and places, as people read them."""

from pathlib import Path

from distexec.graph import NO_LINE, Line

_LONGEST_NAME = 60


def duration(seconds: float) -> str:
    if seconds >= 999.5:
        return f"{seconds:.0f} s"
    if seconds >= 0.9995 or not seconds:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-6 else f"{seconds * 1e9:.3g} ns"


def size(nbytes: float) -> str:
    units = ("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)
    unit, scale = next((u, s) for u, s in units if nbytes >= 0.9995 * s or s == 1)
    return f"{nbytes / scale:.3g} {unit}"


def share(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.0%}"


def part_of(seconds: float, whole: float) -> str:
    return f"{duration(seconds)} ({share(seconds, whole)})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def location(line: Line) -> str:
    return "(no line)" if line == NO_LINE else f"{Path(line[0]).name}:{line[1]}"


def shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
