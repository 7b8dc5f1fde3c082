"""The model's own text under `jax.jit`, with `np` swapped."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import numpy as np

from peers.stencil import STEPS, diffusion


def heat(u: jax.Array) -> jax.Array:
    return jax.lax.fori_loop(0, STEPS, lambda _, v: v.at[1:-1, 1:-1].add(diffusion(v)), u)


def prepare(module: ModuleType) -> Callable[..., Any]:
    jax.config.update("jax_enable_x64", True)
    module.np = jax.numpy
    compiled = jax.jit(heat if module.__name__ == "heat" else module.model)
    return lambda **inputs: jax.tree.map(np.asarray, compiled(**inputs))
