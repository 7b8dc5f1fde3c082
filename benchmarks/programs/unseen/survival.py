"""Bootstrap confidence bands for the Kaplan-Meier curves and restricted mean survival of a two-arm trial."""

import numpy as np


def kaplan_meier(time, died, grid):
    """One curve for each row, read off at the times in grid."""
    order = np.argsort(time, axis=1)
    time = np.take_along_axis(time, order, axis=1)
    died = np.take_along_axis(died, order, axis=1)
    at_risk = np.arange(time.shape[1], 0, -1)
    curve = np.pad(np.cumprod(1 - died / at_risk, axis=1), ((0, 0), (1, 0)), constant_values=1.0)
    passed = np.array([np.searchsorted(row, grid, side="right") for row in time])
    return np.take_along_axis(curve, passed, axis=1)


def model(patients=8000, resamples=2000, months=60, seed=6):
    rng = np.random.default_rng(seed)
    grid = np.linspace(0, months, 241)
    curves = []
    for hazard_ratio in (1.0, 0.75):
        age = rng.normal(64, 9, patients)
        hazard = hazard_ratio * np.exp(0.03 * (age - 64))
        death = 55 * rng.weibull(1.3, patients) / hazard ** (1 / 1.3)
        censoring = np.minimum(rng.exponential(150, patients), rng.uniform(36, 84, patients))
        time, died = np.minimum(death, censoring), death <= censoring
        pick = rng.integers(patients, size=(resamples, patients))
        curves.append(kaplan_meier(time[pick], died[pick], grid))
    curves = np.stack(curves)
    restricted_mean = 0.5 * ((curves[..., 1:] + curves[..., :-1]) * np.diff(grid)).sum(axis=-1)
    return {
        "bands": np.percentile(curves, [2.5, 50, 97.5], axis=1),
        "months_gained": np.quantile(restricted_mean[1] - restricted_mean[0], [0.025, 0.5, 0.975]),
        "standard_error": curves[:, :, 1:].std(axis=1, ddof=1),
    }
