"""Light in a ring resonator: Maxwell's equations on Yee's grid, with a running Fourier transform of the field."""

import numpy as np


def model(n=1000, steps=260, frequency=0.03):
    x, y = np.ogrid[:n, :n]
    radius = np.hypot(x - n / 2, y - n / 2)
    permittivity = np.ones((n, n))
    permittivity[(radius > 0.1 * n) & (radius < 0.12 * n)] = 9
    loss = 0.05 * np.clip((radius - 0.45 * n) / (0.05 * n), 0, 1) ** 2
    keep, drive = ((1 - loss) / (1 + loss))[1:-1, 1:-1], (0.5 / permittivity / (1 + loss))[1:-1, 1:-1]
    fields = {"ez": np.zeros((n, n)), "hx": np.zeros((n, n - 1)), "hy": np.zeros((n - 1, n))}
    mode, energies = np.zeros((n, n), complex), []
    for t in range(steps):
        fields["hx"] -= 0.5 * np.diff(fields["ez"], axis=1)
        fields["hy"] += 0.5 * np.diff(fields["ez"], axis=0)
        curl = np.diff(fields["hy"], axis=0)[:, 1:-1] - np.diff(fields["hx"], axis=1)[1:-1]
        fields["ez"][1:-1, 1:-1] = keep * fields["ez"][1:-1, 1:-1] + drive * curl
        fields["ez"][int(0.39 * n), n // 2] += np.sin(2 * np.pi * frequency * t)
        if t % 4 == 0:
            mode += fields["ez"] * np.exp(-2j * np.pi * frequency * t)
        if t % 20 == 0:
            energies.append(float(sum((field**2).sum() for field in fields.values())))
    return {"intensity": np.abs(mode) ** 2, "energies": np.array(energies)}
