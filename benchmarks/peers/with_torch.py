"""The model's own text under `torch.compile`, which traces NumPy's functions."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from peers.stencil import STEPS


def prepare(module: ModuleType) -> Callable[..., Any]:
    compiled = torch.compile(module.model)

    def heat(u: Any) -> Any:
        """A step at a time, since all of them together take minutes to compile."""
        for _ in range(STEPS):
            u = compiled(u, steps=1)
        return u

    return heat if module.__name__ == "heat" else compiled
