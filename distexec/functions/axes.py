"""Small steps along axes that many spellings share."""

from functools import lru_cache
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distexec.graph import Region, Shape, View
from distexec.ops.elementwise import Iota
from distexec.ops.layout import Reshape
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable
from distexec.trace.tracer import Tracer

LONG = 1 << 16
"""Elements. From this length on, a pass that cannot be cut along its own axis is done row by row."""


def axes_of(a: LazyArray, axis: Any) -> tuple[int, ...]:
    if type(axis) is int:
        return (normalize_axis_index(axis, a.ndim),)
    if type(axis) in (list, bool):
        raise Untraceable
    return tuple(range(a.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, a.ndim)))


def flat_or_along(t: Tracer, a: Any, axis: Any) -> tuple[Any, int]:
    """The operand and its axis, for a function to which `axis=None` means the flattened array."""
    a = t.lift(a)
    return (reshaped(t, a, (a.size,)), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


def with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def sliced(a: LazyArray, axis: int, start: int | None, stop: int | None) -> Any:
    start, stop, _ = slice(start, stop).indices(a.shape[axis])
    if start >= stop:
        raise Untraceable
    return a.through(View.box(Region.whole(a.shape).along(axis, start, stop)))


def reshaped(t: Tracer, a: LazyArray, shape: Shape) -> Any:
    """A view or a copy, whichever is cheaper: for operands, and for results that nothing else names."""
    selection = a.selection.with_unit_axes(shape)
    return t.apply(Reshape(shape), a) if selection is None else LazyArray(a.cell, selection)


def keeping(t: Tracer, result: LazyArray, a: LazyArray, axes: tuple[int, ...], keepdims: bool) -> Any:
    """The result of reducing `a`, with the reduced axes put back if they are to be kept."""
    if not keepdims:
        return result
    return reshaped(t, result, tuple([1 if axis in axes else extent for axis, extent in enumerate(a.shape)]))


def iota(t: Tracer, length: int) -> Any:
    """`np.arange(length)`, made where it is used."""
    if length < 1:
        raise Untraceable
    return t.apply(Iota(0, length))


def as_rows(t: Tracer, a: LazyArray) -> tuple[Any, Any]:
    """A long vector as a matrix, and the tail that fills no row, or `None`."""
    width = _row_width(a.size)
    rows, left_over = divmod(a.size, width)
    matrix = reshaped(t, sliced(a, 0, 0, rows * width), (rows, width))
    return matrix, sliced(a, 0, -left_over, None) if left_over else None


@lru_cache(maxsize=256)
def _row_width(length: int) -> int:
    return next((width for width in range(4096, 1023, -1) if length % width == 0), 4096)


def lift_unless_weak(t: Tracer, x: Any) -> Any:
    """A Python number is weak, in NumPy's term: it adapts to the dtypes of the other operands."""
    return x if type(x) in (int, float, complex) else t.lift(x)
