"""Damped least-squares inverse kinematics and manipulability of a six-axis arm for many targets."""

import numpy as np

DH = [(0.163, 0, np.pi / 2), (0, -0.425, 0), (0, -0.392, 0), (0.133, 0, np.pi / 2), (0.1, 0, -np.pi / 2), (0.1, 0, 0)]


def forward(q):
    frames = [np.tile(np.eye(4), (len(q), 1, 1))]
    for angle, (d, a, alpha) in zip(q.T, DH):
        c, s, ca, sa = np.cos(angle), np.sin(angle), np.cos(alpha), np.sin(alpha)
        T = np.zeros((len(q), 4, 4))
        T[:, 0] = np.stack([c, -s * ca, s * sa, a * c], axis=1)
        T[:, 1] = np.stack([s, c * ca, -c * sa, a * s], axis=1)
        T[:, 2:] = [[0, sa, ca, d], [0, 0, 0, 1]]
        frames.append(np.matmul(frames[-1], T))
    return np.stack(frames, axis=1)


def model(targets=50000, iterations=20, damping=0.05, seed=14):
    rng = np.random.default_rng(seed)
    home = np.array([0.3, -1.1, 1.5, -1.9, -1.5, 0.2])
    goal = forward(home + rng.uniform(-0.5, 0.5, (targets, 6)))[:, -1]
    q = np.repeat(home[None], targets, axis=0)
    for _ in range(iterations):
        frames = forward(q)
        tool, axes, origins = frames[:, -1], frames[:, :-1, :3, 2], frames[:, :-1, :3, 3]
        turn = 0.5 * np.cross(tool[:, :3, :3], goal[:, :3, :3], axis=1).sum(axis=2)
        error = np.hstack([goal[:, :3, 3] - tool[:, :3, 3], turn])
        Jt = np.concatenate([np.cross(axes, tool[:, None, :3, 3] - origins), axes], axis=2)
        A = Jt.transpose(0, 2, 1) @ Jt
        A[:, np.arange(6), np.arange(6)] += damping**2
        q += np.clip((Jt @ np.linalg.solve(A, error[..., None])).squeeze(-1), -0.2, 0.2)
    sv = np.linalg.svd(Jt, compute_uv=False)
    torque = np.einsum("njk,k->nj", Jt, [0, 0, -49.0, 0, 0, 0])
    return {
        "joints": q,
        "manipulability": sv.prod(axis=1),
        "condition": sv[:, 0] / sv[:, -1],
        "peak_torque": np.abs(torque[:, 1:5]).max(axis=0),
    }
