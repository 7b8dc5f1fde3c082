"""Line-by-line infrared transmission and outgoing radiance of a layered atmosphere, with Voigt line shapes."""

import numpy as np
from scipy.special import wofz

C1, C2 = 1.191e-8, 1.4388  # radiation constants, for wavenumbers in 1/cm


def planck(nu, temperature):
    return C1 * nu**3 / np.expm1(C2 * nu / temperature)


def model(lines=3000, channels=60000, layers=20, wing=300, seed=8):
    rng = np.random.default_rng(seed)
    nu, step = np.linspace(640.0, 760.0, channels, retstep=True)
    nearest = rng.integers(wing, channels - wing, lines)
    centre = nu[nearest] + rng.uniform(-0.5, 0.5, lines) * step
    strength = 10 ** rng.uniform(-26, -22, lines)
    lower_energy = rng.uniform(0, 1500, lines)
    air_width = rng.uniform(0.05, 0.09, lines)
    index = nearest[:, None] + np.arange(-wing, wing + 1)
    detuning = nu[index] - centre[:, None]

    edges = np.linspace(0, 40, layers + 1)
    height = 0.5 * (edges[1:] + edges[:-1])
    temperature = np.interp(height, [0, 11, 20, 40], [288, 217, 217, 250])
    pressure = np.exp(-height / 7.5)
    column = -8.5e21 * np.diff(np.exp(-edges / 7.5))
    depth = np.empty((layers, channels))
    for k, (T, p) in enumerate(zip(temperature, pressure)):
        S = strength * (296 / T) * np.exp(-C2 * lower_energy * (1 / T - 1 / 296))
        doppler = (6.5e-8 * centre * np.sqrt(T))[:, None]
        lorentz = (air_width * p * (296 / T) ** 0.7)[:, None]
        profile = wofz((detuning + 1j * lorentz) / doppler).real / (doppler * np.sqrt(np.pi))
        depth[k] = column[k] * np.bincount(index.ravel(), (S[:, None] * profile).ravel(), channels)

    above = np.cumsum(depth[::-1], axis=0)[::-1] - depth
    emitted = planck(nu, temperature[:, None]) * (1 - np.exp(-depth)) * np.exp(-above)
    transmission = np.exp(-depth.sum(axis=0))
    radiance = planck(nu, 290.0) * transmission + emitted.sum(axis=0)
    return {"transmission": transmission, "brightness_temperature": C2 * nu / np.log1p(C1 * nu**3 / radiance)}
