"""Virtual drug trial: two-compartment oral pharmacokinetics with saturable clearance, integrated by RK4."""

import numpy as np


def model(patients=20000, days=14, dt=0.1, seed=6):
    np.random.seed(seed)
    weight = np.random.lognormal(np.log(75), 0.18, patients)
    genotype = np.random.binomial(2, 0.25, patients)
    omega = 0.05 * (0.7 * np.eye(4) + 0.3)
    eta = np.exp(np.random.standard_normal((patients, 4)) @ np.linalg.cholesky(omega).T)
    ka, volume, q, vmax = (eta * [1.1, 40.0, 6.0, 45.0]).T
    volume = volume * weight / 70
    vmax = vmax * (weight / 70) ** 0.75 * np.choose(genotype, [1.0, 0.75, 0.45])
    dose = 50 * np.round(3.5 * weight / 50)

    def rhs(y):
        gut, central, tissue = y
        c = central / volume
        exchange = q * (c - tissue / 90.0)
        return np.array([-ka * gut, ka * gut - exchange - vmax * c / (4.0 + c), exchange])

    interval = round(12 / dt)
    y, conc = np.zeros((3, patients)), np.empty((interval, patients))
    troughs = []
    for _ in range(2 * days):
        y[0] += dose * (np.random.rand(patients) < 0.93)
        for i in range(interval):
            k1 = rhs(y)
            k2 = rhs(y + dt / 2 * k1)
            k3 = rhs(y + dt / 2 * k2)
            k4 = rhs(y + dt * k3)
            y += dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            conc[i] = y[1] / volume
        troughs.append(conc[-1].copy())
    auc = np.sum((conc[1:] + conc[:-1]) / 2, axis=0) * dt
    design = np.c_[np.ones(patients), np.log(weight / 70), genotype == 1, genotype == 2]
    return {
        "auc": auc,
        "bands": np.percentile(conc, [5, 50, 95], axis=1),
        "trough": np.mean(troughs, axis=1),
        "effects": np.linalg.lstsq(design, np.log1p(auc), rcond=None)[0],
        "correlation": np.corrcoef([auc, conc.max(axis=0), weight]),
    }
