"""Marginal maximum-likelihood calibration of an exam with a partial-credit item model, in float32."""

import numpy as np
from scipy.special import logsumexp


def model(students=100000, items=40, grades=4, cycles=55, seed=16):
    rng = np.random.default_rng(seed)
    ability = rng.standard_normal(students)
    steps = np.sort(rng.normal(0, 1, (items, grades - 1)), axis=1)
    utility = np.insert(np.cumsum(ability[:, None, None] - steps, axis=2), 0, 0, axis=2)
    answer = np.argmax(utility + rng.gumbel(size=utility.shape), axis=2)
    sat = rng.permuted(np.tile(np.arange(items) < items // 2, (students, 1)), axis=1)
    X = np.zeros((students, items, grades), dtype=np.float32)
    np.put_along_axis(X, answer[..., None], sat[..., None], axis=2)
    flat = X.reshape(students, -1)

    nodes = np.linspace(-4, 4, 41, dtype=np.float32)
    prior = -0.5 * nodes**2 - logsumexp(-0.5 * nodes**2)
    slope = np.multiply.outer(nodes, np.arange(grades, dtype=np.float32))[:, None, :]
    observed = X.sum(axis=0)
    intercept = np.zeros((items, grades), dtype=np.float32)
    trace = np.empty(cycles, dtype=np.float32)
    for cycle in range(cycles):
        logp = slope + intercept
        logp -= np.logaddexp.reduce(logp, axis=2, keepdims=True)
        posterior = flat @ logp.reshape(nodes.size, -1).T + prior
        top = posterior.max(axis=1, keepdims=True)
        np.exp(np.maximum(posterior - top, -50), out=posterior)
        total = posterior.sum(axis=1, keepdims=True)
        posterior /= total
        trace[cycle] = np.mean(top + np.log(total), dtype=np.float64)
        takers = posterior.T @ sat.astype(np.float32)
        intercept += np.log(observed / np.einsum("qi,qig->ig", takers, np.exp(logp)))
        intercept -= intercept[:, [0]]
    mean = posterior @ nodes
    error = np.sqrt(np.sum(posterior * (nodes - mean[:, None]) ** 2, axis=1))
    return {
        "loglik": trace,
        "step_odds": np.exp(np.diff(intercept, axis=1)),
        "score": 500 + 100 * mean,
        "standard_error": error,
    }
