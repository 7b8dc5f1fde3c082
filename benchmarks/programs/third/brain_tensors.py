"""Diffusion tensors of a synthetic brain scan by weighted least squares, with anisotropy and diffusivity maps."""

import numpy as np


def design_matrix(directions, b):
    x, y, z = directions.T
    terms = np.column_stack([x * x, y * y, z * z, 2 * x * y, 2 * x * z, 2 * y * z])
    return np.hstack([-b[:, None] * terms, np.ones((len(b), 1))])


def model(side=104, gradients=48, reweightings=3, snr=30.0, seed=10):
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(gradients, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    b = np.where(np.arange(gradients) % 8 == 0, 0.0, 1.0)
    x, y, z = np.indices((side, side, side)) - side // 2
    brain = 4 * x**2 + 3 * y**2 + 5 * z**2 < 2 * side**2 // 3

    fibre = np.stack([-y[brain], x[brain], np.full(brain.sum(), side / 8)], axis=-1)
    fibre /= np.linalg.norm(fibre, axis=-1, keepdims=True)
    excess = 0.3 + 1.1 * np.cos(9.0 * z[brain] / side) ** 2
    signal = np.exp(-b * (0.4 + excess[:, None] * (fibre @ directions.T) ** 2))
    signal = np.hypot(signal + rng.normal(0, 1 / snr, signal.shape), rng.normal(0, 1 / snr, signal.shape))

    A = design_matrix(directions, b)
    log_signal = np.log(signal)
    fit = log_signal @ np.linalg.pinv(A).T
    for _ in range(reweightings):
        weight = np.exp(2 * fit @ A.T)
        normal = np.einsum("vg,gi,gj->vij", weight, A, A, optimize=True)
        fit = np.linalg.solve(normal, ((weight * log_signal) @ A)[..., None])[..., 0]
    eigenvalues = np.linalg.eigvalsh(fit[:, [[0, 3, 4], [3, 1, 5], [4, 5, 2]]])
    eigenvalues[eigenvalues < 0] = 0

    diffusivity, anisotropy = np.zeros(brain.shape), np.zeros(brain.shape)
    diffusivity[brain] = eigenvalues.mean(axis=1)
    anisotropy[brain] = np.sqrt(4.5 * eigenvalues.var(axis=1) / np.sum(eigenvalues**2, axis=1))
    return {"mean_diffusivity": diffusivity, "fractional_anisotropy": anisotropy}
