"""Monte Carlo reliability of a steel truss bridge with uncertain sections and traffic loads."""

import numpy as np


def model(bays=14, samples=400, batches=135, seed=1):
    rng = np.random.default_rng(seed)
    nodes = np.column_stack([np.repeat(4.0 * np.arange(bays + 1), 2), np.tile([0.0, 5.0], bays + 1)])
    left = 2 * np.arange(bays)
    pairs = [(0, 2), (1, 3), (0, 3), (1, 2), (2, 3)]
    bars = np.vstack([[[0, 1]]] + [np.column_stack([left + a, left + b]) for a, b in pairs])
    span = nodes[bars[:, 1]] - nodes[bars[:, 0]]
    length = np.linalg.norm(span, axis=1)
    b = np.hstack([-span, span]) / length[:, None]
    dofs = (2 * bars[:, :, None] + np.arange(2)).reshape(-1, 4)
    ndof = nodes.size
    free = np.setdiff1d(np.arange(ndof), [0, 1, 4 * bays + 1])
    sag, usage = [], []
    for _ in range(batches):
        area = rng.lognormal(np.log(6e-3), 0.08, (samples, len(bars)))
        ke = np.einsum("se,ei,ej->seij", 210e9 * area / length, b, b)
        K = np.zeros((samples, ndof, ndof))
        np.add.at(K, (slice(None), dofs[:, :, None], dofs[:, None, :]), ke)
        f = np.zeros((samples, ndof))
        f[:, 1::4] = -rng.gumbel(60e3, 15e3, (samples, bays + 1))
        u = np.zeros_like(f)
        u[:, free] = np.linalg.solve(K[:, free][:, :, free], f[:, free, None])[..., 0]
        stress = 210e9 / length * (u[:, dofs] * b).sum(-1)
        buckling = np.pi**2 * 210e9 * 0.6 * area / length**2
        usage.append(np.where(stress > 0, stress / 275e6, -stress / np.minimum(buckling, 275e6)))
        sag.append(-u[:, 1::2].min(axis=1))
    usage = np.concatenate(usage)
    return {
        "sag": np.quantile(np.concatenate(sag), [0.05, 0.5, 0.95, 0.999]),
        "usage": usage.mean(0),
        "p_fail": (usage > 1).mean(0),
        "critical": np.bincount(usage.argmax(1), minlength=len(bars)),
    }
