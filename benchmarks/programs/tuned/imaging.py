"""A stack of microscope frames: SciPy's filters, a deconvolution, and a count of the bright spots."""

import numpy as np
from scipy import fft, ndimage


def model(count=110, n=512):
    frames = np.random.default_rng(0).random((count, n, n))
    bell = np.exp(-(np.linspace(-2, 2, 9) ** 2))
    flat = frames - ndimage.gaussian_filter(frames, (0, 6, 6))
    blur = fft.rfft2(np.outer(bell, bell) / bell.sum() ** 2, s=(n, n))
    sharp = fft.irfft2(fft.rfft2(flat) * np.conj(blur) / (np.abs(blur) ** 2 + 0.01), s=(n, n))
    edges = np.hypot(ndimage.sobel(sharp, 1), ndimage.sobel(sharp, 2))
    bright = edges > edges.mean() + 2 * edges.std()
    return {"spots": np.array([ndimage.label(frame)[1] for frame in bright[::10]]), "mean": sharp.mean(0)}
