"""The examples written directly for two MPI ranks, with loops in C: the practical limit.

Inputs start on rank 0 and results end there, at every call. Rank 1 has inputs too, but only as receive buffers.
Results are listed in the order of their sorted names.
"""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np
import scipy.linalg
from mpi4py import MPI
from numpy import ndarray as Array
from threadpoolctl import threadpool_limits

FLAGS = "-O3 -march=native -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=off -fwrapv -shared -fPIC"


def build() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(__file__).with_suffix(".c"), f"{folder}/loops.so"
        subprocess.run(["cc", *FLAGS.split(), source, "-o", target, "-lmvec", "-lm"], check=True, timeout=60)
        return ctypes.CDLL(target)


world, library = MPI.COMM_WORLD, build()
me, other = world.rank, 1 - world.rank


def prepare(module: ModuleType) -> Callable[..., list[Array]]:
    threadpool_limits(1)
    return globals()[module.__name__]


def c(name: str, *args: int | Array) -> None:
    getattr(library, name)(*(ctypes.c_long(a) if isinstance(a, int) else ctypes.c_void_p(a.ctypes.data) for a in args))


def half(x: Array, rank: int = me) -> Array:
    return x[len(x) // 2 :] if rank else x[: len(x) // 2]


def move(source: int, *arrays: Array) -> None:
    for x in arrays:
        (world.Send if me == source else world.Recv)(x, other)


def scatter(*arrays: Array) -> list[Array]:
    move(0, *(half(x, 1) for x in arrays))
    return [half(x) for x in arrays]


def gather(*arrays: Array) -> list[Array]:
    move(1, *(half(x, 1) for x in arrays))
    return list(arrays)


def share(x: Array) -> None:
    world.Sendrecv(half(x), other, recvbuf=half(x, other), source=other)


def kalman(mu: Array, Sigma: Array, H: Array, R: Array, data: Array) -> list[Array]:
    move(0, mu, Sigma, H, R, data)
    A, Bt, new = (np.empty_like(Sigma) for _ in range(3))
    np.matmul(half(Sigma), H.T, out=half(A))
    share(A)
    half(Bt)[:] = half(R.T) + half(A.T) @ H.T
    share(Bt)
    lu = scipy.linalg.lu_factor(Bt.T, check_finite=False)
    half(new)[:] = half(Sigma.T) - (A @ scipy.linalg.lu_solve(lu, H @ half(Sigma.T).T, check_finite=False)).T
    return [gather(new)[0].T, mu + A @ scipy.linalg.lu_solve(lu, data - H @ mu, check_finite=False)]


def attention(x: Array, wq: Array, wk: Array, wv: Array, wo: Array) -> list[Array]:
    move(0, x)
    mixed = np.empty((len(x), len(wo) // 2), "f4")
    *weights, wo = scatter(wq, wk, wv, wo)
    for h, head in enumerate(zip(*weights)):
        q, k, v = (x @ w for w in head)
        for i in range(0, len(x), 256):
            scores = q[i : i + 256] @ k.T
            c("softmax", *scores.shape, scores)
            mixed[i : i + 256, 64 * h : 64 * h + 64] = scores @ v
    out = mixed @ wo
    world.Allreduce(MPI.IN_PLACE, out)
    return [out]


def encoder(x: Array, attention: Array, widen: Array, narrow: Array) -> list[Array]:
    move(0, attention, widen, narrow)
    out = x.copy()
    x = scatter(out)[0].reshape(-1, 768)
    for w, wide, thin in zip(attention, widen, narrow):
        q, k, v = ((x @ w[i]).reshape(-1, 128, 12, 64).transpose(0, 2, 1, 3) for i in range(3))
        scores = q @ k.swapaxes(-1, -2)
        c("softmax", scores.size // 128, 128, scores)
        c("add_and_norm", *x.shape, x, (scores @ v).transpose(0, 2, 1, 3).reshape(x.shape) @ w[3])
        hidden = x @ wide
        c("gelu", hidden.size, hidden)
        c("add_and_norm", *x.shape, x, hidden @ thin)
    return gather(out)


def black_scholes(spot: Array, strike: Array, years: Array) -> list[Array]:
    call, put = np.empty_like(spot), np.empty_like(spot)
    c("prices", len(spot) // 2, *scatter(spot, strike, years), half(call), half(put))
    return gather(call, put)


def heat(u: Array) -> list[Array]:
    middle = len(u) // 2
    move(0, u[middle - 1 :])
    rows = slice(middle - 1, None) if me else slice(middle + 1)
    out = np.empty_like(u)
    out[rows] = u[rows]
    old, new = out[rows], u[rows].copy()
    for _ in range(40):
        c("diffuse", *old.shape, old, new)
        world.Sendrecv(new[1 if me else -2], other, recvbuf=new[0 if me else -1], source=other)
        old, new = new, old
    return gather(out)


def kmeans(points: Array, centres: Array) -> list[Array]:
    move(0, centres)
    labels, (points,) = np.empty(len(points), int), scatter(points)
    for _ in range(4):
        c("nearest", len(points), points, centres, half(labels))
        members = (half(labels)[:, None] == np.arange(16)).astype(float)
        centres = world.allreduce(members.T @ points) / np.maximum(world.allreduce(members.sum(0)), 1)[:, None]
    return [centres, *gather(labels)]


def logistic(X: Array, y: Array) -> list[Array]:
    n, w = len(y), np.zeros(X.shape[1])
    X, y = scatter(X, y)
    for _ in range(40):
        blocks = ((X[i : i + 2048], y[i : i + 2048]) for i in range(0, len(y), 2048))
        w -= 0.5 * world.allreduce(sum(b.T @ (1 / (1 + np.exp(-(b @ w))) - t) for b, t in blocks)) / n
    return [w]


def nbody(position: Array, velocity: Array, mass: Array) -> list[Array]:
    move(0, position, velocity, mass)
    n, a = len(mass), np.empty_like(position)
    for _ in range(3):
        c("pull", me * n // 2, (me + 1) * n // 2, n, position, mass, a)
        share(a)
        velocity = velocity + 0.01 * a
        position = position + 0.01 * velocity
    return [position, velocity]
