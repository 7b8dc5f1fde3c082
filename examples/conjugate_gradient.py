"""Conjugate gradients, until they converge. The matrix moves once, and Python sees only the residual's norm."""

import numpy as np


def model(A, b, tolerance=1e-12):
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    squared = residual @ residual
    enough = tolerance**2 * squared
    for _ in range(10 * len(b)):
        if squared <= enough:  # the order of sums can move this by a round, so the count is not a result
            return {"x": x}
        image = A @ direction
        length = squared / (direction @ image)
        x += length * direction
        residual -= length * image
        previous, squared = squared, residual @ residual
        direction = residual + squared / previous * direction
    raise np.linalg.LinAlgError("conjugate gradients did not converge")


def inputs(n=5000, seed=0):
    """Gaussian-process regression on a line: an exponential covariance, plus noise."""
    rng = np.random.default_rng(seed)
    places = np.sort(rng.uniform(0, n / 10, n))
    return {"A": np.exp(-np.abs(places[:, None] - places)) + np.eye(n), "b": np.sin(places) + rng.standard_normal(n)}
