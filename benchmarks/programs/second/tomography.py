"""Filtered back-projection of a slice, from the exact sinogram of some discs."""

import numpy as np

DISCS = [(0, 0, 0.8, 1), (0.2, 0.1, 0.25, -0.4), (-0.3, -0.2, 0.15, 0.6), (0, 0.5, 0.05, 1)]


def sinogram(angles, offsets):
    total = 0
    for x, y, radius, density in DISCS:
        distance = offsets - (x * np.cos(angles) + y * np.sin(angles))[:, np.newaxis]
        total = total + 2 * density * np.sqrt(np.maximum(radius**2 - distance**2, 0))
    return total


def model(size=900, views=240, detectors=1400):
    angles, offsets = np.linspace(0, np.pi, views, endpoint=False), np.linspace(-1.5, 1.5, detectors)
    ramp = np.fft.rfftfreq(2 * detectors, offsets[1] - offsets[0])
    filtered = np.fft.irfft(np.fft.rfft(sinogram(angles, offsets), 2 * detectors) * ramp)[:, :detectors]
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    image = np.zeros((size, size))
    for angle, row in zip(angles, filtered):
        position = (x * np.cos(angle) + y * np.sin(angle) - offsets[0]) / (offsets[1] - offsets[0])
        left = np.floor(position).astype(int)
        weight = position - left
        image += (1 - weight) * row[left] + weight * row[left + 1]
    image[x**2 + y**2 > 1] = 0
    return {"image": image * np.pi / views}
