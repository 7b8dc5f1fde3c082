"""The model as it is, under `distexec.jit`."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import scipy.linalg  # noqa: F401  (distexec loads it at the first call, but it belongs to the idle interpreter)

from distexec import connect, jit

__all__ = ["connect", "prepare"]


def prepare(module: ModuleType) -> Callable[..., Any]:
    return jit(module.model)
