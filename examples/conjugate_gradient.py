"""Conjugate gradients, until they converge. The matrix moves once, and Python sees only the residual's norm."""

import numpy as np


def model(A, b, tolerance=1e-10):
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    squared = residual @ residual
    enough = tolerance**2 * squared
    iterations = 0
    while squared > enough and iterations < len(b):
        image = A @ direction
        length = squared / (direction @ image)
        x += length * direction
        residual -= length * image
        previous, squared = squared, residual @ residual
        direction = residual + squared / previous * direction
        iterations += 1
    return {"x": x, "iterations": iterations}


def inputs(n=5000, seed=0):
    """Gaussian-process regression on a line: an exponential covariance, plus noise."""
    rng = np.random.default_rng(seed)
    places = np.sort(rng.uniform(0, n / 10, n))
    return {"A": np.exp(-np.abs(places[:, None] - places)) + np.eye(n), "b": np.sin(places) + rng.standard_normal(n)}
