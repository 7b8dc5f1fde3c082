"""`np.linalg`."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distexec.functions import tall
from distexec.functions.axes import keeping
from distexec.functions.basics import FUSED, TILED, cast
from distexec.functions.calls import OVER_OTHER_AXES, Result, call, every, operands_and_options, whole
from distexec.functions.orders import ordered_as
from distexec.functions.statistics import squared_magnitude
from distexec.graph import Work
from distexec.ops.linalg import Solve
from distexec.trace.fallback import leaves
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer


@spells(np.linalg.solve, how=TILED)
def _solve(t: Tracer, a: Any, b: Any) -> Any:
    a, b = t.lift(a), t.lift(b)
    dtype = np.linalg.solve(np.ones((1, 1), a.dtype), np.ones(1, b.dtype)).dtype
    sides = b[:, None] if b.ndim == 1 else b
    if a.ndim < 2 or not a.shape[-1] == a.shape[-2] == sides.shape[-2]:
        raise Untraceable
    batch = np.broadcast_shapes(a.shape[:-2], sides.shape[:-2])
    double = np.result_type(dtype, np.float64)
    result = t.apply(Solve(), *(cast(t, x, double).stretched(batch + x.shape[-2:]) for x in (a, sides)))
    result = cast(t, result, dtype)
    return result[..., 0] if b.ndim == 1 else result


def _nth_of_qr(a: Any, n: int, **options: Any) -> Any:
    return leaves(np.linalg.qr(a, **options))[n]


def _spell_on_matrices(name: str, effort: float, fallible: bool = True) -> None:
    """`effort` is its multiply-adds, in units of those of one product of such matrices."""
    function = getattr(np.linalg, name)

    @spells(function, how=OVER_OTHER_AXES)
    def record(t: Tracer, *args: Any, **keywords: Any) -> Any:
        (a,), options = operands_and_options(t, function, 1, args, keywords)
        batch, (m, n) = a.shape[:-2], a.shape[-2:]
        # In the results for a small matrix of the same build, 2 stands for the shorter side, and 3 for the longer.
        sample = function(np.eye(2 + (m > n), 2 + (n > m), dtype=a.dtype), **options)
        sides = {2: min(m, n), 3: max(m, n)}
        results = [
            Result(batch + tuple(sides[side] for side in x.shape), x.dtype, every(len(batch)) + whole(x.ndim))
            for x in (sample if isinstance(sample, tuple) else [sample])
        ]
        cost = Work("factor", effort * m * n * min(m, n) * max(a.itemsize, 8))
        if factors := tall.factorise(t, name, a, options):
            found = [cast(t, x, result.dtype) for x, result in zip(factors, results, strict=True)]
        else:
            found = call(t, function, [(a, every(len(batch)) + whole(2))], results, cost, options, fallible=fallible)
        if function is np.linalg.qr:  # whose R is cut from a copy of the matrix
            found = [ordered_as(t, x, _nth_of_qr, a, n, **options) for n, x in enumerate(found)]
        found = [x.unboxed() for x in found]
        return tuple.__new__(type(sample), found) if isinstance(sample, tuple) else found[0]


for _name in ("det", "slogdet"):
    _spell_on_matrices(_name, 1 / 3, fallible=False)
for _name, _effort in {"cholesky": 1 / 6, "inv": 4 / 3, "qr": 2, "eigvalsh": 2, "eigh": 5}.items():
    _spell_on_matrices(_name, _effort)
for _name, _effort in {"svdvals": 4, "matrix_rank": 4, "cond": 4, "svd": 10, "pinv": 11}.items():
    _spell_on_matrices(_name, _effort)


@spells(np.linalg.norm, how=FUSED)
def _norm(t: Tracer, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if x.dtype.kind in "fc" else cast(t, x, np.dtype(float))
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if x.dtype == np.float16 or type(axis) is list or (len(axes) not in (1, 2) and (axis, ord) != (None, None)):
        raise Untraceable
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        norm = np.sqrt(squared_magnitude(x).sum(axes))
    else:
        norm = _vector_norm(abs(x), ord, *axes) if len(axes) == 1 else _matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord)
    return keeping(t, norm, x, axes, keepdims).unboxed()


def _vector_norm(sizes: Any, ord: Any, axis: int) -> Any:
    if type(ord) not in (int, float):
        raise Untraceable
    if abs(ord) == np.inf:
        return sizes.max(axis) if ord > 0 else sizes.min(axis)
    if ord in (0, 1):
        return (sizes if ord else sizes != 0).sum(axis, sizes.dtype)
    return (sizes**ord).sum(axis) ** (1 / ord)


def _matrix_norm(x: Any, ord: Any) -> Any:
    if ord == "nuc":
        return np.linalg.svdvals(x).sum(-1)
    if abs(ord) not in (1, 2, np.inf):
        raise Untraceable
    sizes = np.linalg.svdvals(x) if abs(ord) == 2 else abs(x).sum(-2 if abs(ord) == 1 else -1)
    return sizes.max(-1) if ord > 0 else sizes.min(-1)
