"""A pollutant spreading in an aquifer, by alternating directions, each a batch of tridiagonal solves."""

import numpy as np


def thomas(lower, diagonal, upper, right):
    c, d = np.empty_like(right), np.empty_like(right)
    c[0], d[0] = upper[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, len(right)):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / pivot
        d[i] = (right[i] - lower[i] * d[i - 1]) / pivot
    for i in range(len(right) - 2, -1, -1):
        d[i] -= c[i] * d[i + 1]
    return d


def half_step(u, k):
    padded = np.pad(u, ((0, 0), (1, 1)), mode="edge")
    explicit = u + k * (padded[:, 2:] - 2 * u + padded[:, :-2]) - 0.01 * u / (1 + u)
    return thomas(-k, 1 + 2 * k, -k, explicit)


def model(n=1500, steps=22):
    x, y = np.meshgrid(np.linspace(-1, 1, n), np.linspace(-1, 1, n))
    conductivity = 0.4 * np.exp(0.5 * np.sin(7 * x) * np.cos(5 * y))
    u = np.exp(-40 * ((x - 0.2) ** 2 + y**2))
    for _ in range(steps):
        u = half_step(u, conductivity)
        u = half_step(u.T, conductivity.T).T
    return {"u": u, "mass": u.sum()}
