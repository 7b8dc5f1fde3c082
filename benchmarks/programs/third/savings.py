"""Life-cycle household savings under income risk, by backward induction on the Bellman equation."""

import numpy as np


def utility(consumption, risk_aversion):
    u = np.full(consumption.shape, -np.inf)
    feasible = consumption > 0
    u[feasible] = consumption[feasible] ** (1 - risk_aversion) / (1 - risk_aversion)
    return u


def income_process(rng, states, years=200000):
    """Transition matrix between income ranks, counted from a simulated panel."""
    before = rng.standard_normal(years)
    after = 0.9 * before + np.sqrt(1 - 0.9**2) * rng.standard_normal(years)
    edges = np.quantile(before, np.arange(1, states) / states)
    counts = np.zeros((states, states))
    np.add.at(counts, (np.digitize(before, edges), np.digitize(after, edges)), 1)
    return np.exp(np.linspace(-0.8, 0.8, states)), counts / counts.sum(axis=1, keepdims=True)


def model(points=1400, states=9, working=45, retired=20, beta=0.96, interest=0.03, risk_aversion=2.5, seed=4):
    rng = np.random.default_rng(seed)
    wage, transition = income_process(rng, states)
    assets = 40.0 * np.linspace(0, 1, points) ** 2
    spendable = (1 + interest) * assets[:, None] - assets[None, :]
    value = np.empty((working + retired + 1, states, points))
    value[-1] = 2.0 * utility(assets + 1.0, risk_aversion)
    for income, moves, ages in (
        (0.3 + 0.3 * wage, np.eye(states), range(working, working + retired)),
        (wage, transition, range(working)),
    ):
        reward = utility(income[:, None, None] + spendable, risk_aversion)
        for age in reversed(ages):
            survival = np.exp(-0.0005 * np.exp(0.08 * age))
            expected = beta * survival * (moves @ value[age + 1])
            value[age] = (reward + expected[:, None, :]).max(axis=2)
    return {"value": value, "marginal_value_at_entry": np.gradient(value[0], assets, axis=1)}
