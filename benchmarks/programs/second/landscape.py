"""A mountain range that rises, is cut by its streams and creeps, and then its shaded relief."""

import itertools

import numpy as np

AROUND = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]


def drops(height):
    walled, (rows, columns) = np.pad(height, 1, constant_values=0), height.shape
    lower = [walled[1 + i : 1 + i + rows, 1 + j : 1 + j + columns] for i, j in AROUND]
    return np.array([np.maximum(height - other, 0) / np.hypot(*step) for other, step in zip(lower, AROUND)])


def shaded(height, azimuth=2.4, altitude=0.7):
    north, east = np.gradient(height)
    slope, aspect = np.arctan(np.hypot(north, east)), np.arctan2(north, -east)
    return np.sin(altitude) * np.cos(slope) + np.cos(altitude) * np.sin(slope) * np.cos(azimuth - aspect)


def model(n=1000, steps=30):
    height = 5 + np.random.default_rng(8).standard_normal((n, n)).cumsum(0).cumsum(1) / n
    water = np.ones((n, n))
    for _ in range(steps):
        drop = drops(height)
        routed = water * drop / (drop.sum(axis=0) + 1e-6)
        water = 1 + 0.9 * sum(np.roll(part, step, axis=(0, 1)) for part, step in zip(routed, AROUND))
        creep = sum(np.gradient(slope, axis=axis) for axis, slope in enumerate(np.gradient(height)))
        height += 0.01 - 0.02 * np.sqrt(water) * drop.max(axis=0) + 0.1 * creep
    return {"relief": shaded(height), "hypsometry": np.percentile(height, [5, 50, 95])}
