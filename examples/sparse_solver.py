"""Steady transport of a solute on a periodic grid, by BiCGSTAB on a SciPy sparse matrix.

The matrix goes to the ranks once. Each product then sends only the edges of their parts of a vector.
"""

import numpy as np
import scipy.sparse


def model(A, b, tolerance=1e-12):
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    enough, overlap = tolerance * np.linalg.norm(b), b @ b
    for _ in range(len(b)):
        image = A @ direction
        length = overlap / (b @ image)
        residual -= length * image
        smoothed = A @ residual
        weight = (smoothed @ residual) / (smoothed @ smoothed)
        x += length * direction + weight * residual
        residual -= weight * smoothed
        if np.linalg.norm(residual) <= enough:
            return {"concentration": x}
        previous, overlap = overlap, b @ residual
        direction = residual + (overlap / previous) * (length / weight) * (direction - weight * image)
    raise np.linalg.LinAlgError("BiCGSTAB did not converge")


def inputs(n=1000, drift=0.2, decay=0.05, seed=0):
    """Diffusion, an upwind drift along both axes, and decay, against random sources."""
    behind, ahead = -1 - drift, -1.0
    line = scipy.sparse.diags_array(
        [ahead, behind, 2 + drift + decay / 2, ahead, behind], offsets=[1 - n, -1, 0, 1, n - 1], shape=(n, n)
    )
    return {"A": scipy.sparse.kronsum(line, line, format="csr"), "b": np.random.default_rng(seed).random(n * n)}
