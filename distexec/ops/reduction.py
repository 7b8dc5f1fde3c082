"""Reductions and running reductions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distexec.graph import WHOLE, Arrays, ArrayType, Op, Shape, Signature, Types, Work

REORDERABLE = frozenset(
    {np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2}
    | {np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor}
)
"""The ufuncs that NumPy reduces over several axes at once."""


def may_regroup(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Whether a reduction may be cut into parts and joined. Of a product, one part could overflow and another be 0."""
    return ufunc in REORDERABLE and not (ufunc is np.multiply and dtype.kind in "fc")


def _loops_beside(shape: Shape, axes: tuple[int, ...]) -> tuple[Shape, tuple[int, ...]]:
    """The extents of the other axes, and the loop of each dimension when only those may be cut."""
    others = [dim for dim in range(len(shape)) if dim not in axes]
    loops = tuple(WHOLE if dim in axes else others.index(dim) for dim in range(len(shape)))
    return tuple(shape[dim] for dim in others), loops


@dataclass(frozen=True)
class Reduce(Op):
    """`ufunc.reduce`, in the operand's dtype. The reduced axes are dropped.

    Unless it may be regrouped, it takes its terms one by one, in C order.
    """

    ufunc: np.ufunc
    axes: tuple[int, ...]

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(_loops_beside(inputs[0].shape, self.axes)[0], inputs[0].dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        (x,) = inputs
        if len(self.axes) > 1 and not may_regroup(self.ufunc, x.dtype):
            x = np.ascontiguousarray(x)  # NumPy follows the strides, which rewrites may have changed
        self.ufunc.reduce(x, self.axes, x.dtype, outputs[0])

    def signature(self, inputs: Types) -> Signature:
        shape = inputs[0].shape
        if not may_regroup(self.ufunc, inputs[0].dtype):
            extents, loops = _loops_beside(shape, self.axes)
            return Signature(extents, (loops,), (tuple(range(len(extents))),))
        loops = tuple(range(len(shape)))
        return Signature(shape, (loops,), (tuple(dim for dim in loops if dim not in self.axes),), (self.ufunc,))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("numpy arithmetic", inputs[0].nbytes),)

    @property
    def name(self) -> str:
        return f"{self.ufunc.__name__}.reduce"


@dataclass(frozen=True)
class ArgReduce(Op):
    """The first place along an axis of the largest or smallest element, or of a NaN."""

    largest: bool
    axis: int

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.axis,)

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(_loops_beside(inputs[0].shape, self.axes)[0], np.dtype(np.intp)),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = (np.argmax if self.largest else np.argmin)(inputs[0], self.axis)

    def signature(self, inputs: Types) -> Signature:
        extents, loops = _loops_beside(inputs[0].shape, self.axes)
        return Signature(extents, (loops,), (tuple(range(len(extents))),))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("numpy arithmetic", 4 * inputs[0].nbytes),)  # a comparison and two selections, at least

    @property
    def name(self) -> str:
        return "argmax" if self.largest else "argmin"


@dataclass(frozen=True)
class Accumulate(Op):
    """`ufunc.accumulate`, in the operand's dtype."""

    ufunc: np.ufunc
    axis: int

    def result_types(self, inputs: Types) -> Types:
        return inputs

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        self.ufunc.accumulate(inputs[0], self.axis, inputs[0].dtype, outputs[0])

    def signature(self, inputs: Types) -> Signature:
        extents, loops = _loops_beside(inputs[0].shape, (self.axis,))
        return Signature(extents, (loops,), (loops,))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sequential", inputs[0].size),)

    @property
    def name(self) -> str:
        return f"{self.ufunc.__name__}.accumulate"
