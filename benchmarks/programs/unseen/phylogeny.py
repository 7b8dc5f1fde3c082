"""Likelihood of a DNA alignment on a tree under HKY with gamma rate classes, profiled over the tree's scale."""

import numpy as np
from scipy.linalg import expm
from scipy.special import logsumexp
from scipy.stats import gamma


def model(taxa=48, sites=30000, scales=12, kappa=3.0, seed=3):
    rng = np.random.default_rng(seed)
    freq = np.array([0.3, 0.2, 0.2, 0.3])
    Q = np.tile(freq, (4, 1))
    Q[[0, 2, 1, 3], [2, 0, 3, 1]] *= kappa
    Q -= np.diag(Q.sum(axis=1))
    rates = gamma.ppf((np.arange(4) + 0.5) / 4, 0.8, scale=1.25)
    nodes = 2 * taxa - 1  # heap order: the children of node i are 2i + 1 and 2i + 2
    length = rng.exponential(0.08, nodes) + 0.005

    seqs = np.empty((nodes, sites), dtype=np.int8)
    seqs[0] = rng.choice(4, sites, p=freq)
    for node in range(1, nodes):
        cdf = expm(Q * length[node]).cumsum(axis=1)[:, :3]
        seqs[node] = (rng.random((sites, 1)) > cdf[seqs[(node - 1) // 2]]).sum(axis=1)

    def prune(node, scale):
        if node >= taxa - 1:
            return np.broadcast_to(np.eye(4)[seqs[node]], (4, sites, 4)), 0.0
        partial, log_norm = np.ones((4, sites, 4)), np.zeros(sites)
        for child in (2 * node + 1, 2 * node + 2):
            below, child_norm = prune(child, scale)
            P = np.stack([expm(Q * length[child] * scale * r) for r in rates])
            partial *= below @ P.transpose(0, 2, 1)
            log_norm += child_norm
        norm = np.einsum("rsb->s", partial)
        return partial / norm[:, None], log_norm + np.log(norm)

    site_loglik = np.empty((scales, sites))
    for i, scale in enumerate(np.geomspace(0.5, 2.0, scales)):
        root, log_norm = prune(0, scale)
        site_loglik[i] = logsumexp(np.log(root @ freq), axis=0) - np.log(4) + log_norm
    return {"profile": site_loglik.sum(axis=1), "site_loglik": site_loglik}
