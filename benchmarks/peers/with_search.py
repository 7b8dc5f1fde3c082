"""The model under `distexec.jit`, with every plan searched for at once, as `run --repeat` has it."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from distexec.api.session import current
from distexec.planning.tiers import Tier
from peers import with_distexec
from peers.with_distexec import connect

__all__ = ["connect", "prepare"]


def prepare(module: ModuleType) -> Callable[..., Any]:
    current().engine.lowest_tier = Tier.SEARCHED
    return with_distexec.prepare(module)
