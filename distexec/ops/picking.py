"""Operations that read or write the elements of their first operand that some indices pick at run time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import WHOLE, Array, Arrays, ArrayType, Op, Shape, Signature, Types, Work
from distexec.ops.call import Call
from distexec.ops.elementwise import Pointwise
from distexec.ops.layout import Fetch, Store

FALLIBLE_UFUNCS = (np.power,)
"""A write that applies one of these can raise even where the indices are in range."""


def _require_within(index: Array, axis: int, extent: int) -> None:
    if int(index.view(f"u{index.itemsize}").max()) < min(extent, np.iinfo(index.dtype).max + 1):
        return  # in one pass, where none is negative
    index = index.astype(np.intp, copy=False)
    if index.min() < -extent or index.max() >= extent:
        first = index[(index < -extent) | (index >= extent)][0]
        raise IndexError(f"index {first} is out of bounds for axis {axis} with size {extent}") from None


class ByIndex(NamedTuple):
    """`base.transpose(order)[indices]`. The operands are the base, the indices and, for a write, any values."""

    order: tuple[int, ...]
    arrays: int
    """How many indices there are. They all have one shape."""
    writes: bool = False
    ufunc: np.ufunc | None = None
    """That a write applies, as in `np.add.at`."""
    position: int = 0
    """Of the indices' axes in what is read."""
    mode: str = "raise"

    def points(self, indices: Sequence[Array], shape: Shape) -> Array:
        """By picked axis and pick, from 0 on."""
        points = np.empty((self.arrays, indices[0].size), np.intp)
        for n, (index, axis) in enumerate(zip(indices, self.order)):
            flat, extent = index.ravel().astype(np.intp, copy=False), shape[axis]
            if self.mode == "raise":
                _require_within(flat, axis, extent)
            points[n] = flat.clip(0, extent - 1) if self.mode == "clip" else flat % extent
        return points


class Picking(NamedTuple):
    how: ByIndex | Fetch | Store
    shape: Shape
    """Of the indices, or of the window that slides. Ranks share out its first axis."""
    writes: bool
    along: int
    """The axis of what is read that follows that one."""
    followers: range
    """The operands whose first axis does."""
    picked: Sequence[int]
    """The axes of the base that are picked from."""

    @staticmethod
    def of(op: Op, inputs: Types) -> "Picking | None":
        if isinstance(op, (Fetch, Store)):
            return Picking(op, op.view.shape, type(op) is Store, 0, range(1, 1 + (type(op) is Store)), op.moving)
        if not isinstance(op, Call) or not (op.indices or op.function is np.take) or not inputs[1].shape:
            return None
        keywords: dict[str, Any] = dict(op.keywords)
        if op.indices:
            how = ByIndex(keywords["order"], op.indices, op.mutates, keywords.get("ufunc"))
        else:
            axis = keywords["axis"]
            order = (axis, *(other for other in range(len(inputs[0].shape)) if other != axis))
            how = ByIndex(order, 1, position=axis, mode=keywords["mode"])
        return Picking(how, inputs[1].shape, how.writes, how.position, range(1, len(inputs)), how.order[: how.arrays])


@dataclass(frozen=True)
class CheckIndex(Op):
    """Raises NumPy's error if an index is out of range, and else gives true. It only waits for any further operand."""

    axis: int
    extent: int

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType((), np.dtype(bool)),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        _require_within(inputs[0], self.axis, self.extent)
        outputs[0][...] = True

    def signature(self, inputs: Types) -> Signature:
        reads = tuple(tuple(range(len(type.shape))) for type in inputs)
        return Signature(inputs[0].shape, reads, ((),), (np.logical_and,))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("numpy arithmetic", inputs[0].nbytes),)

    @property
    def can_raise(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return "check_index"


@dataclass(frozen=True)
class Pick(Pointwise):
    """A gather whose indices are in range, as a function of each element: `table[*place, *indices]`.

    The operands are the indices, any check that it must wait for, and the table. That has the result's axes, along most
    of which it is broadcast, and then one for each index. So views and tiles apply to it as to the other operands.
    """

    arrays: int
    """How many indices there are."""

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(inputs[0].shape, inputs[-1].dtype),)

    def signature(self, inputs: Types) -> Signature:
        signature = super().signature(inputs)
        return signature._replace(inputs=(*signature.inputs[:-1], signature.inputs[-1] + (WHOLE,) * self.arrays))

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = self.make(inputs)[0]

    def make(self, inputs: Arrays) -> Arrays:
        indices, table, ndim = inputs[: self.arrays], inputs[-1], inputs[0].ndim
        columns = [axis for axis in range(ndim) if table.strides[axis] and table.shape[axis] > 1]
        if any(index.strides[axis] for index in indices for axis in columns):
            return [table[(*np.indices(table.shape[:ndim], sparse=True), *indices)]]
        # Whole rows at a time, which NumPy does several times as fast.
        rows = table[tuple(slice(None) if axis in columns else 0 for axis in range(ndim))]
        rows = np.moveaxis(rows, range(len(columns)), range(-len(columns), 0))
        key = tuple(0 if axis in columns else slice(None) for axis in range(ndim))
        places = tuple(np.asarray(index[key], np.intp) for index in indices)
        picked = rows.take(places[0], 0) if self.arrays == 1 and rows.flags.c_contiguous else rows[places]
        return [np.moveaxis(np.asarray(picked), range(-len(columns), 0), columns)]

    @property
    def effort(self) -> str:
        return "function"

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("numpy function", self.result_types(inputs)[0].nbytes),)
