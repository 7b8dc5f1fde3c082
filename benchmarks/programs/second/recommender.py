"""Latent factors of ratings, fitted to all the known ones at once by Adam."""

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def adam(parameters, rate=0.05):
    moments = [(np.zeros_like(p), np.zeros_like(p)) for p in parameters]
    for count in range(1, 10**6):
        gradients = yield
        for p, g, (mean, square) in zip(parameters, gradients, moments):
            mean += 0.1 * (g - mean)
            square += 0.001 * (g * g - square)
            p -= rate * mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)


def model(users=3000, items=1500, rank=16, epochs=30):
    rng = np.random.default_rng(2)
    liked = rng.normal(size=(users, 4)) @ rng.normal(size=(4, items)) + rng.normal(size=(users, items)) > 0
    known = rng.random((users, items)) < 0.3
    tastes, traits = rng.normal(0, 0.1, (users, rank)), rng.normal(0, 0.1, (items, rank))
    optimiser, losses = adam([tastes, traits]), []
    next(optimiser)
    for _ in range(epochs):
        chance = np.clip(sigmoid(tastes @ traits.T), 1e-9, 1 - 1e-9)
        losses.append(-np.sum(known * np.log(np.where(liked, chance, 1 - chance))) / known.sum())
        error = known * (chance - liked)
        optimiser.send([error @ traits + 0.5 * tastes, error.T @ tastes + 0.5 * traits])
    return {"losses": np.array(losses), "favourites": np.argmax(np.where(known, -np.inf, tastes @ traits.T), axis=1)}
