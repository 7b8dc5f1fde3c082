"""The checkpoint belongs to this code, docstrings included. Integers give the same bits on any processor."""

import os

import numpy as np
from scipy import ndimage


def model(u):
    rng, totals = np.random.default_rng(0), []
    for stage in range(4):
        noise = rng.integers(1009, size=(100, *u.shape))
        u += (noise * u).sum(0) + (noise % 7).max(0)
        u %= 1009
        u[u < 100] = stage
        totals.append(int(u[u > 500].sum()))
        u += ndimage.maximum_filter(u, 3)
        for step in range(300):
            if (stage, step) == (2, 280) and os.environ.get("KILL_HALFWAY"):
                os._exit(9)
            u[1:-1] += u[:-2] + step * u[2:]
            u %= 1009
    return {"totals": np.array(totals), "field": u.copy()}


def inputs():
    return {"u": np.random.default_rng(1).integers(1009, size=(24, 20))}
