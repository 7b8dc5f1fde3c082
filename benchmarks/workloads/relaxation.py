"""Jacobi iterations for a screened Poisson equation, with a convergence test in every round."""

import numpy as np


def model(source, screening=1.0, tolerance=1e-5):
    u = np.zeros_like(source)
    while True:
        padded = np.pad(u, 1)
        around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        new = (around + source) / (4 + screening)
        change, u = np.abs(new - u).max(), new
        if change < tolerance:
            return u


def inputs(n=1500, seed=0):
    return {"source": np.random.default_rng(seed).standard_normal((n, n))}
