"""Annual energy of an offshore wind farm with Gaussian wakes, in single precision."""

import numpy as np

f32 = np.float32
SPEED = np.array([0, 3, 5, 7, 9, 11, 12.5, 30], dtype=f32)
POWER = np.array([0, 0, 0.7, 2.1, 4.5, 7.2, 8, 8], dtype=f32)
THRUST = np.array([0.85, 0.85, 0.82, 0.8, 0.78, 0.65, 0.45, 0.05], dtype=f32)


def model(rows=16, cols=17, sectors=360, diameter=164.0, seed=10):
    rng = np.random.default_rng(seed)
    layout = np.mgrid[:rows, :cols].reshape(2, -1).T * 7 * diameter + rng.normal(0, 60, (rows * cols, 2))
    xy = layout.astype(f32) / diameter
    record_dir = np.mod(rng.vonmises(0.7, 1.2, 500000), 2 * np.pi)
    record_speed = 10.5 * rng.weibull(2.2, record_dir.size)
    rose, dir_edges, speed_edges = np.histogram2d(record_dir, record_speed, [sectors, 22], [[0, 2 * np.pi], [3, 25]])
    hours = (rose * 8760 / record_dir.size).astype(f32)
    free = ((speed_edges[1:] + speed_edges[:-1]) / 2).astype(f32)
    ct = np.interp(free, SPEED, THRUST).astype(f32)[:, None, None]
    width0 = 0.2 * np.sqrt((1 + np.sqrt(1 - ct)) / (2 * np.sqrt(1 - ct)))
    energy = np.zeros((sectors, len(xy)), dtype=f32)
    for s, theta in enumerate(dir_edges[:-1] + np.pi / sectors):
        rotation = np.array([[np.cos(theta), np.sin(theta)], [-np.sin(theta), np.cos(theta)]], dtype=f32)
        along, across = rotation @ xy.T
        dx, dy = np.subtract.outer(along, along), np.subtract.outer(across, across)
        sigma2 = np.square(width0 + 0.035 * np.abs(dx))
        deficit = 1 - np.sqrt(np.maximum(1 - ct / (8 * sigma2), 0.05))
        deficit *= np.exp(np.maximum(-0.5 * dy**2 / sigma2, -30))
        deficit[:, dx <= 0] = 0
        wind = free[:, None] * (1 - np.sqrt(np.einsum("uij,uij->ui", deficit, deficit)))
        energy[s] = hours[s] @ np.interp(wind, SPEED, POWER)
    ideal = hours.sum(axis=0) @ np.interp(free, SPEED, POWER).astype(f32)
    return {
        "turbine_mwh": energy.sum(0).reshape(rows, cols),
        "sector_mwh": energy.sum(1),
        "efficiency": energy.sum(0) / ideal,
    }
