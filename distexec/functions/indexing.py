"""Reading and writing by index."""

import math
import operator
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from distexec.functions import masks
from distexec.functions.basics import (
    TILED,
    VIEW,
    assign,
    assigned,
    cast,
    copy,
    inverse,
    order_of,
    pointwise,
    require_writable,
)
from distexec.functions.large import is_heavy
from distexec.functions.orders import ordered_as
from distexec.functions.scalars import as_element
from distexec.graph import WHOLE, Array, Arrays, ArrayType, Shape, View, Work
from distexec.ops.call import Call
from distexec.ops.elementwise import Cast, Where
from distexec.ops.picking import FALLIBLE_UFUNCS, ByIndex
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.slicing import Key, select, spelt_out
from distexec.trace.tracer import Tracer

_ALL = slice(None)
_INTP = np.dtype(np.intp)


def _is_basic(key: Key) -> bool:
    for index in key:
        kind = type(index)
        if kind is slice or kind is int or index is None or index is ...:
            continue
        if not isinstance(index, np.integer):  # a lazy integer passes for one
            return False
    return True


def _is_element(selection: View, key: Key) -> bool:
    return not selection.shape and EllipsisType not in map(type, key)


@spells(operator.getitem, how=f"{VIEW}; with arrays, {TILED}")
def _getitem(t: Tracer, array: LazyArray, key: Any) -> Any:
    key = key if type(key) is tuple else (key,)
    if not _is_basic(key):
        if (mask := _leading_mask(t, array, key)) is not None:
            return masks.selected(t, array, mask)
        return _gather(t, _Picks.of(t, array, key))
    if array.is_scalar:
        array = copy(t, array)
    selection = select(array.selection, key)
    if 0 in selection.shape:
        empty = np.empty(selection.shape, array.dtype)
        empty.flags.writeable = array.writable
        return empty
    selected = LazyArray(array.cell, selection, False, array.writable)
    if not _is_element(selection, key):
        return selected
    value, view = t.read(selected)
    if value.host is not None:
        return value.host[view.starts]
    dtype = array.cell.type.dtype
    (element,) = t.record(Cast(dtype), [(value, view)], (ArrayType((), dtype),))
    return t.fresh(element).unboxed()


@spells(operator.setitem, how="tiled, in place", first_operand=2)
def _setitem(t: Tracer, array: LazyArray, key: Any, value: Any) -> None:
    key = key if type(key) is tuple else (key,)
    if array.is_scalar:
        raise Untraceable
    if _is_basic(key):
        selection = select(array.selection, key)
        if 0 in selection.shape or (_is_element(selection, key) and _has_axes(value)):
            raise Untraceable
        if type(value) is LazyArray and value.is_scalar and array.writable:
            value = as_element(t, value, array.cell.type.dtype)
        assign(t, LazyArray(array.cell, selection, False, array.writable), value)
    elif _has_axes(value) and (mask := _leading_mask(t, array, key)) is not None:
        masks.fill_selected(t, array, mask, value)
    elif len(key) == 1 and type(key[0]) in (LazyArray, np.ndarray) and key[0].dtype == bool:
        _fill_where(t, array, t.lift(key[0]), value)
    elif not _has_axes(value) and (found := _lone_mask(t, array, key)) is not None:
        _fill_where(t, *found, value)
    else:
        picks = _Picks.of(t, array, key)
        _scatter(t, picks, None, assigned(t, value, array.dtype, picks.shape))


@spells("ufunc.at", how="in place; tiled over the axes that are not indexed")
def _at(t: Tracer, ufunc: np.ufunc, array: Any, key: Any, *operands: Any) -> None:
    require_writable(t, array)
    picks = _Picks.of(t, array, key if type(key) is tuple else (key,))
    values = [t.lift(x).stretched(picks.shape) for x in operands]
    with np.errstate(all="ignore"):  # a trial, which raises if the dtypes do not fit
        ufunc.at(np.ones(1, array.dtype), [0], *(np.ones(1, x.dtype) for x in values))
    _scatter(t, picks, ufunc, *values)


def _has_axes(value: Any) -> bool:
    return type(value) in (list, tuple) or bool(getattr(value, "shape", ()))


def _is_mask(index: Any) -> bool:
    return type(index) in (LazyArray, np.ndarray) and index.dtype == bool and index.ndim > 0


def _leading_mask(t: Tracer, array: LazyArray, key: Key) -> Any:
    """If the key is only a mask of a large array's first axes."""
    if not _is_mask(key[0]) or not is_heavy(t, array.size) or key[0].shape != array.shape[: key[0].ndim]:
        return None
    rest = spelt_out(key[1:], array.ndim - key[0].ndim)
    return key[0] if all(type(index) is slice and index == _ALL for index in rest) else None


def _lone_mask(t: Tracer, array: LazyArray, key: Key) -> tuple[LazyArray, LazyArray] | None:
    """If the key is slices and one mask that is lazy: what the slices select, with the mask's axes first; and it."""
    others = [n for n, index in enumerate(key) if type(index) is not slice and index is not ...]
    if len(others) != 1 or type(mask := key[others[0]]) is not LazyArray or not _is_mask(mask):
        return None
    before, after = key[: others[0]], key[others[0] + 1 :]
    selection = select(array.selection, (*before, *[_ALL] * mask.ndim, *after))
    if t.rules < Rules.BOUNDARY or 0 in selection.shape:
        return None
    first = array.ndim - len(after) - mask.ndim if EllipsisType in map(type, before) else len(before)
    own = range(first, first + mask.ndim)
    order = (*own, *(axis for axis in range(array.ndim) if axis not in own))
    return LazyArray(array.cell, selection, False, array.writable).permuted(order), mask


def _fill_where(t: Tracer, array: LazyArray, mask: LazyArray, value: Any) -> None:
    if _has_axes(value) or mask.shape != array.shape[: mask.ndim]:
        raise Untraceable
    mask = LazyArray(mask.cell, mask.selection.rearranged(array.shape, range(mask.ndim)))
    assign(t, array, pointwise(t, Where(), mask, assigned(t, value, array.dtype, ()), array)[0])


class _Picks(NamedTuple):
    """An index with integer arrays, as `base.transpose(order)[indices]`."""

    base: LazyArray
    """After the key's basic part, with its axes in memory order, so that a write can be in place."""
    order: tuple[int, ...]
    indices: list[LazyArray]
    """All of one shape."""
    position: int
    """Of the indices' axes among the others, in NumPy's result."""
    checked: bool
    """Whether the indices were at hand, and so are known to be in range."""

    @staticmethod
    def of(t: Tracer, array: LazyArray, key: Key) -> "_Picks":
        key, in_range = _without_masks(t, array, key)
        advanced = [n for n, index in enumerate(key) if not (index is None or index is ... or type(index) is slice)]
        basic: list[Any] = []
        found: dict[int, Any] = {}
        axis, position = 0, None
        for index in spelt_out(key, array.ndim):
            is_advanced = index is not None and type(index) is not slice
            if is_advanced and position is None:
                position = axis
            if is_advanced and not _is_basic((index,)):
                found[axis], index = _index_array(index), _ALL
            basic.append(index)
            axis += index is None or type(index) is slice
        selection = select(array.selection, tuple(basic))
        if not found or position is None or array.is_scalar or 0 in selection.shape:
            raise Untraceable
        real = [(x, selection.shape[axis]) for axis, x in found.items() if type(x) is np.ndarray]
        if not all(-extent <= int(x.min()) and int(x.max()) < extent for x, extent in real):
            raise Untraceable
        shape = np.broadcast_shapes(*(x.shape for x in found.values()))
        base = LazyArray(array.cell, selection, False, array.writable)
        in_memory = order_of(base.shape, base) or tuple(range(base.ndim))
        return _Picks(
            base.permuted(in_memory),
            tuple(map(in_memory.index, [*found, *(axis for axis in range(base.ndim) if axis not in found)])),
            [cast(t, x, _INTP).stretched(shape) for x in found.values()],
            position if advanced[-1] - advanced[0] < len(advanced) else 0,
            len(real) == len(found) or in_range,
        )

    @property
    def others(self) -> Shape:
        """The extents of the axes that are not indexed."""
        return tuple(self.base.shape[axis] for axis in self.order[len(self.indices) :])

    @property
    def placement(self) -> tuple[int, ...]:
        """The transposition that moves the indices' axes from the front to where NumPy has them."""
        first = self.indices[0].ndim
        rest = range(first, first + len(self.others))
        return (*rest[: self.position], *range(first), *rest[self.position :])

    @property
    def shape(self) -> Shape:
        """Of NumPy's result."""
        return self.others[: self.position] + self.indices[0].shape + self.others[self.position :]

    def loops(self, first: int) -> tuple[int, ...]:
        """For each axis of the base. Those that are not indexed follow the loops from `first` on."""
        count = len(self.indices)
        return tuple(WHOLE if place < count else first + place - count for place in inverse(self.order))


def _without_masks(t: Tracer, array: LazyArray, key: Key) -> tuple[Key, bool]:
    """With the places of what they select, as NumPy reads them, and whether those are its only arrays."""
    if not any(map(_is_mask, key)) or not is_heavy(t, array.size):
        return key, False
    widths = [x.ndim if _is_mask(x) else x is not None and x is not ... for x in key]
    spelt: list[Any] = []
    axis = 0
    for index, width in zip(key, widths):
        if not _is_mask(index):
            spelt.append(index)
        elif index.shape == array.shape[axis : axis + width]:
            spelt += masks.places_of(t, index)
        else:
            raise Untraceable
        axis += array.ndim - sum(widths) if index is ... else width
    return tuple(spelt), all(_is_mask(x) or _is_basic((x,)) for x in key)


def _index_array(index: Any) -> Any:
    if type(index) in (list, tuple, range):
        index = np.array(index)
    if type(index) not in (LazyArray, np.ndarray) or index.dtype.kind not in "iu" or not index.ndim or not index.size:
        raise Untraceable
    return index


def _gather(t: Tracer, picks: _Picks) -> LazyArray:
    shape, ndim = picks.indices[0].shape + picks.others, picks.indices[0].ndim
    op = Call(
        _take_at,
        keywords=(("order", picks.order),),
        inputs=(picks.loops(ndim), *[tuple(range(ndim))] * len(picks.indices)),
        outputs=(tuple(range(len(shape))),),
        types=(ArrayType(shape, picks.base.dtype),),
        cost=Work("sequential", 1),
        fallible=not picks.checked,
        label="gather",
        indices=len(picks.indices),
    )
    result, others = t.apply(op, picks.base, *picks.indices), list(picks.order[len(picks.indices) :])
    if others != sorted(others) or order_of(picks.indices[0].shape, *picks.indices):
        result = ordered_as(t, result, _take_at, picks.base, *picks.indices, order=picks.order)
    return result.permuted(picks.placement)


def _scatter(t: Tracer, picks: _Picks, ufunc: np.ufunc | None, *values: LazyArray) -> None:
    """Not cut along the indices, because those may repeat."""
    require_writable(t, picks.base)
    whole = (WHOLE,) * picks.indices[0].ndim
    op = Call(
        _put_at,
        keywords=(("order", picks.order), ("count", len(picks.indices)), ("ufunc", ufunc)),
        inputs=(picks.loops(0), *[whole] * len(picks.indices), *[(*whole, *range(len(picks.others)))] * len(values)),
        outputs=(picks.loops(0),),
        types=(ArrayType(picks.base.shape, picks.base.dtype),),
        cost=Work("sequential", math.prod(picks.indices[0].shape)),
        fallible=not picks.checked or ufunc in FALLIBLE_UFUNCS,
        mutates=True,
        label="scatter" if ufunc is None else f"{ufunc.__name__}.at",
        indices=len(picks.indices),
    )
    values = tuple(x.permuted(inverse(picks.placement)) for x in values)
    assign(t, picks.base, t.apply(op, picks.base, *picks.indices, *values))


def _name_the_axis(base: Array, indices: Arrays, order: tuple[int, ...]) -> None:
    """Raises for an index out of bounds. NumPy's own error would name the axis of the transposed base."""
    ByIndex(order, len(indices)).points(indices, base.shape)


def _take_at(base: Array, *indices: Array, order: tuple[int, ...]) -> Array:
    try:
        return base.transpose(order)[indices]
    except IndexError:
        _name_the_axis(base, indices, order)
        raise


def _put_at(base: Array, *operands: Array, order: tuple[int, ...], count: int, ufunc: np.ufunc | None) -> None:
    try:
        if ufunc is None:
            base.transpose(order)[operands[:count]] = operands[count]
        else:
            ufunc.at(base.transpose(order), operands[:count], *operands[count:])
    except IndexError:
        _name_the_axis(base, operands[:count], order)
        raise
