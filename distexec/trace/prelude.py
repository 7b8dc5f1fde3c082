"""A segment must keep its inputs for as long as one of its steps may raise, and so copies what it would overwrite.

Where those are large, the steps before the first such one run as a segment of their own, which is under no such rule.
"""

from collections.abc import Iterable, Set

from distexec.ops.elementwise import Pointwise
from distexec.trace.segment import Segment, ancestry, in_order, is_always_gathered
from distexec.trace.values import Step, Value

SMALLEST_SPARED = 16 << 20
"""Bytes. A copy of less costs little more than a segment."""
_SPARED_OVER_UNFUSED = 4
"""What passes between the two segments is stored, where one would have fused it."""


def prelude_of(segment: Segment, restorable: Iterable[Value], largest_stored: float) -> Segment | None:
    """An error would bring back the `restorable` values, so those must be stored by it, or remain computable."""
    steps = [step for step in segment.steps if step.number < segment.fallible[0].number]
    inputs = {value for step in steps for value, _ in step.inputs if value.step is None}
    expiring = {value for value in inputs if not (value.borrowed or segment.outlives(value))}
    if _nbytes(expiring) < SMALLEST_SPARED:
        return None
    needed = _needed_after(own := set(steps), segment, restorable)
    outputs = {value for value in needed if value.step in own}
    added = outputs - set(segment.outputs)
    unfused = _nbytes(value for value in added if value.step and isinstance(value.step.op, Pointwise))
    is_worthwhile = _nbytes(expiring - needed) >= max(SMALLEST_SPARED, _SPARED_OVER_UNFUSED * unfused)
    if not is_worthwhile or _nbytes(added) > largest_stored:
        return None
    gathered = {value for value in outputs if value in segment.gathered or is_always_gathered(value)}
    return Segment(steps, in_order(outputs), gathered, needed)


def _needed_after(prelude: Set[Step], segment: Segment, restorable: Iterable[Value]) -> set[Value]:
    """By the program, or by any step that is left to run."""
    kept = {*restorable, *segment.outputs, *segment.needed_later}
    steps = ancestry([*segment.steps, *(value.step for value in kept)])
    return kept | {value for step in steps if step not in prelude for value, _ in step.inputs}


def _nbytes(values: Iterable[Value]) -> int:
    return sum([value.type.nbytes for value in values])
