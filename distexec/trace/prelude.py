"""A segment must keep its inputs for as long as one of its steps may raise, and so copies what it would overwrite.

Where those are large, the steps before the first such one run as a segment of their own, which is under no such rule.
"""

from collections.abc import Iterable

from distexec.ops.elementwise import Pointwise
from distexec.trace.segment import Segment, ancestry, in_order, is_always_gathered
from distexec.trace.values import Value

SMALLEST_SPARED = 16 << 20
"""Bytes. A copy of less costs little more than a segment."""
_SPARED_OVER_UNFUSED = 4
"""What passes between the two segments is stored, where one would have fused it."""


def prelude_of(segment: Segment, restorable: Iterable[Value], largest_stored: float) -> Segment | None:
    """An error would bring back the `restorable` values, so those must be stored by it, or remain computable."""
    first = segment.fallible[0].number
    early = [step for step in segment.steps if step.number < first]
    read = {x for step in early for x, _ in step.inputs if x.step is None and not (x.borrowed or segment.outlives(x))}
    if _nbytes(read) < SMALLEST_SPARED:
        return None
    later, made = {*restorable, *segment.outputs, *segment.needed_later}, set(early)
    for step in ancestry([*segment.steps, *(value.step for value in later)]):
        later.update(() if step in made else [value for value, _ in step.inputs])
    passed = {value for value in later if value.step in made}
    added = passed - {*segment.outputs}
    unfused = _nbytes(x for x in added if x.step and isinstance(x.step.op, Pointwise))
    if _nbytes(read - later) < max(SMALLEST_SPARED, _SPARED_OVER_UNFUSED * unfused) or _nbytes(added) > largest_stored:
        return None
    gathered = {value for value in passed if value in segment.gathered or is_always_gathered(value)}
    return Segment(early, in_order(passed), gathered, later)


def _nbytes(values: Iterable[Value]) -> int:
    return sum([value.type.nbytes for value in values])
