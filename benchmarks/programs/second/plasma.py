"""The two-stream instability, by particles in cells."""

import numpy as np


def model(particles=2_000_000, cells=512, steps=40, length=50.0, dt=0.2):
    rng = np.random.default_rng(5)
    position = rng.uniform(0, length, particles)
    velocity = rng.normal(3, 0.5, particles)
    velocity[::2] *= -1
    velocity *= 1 + 0.1 * np.sin(2 * np.pi * position / length)
    dx, k = length / cells, 2 * np.pi * np.fft.rfftfreq(cells, length / cells)
    k[0] = np.inf
    kinetic = np.empty(steps)
    for step in range(steps):
        cell = (position / dx).astype(np.int64) % cells
        share = position / dx - cell
        following = (cell + 1) % cells
        density = np.bincount(cell, 1 - share, cells) + np.bincount(following, share, cells)
        field = np.fft.irfft(1j * np.fft.rfft(density * cells / particles - 1) / k)
        velocity -= dt * (field[cell] * (1 - share) + field[following] * share)
        position = np.mod(position + dt * velocity, length)
        kinetic[step] = 0.5 * np.mean(velocity**2)
    return {"kinetic": kinetic, "spread": np.histogram(velocity, 50, (-8, 8))[0] / particles}
