"""Views: slicing, transposing, flipping, broadcasting and diagonals, as one map between indices.

Views sit on the graph's edges, not in its nodes. So none of them copies, each tile knows exactly which
elements it reads, and a stencil is just an elementwise operation on several views of one value.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distexec.graph.region import Region, Shape

FIXED = -1
"""In `View.axes`: this dimension of the base stays at its start."""

_cached = lru_cache(maxsize=8192)


class View(NamedTuple):
    """Element `i` of the view is the base's element `starts[d] + steps[d] * i[axes[d]]`, for each dimension `d`.

    An axis that no dimension follows is broadcast. No dimension follows an axis of length one, so equal maps are equal.
    """

    shape: Shape
    axes: tuple[int, ...]
    steps: tuple[int, ...]
    starts: tuple[int, ...]

    @staticmethod
    def of(shape: Shape, dims: Iterable[tuple[int, int, int]]) -> View:
        """From the `(axis, step, start)` of each dimension of the base."""
        axes, steps, starts = [], [], []
        for axis, step, start in dims:
            moves = axis != FIXED and shape[axis] != 1
            axes.append(axis if moves else FIXED)
            steps.append(step if moves else 0)
            starts.append(start)
        return View(shape, tuple(axes), tuple(steps), tuple(starts))

    @staticmethod
    @_cached
    def whole(shape: Shape) -> View:
        return View.of(shape, ((axis, 1, 0) for axis in range(len(shape))))

    @staticmethod
    @_cached
    def box(region: Region) -> View:
        return View.of(region.shape, ((axis, 1, start) for axis, (start, _) in enumerate(region)))

    @property
    def dims(self) -> Iterable[tuple[int, int, int]]:
        return zip(self.axes, self.steps, self.starts)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct_size(self) -> int:
        """The number of different elements of the base that it shows."""
        return math.prod(self.shape[axis] for axis in set(self.axes) if axis != FIXED)

    @property
    def is_solid(self) -> bool:
        """Whether it shows every element of its footprint."""
        return self.distinct_size == self.footprint().size

    @_cached
    def then(self, inner: View) -> View:
        """`inner` of this view, as a view of the base."""
        return View.of(
            inner.shape,
            (
                (FIXED, 0, start)
                if axis == FIXED
                else (inner.axes[axis], step * inner.steps[axis], start + step * inner.starts[axis])
                for axis, step, start in self.dims
            ),
        )

    @_cached
    def part(self, region: Region) -> View:
        return self.then(View.box(region))

    def rearranged(self, shape: Shape, places: Sequence[int]) -> View:
        """With axis `a` moved to `places[a]` of `shape`. Axes of length one may go anywhere; others are broadcast."""
        moved = (FIXED if extent == 1 else place for extent, place in zip(self.shape, places))
        return self.then(View.of(shape, ((axis, 1, 0) for axis in moved)))

    @_cached
    def transposed(self, order: tuple[int, ...]) -> View:
        places = [order.index(axis) for axis in range(len(order))]
        return self.rearranged(tuple(self.shape[axis] for axis in order), places)

    @_cached
    def broadcast(self, shape: Shape) -> View:
        extra = len(shape) - len(self.shape)
        if extra < 0 or any(have not in (1, want) for have, want in zip(self.shape, shape[extra:])):
            raise ValueError(f"cannot broadcast {self.shape} to {shape}")
        return self.rearranged(shape, range(extra, len(shape)))

    @_cached
    def with_unit_axes(self, shape: Shape) -> View | None:
        """Reshaped, if that only adds or drops axes of length one."""
        places = [axis for axis, extent in enumerate(shape) if extent != 1]
        if [shape[axis] for axis in places] != [extent for extent in self.shape if extent != 1]:
            return None
        return self.rearranged(shape, [FIXED if extent == 1 else places.pop(0) for extent in self.shape])

    @_cached
    def without_broadcast(self) -> tuple[View, View]:
        """This view with its broadcast axes cut to length one, and the view of that which stretches them again."""
        shape = tuple(extent if axis in self.axes else 1 for axis, extent in enumerate(self.shape))
        return self._replace(shape=shape), View.whole(shape).broadcast(self.shape)

    def relative_to(self, region: Region) -> View:
        """The same elements, in an array that holds only `region` of the base."""
        return self._replace(starts=tuple(start - origin for start, (origin, _) in zip(self.starts, region)))

    @_cached
    def footprint(self) -> Region:
        """The smallest region of the base that holds all its elements."""
        spans = []
        for axis, step, start in self.dims:
            last = start if axis == FIXED else start + step * (self.shape[axis] - 1)
            spans.append((min(start, last), max(start, last) + 1))
        return Region(spans)

    def preimage(self, region: Region) -> Region | None:
        """The part of this view that shows elements in `region` of the base."""
        spans = [(0, extent) for extent in self.shape]
        for (axis, step, start), (low, high) in zip(self.dims, region):
            if axis == FIXED:
                if not low <= start < high:
                    return None
                continue
            first, last = (low, high - 1) if step > 0 else (high - 1, low)
            begin, end = (
                max(spans[axis][0], -((start - first) // step)),
                min(spans[axis][1], (last - start) // step + 1),
            )
            if begin >= end:
                return None
            spans[axis] = begin, end
        return Region(spans)

    def may_overlap(self, other: View) -> bool:
        """False only if the two views of one base share no element."""
        if self.footprint().overlap(other.footprint()) is None:
            return False
        lattices = zip(self.steps, other.steps, self.starts, other.starts)
        return all((a - b) % (math.gcd(s, t) or 1) == 0 for s, t, a, b in lattices)

    def inside(self, outer: View) -> View | None:
        """The view `inner` for which `outer.then(inner)` is this one, if `outer` shows all of it."""
        dims = [(FIXED, 0, 0)] * len(outer.shape)
        for (axis, step, start), (place, stride, origin) in zip(self.dims, outer.dims):
            if place != FIXED:
                dims[place] = axis, step // stride, (start - origin) // stride
        inner = View.of(self.shape, dims)
        return inner if Region.whole(outer.shape).covers(inner.footprint()) and outer.then(inner) == self else None

    @_cached
    def strides(self, base_strides: tuple[int, ...]) -> tuple[int, ...]:
        strides = [0] * len(self.shape)
        for axis, step, stride in zip(self.axes, self.steps, base_strides):
            if axis != FIXED:
                strides[axis] += step * stride
        return tuple(strides)

    def apply(self, base: NDArray[Any]) -> NDArray[Any]:
        """This view of a real array."""
        if self == View.whole(base.shape):
            return base
        key, order = self._recipe()
        if order is None:
            corner = base[Region((start, start + 1) for start in self.starts).key]
            return np.lib.stride_tricks.as_strided(corner, self.shape, self.strides(base.strides))
        array = base[key].transpose(order)
        return array if array.shape == self.shape else np.broadcast_to(array, self.shape)

    @_cached
    def _recipe(self) -> tuple[tuple[Any, ...], tuple[int, ...] | None]:
        """An index and a transposition that make this view; no transposition if it is a diagonal."""
        key: list[Any] = []
        for axis, step, start in self.dims:
            stop = start + step * self.shape[axis] if axis != FIXED else 0
            key.append(start if axis == FIXED else slice(start, stop if stop >= 0 else None, step))
        found = [axis for axis in self.axes if axis != FIXED]
        added = [axis for axis in range(len(self.shape)) if axis not in found]
        if len(set(found)) < len(found):
            return (), None
        return (*key, *[None] * len(added), ...), tuple(map((found + added).index, range(len(self.shape))))


@_cached
def dense_strides(shape: Shape) -> tuple[int, ...]:
    """The strides, in elements, of a C-ordered array."""
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def innermost_run(shape: Shape, strides: Sequence[Sequence[int]]) -> int:
    """How many elements NumPy's innermost loop takes, in C order, of arrays with these strides."""
    dims = [dim for dim, extent in enumerate(shape) if extent > 1]
    run = shape[dims[-1]] if dims else 1
    for outer in dims[-2::-1]:
        if any(own[outer] != run * own[dims[-1]] for own in strides):
            break
        run *= shape[outer]
    return run


def without_broadcast(array: NDArray[Any]) -> NDArray[Any]:
    """A real array, with its broadcast axes cut to length one."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
