"""The model's own text on Dask arrays, with the threaded scheduler."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the threads are limited)
from threadpoolctl import threadpool_limits

from peers.stencil import STEPS, diffusion

CHUNKS = {
    "kalman": dict.fromkeys(("mu", "Sigma", "H", "R", "data"), 2),
    "attention": {"x": 2},
    "encoder": {"x": 2},
    "black_scholes": dict.fromkeys(("spot", "strike", "years"), 24),
    "heat": {"u": 8},
    "kmeans": {"points": 20},
    "logistic": {"X": 4, "y": 4},
    "nbody": dict.fromkeys(("position", "velocity", "mass"), 4),
}
"""How many along the first axis. They were chosen once, not tuned."""


def heat(u: da.Array) -> da.Array:
    def step(block: np.ndarray) -> np.ndarray:
        block = block.copy()
        block[1:-1, 1:-1] += diffusion(block)
        return block

    for _ in range(STEPS):
        u = u.map_overlap(step, depth={0: 1}, boundary="none", dtype=u.dtype)
    return u


def prepare(module: ModuleType) -> Callable[..., Any]:
    threadpool_limits(1)  # Dask's own threads fill the cores
    name = module.__name__
    model = heat if name == "heat" else module.model
    if name == "logistic":
        module.np = da  # its weights start as np.zeros, and are updated in place

    def chunked(key: str, x: np.ndarray) -> da.Array:
        rows = math.ceil(len(x) / CHUNKS[name].get(key, 1))
        chunks = rows if name == "kalman" else (rows, *x.shape[1:])  # solve needs square ones
        return da.from_array(x, chunks=chunks, name=False)

    return lambda **inputs: dask.compute(model(**{key: chunked(key, x) for key, x in inputs.items()}))[0]
