"""Hourly AC load flow of a radial distribution feeder with rooftop solar, by backward-forward sweeps."""

import numpy as np


def model(buses=600, days=365, sweeps=30, seed=3):
    rng = np.random.RandomState(seed)
    parent = np.maximum(np.arange(buses) - rng.randint(1, 25, buses), 0)
    z = rng.uniform(1e-3, 4e-3, buses) * np.exp(1j * rng.uniform(0.5, 1.1, buses))
    hour = np.arange(24 * days)
    shape = np.interp(hour % 24, [0, 5, 8, 14, 19, 24], [0.4, 0.35, 0.8, 0.6, 1.0, 0.4])
    season = np.cos(2 * np.pi * hour / 8760)
    sun = np.maximum(-np.cos(2 * np.pi * hour / 24) - 0.3 * season, 0) * rng.beta(4, 2, days).repeat(24)
    demand = np.outer(rng.gamma(4, 1.2e-3, buses), shape * (1 + 0.2 * season))
    demand *= rng.uniform(0.7, 1.3, demand.shape)
    solar = np.outer(rng.choice([0, 6e-3, 2e-2], buses, p=[0.5, 0.35, 0.15]), sun)
    S = demand * (1 + 0.33j) - solar

    V = np.full(S.shape, 1.02 + 0j)
    for _ in range(sweeps):
        support = 0.3 * solar * np.clip((np.abs(V) - 1.02) / 0.05, -1, 1)  # inverter volt-var droop
        current = np.conj((S + 1j * support) / V)
        for k in range(buses - 1, 0, -1):
            current[parent[k]] += current[k]
        for k in range(1, buses):
            V[k] = V[parent[k]] - z[k] * current[k]

    magnitude = np.abs(V)
    head = V[0] * current[0].conj()
    loss = z.real[1:] @ np.abs(current[1:]) ** 2
    return {
        "v_range": np.percentile(magnitude, [1, 99], axis=1),
        "hours_low": (magnitude < 0.95).sum(axis=1),
        "angle_swing": np.ptp(np.angle(V, deg=True), axis=1),
        "daily_loss": loss.reshape(days, 24).sum(1),
        "duration_curve": np.sort(head.real)[::-1],
        "head_power": head,
    }
