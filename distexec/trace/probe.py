"""Questions about views and memory order, answered by NumPy itself on arrays that have strides but no data."""

from functools import lru_cache
from typing import Any

import numpy as np

from distexec.graph import FIXED, Array, Shape, View

_cached = lru_cache(maxsize=4096)
_NO_BYTES = np.empty(1, np.dtype([]))


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


_ORIGIN = _address(_NO_BYTES)


@_cached
def probe(shape: Shape) -> Array:
    """An array whose strides lie so far apart that any view of it shows how it was made."""
    strides = [1]
    for extent in reversed(shape):
        strides.insert(0, strides[0] * (2 * extent + 1))
    return np.lib.stride_tricks.as_strided(_NO_BYTES, shape, strides[1:])


def view_of(shape: Shape, result: Array) -> View:
    """The view that made `result` from `probe(shape)`."""
    dims = _decode(shape, result.shape, result.strides)
    starts = _digits(_address(result) - _ORIGIN, probe(shape).strides)
    return View(result.shape, *dims, starts)


@_cached
def _decode(base: Shape, shape: Shape, strides: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    axes, steps = [FIXED] * len(base), [0] * len(base)
    for axis, (extent, stride) in enumerate(zip(shape, strides)):
        for dim, step in enumerate(_digits(stride, probe(base).strides) if extent > 1 else ()):
            if step:
                axes[dim], steps[dim] = axis, step
    return tuple(axes), tuple(steps)


def _digits(number: int, places: tuple[int, ...]) -> tuple[int, ...]:
    digits = []
    for place in places:
        digit = (number + place // 2) // place
        digits.append(digit)
        number -= digit * place
    return tuple(digits)


def _ghost(shape: Shape, strides: tuple[int, ...]) -> Array:
    """Never to be read. Its elements are bytes, so strides in elements are its strides."""
    return np.lib.stride_tricks.as_strided(np.empty(1, "i1"), shape, strides)


@_cached
def memory_order(shape: Shape, operands: tuple[tuple[int, ...], ...]) -> tuple[int, ...] | None:
    """The axes, outermost first, of a result that keeps the order of operands with these strides; `None` for C."""
    small = tuple(min(extent, 2) for extent in shape)
    ghosts: list[Any] = [_ghost(small, strides) for strides in operands]
    strides = np.nditer([*ghosts, None], order="K").operands[-1].strides
    long = [axis for axis, extent in enumerate(shape) if extent > 1]
    ranked = sorted(long, key=lambda axis: -strides[axis])
    return None if ranked == long else tuple(ranked.pop(0) if extent > 1 else axis for axis, extent in enumerate(shape))


@_cached
def reshaped_strides(shape: Shape, strides: tuple[int, ...], new_shape: Shape) -> tuple[int, ...] | None:
    """The strides after reshaping, or `None` if NumPy would copy."""
    try:
        return tuple(_ghost(shape, strides).reshape(new_shape, copy=False).strides)
    except ValueError:
        return None


def flags_of(shape: Shape, strides: tuple[int, ...]) -> Any:
    return _ghost(shape, strides).flags


def overlaps_itself(array: Array) -> bool:
    """Whether its elements are more than its memory could hold, as those of sliding windows are."""
    low, high = np.lib.array_utils.byte_bounds(array)
    return array.nbytes > high - low


def in_memory_order(array: Array) -> tuple[Array, View]:
    """The array with its axes sorted by stride, and the view of that which is the array."""
    if array.flags.c_contiguous:
        return array, View.whole(array.shape)
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    base = array.transpose(order) if order != sorted(order) else array
    return base, View.whole(base.shape).transposed(tuple(order.index(axis) for axis in range(array.ndim)))
