"""Taubin smoothing of a noisy triangulated scan of an O-ring, then its curvature, area and volume."""

import numpy as np


def model(nu=480, nv=200, passes=66, seed=8):
    rng = np.random.default_rng(seed)
    u, v = np.meshgrid(np.arange(nu) * 2 * np.pi / nu, np.arange(nv) * 2 * np.pi / nv, indexing="ij")
    r = 1 + 0.08 * np.sin(5 * u) * np.cos(3 * v) + rng.normal(0, 0.003, u.shape)
    xyz = np.stack([(3 + r * np.cos(v)) * np.cos(u), (3 + r * np.cos(v)) * np.sin(u), r * np.sin(v)], -1)
    xyz = xyz.reshape(-1, 3)
    n = len(xyz)
    a = np.arange(n).reshape(nu, nv)
    b, c, d = np.roll(a, -1, 0), np.roll(a, (-1, -1), (0, 1)), np.roll(a, -1, 1)
    faces = np.concatenate([np.dstack([a, b, c]), np.dstack([a, c, d])]).reshape(-1, 3)
    edges = np.unique(np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1), axis=0)
    valence = np.bincount(edges.ravel())[:, None]
    for factor in [0.5, -0.53] * (passes // 2):
        delta = xyz[edges[:, 1]] - xyz[edges[:, 0]]
        pull = np.zeros_like(xyz)
        np.add.at(pull, edges[:, 0], delta)
        np.subtract.at(pull, edges[:, 1], delta)
        xyz += factor * pull / valence

    tri = xyz[faces]
    ahead, behind = np.roll(tri, -1, axis=1) - tri, np.roll(tri, 1, axis=1) - tri
    normal = np.cross(ahead[:, 0], behind[:, 0])
    twice_area = np.linalg.norm(normal, axis=1)
    angle = np.arctan2(twice_area[:, None], np.einsum("fkx,fkx->fk", ahead, behind))
    patch = np.bincount(faces.ravel(), np.repeat(twice_area / 6, 3))
    gauss = (2 * np.pi - np.bincount(faces.ravel(), angle.ravel())) / patch
    return {
        "vertices": xyz,
        "area_volume": np.array([patch.sum(), np.linalg.det(tri).sum() / 6]),
        "curvature_area": np.histogram(gauss, np.linspace(-1.5, 1.5, 31), weights=patch)[0],
        "moments": np.linalg.eigvalsh(np.cov(xyz.T, aweights=patch)),
    }
