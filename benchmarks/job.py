"""What a timed process is asked, and what it answers."""

import inspect
import statistics
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

MOST_CALLS = 6


class Job(NamedTuple):
    peer: str
    ranks: int
    model: Path
    scale: float
    keywords: dict[str, int]
    """For the model, beside its inputs."""
    calls: int
    results: Path | None
    """Where to save those of the last call."""


class Measurement(NamedTuple):
    seconds: list[float]
    plans: int
    """Made in all the calls."""
    predicted: float
    """By the first call."""
    peak_bytes: int
    idle_bytes: int

    @property
    def median(self) -> float:
        return statistics.median(self.seconds[1:])

    @property
    def first_call_excess(self) -> float:
        return self.seconds[0] - self.median

    @property
    def megabytes(self) -> float:
        return (self.peak_bytes - self.idle_bytes) / 1e6


def load(model: Path) -> ModuleType:
    sys.path.insert(0, str(model.parent))
    return import_module(model.stem)


def make_inputs(module: ModuleType, scale: float) -> dict[str, Any]:
    """The first parameter of `inputs` is taken as the size. It is kept even, for the peers that halve it."""
    if scale == 1:
        return module.inputs()
    size = next(iter(inspect.signature(module.inputs).parameters.values())).default
    return module.inputs(2 * max(1, round(size * scale / 2)))


def leaves(result: Any) -> list[Any]:
    if isinstance(result, dict):
        return [result[name] for name in sorted(result)]
    return list(result) if isinstance(result, (list, tuple)) else [result]
