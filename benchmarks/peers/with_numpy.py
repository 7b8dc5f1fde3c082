"""The model as it is, with all BLAS threads."""

from collections.abc import Callable
from types import ModuleType
from typing import Any


def prepare(module: ModuleType) -> Callable[..., Any]:
    return module.model
