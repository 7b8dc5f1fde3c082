"""Airborne lidar forest inventory: terrain model, canopy heights, tree tops and plot statistics."""

import numpy as np
from scipy import ndimage


def model(points=6200000, size=750, cell=10, seed=13):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, size, (2, points))
    stand = 22 + 150 * ndimage.gaussian_filter(rng.standard_normal((size, size)), 8)
    col, row = np.floor(x).astype(np.intp), np.floor(y).astype(np.intp)
    flags = rng.integers(0, 256, points, dtype=np.uint8)
    is_ground = (flags & 0b11) == 0
    z = 300 + 0.05 * x + 6 * np.sin(y / 70) + rng.normal(0, 0.05, points)
    z[~is_ground] += (stand[row, col].clip(2) * rng.beta(4, 2, points))[~is_ground]

    m = size // cell
    plot = np.ravel_multi_index((row // cell, col // cell), (m, m))
    dtm = np.bincount(plot[is_ground], z[is_ground]) / np.bincount(plot[is_ground])
    dtm = dtm.reshape(m, m)
    height = z - ndimage.map_coordinates(dtm, [y / cell - 0.5, x / cell - 0.5], order=1, mode="nearest")
    chm = np.full((size, size), np.nan)
    upper = height > 2
    np.fmax.at(chm, (row[upper], col[upper]), height[upper])
    filled = np.nan_to_num(chm)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(filled, 2, mode="edge"), (5, 5))
    tops = (filled == windows.max(axis=(2, 3))) & (filled > 8)

    ranked = height[np.argsort(plot * 200.0 + height)]
    count = np.bincount(plot)
    p95 = ranked[count.cumsum() - count + (count - 1) * 95 // 100]
    stratum = np.digitize(height, [2, 5, 10, 20, 30])
    share = np.bincount(plot * 6 + stratum, minlength=m * m * 6).reshape(-1, 6) / count[:, None]
    diversity = -(share * np.log(share, out=np.zeros_like(share), where=share > 0)).sum(axis=1)
    return {
        "slope": np.degrees(np.arctan(np.hypot(*np.gradient(dtm, cell)))),
        "p95": p95.reshape(m, m),
        "mean_canopy": np.nanmean(chm.reshape(m, cell, m, cell), axis=(1, 3)),
        "diversity": diversity,
        "tallest": np.sort(filled[tops])[-200:],
        "stems": tops.reshape(m, cell, m, cell).sum((1, 3)),
    }
