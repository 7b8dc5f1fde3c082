"""Cell-transmission model of a motorway rush hour with a lane drop, over many demand scenarios."""

import numpy as np


class Road:
    def __init__(self, scenarios, cells, rng):
        self.lanes = np.full(cells, 3.0)
        self.lanes[int(0.7 * cells) : int(0.75 * cells)] = 2.0
        self.capacity = rng.normal(2000, 80, (scenarios, 1)) * self.lanes
        self.density = np.tile(8.0 * self.lanes, (scenarios, 1))
        self.flow = np.zeros((scenarios, cells + 1))
        self.queue = np.zeros(scenarios)

    def advance(self, demand, dt, dx):
        send = np.minimum(110.0 * self.density, self.capacity)
        receive = np.clip(20.0 * (130.0 * self.lanes - self.density), 0, self.capacity)
        np.minimum(send[:, :-1], receive[:, 1:], out=self.flow[:, 1:-1])
        self.flow[:, 0] = np.minimum(demand + self.queue / dt, receive[:, 0])
        self.flow[:, -1] = send[:, -1]
        self.queue += dt * (demand - self.flow[:, 0])
        self.density -= dt / dx * np.diff(self.flow, axis=1)


def model(scenarios=350, cells=240, steps=3000, seed=5):
    rng = np.random.default_rng(seed)
    road, dt, dx = Road(scenarios, cells, rng), 3 / 3600, 0.1
    peak = rng.triangular(3800, 4800, 5800, scenarios)
    hours, fuel, frames = np.zeros(scenarios), np.zeros(cells), []
    for step in range(steps):
        road.advance(peak * np.interp(step / steps, [0, 0.2, 0.6, 1], [0.5, 1, 1, 0.4]), dt, dx)
        hours += dt * (dx * road.density.sum(axis=1) + road.queue)
        if step % 20 == 0:
            v = np.minimum(road.flow[:, 1:] / road.density, 110.0)
            litres = np.select([v < 20, v < 60], [0.2 - 0.005 * v, 0.12 - 0.001 * v], default=0.06)
            fuel += 20 * dt * dx * (litres * road.flow[:, 1:]).mean(axis=0)
            frames.append(v.mean(axis=0))
    return {"vehicle_hours": hours, "fuel": fuel, "speed_map": np.vstack(frames), "density": road.density}
