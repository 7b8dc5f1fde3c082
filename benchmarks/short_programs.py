"""Everyday programs that take NumPy a fraction of a second, so that any cost of distexec's own shows."""

import numpy as np


def case_bootstrap_of_a_correlation():
    rng = np.random.default_rng(1)
    height = rng.normal(170, 9, 8000)
    weight = 0.6 * height + rng.normal(0, 8, 8000)
    draws = []
    for _ in range(800):
        chosen = rng.integers(0, len(height), len(height))
        draws.append(np.corrcoef(height[chosen], weight[chosen])[0, 1])
    return np.percentile(draws, [2.5, 50, 97.5])


def case_pendulums_by_runge_kutta():
    def slope(state):
        angle, speed = state
        return np.array([speed, -np.sin(angle) - 0.1 * speed])

    state, dt = np.array([np.linspace(0.1, 2.5, 4000), np.zeros(4000)]), 0.01
    for _ in range(700):
        k1 = slope(state)
        k2 = slope(state + dt / 2 * k1)
        k3 = slope(state + dt / 2 * k2)
        k4 = slope(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return state


def case_averaged_periodogram():
    t = np.arange(2_000_000) / 8000
    signal = np.sin(2 * np.pi * 440 * t) + np.random.default_rng(2).normal(size=t.size)
    window, starts = np.hanning(2048), range(0, t.size - 2048, 1024)
    power = np.zeros(1025)
    for start in starts:
        piece = signal[start : start + 2048]
        power += np.abs(np.fft.rfft((piece - piece.mean()) * window)) ** 2
    return 10 * np.log10(power / len(starts))


def case_game_of_life():
    alive = np.random.default_rng(3).random((500, 500)) < 0.3
    for _ in range(250):
        neighbours = sum(
            np.roll(alive, (i, j), (0, 1)).astype(np.uint8) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j
        )
        alive = (neighbours == 3) | (alive & (neighbours == 2))
    return alive.astype(float)


def case_peak_fitted_by_gauss_newton():
    x = np.linspace(-5, 5, 200_000)
    measured = 3 * np.exp(-((x - 0.4) ** 2) / 1.28) + 0.5 + np.random.default_rng(4).normal(0, 0.1, x.size)
    guess = np.array([2.0, 0.0, 1.0, 0.0])
    for _ in range(12):
        height, centre, width, floor = guess
        z = (x - centre) / width
        bell = np.exp(-(z**2) / 2)
        jacobian = np.column_stack([bell, height * bell * z / width, height * bell * z**2 / width, np.ones_like(x)])
        guess += np.linalg.lstsq(jacobian, measured - height * bell - floor, rcond=None)[0]
    return guess


def case_page_rank_of_an_edge_list():
    rng, pages = np.random.default_rng(5), 100_000
    source, target = rng.integers(0, pages, 800_000), (pages * rng.random(800_000) ** 2).astype(int)
    links = np.maximum(np.bincount(source, minlength=pages), 1)
    rank = np.full(pages, 1 / pages)
    for _ in range(30):
        rank = 0.85 * np.bincount(target, weights=(rank / links)[source], minlength=pages)
        rank += (1 - rank.sum()) / pages
    return rank


def case_knapsack_table():
    rng = np.random.default_rng(6)
    weights, prices = rng.integers(50, 3000, 1200), rng.uniform(1, 100, 1200)
    best = np.zeros(100_001)
    for weight, price in zip(weights, prices):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + price)
    return best


def case_mixture_by_expectation_maximisation():
    rng = np.random.default_rng(7)
    x = np.concatenate([rng.normal(-3, 1, 30_000), rng.normal(0, 0.5, 20_000), rng.normal(4, 1.5, 30_000)])
    share, mean, variance = np.full(3, 1 / 3), np.array([-1.0, 0.5, 2.0]), np.ones(3)
    for _ in range(25):
        density = share * np.exp(-((x[:, None] - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        belonging = density / density.sum(axis=1, keepdims=True)
        counts = belonging.sum(axis=0)
        share, mean = counts / len(x), x @ belonging / counts
        variance = (belonging * (x[:, None] - mean) ** 2).sum(axis=0) / counts
    return np.array([share, mean, variance])


def case_levels_of_a_double_well():
    x, dx = np.linspace(-4, 4, 400, retstep=True)
    kinetic = (2 * np.eye(len(x)) - np.eye(len(x), k=1) - np.eye(len(x), k=-1)) / (2 * dx**2)
    levels = []
    for tilt in np.linspace(0.1, 1, 12):
        energies, states = np.linalg.eigh(kinetic + np.diag((x**2 - 2) ** 2 + tilt * x))
        levels.append([energies[:5], x @ states[:, :5] ** 2])
    return np.array(levels)


def case_spectra_smoothed_and_stacked():
    rng, common = np.random.default_rng(8), np.linspace(400, 700, 30_000)
    spectra = []
    for shift in rng.uniform(0, 0.05, 80):
        wavelength = np.linspace(380, 780, 40_000)
        flux = 1 - 0.6 * np.exp(-((wavelength / (1 + shift) - 589) ** 2)) + rng.normal(0, 0.2, wavelength.size)
        smooth = np.convolve(flux, np.ones(15) / 15, mode="same")
        spectra.append(np.interp(common, wavelength / (1 + shift), smooth / np.median(smooth)))
    return np.median(spectra, axis=0)
