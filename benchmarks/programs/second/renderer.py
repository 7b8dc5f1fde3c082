"""Mirrored spheres under one light, by tracing all the rays of the picture together."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Sphere:
    centre: np.ndarray
    radius: float
    colour: np.ndarray

    def distance(self, origins, directions):
        offset = origins - self.centre
        b = np.einsum("ij,ij->i", offset, directions)
        discriminant = b * b - np.sum(offset * offset, axis=-1) + self.radius**2
        nearer = -b - np.sqrt(np.abs(discriminant))
        return np.where((discriminant > 0) & (nearer > 1e-6), nearer, 1e9)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def model(width=1100, height=800, bounces=3):
    rng = np.random.default_rng(4)
    scene = [Sphere(rng.uniform(-2, 2, 3) + [0, 0, 6], rng.uniform(0.4, 0.9), rng.random(3)) for _ in range(9)]
    centres, colours = np.array([s.centre for s in scene]), np.array([s.colour for s in scene])
    u, v = np.meshgrid(np.linspace(-0.55, 0.55, width), np.linspace(0.4, -0.4, height))
    directions = unit(np.stack([u, v, np.ones_like(u)], axis=-1).reshape(-1, 3))
    origins, picture, strength = np.zeros_like(directions), np.zeros_like(directions), np.ones(len(directions))
    for _ in range(bounces):
        distances = np.stack([sphere.distance(origins, directions) for sphere in scene])
        nearest, distance = distances.argmin(axis=0), distances.min(axis=0)
        strength = strength * (distance < 1e9)
        origins = origins + directions * np.minimum(distance, 100)[:, None]
        normals, towards = unit(origins - centres[nearest]), unit(np.array([5.0, 6, 0]) - origins)
        lit = np.all([sphere.distance(origins, towards) == 1e9 for sphere in scene], axis=0)
        brightness = 0.1 + lit * np.clip((normals * towards).sum(axis=1), 0, 1)
        picture += (strength * brightness)[:, None] * colours[nearest]
        directions = directions - 2 * (directions * normals).sum(axis=1, keepdims=True) * normals
        strength *= 0.4
    return {"picture": picture.reshape(height, width, 3) ** (1 / 2.2)}
