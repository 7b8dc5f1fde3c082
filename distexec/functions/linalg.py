"""`np.linalg`."""

from typing import Any

import numpy as np

from distexec.functions.basics import TILED, cast
from distexec.ops.linalg import Solve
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
