"""A matrix product in 100,000 scalar rounds: nothing to gain from ranks, and much to lose by tracing."""

import numpy as np


def model(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def inputs(rows: int = 40) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {"a": rng.random((rows, 50)), "b": rng.random((50, 50))}
