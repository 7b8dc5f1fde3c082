"""The model's own text under `torch.compile`, which traces NumPy's functions."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch


def prepare(module: ModuleType) -> Callable[..., Any]:
    return torch.compile(module.model)
