"""Kernel regression: all pairwise distances by a product, Gaussian weights, and a weighted mean."""

import numpy as np


def model(queries, points, values, bandwidth=1.5):
    squared = (queries**2).sum(axis=1)[:, None] + (points**2).sum(axis=1) - 2 * queries @ points.T
    weights = np.exp(-np.maximum(squared, 0) / (2 * bandwidth**2))
    return {"estimates": weights @ values / weights.sum(axis=1), "nearest": np.sqrt(squared.min(axis=1))}


def inputs(n=6000, features=12, seed=0):
    rng = np.random.default_rng(seed)
    points = rng.standard_normal((n, features))
    return {"queries": rng.standard_normal((n, features)), "points": points, "values": np.sin(points).sum(axis=1)}
