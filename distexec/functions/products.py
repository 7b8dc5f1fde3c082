"""Products of vectors, matrices and tensors."""

from typing import Any

import numpy as np

from distexec.functions.basics import TILED, cast, deliver, numeric
from distexec.ops.product import MatMul
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer


@spells(np.matmul, how=TILED)
def matmul(t: Tracer, a: Any, b: Any, out: Any = None) -> Any:
    a, b = (x if type(x) is np.ndarray else t.lift(x) for x in (a, b))
    dtype = numeric(np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1])
    a, b = cast(t, a, dtype), cast(t, b, dtype)
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    if min(a.ndim, b.ndim) == 0 or left.shape[-1] != right.shape[-2]:
        raise Untraceable
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    result = t.apply(MatMul(), left.stretched(batch + left.shape[-2:]), right.stretched(batch + right.shape[-2:]))
    selection = result.selection.with_unit_axes(batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))
    assert selection is not None
    return deliver(t, LazyArray(result.cell, selection), out[0] if type(out) is tuple else out)


@spells(np.dot, ".dot", how=TILED)
def _dot(t: Tracer, a: Any, b: Any, out: Any = None) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) not in (1, 2):
        raise Untraceable
    return matmul(t, a, b, out)
