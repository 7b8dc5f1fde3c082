"""Toy collider analysis: generate Z decays to muons, smear, cut, and fit the invariant-mass peak."""

import numpy as np


def boost(p, beta):
    gamma = 1 / np.sqrt(1 - np.sum(beta**2, axis=1))
    bp = np.einsum("ij,ij->i", beta, p[:, 1:])
    space = p[:, 1:] + (gamma**2 / (1 + gamma) * bp + gamma * p[:, 0])[:, np.newaxis] * beta
    return np.column_stack((gamma * (p[:, 0] + bp), space))


def model(events=500000, files=7, seed=11):
    np.random.seed(seed)
    edges = np.linspace(60, 120, 121)
    spectrum, accepted, cutflow = np.zeros(120), np.zeros((20, 25)), np.zeros(3, dtype=np.int64)
    for _ in range(files):
        m = 91.19 + 1.25 * np.random.standard_cauchy(events)
        background = np.random.random(events) < 0.2
        m[background] = 50 + np.random.exponential(30, background.sum())
        m = m[(m > 50) & (m < 200)]
        n = m.size
        pz = np.random.normal(0, [12, 12, 150], (n, 3))
        beta = pz / np.hypot(m, np.linalg.norm(pz, axis=1))[:, None]
        cost, phi = np.random.uniform(-1, 1, n), np.random.uniform(-np.pi, np.pi, n)
        sint = np.sqrt(1 - cost**2)
        rest = 0.5 * m[:, None] * np.c_[np.ones(n), sint * np.cos(phi), sint * np.sin(phi), cost]
        mu = np.stack([boost(rest, beta), boost(rest * [1, -1, -1, -1], beta)])
        eta = np.arcsinh(mu[..., 3] / np.hypot(mu[..., 1], mu[..., 2]))
        mu *= (1 + np.where(abs(eta) < 1.2, 0.012, 0.03) * np.random.randn(2, n))[..., None]
        pt = np.hypot(mu[..., 1], mu[..., 2])
        passed = np.logical_and.accumulate([(abs(eta) < 2.4).all(0), pt.max(0) > 27, pt.min(0) > 20])
        cutflow += passed.sum(axis=1)
        keep = passed[-1]
        pair, w = mu[:, keep].sum(axis=0), 0.75 * (1 + cost[keep] ** 2)
        spectrum += np.histogram(np.sqrt(pair**2 @ [1, -1, -1, -1]), edges, weights=w)[0]
        rapidity = np.arctanh(pair[:, 3] / pair[:, 0])
        accepted += np.histogram2d(rapidity, pt[0, keep], (20, 25), [(-2.5, 2.5), (20, 70)])[0]
    offset = edges[:-1] + 0.25 - 91
    core = abs(offset) < 2.5
    return {
        "spectrum": spectrum,
        "accepted": accepted,
        "cutflow": cutflow,
        "peak": np.polyfit(offset[core], np.log(spectrum[core]), 2, w=np.sqrt(spectrum[core])),
    }
