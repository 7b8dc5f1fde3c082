"""Operations that read or write the elements of their first operand that some indices pick at run time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import Array, Op, Shape, Types
from distexec.ops.call import Call
from distexec.ops.layout import Fetch, Store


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
            if self.mode == "raise" and (is_outside := (flat < -extent) | (flat >= extent)).any():
                raise IndexError(f"index {flat[is_outside][0]} is out of bounds for axis {axis} with size {extent}")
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
