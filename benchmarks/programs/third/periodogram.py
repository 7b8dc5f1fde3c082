"""Weighted Lomb-Scargle periodograms of unevenly sampled variable stars, and the period of each."""

import numpy as np


def lomb_scargle(t, mag, err, freq):
    w = err**-2 / np.sum(err**-2)
    y = mag - np.average(mag, weights=w)
    phase = 2 * np.pi * np.outer(freq, t)
    shift = 0.5 * np.arctan2(np.sin(2 * phase) @ w, np.cos(2 * phase) @ w)
    phase -= shift[:, np.newaxis]
    c, s = np.cos(phase), np.sin(phase)
    power = (c @ (w * y)) ** 2 / (c**2 @ w) + (s @ (w * y)) ** 2 / (s**2 @ w)
    return power / np.dot(w, y**2)


def model(stars=6, visits=500, frequencies=14000, seed=5):
    rng = np.random.default_rng(seed)
    freq = np.linspace(0.05, 3.0, frequencies)
    spectra, periods = [], []
    for true_period in rng.uniform(0.4, 9.0, stars):
        t = np.sort(rng.integers(0, 700, visits) + rng.uniform(0.0, 0.4, visits))
        t = t[t % 365.25 < 270]  # the field is behind the Sun for the rest of the year
        err = rng.uniform(0.02, 0.12, t.size)
        angle = 2 * np.pi * t / true_period
        mag = 15 + 0.3 * np.sin(angle) + 0.1 * np.sin(2 * angle + 0.7) + rng.normal(0, err)
        power = lomb_scargle(t, mag, err, freq)
        spectra.append(power)
        periods.append(1 / freq[power.argmax()])
    return {"power": np.vstack(spectra), "period": np.array(periods)}
