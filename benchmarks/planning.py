"""The timed process for the planner: plans for a described cluster, and runs nothing."""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
from timing import resident_bytes

from distexec.cost.clusters import resized
from distexec.cost.profile_file import read_profile
from distexec.planning.forecast import forecast
from distexec.planning.settings import Settings
from distexec.rewrite.passes import select


def stencil(steps, n=32_768):
    t = np.linspace(0, 1, n)
    u = np.sin(t[:, None] * t)
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
        u = u / np.abs(u).max()
    return u.sum()


def power_iteration(steps, n=32_768):
    x = np.linspace(0, 1, n)
    a = np.cos(x[:, None] * x)
    for _ in range(steps):
        x = a @ x
        x = x / np.sqrt(x @ x)
    return x


def all_pairs(steps, n=200_000):
    x = np.linspace(0, 1, n)
    for _ in range(steps):
        x = x + np.exp(-((x[:, None] - x) ** 2)).mean(axis=1)
    return x


def products(steps, n=32_768):
    t = np.linspace(0, 1, n)
    a = b = np.sin(t[:, None] * t)
    for _ in range(steps):
        b = np.tanh(a @ b)
    return b.sum()


def spectral(steps, n=32_768):
    t = np.linspace(0, 1, n)
    u = np.sin(t[:, None] * t)
    for _ in range(steps):
        u = np.tanh(np.fft.irfft2(np.fft.rfft2(u) * 0.5))
    return u.sum()


def main(letter: Path) -> None:
    name, steps, profile, ranks, uncut = pickle.loads(letter.read_bytes())
    if uncut:  # or a long loop would need only the plan of one stretch of it
        sys.modules["distexec.trace.tracer"].WATCHED_FROM = sys.maxsize
    cluster = resized(read_profile(profile), ranks)
    start = time.perf_counter()
    made = forecast(globals()[name], {"steps": steps}, cluster, Settings(select("fast_run")))
    seconds, tasks = time.perf_counter() - start, sum(len(plan.placement.start) for plan in set(made.plans))
    letter.write_bytes(pickle.dumps((tasks, seconds, resident_bytes("VmHWM"), made.seconds)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
