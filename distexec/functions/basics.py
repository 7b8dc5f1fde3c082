"""What the spellings are built from: casts, copies, elementwise operations and assignment."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import ArrayType, Op, Shape, Types, View, dense_strides
from distexec.ops.elementwise import Cast
from distexec.trace.cell import store
from distexec.trace.lazy import LazyArray
from distexec.trace.probe import flags_of, memory_order
from distexec.trace.registry import Untraceable
from distexec.trace.tracer import Tracer
from distexec.trace.values import Value

FUSED, TILED, VIEW = "fused and tiled", "tiled", "a view"
ONE_TASK = "one task"

DType = np.dtype[Any]

_PYTHON_NUMBERS = frozenset({bool, int, float, complex})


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


Form = tuple[tuple[Shape, tuple[int, ...], tuple[int, ...]], tuple[int, ...], DType]
"""What an elementwise operation needs to know of an operand: its view without the starts, its strides and dtype."""


class Arrangement(NamedTuple):
    """An elementwise operation, broadcast, in the memory order that NumPy would give its results."""

    op: Op
    views: list[tuple[int, View]]
    """Those of the operands that change, as if they started at 0."""
    types: Types
    selection: View

    def record(self, t: Tracer, inputs: list[tuple[Value, View]]) -> list[Value]:
        op, views, types, _ = self
        for n, arranged in views:
            value, view = inputs[n]
            inputs[n] = value, (View(*arranged[:3], view.starts) if any(view.starts) else arranged)
        return t.record(op, inputs, types)


@lru_cache(maxsize=4096)
def arrange(op: Op, forms: tuple[Form, ...]) -> Arrangement:
    given = [View(*view, (0,) * len(view[1])) for view, _, _ in forms]
    shape = np.broadcast_shapes(*(view.shape for view in given))
    views = [view.broadcast(shape) for view in given]
    strides = tuple(view.strides(base) for view, (_, base, _) in zip(views, forms))
    order = (memory_order(shape, strides) if len(shape) > 1 else None) or tuple(range(len(shape)))
    views = [view.transposed(order) for view in views]
    types = op.result_types(tuple(ArrayType(view.shape, dtype) for view, (*_, dtype) in zip(views, forms)))
    changed = [(n, view) for n, view in enumerate(views) if view != given[n]]
    return Arrangement(op, changed, types, View.whole(views[0].shape).transposed(inverse(order)))


def pointwise(t: Tracer, op: Op, *operands: LazyArray) -> list[LazyArray]:
    inputs, forms = [], []
    for x in operands:
        value, view = read = t.read(x)
        inputs.append(read)
        strides = x.cell.strides if view is x.selection else dense_strides(value.type.shape)
        forms.append((view[:3], strides, value.type.dtype))
    arrangement = arrange(op, tuple(forms))
    return [t.fresh(value, arrangement.selection) for value in arrangement.record(t, inputs)]


def cast(t: Tracer, x: Any, dtype: DType) -> LazyArray:
    """An operand in this dtype. It may be `x` itself."""
    if type(x) is LazyArray and x.cell.type.dtype is dtype:
        return x
    if type(x) in _PYTHON_NUMBERS:
        return t.fresh(Value.of(np.array(x, dtype)))
    if type(x) is np.ndarray and not x.dtype.isnative:
        x = x.astype(x.dtype.newbyteorder("="))
    array = t.lift(x)
    return array if array.dtype == dtype else pointwise(t, Cast(numeric(dtype)), array)[0]


def copy(t: Tracer, array: LazyArray, order: str = "K") -> LazyArray:
    """A copy of a whole array only shares its value."""
    axes, order = tuple(range(array.ndim)), str(order).upper()
    if order == "A":
        flags = flags_of(array.shape, array.element_strides)
        order = "F" if flags.f_contiguous and not flags.c_contiguous else "C"
    if order == "K":
        axes = _order_kept_by_copy(array)
    elif order == "F":
        axes = axes[::-1]
    elif order != "C":
        raise Untraceable
    value, view = t.read(array.permuted(axes))
    if view != View.whole(value.type.shape) or value.borrowed:
        (value,) = t.record(Cast(array.dtype), [(value, view)])
    return t.fresh(value).permuted(inverse(axes))


def _order_kept_by_copy(array: LazyArray) -> tuple[int, ...]:
    """Unlike a ufunc, a copy makes a broadcast axis the innermost."""
    strides = array.element_strides
    long = [axis for axis, extent in enumerate(array.shape) if extent > 1]
    ranked = iter(sorted(long, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if axis in long else axis for axis in range(array.ndim))


def assigned(t: Tracer, source: Any, dtype: DType, shape: Shape) -> LazyArray:
    """The right-hand side of an assignment, converted and broadcast as NumPy would."""
    kind: type = type(source)
    if kind is list or kind is tuple:
        source = t.call(np.array, (source, dtype), {})
        if source.ndim > len(shape):
            raise Untraceable
    elif issubclass(kind, np.generic):
        converted = np.empty((), dtype)
        converted[()] = source  # raises for a scalar that does not fit
        source = converted
    array = cast(t, source, dtype)
    if (extra := array.ndim - len(shape)) > 0:
        if array.shape[:extra] != (1,) * extra:
            raise Untraceable
        array = LazyArray(array.cell, array.selection.rearranged(array.shape[extra:], range(-extra, len(shape))))
    return array.stretched(shape)


def require_writable(t: Tracer, target: Any) -> None:
    """Raise `Untraceable` unless a write to `target` can be recorded."""
    if type(target) is not LazyArray or not target.writable or target.is_scalar or target.cell.tracer is not t:
        raise Untraceable
    root = target.cell.root
    if root.overlap_group and root.value is not None:
        t.release([root], reason="a write to arguments that overlap")
    if root.read() is None:
        raise Untraceable


def assign(t: Tracer, target: LazyArray, source: Any) -> None:
    """`target[...] = source`."""
    is_lazy = type(source) is LazyArray
    if is_lazy and source.cell is target.cell and source.selection == target.selection and target.writable:
        return  # `x[a:b] += y` ends by assigning the slice to itself
    dtype, shape = target.cell.type.dtype, target.selection.shape
    if not is_lazy or source.cell.type.dtype is not dtype or source.selection.shape != shape:
        source = assigned(t, source, dtype, shape)
    value, view = t.read(source)
    require_writable(t, target)  # only now: reading another name for its memory exposes it
    store(t, target.cell, target.selection, value, view)


def deliver(t: Tracer, result: LazyArray, out: Any) -> Any:
    """What a function with an `out` argument returns."""
    if out is None:
        return result.unboxed()
    if type(out) is not LazyArray or (out.shape, out.dtype) != (result.shape, result.dtype):
        raise Untraceable
    assign(t, out, result)
    return out
