"""Ground-station coverage and navigation geometry of a satellite constellation over one day."""

import numpy as np

MU, RE, SPIN = 398600.4418, 6378.137, 7.2921159e-5


def model(planes=8, per_plane=9, epochs=1440, stations=340, seed=2):
    np.random.seed(seed)
    n = planes * per_plane
    a, e = np.random.normal(26560, 30, n), np.random.uniform(0.001, 0.03, n)
    node = np.repeat(np.linspace(0, 2 * np.pi, planes, endpoint=False), per_plane)
    inc = np.deg2rad(55 + np.random.randn(n))
    t = np.linspace(0, 86400, epochs)[:, None]
    M = np.mod(
        np.tile(np.arange(per_plane), planes) * 2 * np.pi / per_plane + node / 3 + np.sqrt(MU / a**3) * t, 2 * np.pi
    )
    E = M.copy()
    for _ in range(5):
        E -= (E - e * np.sin(E) - M) / (1 - e * np.cos(E))
    nu = 2 * np.arctan2(np.sqrt(1 + e) * np.sin(E / 2), np.sqrt(1 - e) * np.cos(E / 2))
    lon = node - SPIN * t
    P = np.stack([np.cos(lon), np.sin(lon), np.zeros_like(lon)], axis=-1)
    W = np.dstack([np.sin(inc) * np.sin(lon), -np.sin(inc) * np.cos(lon), np.broadcast_to(np.cos(inc), lon.shape)])
    pos = (a * (1 - e * np.cos(E)))[..., None] * (np.cos(nu)[..., None] * P + np.sin(nu)[..., None] * np.cross(W, P))
    sites = np.random.randn(stations, 3)
    sites /= np.linalg.norm(sites, axis=1, keepdims=True)
    gdop, rises, sky = np.empty((stations, epochs)), np.empty(stations, int), np.zeros(16, int)
    for k, up in enumerate(sites):
        los = pos - RE * up
        los /= np.linalg.norm(los, axis=2, keepdims=True)
        elev = np.degrees(np.arcsin(np.clip(los @ up, -1, 1)))
        seen = elev > 10
        G = np.concatenate([-los, np.ones((epochs, n, 1))], axis=2) * seen[..., None]
        gdop[k] = np.sqrt(np.trace(np.linalg.inv(G.swapaxes(1, 2) @ G), axis1=1, axis2=2))
        rises[k] = np.count_nonzero(seen[1:] & ~seen[:-1])
        sky += np.histogram(elev[seen], bins=16, range=(10, 90))[0]
    return {"median_gdop": np.median(gdop, axis=1), "worst_gdop": gdop.max(axis=0), "rises": rises, "sky": sky}
