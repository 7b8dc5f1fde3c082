"""Soap film spanning two wavy rings, found by damped descent on the area of a triangle mesh."""

import numpy as np


def tube(rings, around):
    i, j = np.meshgrid(np.arange(rings - 1), np.arange(around), indexing="ij")
    a, b = (i * around + j).ravel(), (i * around + (j + 1) % around).ravel()
    return np.concatenate([np.c_[a, b, b + around], np.c_[a, b + around, a + around]])


def area_and_gradient(vertices, faces):
    p = vertices[faces]
    normal = np.cross(p[:, 1] - p[:, 0], p[:, 2] - p[:, 0])
    twice_area = np.sqrt((normal**2).sum(axis=1))
    normal /= twice_area[:, None]
    opposite = np.roll(p, 1, axis=1) - np.roll(p, -1, axis=1)
    gradient = np.zeros_like(vertices)
    np.add.at(gradient, faces, 0.5 * np.cross(normal[:, None, :], opposite))
    return 0.5 * twice_area.sum(), gradient


def model(rings=80, around=480, steps=110, rate=0.12, momentum=0.7, seed=11):
    rng = np.random.default_rng(seed)
    z = np.repeat(np.linspace(-0.5, 0.5, rings), around)
    theta = np.tile(2 * np.pi * np.arange(around) / around, rings)
    radius = 1 + sum(rng.normal(0, 0.02) * np.cos(m * theta + rng.uniform(0, 6) * z) for m in range(2, 7))
    vertices = np.column_stack([radius * np.cos(theta), radius * np.sin(theta), z])
    faces = tube(rings, around)
    on_wire = np.zeros(len(vertices), dtype=bool)
    on_wire[:around] = on_wire[-around:] = True
    velocity = np.zeros_like(vertices)
    area = np.zeros(steps)
    for step in range(steps):
        area[step], gradient = area_and_gradient(vertices, faces)
        gradient[on_wire] = 0.0
        velocity = momentum * velocity - rate * gradient
        vertices += velocity
    waist = np.hypot(vertices[:, 0], vertices[:, 1]).reshape(rings, around).mean(axis=1)
    return {"vertices": vertices, "area": area, "mean_radius": waist}
