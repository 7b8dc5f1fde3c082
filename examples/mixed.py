"""Three measures of a market's risk: large products, many small factorisations, and a task in Python.

mpirun --bind-to none -n 8 python -m distexec run examples/mixed.py --check --repeat 5
"""

import math

import numpy as np

from distexec import task


@task("(t)->()")
def volatility(returns):
    """Tomorrow's, by the GARCH(1, 1) process that fits best among a few."""
    fits = []
    for memory in (0.8, 0.85, 0.9, 0.95):
        variance, misfit = 1.0, 0.0
        for x in returns.tolist():
            misfit += math.log(variance) + x * x / variance
            variance = 0.02 + (0.98 - memory) * x * x + memory * variance
        fits.append((misfit, variance))
    return math.sqrt(min(fits)[1])


def model(exposures, shocks, sectors, returns, rounds=16):
    """`exposures` spreads each scenario's shocks from firm to firm. `sectors` are covariance matrices of any sizes."""
    losses = shocks
    for _ in range(rounds):
        losses = np.tanh(shocks + losses @ exposures)
    leading = [np.linalg.eigvalsh(covariance)[-1] for covariance in sectors]
    return {"losses": losses.mean(axis=0), "leading": np.stack(leading), "volatility": volatility(returns)}


def inputs(firms=2048, scenarios=4096, sectors=100, series=64, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "exposures": rng.standard_normal((firms, firms)) / (2 * firms**0.5),
        "shocks": rng.standard_normal((scenarios, firms)),
        "sectors": [np.cov(rng.standard_normal((size, 250))) for size in rng.integers(32, 96, sectors)],
        "returns": rng.standard_normal((series, 1000)),
    }
