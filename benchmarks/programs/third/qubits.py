"""State-vector simulation of a QAOA circuit for weighted MaxCut, with entanglement after each layer."""

import numpy as np


class Register:
    def __init__(self, n):
        self.n = n
        self.psi = np.full(1 << n, 2 ** (-n / 2), dtype=np.complex128)

    def apply(self, gate, qubit):
        tensor = np.tensordot(gate, self.psi.reshape(-1, 2, 1 << qubit), axes=(1, 1))
        self.psi = tensor.transpose(1, 0, 2).ravel()

    def entropy(self, k):
        block = self.psi.reshape(1 << k, -1)
        p = np.linalg.eigvalsh(block @ block.conj().T)
        p = p[p > 1e-15]
        return -np.dot(p, np.log2(p))


def model(n=19, layers=24, seed=12):
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.integers(1, 4, (n, n)) * (rng.random((n, n)) < 0.3), k=1)
    basis = np.arange(1 << n, dtype=np.uint32)
    cut = np.zeros(basis.size, dtype=np.int64)
    for i, j in np.argwhere(weights).tolist():
        cut += weights[i, j] * (((basis >> i) ^ (basis >> j)) & 1)
    reg, history = Register(n), []
    for s in (np.arange(layers) + 0.5) / layers:
        reg.psi *= np.exp(-0.35j * s * cut)
        beta = 0.5 * (1 - s)
        mixer = np.cos(beta) * np.identity(2) - 1j * np.sin(beta) * np.fliplr(np.eye(2))
        pair = np.kron(mixer, mixer).reshape(2, 2, 2, 2)
        reg.psi = np.einsum("abcd,cdk->abk", pair, reg.psi.reshape(2, 2, -1)).ravel()
        for qubit in range(n - 2):
            reg.apply(mixer, qubit)
        history.append((np.vdot(reg.psi, cut * reg.psi).real, reg.entropy(6)))
    prob = np.abs(reg.psi) ** 2
    spins = 1 - 2 * ((basis[:, None] >> np.arange(n, dtype=np.uint32)) & 1).astype(np.int8)
    expected, entropy = np.transpose(history)
    return {
        "expected_cut": expected,
        "entropy": entropy,
        "cut_distribution": np.bincount(cut, weights=prob),
        "zz": (spins.T * prob) @ spins,
    }
