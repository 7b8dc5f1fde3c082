"""Indexing by stored arrays that are found to be in range cannot raise, so its segment may overwrite its inputs.

A loop mostly picks by the same indices in each round, and they are then looked at once.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

from distexec.graph import ArrayType, Op
from distexec.ops.call import Call
from distexec.ops.picking import ByIndex, Picking
from distexec.trace.values import Step, Value

_LARGEST = 8 << 20
"""Bytes. A larger one is left to the segment's own check, which has all threads."""

_ranges: WeakKeyDictionary[Value, tuple[int, int]] = WeakKeyDictionary()


def acquit(fallible: Iterable[Step]) -> None:
    """Those of the steps whose indices are at hand and in range."""
    for step in fallible:
        if type(step.op) is Call and step.op.can_raise and _picks_in_range(step):
            step.op, step.form = _infallible(step.op), None


def _picks_in_range(step: Step) -> bool:
    picking = Picking.of(step.op, tuple([ArrayType(view.shape, value.type.dtype) for value, view in step.inputs]))
    if picking is None or not isinstance(how := picking.how, ByIndex) or (how.ufunc and how.ufunc.__name__ == "power"):
        return False
    extents = [step.inputs[0][1].shape[axis] for axis in picking.picked]
    return all(_lies_within(value, extent) for (value, _), extent in zip(step.inputs[1:], extents))


def _lies_within(index: Value, extent: int) -> bool:
    if index.host is None or index.type.nbytes > _LARGEST:
        return False
    if (known := _ranges.get(index)) is None:
        known = _ranges[index] = int(index.host.min()), int(index.host.max())
    return -extent <= known[0] and known[1] < extent


@lru_cache(maxsize=1024)
def _infallible(op: Call) -> Op:
    return replace(op, fallible=False)
