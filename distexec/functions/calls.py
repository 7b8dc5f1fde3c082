"""Recording a call of NumPy's own code, which the ranks make on their tiles."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from distexec.functions.axes import with_extent
from distexec.functions.basics import DType, inverse, numeric, order_of
from distexec.graph import WHOLE, Array, ArrayType, Shape, Work
from distexec.ops.call import Call, Keywords
from distexec.trace.fallback import leaves, nested_map
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

OVER_OTHER_AXES = "tiled over its other axes"

Loops = tuple[int, ...]
Function = Callable[..., Any]

_signature = cache(inspect.signature)


class Result(NamedTuple):
    shape: Shape
    dtype: DType
    loops: Loops


def call(
    t: Tracer,
    function: Function,
    operands: Sequence[tuple[LazyArray, Loops]],
    results: Sequence[Result],
    cost: Work,
    keywords: Mapping[str, Any] | None = None,
    *,
    combine: np.ufunc | None = None,
    fallible: bool = False,
) -> list[Any]:
    """`function(*operands, **keywords)`. Each operand comes with the loop of each of its dimensions."""
    options = Keywords((keywords or {}).items())
    if not all(is_plain(value) for _, value in options) or any(0 in result.shape for result in results):
        raise Untraceable
    types = tuple(ArrayType(result.shape, numeric(result.dtype)) for result in results)
    inputs, outputs = tuple(loops for _, loops in operands), tuple(result.loops for result in results)
    op = Call(function, options, inputs, outputs, types, cost, combine, fallible)
    return t.apply_all(op, *(array for array, _ in operands))


def is_plain(option: Any) -> bool:
    """Whether it can be part of a plan's key."""
    if type(option) is tuple:
        return all(map(is_plain, option))
    return option is None or issubclass(type(option), (str, int, float, np.number, np.bool_))


def every(ndim: int) -> Loops:
    return tuple(range(ndim))


def whole(ndim: int) -> Loops:
    return (WHOLE,) * ndim


def beside(ndim: int, *axes: int) -> Loops:
    """A loop for each dimension but these."""
    others = [dim for dim in range(ndim) if dim not in axes]
    return tuple(WHOLE if dim in axes else others.index(dim) for dim in range(ndim))


def n_log_n(kind: str, length: int) -> Work:
    return Work(kind, length * math.log2(length + 1))


def operands_and_options(
    t: Tracer, function: Function, arity: int, args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The first `arity` arguments as lazy arrays, and by name the others that were given.

    Those hold nothing lazy but `out`. Trying the function on samples would bring a lazy one back to the spelling.
    """
    options = dict(_signature(function).bind(*args, **keywords).arguments)
    operands = [t.lift(options.pop(name)) for name in list(options)[:arity]]
    lazies = {name: x for name, x in options.items() if name != "out" and LazyArray in map(type, leaves(x))}
    if lazies and t.rules >= Rules.BOUNDARY:
        if any(type(x) is LazyArray and x.ndim for x in leaves(lazies)):
            raise Untraceable
        options |= nested_map(lambda x: t.hand_out(x, to_write=False) if type(x) is LazyArray else x, lazies)
    return operands, options


def miniature(a: LazyArray) -> Array:
    """A small real array like `a`, on which NumPy can show a result's dtype and check the other arguments."""
    return np.ones([min(extent, 2) for extent in a.shape], a.dtype)


def along(
    t: Tracer, function: Function, a: LazyArray, axis: int, length: int, dtype: DType, cost: Work, /, **keywords: Any
) -> Any:
    """`function(a, axis=axis)`, which makes each line of `a` into one of this length, and keeps the memory order."""
    order = order_of(a.shape, a) or every(a.ndim)
    a, axis = a.permuted(order), order.index(axis)
    loops = beside(a.ndim, axis)
    result = Result(with_extent(a.shape, axis, length), dtype, loops)
    return call(t, function, [(a, loops)], [result], cost, {**keywords, "axis": axis})[0].permuted(inverse(order))


def each(t: Tracer, function: Function, dtype: DType, *arrays: LazyArray, **keywords: Any) -> LazyArray:
    """A cheap function of each element, for arrays of one shape."""
    loops = every(arrays[0].ndim)
    result, cost = Result(arrays[0].shape, dtype, loops), Work("numpy arithmetic", dtype.itemsize)
    return t.lift(call(t, function, [(array, loops) for array in arrays], [result], cost, keywords)[0])
