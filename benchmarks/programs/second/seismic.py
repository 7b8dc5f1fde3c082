"""A shot through a layered earth: acoustic waves in three dimensions, to fourth order, in single precision."""

import numpy as np


class Survey:
    def __init__(self, n):
        depth = np.linspace(0, 1, n, dtype=np.float32)
        speed = np.where(depth < 0.4, 0.25, 0.4).astype(np.float32) * np.ones((n, n, n), np.float32)
        self.courant = speed**2
        edge = np.minimum(np.arange(n), np.arange(n)[::-1])
        taper = np.exp(-((0.015 * np.clip(16 - edge, 0, None)) ** 2)).astype(np.float32)
        self.sponge = taper[:, None, None] * taper[None, :, None] * taper
        self.now, self.before = np.zeros_like(speed), np.zeros_like(speed)
        self.source = n // 2, n // 2, 20

    def laplacian(self):
        p = self.now
        total = -7.5 * p
        for axis in range(3):
            for shift, weight in ((1, 4 / 3), (2, -1 / 12)):
                total += weight * (np.roll(p, shift, axis) + np.roll(p, -shift, axis))
        return total

    def advance(self, kick):
        after = 2 * self.now - self.before + self.courant * self.laplacian()
        after[self.source] += kick
        self.before, self.now = self.now * self.sponge, after * self.sponge


def model(n=160, steps=50):
    survey, traces = Survey(n), np.zeros((steps, n), np.float32)
    for step in range(steps):
        phase = (np.pi * 0.06 * (step - 18)) ** 2
        survey.advance((1 - 2 * phase) * np.exp(-phase))
        traces[step] = survey.now[n // 2, :, 24]
    return {"traces": traces}
