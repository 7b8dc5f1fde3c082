"""QR, SVD and least squares of a tall matrix, from products alone, so that its rows stay where they are.

The method is CholeskyQR2: the Cholesky factor of `A.T @ A` is R, and a second round repairs Q's orthogonality. That is
as accurate as Householder's method only if the columns are far from dependent, so LAPACK gets any other matrix whole.
"""

import itertools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from distexec.functions import large
from distexec.functions.basics import TILED, cast, copy
from distexec.graph import Array
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer

_ROWS_A_COLUMN, _MOST_COLUMNS, _MOST_POWERS = 16, 1024, 8
_WORST_CONDITION, _CONDITION_FOR_ONE_ROUND = 1e5, 4
"""Of the matrix with its columns scaled to one length."""
_SMALLEST_GAP = 1e-7
"""Between singular values, as a share of the largest. Closer ones leave their vectors to rounding."""
_DOUBLE, _REASON = np.finfo(np.float64), "a tall matrix is factorised"


class _Factors(NamedTuple):
    """The matrix is `basis @ rotation @ r`, and the first two make an orthonormal Q."""

    basis: Any
    rotation: Array
    r: Array
    top: Array
    """Q's first rows, as many as it has columns."""
    condition: float


def _factors(t: Tracer, a: LazyArray) -> _Factors | None:
    if a.ndim != 2 or a.dtype.char not in "fd":
        return None
    if (columns := a.shape[1]) > min(len(a) // _ROWS_A_COLUMN, _MOST_COLUMNS):
        return None
    basis: Any = cast(t, a, _DOUBLE.dtype)  # as NumPy does
    gram, top = large.awaited(t, _REASON, basis.T @ basis, basis[:columns].copy())
    if not ((gram.diagonal() > _DOUBLE.tiny**0.5) & (gram.diagonal() < _DOUBLE.max**0.5)).all():
        return None
    squares = np.linalg.eigvalsh(gram / np.sqrt(np.outer(gram.diagonal(), gram.diagonal())))
    if squares[0] * _WORST_CONDITION**2 < squares[-1]:
        return None
    condition, r = (squares[-1] / squares[0]) ** 0.5, np.linalg.cholesky(gram).T
    rotation = np.linalg.inv(r)
    if condition > _CONDITION_FOR_ONE_ROUND:
        basis, top = basis @ rotation, top @ rotation
        correction = np.linalg.cholesky(*large.awaited(t, _REASON, basis.T @ basis)).T
        rotation, r = np.linalg.inv(correction), correction @ r
    return _Factors(basis, rotation, r, top @ rotation, condition)


def _with_lapacks_signs(factors: _Factors) -> _Factors | None:
    """Householder reconstruction (Ballard and others): each reflection's sign is that of a pivot in Q's first rows.

    With a pivot near 0, rounding decides it. With one near 1, LAPACK may not reflect at all.
    """
    rest, signs, noise = factors.top.copy(), [], 1000 * _DOUBLE.eps * factors.condition
    while len(rest):
        if not noise < abs(pivot := rest[0, 0]) < 1 - noise:
            return None
        signs.append(-np.sign(pivot))
        rest = rest[1:, 1:] - np.outer(rest[1:, 0] / (pivot - signs[-1]), rest[0, 1:])
    return factors._replace(rotation=factors.rotation * signs, r=np.triu(factors.r * np.c_[signs]))


def factorise(t: Tracer, name: str, a: LazyArray, options: Mapping[str, Any]) -> list[LazyArray] | None:
    """The results of that function of `np.linalg`, in double precision, if they can be had in this way."""
    wants_values = name == "svdvals" or (name == "svd" and not options.get("compute_uv", True))
    is_thin_svd = name == "svd" and not options.get("full_matrices", True)
    mode = options.get("mode", "reduced") if name == "qr" else None
    if options.get("hermitian") or not (wants_values or is_thin_svd or mode in ("reduced", "r")):
        return None
    factors = _factors(t, a) if large.is_large(t, a.size) else None
    if (factors := factors if wants_values else factors and _with_lapacks_signs(factors)) is None:
        return None
    basis, rotation, r, _, _ = factors
    if wants_values or mode == "r":
        found = [np.linalg.svdvals(r) if wants_values else r]
    elif mode:
        found = [basis @ rotation, r]
    else:
        u, values, vh = np.linalg.svd(r)  # LAPACK too starts from R
        if (values[:-1] - values[1:] < _SMALLEST_GAP * values[0]).any():
            return None
        found = [basis @ (rotation @ u), values, vh]
    return [copy(t, t.lift(x), "C") for x in found]


@spells(np.linalg.lstsq, how=f"{TILED}, if large")
def _lstsq(t: Tracer, a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    a, b = t.lift(a), t.lift(b)
    if b.ndim not in (1, 2) or b.shape[:1] != a.shape[:1] or b.dtype.kind == "c" or b.dtype.char in "eg":
        raise Untraceable
    if not large.is_heavy(t, max(a.size, b.size)) or (factors := _factors(t, a)) is None:
        raise Untraceable
    sample = np.linalg.lstsq(np.ones((2, 1), a.dtype), np.ones(2, b.dtype), rcond)
    basis, rotation, r, _, _ = factors
    sides: Any = cast(t, b if b.ndim == 2 else b[:, None], _DOUBLE.dtype)
    (projected,), values = large.awaited(t, _REASON, basis.T @ sides), np.linalg.svdvals(r)
    cutoff = _DOUBLE.eps * len(a) if rcond is None else max(float(rcond), _DOUBLE.eps)
    if values[-1] <= 2 * cutoff * values[0] or not np.isfinite(projected).all():
        raise Untraceable
    coordinates = rotation.T @ projected
    residuals = ((sides - basis @ (rotation @ coordinates)) ** 2).sum(0)
    solution = np.linalg.solve(r, coordinates).reshape(len(r), *b.shape[1:])
    dtype = sample[0].dtype
    return solution.astype(dtype), cast(t, residuals, dtype), type(sample[2])(len(r)), values.astype(dtype)


@spells(np.polyfit, how=f"{TILED}, if large")
def _polyfit(t: Tracer, x: Any, y: Any, deg: Any, rcond: Any = None) -> Any:
    x, y, deg = t.lift(x), t.lift(y), operator.index(deg)
    is_usual = x.ndim == 1 and x.dtype.kind in "iuf" and 0 <= deg < _MOST_POWERS
    if not is_usual or not large.is_heavy(t, max(x.size * (deg + 1), y.size)):
        raise Untraceable
    rcond = len(x) * np.finfo(np.result_type(x.dtype, 0.0)).eps if rcond is None else rcond
    x = cast(t, x, np.promote_types(x.dtype, np.float64))
    powers: Any = np.stack([*itertools.accumulate([x] * deg, initial=np.ones_like(x), func=operator.mul)][::-1], 1)
    (scale,) = large.awaited(t, _REASON, np.sqrt((powers * powers).sum(0)))
    return (_lstsq(t, powers / scale, y, rcond)[0].T / scale).T
