"""The wave equation in a periodic box: a 3-D stencil written with `roll`, and two time levels."""

import numpy as np


def laplacian(u):
    return sum(np.roll(u, shift, axis) for axis in range(3) for shift in (1, -1)) - 6 * u


def model(u, steps=12, courant=0.4):
    previous = u
    for _ in range(steps):
        u, previous = 2 * u - previous + courant**2 * laplacian(u), u
    return u


def inputs(n=160, seed=0):
    return {"u": np.random.default_rng(seed).standard_normal((n, n, n))}
