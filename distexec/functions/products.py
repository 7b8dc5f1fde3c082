"""Products of vectors, matrices and tensors."""

import operator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distexec.functions.arithmetic import outer
from distexec.functions.axes import reshaped
from distexec.functions.basics import FUSED, TILED, DType, cast, copy, deliver, numeric
from distexec.functions.einsum import Labelled, contract
from distexec.functions.orders import ordered_as
from distexec.graph import ArrayType, Shape, Types, View
from distexec.ops.product import MatMul
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer

_MATMUL = MatMul()


@spells(np.matmul, np.linalg.matmul, how=TILED)
def matmul(t: Tracer, a: Any, b: Any, out: Any = None, *, dtype: Any = None) -> Any:
    if type(a) is not LazyArray or type(b) is not LazyArray:
        a, b = [x if type(x) is np.ndarray else t.lift(x) for x in (a, b)]
    if dtype is not None:
        if not all(np.can_cast(x.dtype, dtype, "same_kind") for x in (a, b)):
            raise Untraceable
        a, b = [cast(t, x, numeric(dtype)) for x in (a, b)]
    dtype, left, right, types, selection = _as_matrices(a.shape, a.dtype, b.shape, b.dtype)
    (a, of_a), (b, of_b) = t.read(cast(t, a, dtype)), t.read(cast(t, b, dtype))
    (product,) = t.record(_MATMUL, [(a, of_a.then(left)), (b, of_b.then(right))], types)
    return deliver(t, t.fresh(product, selection), out[0] if type(out) is tuple else out)


@lru_cache(maxsize=1024)
def _as_matrices(a: Shape, of_a: DType, b: Shape, of_b: DType) -> tuple[DType, View, View, Types, View]:
    """The common dtype, the views that make equal stacks of matrices, and the product's type and selection."""
    dtype = numeric(np.matmul.resolve_dtypes((of_a, of_b, None))[-1])
    if not a or not b or a[-1] != b[-min(len(b), 2)] or 0 in a + b:
        raise Untraceable
    batch, rows, columns = np.broadcast_shapes(a[:-2], b[:-2]), a[-2:-1], b[-1:] if len(b) > 1 else ()
    left = View.whole(a).broadcast((*batch, *(rows or (1,)), a[-1]))
    right = View.whole(b) if columns else View.whole(b).rearranged((*b, 1), (0,))
    shape = (*left.shape[:-1], right.shape[-1])
    selection = View.whole(shape).with_unit_axes(batch + rows + columns)
    assert selection is not None
    return dtype, left, right.broadcast(batch + right.shape[-2:]), (ArrayType(shape, dtype),), selection


def _promoted(t: Tracer, *arrays: Any) -> list[Any]:
    lifted = [t.lift(x) for x in arrays]
    dtype = np.result_type(*(x.dtype for x in lifted))
    return [cast(t, x, dtype) for x in lifted]


@spells(np.tensordot, how=TILED)
def _tensordot(t: Tracer, a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _promoted(t, a, b)
    of_a, of_b = (range(-axes, 0), range(axes)) if isinstance(axes, (int, np.integer)) else axes
    pairs = dict(zip(normalize_axis_tuple(of_b, b.ndim), normalize_axis_tuple(of_a, a.ndim), strict=True))
    if any(b.shape[j] != a.shape[i] for j, i in pairs.items()):
        raise Untraceable
    terms = Labelled(a, range(a.ndim)), Labelled(b, [pairs.get(axis, a.ndim + axis) for axis in range(b.ndim)])
    sizes = {label: extent for term in terms for label, extent in zip(term.labels, term.array.shape)}
    wanted = [label for label in sizes if label not in pairs.values()]
    return copy(t, contract(t, *terms, wanted, sizes).seen_as(wanted, sizes), "C")


def _over_last_axis(t: Tracer, a: LazyArray, b: LazyArray, axis_of_b: int) -> LazyArray:
    if a.ndim and b.ndim:
        return t.lift(_tensordot(t, a, b, (-1, axis_of_b)))
    if np.result_type(a.dtype, b.dtype).kind in "fc":  # BLAS scales by its own rules for zeros and infinities
        raise Untraceable
    return t.lift(np.multiply(a, b))


@spells(np.dot, ".dot", how=TILED)
def _dot(t: Tracer, a: Any, b: Any, out: Any = None) -> Any:
    a, b = t.lift(a), t.lift(b)
    if out is not None and not (type(out) is LazyArray and out.flags.c_contiguous):
        raise Untraceable
    if a.ndim and b.ndim in (1, 2):
        return deliver(t, matmul(t, a, b), out)
    return deliver(t, _over_last_axis(t, a, b, max(b.ndim - 2, 0)), out)


@spells(np.inner, how=TILED)
def _inner(t: Tracer, a: Any, b: Any, /) -> Any:
    return _over_last_axis(t, t.lift(a), t.lift(b), -1).unboxed()


@spells(np.vdot, how=TILED)
def _vdot(t: Tracer, a: Any, b: Any, /) -> Any:
    a, b = (reshaped(t, x, (x.size,)) for x in _promoted(t, a, b))
    return matmul(t, a.conj(), b)


@spells(np.vecdot, np.linalg.vecdot, how=FUSED)
def _vecdot(t: Tracer, a: Any, b: Any, /, *, axis: int = -1) -> Any:
    a, b = (np.moveaxis(x, axis, -1) for x in _promoted(t, a, b))
    if a.shape[-1] != b.shape[-1] or a.dtype == np.float16:
        raise Untraceable
    return (a.conj() * b).sum(-1, a.dtype)


@spells(np.matvec, how=TILED)
def _matvec(t: Tracer, matrix: Any, vector: Any, /) -> Any:
    matrix, vector = t.lift(matrix), t.lift(vector)
    if matrix.ndim < 2 or vector.ndim < 1:
        raise Untraceable
    return matmul(t, matrix, vector[..., None])[..., 0]


@spells(np.vecmat, how=TILED)
def _vecmat(t: Tracer, vector: Any, matrix: Any, /) -> Any:
    return _matvec(t, t.lift(matrix).mT, t.lift(vector).conj())


@spells(np.outer, how=FUSED)
def _outer(t: Tracer, a: Any, b: Any, out: Any = None) -> Any:
    return outer(t, np.multiply, *(reshaped(t, x, (x.size,)) for x in map(t.lift, (a, b))), out=out)


@spells(np.kron, how=TILED)
def _kron(t: Tracer, a: Any, b: Any) -> Any:
    a, b = t.lift(a), t.lift(b)
    pairs = list(zip((1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape))
    blocks = reshaped(t, a, sum(((m, 1) for m, _ in pairs), ())) * reshaped(t, b, sum(((1, n) for _, n in pairs), ()))
    return ordered_as(t, reshaped(t, blocks, tuple(m * n for m, n in pairs)), np.kron, a, b).unboxed()


@spells(np.linalg.multi_dot, how=TILED)
def _multi_dot(t: Tracer, arrays: Any, *, out: Any = None) -> Any:
    factors = [t.lift(x) for x in arrays]
    if len(factors) < 3:
        first, second = factors
        return _dot(t, first, second, out)
    arguments: list[Any] = []
    for place, factor in enumerate(factors):
        # A vector may stand at either end, where it lacks the outer label.
        labels = [n for n in (place, place + 1) if factor.ndim == 2 or 0 < n < len(factors)]
        arguments += [factor, labels]
    if len({x.dtype for x in factors}) > 1 or any(x.shape[-1] != y.shape[0] for x, y in pairwise(factors)):
        raise Untraceable
    return deliver(t, copy(t, t.lift(np.einsum(*arguments)), "C"), out)


@spells(np.linalg.matrix_power, how=TILED)
def _matrix_power(t: Tracer, a: Any, n: Any) -> Any:
    n = operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or n == 0:
        raise Untraceable
    square, result = np.linalg.inv(a) if n < 0 else a, None
    for place in range(abs(n).bit_length()):
        square = square @ square if place else square
        if abs(n) >> place & 1:
            result = square if result is None else result @ square
    return result
