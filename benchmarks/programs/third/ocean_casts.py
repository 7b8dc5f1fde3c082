"""Profiling-float casts: density, stratification, mixed-layer depth and salinity on density surfaces."""

import numpy as np


def density(T, S):
    pure = np.polynomial.polynomial.polyval(T, [999.8426, 6.794e-2, -9.095e-3, 1.0017e-4, -1.12e-6])
    return pure + S * (0.8245 - 4.09e-3 * T + 7.64e-5 * T**2) - 5.72e-3 * S**1.5 + 4.83e-4 * S**2 - 1000


def model(casts=45000, levels=250, seed=15):
    rng = np.random.RandomState(seed)
    z = np.geomspace(5, 2005, levels) - 5
    lat = rng.uniform(-60, 60, casts)
    mixed = rng.gamma(5, 12, (casts, 1))
    decay = np.exp(-np.maximum(z - mixed, 0) / rng.uniform(250, 500, (casts, 1)))
    T = 2.5 + 25 * np.cos(np.radians(lat))[:, None] ** 2 * decay + rng.normal(0, 0.01, decay.shape)
    S = 34.7 + rng.normal(0.1, 0.15, (casts, 1)) * decay
    sigma = np.sort(density(T, S), axis=1)  # remove overturns
    n2 = 9.81 / 1025 * np.gradient(sigma, z, axis=1)
    speed = np.sqrt(n2.clip(1e-9)) @ np.gradient(z) / np.pi

    def on_surface(target, field):
        below = sigma >= target
        k = np.maximum(below.argmax(axis=1), 1)[:, None]
        ends = np.hstack([k - 1, k])
        s, f = np.take_along_axis(sigma, ends, 1), np.take_along_axis(np.broadcast_to(field, sigma.shape), ends, 1)
        value = f[:, :1] + (target - s[:, :1]) * np.diff(f) / np.diff(s)
        return np.where(below[:, -1] & ~below[:, 0], value.ravel(), np.nan)

    mld = on_surface(sigma[:, :1] + 0.05, z)
    salt = np.column_stack([on_surface(s, S) for s in np.linspace(25, 27.4, 13)])
    heat = np.cumsum(0.5 * (T[:, 1:] + T[:, :-1]) * np.diff(z), axis=1) * 1025 * 3990
    belt = np.floor_divide(lat + 60, 10).astype(int)
    valid = np.ma.masked_invalid(salt)
    return {
        "mld": np.array([np.nanmedian(mld[belt == b]) for b in range(12)]),
        "wave_speed": speed,
        "salinity": np.array([valid[belt == b].mean(axis=0).filled(0) for b in range(12)]),
        "heat": np.average(heat, axis=0, weights=np.cos(np.radians(lat))),
        "salt_spread": np.nanstd(salt, axis=0),
    }
