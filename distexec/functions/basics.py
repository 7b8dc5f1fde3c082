"""What the spellings are built from: casts, copies, elementwise operations and assignment."""

from typing import Any

import numpy as np

from distexec.graph import Op, Shape, View
from distexec.ops.elementwise import Cast
from distexec.trace.lazy import LazyArray
from distexec.trace.probe import memory_order
from distexec.trace.registry import Untraceable
from distexec.trace.tracer import Tracer
from distexec.trace.values import Value

FUSED, TILED, VIEW = "fused and tiled", "tiled", "a view"
ONE_TASK = "one task"

DType = np.dtype[Any]


def numeric(dtype: Any) -> DType:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc" or not dtype.isnative:
        raise Untraceable
    return dtype  # type: ignore[no-any-return]


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def order_of(shape: Shape, *arrays: LazyArray) -> tuple[int, ...] | None:
    """The axes, outermost first, of a result that keeps the memory order of these arrays; `None` for C order."""
    if len(shape) < 2:
        return None
    return memory_order(shape, tuple([x.selection.broadcast(shape).strides(x.cell.strides) for x in arrays]))


def pointwise(t: Tracer, op: Op, *arrays: LazyArray) -> list[LazyArray]:
    """Broadcast, and computed in the memory order that NumPy would give the results."""
    shapes = {array.selection.shape for array in arrays} - {()}
    shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop() if shapes else ()
    order = order_of(shape, *arrays)
    inputs = [(value, view.broadcast(shape)) for value, view in map(t.read, arrays)]
    if order is None:
        return [t.fresh(value) for value in t.record(op, inputs)]
    values = t.record(op, [(value, view.transposed(order)) for value, view in inputs])
    return [t.fresh(value).permuted(inverse(order)) for value in values]


def cast(t: Tracer, x: Any, dtype: DType) -> LazyArray:
    """An operand in this dtype. It may be `x` itself."""
    if type(x) is not LazyArray:
        if type(x) in (int, float, bool, complex):
            return t.constant(Value.of(np.array(x, dtype)))
        if type(x) is np.ndarray and not x.dtype.isnative:
            x = x.astype(x.dtype.newbyteorder("="))
        x = t.lift(x)
    return x if x.dtype == dtype else pointwise(t, Cast(numeric(dtype)), x)[0]  # type: ignore[no-any-return]


def copy(t: Tracer, array: LazyArray, order: str = "K") -> LazyArray:
    """A copy of a whole array only shares its value."""
    axes = tuple(range(array.ndim))
    if order == "A":
        order = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    axes = {"C": axes, "F": axes[::-1], "K": order_of(array.shape, array) or axes}.get(order.upper(), None)  # type: ignore[assignment]
    if axes is None:
        raise Untraceable
    value, view = t.read(array.permuted(axes))
    if view != View.whole(value.type.shape) or value.borrowed:
        (value,) = t.record(Cast(array.dtype), [(value, view)])
    return t.fresh(value).permuted(inverse(axes))


def assign(t: Tracer, target: LazyArray, source: Any) -> None:
    """`target[...] = source`."""
    if not target.writable or target.is_scalar or target.cell.tracer is not t:
        raise Untraceable
    if type(source) is LazyArray and source.cell is target.cell and source.selection == target.selection:
        return  # the last third of `x[a:b] += y`
    if type(source) in (list, tuple):
        source = t.call(np.array, (source, target.dtype), {})
    elif isinstance(source, np.generic) and type(source) is not LazyArray:
        converted = np.empty((), target.dtype)
        converted[()] = source  # raises as NumPy does, for a scalar that does not fit
        source = converted
    value, view = t.read(cast(t, source, target.dtype))
    while len(view.shape) > target.ndim and view.shape[0] == 1:
        view = view.rearranged(view.shape[1:], range(-1, len(view.shape) - 1))
    view = view.broadcast(target.shape)
    if target.cell.root.rivals:
        t.release([target.cell], reason="a write to arguments that overlap")
    if target.cell.read() is None:
        raise Untraceable
    t.store(target.cell, target.selection, value, view)


def deliver(t: Tracer, result: LazyArray, out: Any) -> Any:
    """What a function with an `out` argument returns."""
    if out is None:
        return result.unboxed()
    if type(out) is not LazyArray or (out.shape, out.dtype) != (result.shape, result.dtype):
        raise Untraceable
    assign(t, out, result)
    return out
