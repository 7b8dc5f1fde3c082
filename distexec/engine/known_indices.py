"""Indexing by stored arrays that are found to be in range cannot raise, so its segment may overwrite its inputs."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from distexec.graph import ArrayType, Op
from distexec.ops.call import Call
from distexec.ops.picking import FALLIBLE_UFUNCS, ByIndex, Picking
from distexec.trace.values import Step


def acquit(fallible: Iterable[Step]) -> None:
    """Those of the steps whose indices are at hand and in range."""
    for step in fallible:
        if type(step.op) is Call and step.op.can_raise and _picks_in_range(step):
            step.op, step.form = _infallible(step.op), None


def _picks_in_range(step: Step) -> bool:
    picking = Picking.of(step.op, tuple([ArrayType(view.shape, value.type.dtype) for value, view in step.inputs]))
    if picking is None or not isinstance(how := picking.how, ByIndex) or how.ufunc in FALLIBLE_UFUNCS:
        return False
    extents = [step.inputs[0][1].shape[axis] for axis in picking.picked]
    return all(value.lies_within(extent) for (value, _), extent in zip(step.inputs[1:], extents))


@lru_cache(maxsize=1024)
def _infallible(op: Call) -> Op:
    return replace(op, fallible=False)
