"""Age-structured SEIR epidemic in towns coupled by commuting, with waning immunity and a school holiday."""

import numpy as np


def model(towns=1600, ages=16, days=365, steps_per_day=4, seed=1):
    rng = np.random.default_rng(seed)
    size = rng.lognormal(9.5, 1.0, towns)
    pop = size[:, None] * rng.dirichlet(np.linspace(40, 12, ages), towns)
    xy = rng.uniform(0, 400, (towns, 2))
    distance = np.linalg.norm(xy[:, None] - xy[None, :], axis=-1)
    travel = size / (5.0 + distance) ** 2
    np.fill_diagonal(travel, 0.0)
    travel = 0.85 * np.eye(towns) + 0.15 * travel / travel.sum(axis=1, keepdims=True)
    group = np.arange(ages)
    holiday = 0.3 + 2.0 * np.exp(-np.abs(group[:, None] - group) / 1.5)
    term = holiday.copy()
    term[1:4, 1:4] += 2.0

    exposed = np.zeros_like(pop)
    exposed[np.argsort(size)[-5:], 4:10] = 3.0
    susceptible = pop - exposed
    infectious, recovered = np.zeros_like(pop), np.zeros_like(pop)
    incidence = np.zeros((days, towns))
    dt = 1.0 / steps_per_day
    for day in range(days):
        contacts = holiday if 60 <= day < 100 else term
        beta = 0.035 * (1 + 0.15 * np.cos(2 * np.pi * day / 365))
        for _ in range(steps_per_day):
            force = beta * (travel @ (infectious / pop)) @ contacts
            infected = susceptible * -np.expm1(-force * dt)
            onset, cured, waned = exposed * dt / 3.0, infectious * dt / 5.0, recovered * dt / 300.0
            susceptible += waned - infected
            exposed += infected - onset
            infectious += onset - cured
            recovered += cured - waned
            incidence[day] += onset.sum(axis=1)
    return {"incidence": incidence, "immune_by_age": recovered.sum(axis=0) / pop.sum(axis=0)}
