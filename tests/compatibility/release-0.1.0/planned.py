"""Two segments, with a stencil, products, a solve and reductions. Left to itself, it would stay on rank 0."""

import numpy as np


def model(x):
    x[1:-1] += 0.2 * (x[:-2] + x[2:] - 2 * x[1:-1])
    gram = x.T @ x + np.eye(x.shape[1])
    if gram.max() > 0:
        x = np.tanh(x - x.mean(0))
    return {"solved": np.linalg.solve(gram, x.T), "norms": (x * x).sum(1)}


def inputs():
    return {"x": np.random.default_rng(0).random((48, 16))}
