"""Tasks that compiled code shares among threads give the same bits as when the interpreter shares them."""

import numpy as np
import pytest
from threaded import ranks

from distexec import jit
from distexec.kernels import team
from distexec.planning.tiers import Tier
from distexec.runtime.launches import Launches


def stencil(u):
    u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] - 2 * u[1:-1, 1:-1])
    u[0], u[:, -1] = u[1], 0.5


def streaming(u):
    f = (u * 2).reshape(601, 67, 6)
    for k in range(6):
        f[..., k] = np.roll(f[..., k], (k % 3 - 1, k // 3), (0, 1))
    return f


def interleaved(u):
    f = np.empty((*u.shape, 5))
    for k in range(5):
        f[..., k] = u * k + u[::-1]
    return f


def overlapping(u):
    u[1:] = u[:-1]
    u[:, :-1] = u[:, 1:] * 2


def copies(u):
    narrow = [(u * 9).astype(kind) for kind in ("i1", "i2", "f4", "c16")]
    return [np.concatenate([x[::-2, :3], x.T[:301].T[:301]], axis=1) for x in narrow]


def sums(u):
    return (u * u).sum(), (u + 1).sum(0), (u * 3).max(1), (u.reshape(-1, 3) ** 2).sum(1)


@pytest.mark.parametrize("function", [stencil, streaming, interleaved, overlapping, copies, sums])
def test_on_three_threads(function, monkeypatch):
    def outcome(run):
        results = run(u := np.random.default_rng(0).random((601, 402)))
        return [u, *(results if isinstance(results, list | tuple) else [] if results is None else [results])]

    play, teams = team.play, []
    monkeypatch.setattr(team, "play", lambda *arguments: teams.append(used := play(*arguments)) or used)
    with ranks(1, lowest_tier=Tier.LOCAL) as session:
        session.cluster.local.threads_alone = 3
        launched = outcome(step := jit(function, reproducible=True))
        assert teams and (max(teams) > 1 or function is overlapping)
        monkeypatch.setattr(Launches, "run", lambda *_: 0)
        interpreted = outcome(step)
    for ours, theirs, numpys in zip(launched, interpreted, outcome(function), strict=True):
        assert ours.tobytes() == theirs.tobytes()
        np.testing.assert_allclose(ours, numpys, rtol=1e-12, strict=True)
