"""Views, reshapes and concatenation."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distexec.functions.basics import FUSED, TILED, VIEW, cast, deliver, inverse, numeric
from distexec.functions.basics import copy as copy_of
from distexec.graph import Array, ArrayType, Region, View
from distexec.ops.layout import Reshape
from distexec.ops.update import Piece, Update
from distexec.trace.cell import ReshapedCell
from distexec.trace.fallback import nested_map
from distexec.trace.lazy import LazyArray
from distexec.trace.members import Member
from distexec.trace.probe import flags_of, memory_order, probe, reshaped_strides, view_of
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer


def _spell_view(key: Any, function: Callable[..., Any], writable: bool = True) -> None:
    """A function that only makes views of its first argument is run on a probe, which shows what views they are."""

    @spells(key, how=VIEW)
    def record(t: Tracer, array: LazyArray, /, *args: Any, **keywords: Any) -> Any:
        if type(array) is not LazyArray or array.is_scalar:
            raise Untraceable

        def wrap(result: Array) -> Any:
            if type(result) is not np.ndarray:
                raise Untraceable
            if result is probe(array.shape):
                return array
            if result.size:
                return array.through(view_of(array.shape, result), writable)
            empty = np.empty(result.shape, array.dtype)
            empty.flags.writeable = writable and array.writable
            return empty

        return nested_map(wrap, function(probe(array.shape), *args, **keywords))


for _function in (
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.squeeze, np.expand_dims),
    *(np.flip, np.fliplr, np.flipud, np.rot90, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.unstack),
):
    _spell_view(_function, _function)
for _name in ("mT", "transpose", "swapaxes", "squeeze", "diagonal"):
    _spell_view("." + _name, Member(_name, is_method=_name != "mT"), writable=_name != "diagonal")
_spell_view(np.broadcast_to, np.broadcast_to, writable=False)
_spell_view(np.diagonal, np.diagonal, writable=False)


@spells(".T", how=VIEW)
def _reversed_axes(t: Tracer, a: LazyArray) -> LazyArray:
    """Too common to ask the probe."""
    return a if a.is_scalar else a.permuted(tuple(range(a.ndim))[::-1])


@spells(np.reshape, how=TILED)
def reshape(t: Tracer, a: LazyArray, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    shape = np.empty(a.shape, np.dtype([])).reshape(shape).shape
    if order == "F":
        return reshape(t, a.permuted(tuple(range(a.ndim))[::-1]), shape[::-1], copy=copy).T
    if order != "C" or a.is_scalar:
        raise Untraceable
    strides = None if copy else reshaped_strides(a.shape, a.element_strides, shape)
    if strides is None:
        if copy is False:
            raise Untraceable
        return t.apply(Reshape(shape), a) if shape != a.shape else copy_of(t, a, "C")
    if (selection := a.selection.with_unit_axes(shape)) is not None:
        return LazyArray(a.cell, selection, writable=a.writable)
    cell = ReshapedCell(a.cell, a.selection, shape, strides)
    t.cells.append(weakref.ref(cell))
    return LazyArray(cell, View.whole(shape), writable=a.writable)


@spells(".reshape", how=TILED)
def _reshape_method(t: Tracer, a: LazyArray, *shape: Any, **keywords: Any) -> Any:
    if not shape:
        raise Untraceable
    return reshape(t, a, shape[0] if len(shape) == 1 else shape, **keywords)


@spells(np.ravel, ".ravel", how=TILED)
def _ravel(t: Tracer, a: LazyArray, order: str = "C") -> Any:
    flags = flags_of(a.shape, a.element_strides)
    return reshape(t, a, -1, order, copy=not (flags.f_contiguous if order == "F" else flags.c_contiguous))


@spells(".flatten", how=TILED)
def _flatten(t: Tracer, a: LazyArray, order: str = "C") -> Any:
    return reshape(t, a, -1, order, copy=True)


@spells(np.concatenate, how=FUSED)
def _concatenate(
    t: Tracer,
    arrays: Sequence[Any],
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if type(arrays) not in (list, tuple, LazyArray) or (out is not None and dtype is not None):
        raise Untraceable
    parts = [x if type(x) is np.ndarray and not x.size else t.lift(x) for x in arrays]
    if axis is None and t.rules >= Rules.BOUNDARY and type(arrays) in (list, tuple):
        # Only here are Python's numbers weak. They are cast even where they do not fit.
        samples = [x if type(x) in (int, float, complex) else np.zeros(1, y.dtype) for x, y in zip(arrays, parts)]
        dtype, casting = np.concatenate(samples, None, dtype=dtype, casting=casting).dtype, "unsafe"
    if axis is None:
        parts, axis = [x[None].ravel() for x in parts], 0  # the new axis makes a scalar an array
    axis = normalize_axis_index(axis, parts[0].ndim)
    dtype = numeric(np.result_type(*(x.dtype for x in parts)) if dtype is None else dtype)
    others = {(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}
    if len(others) > 1 or not all(np.can_cast(x.dtype, dtype, casting) for x in parts):
        raise Untraceable
    lazies = [cast(t, x, dtype) for x in parts if x.size]
    shape = (*parts[0].shape[:axis], sum(x.shape[axis] for x in parts), *parts[0].shape[axis + 1 :])
    order = memory_order(shape, tuple(x.element_strides for x in lazies)) or tuple(range(len(shape)))
    pieces, start = [], 0
    whole = View.whole(tuple(shape[dim] for dim in order)).transposed(inverse(order))
    for x in lazies:
        pieces.append(
            Piece(whole.part(Region.whole(shape).along(axis, start, start + x.shape[axis])).transposed(order))
        )
        start += x.shape[axis]
    op = Update(ArrayType(tuple(shape[dim] for dim in order), dtype), tuple(pieces), has_base=False)
    return deliver(t, t.apply(op, *(x.permuted(order) for x in lazies)).permuted(inverse(order)), out)
