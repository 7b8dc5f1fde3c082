"""Fourier transforms down columns, where rows are a power of two apart, as they mostly are.

A column then falls into a few sets of the cache, and is gone before its neighbour is read. So strips go through a
buffer whose rows are a little longer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from distexec.graph import Array

_CRITICAL_STRIDE = 2048
_WIDEST, _FEWEST_ELEMENTS = 256, 1 << 13
"""Of a strip."""


def transform(function: Callable[..., Any], x: Array, out: Array, axis: int, **keywords: Any) -> None:
    if axis < x.ndim - 2 and x[(0,) * (axis + 1)].flags.c_contiguous and out[(0,) * (axis + 1)].flags.c_contiguous:
        x, out = (a.reshape(*a.shape[: axis + 1], -1) for a in (x, out))  # so that strips can be wide
    length, width = x.shape[axis], min(x.shape[-1], _WIDEST)
    is_crowded = x.strides[axis] % _CRITICAL_STRIDE == 0 and axis < x.ndim - 1 and length * width >= _FEWEST_ELEMENTS
    if not is_crowded or (x.shape, x.dtype) != (out.shape, out.dtype):
        function(x, axis=axis, **keywords, out=out)
        return
    buffer, x, out = np.empty((length, width | 1), x.dtype), np.moveaxis(x, axis, -2), np.moveaxis(out, axis, -2)
    for outer in np.ndindex(x.shape[:-2]):
        for start in range(0, x.shape[-1], width):
            key = (*outer, slice(None), slice(start, start + width))
            strip = buffer[:, : x[key].shape[1]]
            strip[...] = x[key]
            out[key] = function(strip, axis=0, **keywords, out=strip)
