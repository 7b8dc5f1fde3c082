"""Giving a result the memory order that NumPy's has, which decides whether a later reshape is a view."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distexec.functions.basics import copy, inverse
from distexec.graph import Array
from distexec.trace.fallback import nested_map
from distexec.trace.lazy import LazyArray
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer


def _lookalike(x: Any) -> Any:
    """In place of a lazy array, a few zeros whose strides have the same order, signs and gaps."""
    if type(x) is not LazyArray:
        return x
    given, strides, run, reach = x.element_strides, [0] * x.ndim, 1, 1
    for axis in sorted(range(x.ndim), key=lambda axis: abs(given[axis])):
        if given[axis] and x.shape[axis] > 1:
            reach *= 1 if abs(given[axis]) == run else 2
            strides[axis] = (reach if given[axis] > 0 else -reach) * x.itemsize
            run, reach = abs(given[axis]) * x.shape[axis], 2 * reach
    shape = [min(extent, 2) for extent in x.shape]
    return np.ndarray(shape, x.dtype, np.zeros(2 * reach, x.dtype), reach * x.itemsize, strides)


def result_order(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> tuple[int, ...]:
    """The result's axes, outermost first, as NumPy shows them on small arrays that lie as the lazy ones do."""
    sample: Array = function(*nested_map(_lookalike, args), **keywords)
    long = [axis for axis, extent in enumerate(sample.shape) if extent > 1]
    ranked = iter(sorted(long, key=lambda axis: -abs(sample.strides[axis])))
    return tuple(next(ranked) if axis in long else axis for axis in range(sample.ndim))


def ordered_as(t: Tracer, result: Any, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """A fresh result, copied if `function(*args, **keywords)` would have another memory order."""
    if t.rules < Rules.BOUNDARY or sum(extent > 1 for extent in result.shape) < 2:
        return result
    order = result_order(function, *args, **keywords)
    arranged = result.permuted(order)
    return result if arranged.flags.c_contiguous else copy(t, arranged, "C").permuted(inverse(order))
