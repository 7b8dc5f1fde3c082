"""Catastrophe year-loss table, excess-of-loss treaty pricing and tail capital allocation."""

import numpy as np


def model(years=850000, catalogue=50000, regions=12, seed=7):
    rng = np.random.default_rng(seed)
    rate = rng.gamma(0.8, 1.0, catalogue)
    mean_loss = 2.0 * (1 + rng.pareto(1.7, catalogue))
    region = rng.integers(regions, size=catalogue)
    counts = 1 + rng.negative_binomial(6, 0.5, years)
    year = np.repeat(np.arange(years), counts)
    starts = np.r_[0, np.cumsum(counts)[:-1]]
    event = np.searchsorted(np.cumsum(rate), rng.random(year.size) * rate.sum())
    day = rng.integers(1, 366, year.size)
    event = event[np.lexsort((day, year))]
    loss = mean_loss[event] * rng.lognormal(-0.18, 0.6, year.size)

    net, premium = loss.copy(), []
    for attach, limit in [(10, 15), (25, 50), (75, 125), (200, 300)]:
        layer = np.clip(loss - attach, 0, limit)
        hit = np.flatnonzero(layer)
        _, first, group = np.unique(year[hit], return_index=True, return_inverse=True)
        before = np.cumsum(layer[hit]) - layer[hit]
        before -= before[first][group]
        paid = np.minimum(layer[hit], np.maximum(2 * limit - before, 0))  # one reinstatement
        net[hit] -= paid
        annual = np.bincount(year[hit], weights=paid, minlength=years)
        premium.append(annual.mean() + 0.15 * annual.std(ddof=1))

    gross_year, net_year = np.add.reduceat(loss, starts), np.add.reduceat(net, starts)
    largest = np.sort(np.maximum.reduceat(loss, starts))
    periods = np.array([10, 50, 100, 200, 1000])
    tail = np.argpartition(net_year, -(years // 100))[-(years // 100) :]
    in_tail = np.isin(year, tail)
    capital = np.bincount(region[event[in_tail]], net[in_tail], regions) / tail.size
    return {
        "premium": np.array(premium),
        "occurrence": largest[years - years // periods],
        "capital": capital,
        "aggregate": np.quantile([gross_year, net_year], 1 - 1 / periods, axis=1),
    }
