"""Consecutive tasks that go through the cache together give what they give one after another."""

import numpy as np
import pytest
from threaded import ranks

from distexec import jit
from distexec.planning.tiers import Tier
from distexec.runtime import convoys, executor
from distexec.runtime.wavefront import Footprint, Touch, Wavefront

SIZE = 2400


def random_footprint(rng):
    """Mostly near the rows that it writes, but also far off, at another pace, or the same for every row."""
    rows, step = [(300, 8), (296, 8), (150, 16), (1, 8), (2, 8), (2300, 1)][rng.integers(6)]
    written = int(rng.integers(3))

    def touch(memory, writes):
        if not writes and rng.random() < 0.05:
            return Touch(memory, writes, low := int(rng.integers(SIZE - 50)), low + 50, 0)
        room = SIZE - rows * step
        low = int(rng.choice([0, room, rng.integers(room + 1)]))
        return Touch(memory, writes, low, low + step + (0 if writes else min(room - low, 16)), step)

    reads = [touch(memory, False) for memory in range(4) if memory != written and rng.random() < 0.6]
    return Footprint(rows, [touch(written, True), *reads])


def play(footprints, slices):
    memories = np.arange(4 * SIZE, dtype=np.uint64).reshape(4, SIZE)
    for call, start, count in slices:
        for row in range(start, start + count):
            written, *read = (
                memories[x.memory, x.low + row * x.step : x.high + row * x.step] for x in footprints[call][1]
            )
            written[:] = written * np.uint64(31) + np.uint64(hash((call, *(x.tobytes() for x in read))) % 2**63)
    return memories


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 15)) for seed in range(40)])
def test_any_order_of_the_parts_is_as_good_as_call_after_call(seed):
    rng, footprints = np.random.default_rng(seed), []
    front = Wavefront(int(rng.integers(1, 6)), int(rng.integers(1, 9)), dict.fromkeys(range(4), SIZE))
    for _ in range(9):
        if extended := front.extended([footprint := random_footprint(rng)]):
            front, footprints = extended, [*footprints, footprint]
    expected = play(footprints, [(call, 0, rows) for call, (rows, _) in enumerate(footprints)])
    for order in (1, -1):
        parts = [
            part for slices, counts in front.phases() for part in np.split(slices, np.cumsum(counts)[:-1])[::order]
        ]
        assert np.array_equal(play(footprints, np.vstack(parts).tolist()), expected)


def diffusion(u):
    for _ in range(5):
        u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, 2:] - 3 * u[1:-1, 1:-1])
        u[0], u[:, -1] = u[1], u[:, -2]


def periodic(u):
    v = u * 0.5
    for _ in range(3):
        v = v + 0.1 * (np.roll(u, 1, 0) + np.roll(u, -2, 0) + np.roll(u, 1, 1) - 3 * u)
        u = u + np.roll(v, -1, 0)
    return u, v


def staggered(u):
    h, energies = u[1:] * 0.5, []
    for _ in range(3):
        h += 0.5 * np.diff(u, axis=0)
        u[1:-1] += 0.5 * np.diff(h, axis=0)
        energies.append((u * u).max(0))
    return h, *energies


def line(u):
    x = u.ravel() * 2
    for _ in range(4):
        x[1:-1] = 0.5 * (x[2:] + x[:-2])
    return x, (x * x).sum()


def far_reaching(u):
    for _ in range(2):
        u[1:] = u[1:] + u[:-1]
        u[:-1] = u[:-1] + u[1:]
        u = u[::-1] + np.roll(u, 300, 0)
        u[1:-1] = u[2:] + u[:-2]
        u = u - u.mean(0)
    return u * u


def coarsening(u):
    for _ in range(2):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        coarse = u[:-1:2] + u[1::2]
        coarse[1:-1] = coarse[2:] + coarse[:-2]
        u[1::2] += coarse
    return coarse


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("function", [diffusion, periodic, staggered, line, far_reaching, coarsening])
def test_programs(function, threads, monkeypatch):
    def outcome(run):
        results = run(u := np.random.default_rng(0).random((901, 402)))
        return [u, *(results if isinstance(results, tuple) else [] if results is None else [results])]

    run_convoy, lengths = executor._run_convoy, []
    monkeypatch.setattr(
        executor, "_run_convoy", lambda convoy, *more: lengths.append(len(convoy.tasks)) or run_convoy(convoy, *more)
    )
    monkeypatch.setattr(convoys, "BLOCK_BYTES", 10_000)
    with ranks(1, lowest_tier=Tier.LOCAL) as session:
        session.cluster.local.threads_alone = threads
        first, second = outcome(step := jit(function, reproducible=True)), outcome(step)
    assert max(lengths) > 1
    for ours, again, numpys in zip(first, second, outcome(function), strict=True):
        assert ours.tobytes() == again.tobytes()
        np.testing.assert_allclose(ours, numpys, rtol=1e-9, atol=1e-12, strict=True)


def growing(price, total, alive, shock):
    price *= np.exp(0.1 * shock)
    total += price
    alive &= price > 0.3


def exchanging(a, b, alive, shock):
    """Each old array is still needed after the other's new one is made."""
    total = (a * b).sum(1)
    a[...], b[...] = b * 2 + shock, a - b + total[:, None]
    alive ^= a > b


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("function", [growing, exchanging])
def test_a_chain_writes_over_its_operands(function, size):
    def outcome(run):
        a, b, c, shock = np.random.default_rng(0).random((4, 3001, 100))
        run(*(arrays := [a.copy(), b.copy(), c > 0.5, shock.copy()]))
        return arrays

    with ranks(size, lowest_tier=Tier.LOCAL):
        got = outcome(step := jit(function, reproducible=True, spread=size > 1))
    for ours, numpys in zip(got, outcome(function), strict=True):
        np.testing.assert_allclose(ours, numpys, rtol=1e-13)
    if function is growing and size == 1:
        assert step.stats["ranks"][0]["peak_bytes"] < got[0].nbytes
