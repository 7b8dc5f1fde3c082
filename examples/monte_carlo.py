"""Neutrons through a shield, by Monte Carlo. Each rank makes its own draws, and the counts are NumPy's."""

import numpy as np


def model(neutrons=4_000_000, collisions=40, thickness=5.0, absorption=0.2, seed=0):
    """Lengths are in mean free paths, and scattering is isotropic."""
    rng = np.random.default_rng(seed)
    depth, cosine, is_flying = np.zeros(neutrons), np.ones(neutrons), np.ones(neutrons, bool)
    for _ in range(collisions):
        depth += is_flying * cosine * rng.standard_exponential(neutrons)
        is_flying &= (depth > 0) & (depth < thickness) & (rng.random(neutrons) >= absorption)
        cosine = rng.uniform(-1, 1, neutrons)
    is_inside = (depth > 0) & (depth < thickness)
    return {
        "reflected": np.sum(depth <= 0),
        "transmitted": np.sum(depth >= thickness),
        "mean_depth": depth[is_inside].mean(),
    }
