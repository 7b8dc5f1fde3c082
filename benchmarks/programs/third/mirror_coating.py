"""Manufacturing tolerance of a dielectric laser mirror by the complex transfer-matrix method."""

import numpy as np


def reflect(index, thickness, wavelength, theta, polarisation):
    cosine = np.sqrt(1 - (np.sin(theta) / index) ** 2)
    admittance = index * cosine if polarisation == "s" else index / cosine
    total = np.eye(2, dtype=complex)
    layer = np.empty((len(thickness), wavelength.size, 2, 2), dtype=complex)
    for j, d in enumerate(thickness.T, start=1):
        phase = 2 * np.pi * np.outer(d, index[j] * cosine[j] / wavelength)
        sine = 1j * np.sin(phase)
        layer[..., 0, 0] = layer[..., 1, 1] = np.cos(phase)
        layer[..., 0, 1] = sine / admittance[j]
        layer[..., 1, 0] = sine * admittance[j]
        total = total @ layer
    B, C = np.moveaxis(total[..., 0] + total[..., 1] * admittance[-1][:, None], -1, 0)
    return (admittance[0] * B - C) / (admittance[0] * B + C)


def model(runs=550, pairs=10, points=400, angles=(10, 45), seed=9):
    rng = np.random.default_rng(seed)
    wavelength = np.linspace(700, 900, points)
    x = (1000 / wavelength) ** 2
    high, low = np.polyval([0.004, 0.04, 2.2], x) - 2e-4j, np.polyval([0.0035, 1.447], x)
    index = np.vstack([np.ones(points), np.tile([high, low], (pairs, 1)), np.full(points, 1.52)])
    nominal = 830 / (4 * index[1:-1, points // 2].real)
    thickness = nominal * (1 + rng.normal(0, 0.01, (runs, 2 * pairs)) + rng.uniform(-0.01, 0.01, (runs, 1)))
    r = np.array([[reflect(index, thickness, wavelength, np.radians(a), p) for p in "sp"] for a in angles])
    power = r.real**2 + r.imag**2
    delay = -np.gradient(np.unwrap(np.angle(r)), 2 * np.pi * 299.792 / wavelength, axis=-1)
    band = np.abs(wavelength - 800) < 25
    return {
        "reflectance": power.mean(axis=2),
        "scatter": power.std(axis=2),
        "delay_fs": np.median(delay[..., band], axis=2),
        "yield": (power[..., band] > 0.99).all(-1).mean(-1),
    }
