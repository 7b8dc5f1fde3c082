"""Monte Carlo calibration of a snow, soil and reservoir rainfall-runoff model against a gauge, in float32."""

import numpy as np

LOW = np.array([1.5, 120.0, 1.0, 0.08, 0.01, 0.3], dtype=np.float32)
HIGH = np.array([6.0, 400.0, 4.0, 0.40, 0.06, 2.5], dtype=np.float32)


def simulate(parameters, precipitation, temperature):
    melt_rate, capacity, shape, k_fast, k_slow, percolation = parameters
    snow, fast, slow = (np.zeros_like(capacity) for _ in range(3))
    soil = 0.5 * capacity
    flow = np.empty((len(precipitation), capacity.size), dtype=np.float32)
    for day, (water, warmth) in enumerate(zip(precipitation, temperature)):
        if warmth < 0:
            snow += water
        else:
            melt = np.minimum(snow, melt_rate * warmth)
            snow -= melt
            recharge = (water + melt) * np.clip(soil / capacity, 0, 1) ** shape
            soil += water + melt - recharge
            soil -= 0.18 * warmth * np.minimum(soil / (0.7 * capacity), 1)
            fast += recharge
        seepage = np.minimum(fast, percolation)
        fast -= seepage
        slow += seepage
        flow[day] = k_fast * fast + k_slow * slow
        fast *= 1 - k_fast
        slow *= 1 - k_slow
    return flow


def model(members=50000, days=2200, spin_up=200, seed=9):
    rng = np.random.default_rng(seed)
    temperature = (7 - 11 * np.cos(2 * np.pi * np.arange(days) / 365) + rng.normal(0, 3, days)).astype(np.float32)
    rain = (rng.gamma(0.8, 8.0, days) * (rng.random(days) < 0.45)).astype(np.float32)
    gauge = simulate((0.5 * (LOW + HIGH))[:, None], rain, temperature)[spin_up:]
    gauge *= rng.lognormal(0, 0.15, gauge.shape).astype(np.float32)
    parameters = LOW[:, None] + (HIGH - LOW)[:, None] * rng.random((6, members), dtype=np.float32)
    flow = simulate(parameters, rain, temperature)[spin_up:]
    misfit = np.mean((flow - gauge) ** 2, axis=0) / gauge.var()
    weight = np.exp(-8 * misfit)
    weight /= weight.sum()
    return {"misfit": misfit, "hydrograph": flow @ weight, "parameters": parameters @ weight}
