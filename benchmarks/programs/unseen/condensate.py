"""Ground state of a trapped Bose-Einstein condensate in a speckle potential, by imaginary-time split-step FFT."""

import numpy as np


class Condensate:
    def __init__(self, n, box, coupling, rng):
        x = np.linspace(-box / 2, box / 2, n, endpoint=False)
        k = 2 * np.pi * np.fft.fftfreq(n, d=box / n)
        X, Y = np.meshgrid(x, x, indexing="ij")
        self.k2 = k[:, None] ** 2 + k[None, :] ** 2
        self.area, self.g = (box / n) ** 2, coupling
        speckle = np.abs(np.fft.ifft2(np.exp(2j * np.pi * rng.random((n, n))) * (self.k2 < 9.0))) ** 2
        self.V = 0.5 * (X**2 + 1.4 * Y**2) + 1.5 * speckle / speckle.mean()
        self.psi = np.exp(-(X**2 + Y**2) / 18).astype(complex)
        self.normalise()

    def normalise(self):
        self.psi /= np.sqrt(np.sum(np.abs(self.psi) ** 2) * self.area)

    def relax(self, dt, steps):
        kinetic = np.exp(-0.5 * dt * self.k2)
        for _ in range(steps):
            self.psi *= np.exp(-dt * (self.V + self.g * np.abs(self.psi) ** 2))
            self.psi = np.fft.ifft2(kinetic * np.fft.fft2(self.psi))
            self.normalise()

    def energy(self):
        density = np.abs(self.psi) ** 2
        kinetic = 0.5 * np.sum(self.k2 * np.abs(np.fft.fft2(self.psi, norm="ortho")) ** 2)
        return (kinetic + np.sum(self.V * density + 0.5 * self.g * density**2)) * self.area


def model(n=512, rounds=16, steps=20, coupling=400.0, seed=2):
    cloud = Condensate(n, 24.0, coupling, np.random.default_rng(seed))
    energies = []
    for _ in range(rounds):
        cloud.relax(0.004, steps)
        energies.append(cloud.energy())
    core = slice(n // 3, 2 * n // 3)
    return {"density": np.abs(cloud.psi[core, core]) ** 2, "energy": np.array(energies)}
