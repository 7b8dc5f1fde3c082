"""The Ising model, cooled through its critical point by Metropolis moves on a chequerboard."""

import numpy as np


def neighbours(spins):
    return np.roll(spins, 1, 0) + np.roll(spins, -1, 0) + np.roll(spins, 1, 1) + np.roll(spins, -1, 1)


def model(n=1200, sweeps=60):
    rng = np.random.default_rng(3)
    spins = rng.choice(np.array([-1, 1], np.int8), (n, n))
    black = np.add.outer(np.arange(n), np.arange(n)) % 2 == 0
    history = []
    for temperature in np.linspace(3, 1.8, sweeps):
        for colour in (black, ~black):
            cost = 2 * spins * neighbours(spins)
            accepted = rng.random((n, n)) < np.exp(-cost / temperature)
            spins[colour & accepted] *= -1
        history.append((spins.mean(), -(spins * neighbours(spins)).mean() / 2))
    return {"history": np.array(history), "spins": spins}
