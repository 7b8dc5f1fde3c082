"""Running a segment as several, a stretch at a time. To the tracer, it has run or failed as one."""

from bisect import bisect_right
from collections.abc import Callable, Sequence

from distexec.errors import UsageError
from distexec.planning.rounds import Stretch, last_reads
from distexec.trace.segment import Segment, StepFailed, in_order, is_always_gathered
from distexec.trace.values import Value

InPlace = list[tuple[Value, Value]]
"""Each output that lies in an input's memory, with it."""


def run_in_stretches(segment: Segment, stretches: Sequence[Stretch], run: Callable[[Segment, int], InPlace]) -> InPlace:
    """`run` takes a stretch's segment, and its `runs_ahead`."""
    steps, wanted, starts = segment.steps, set(segment.outputs), [stretch.start for stretch in stretches]
    positions, needed_until = {step: position for position, step in enumerate(steps)}, last_reads(steps)
    needed_until |= dict.fromkeys(wanted, len(steps))
    makers = {value: value.step for value in needed_until if value.step is not None}
    outputs: list[list[Value]] = [[] for _ in stretches]
    for value, step in makers.items():
        number = bisect_right(starts, positions[step]) - 1
        outputs[number] += [value] * (needed_until[value] >= stretches[number].stop)
    # After an error the program may go on, and its pending values are then made again from the inputs.
    last_fallible = max((position for position, step in enumerate(steps) if step.op.can_raise), default=-1)
    stored: set[Value] = set()
    homes: dict[Value, Value] = {}

    def forget(values: set[Value]) -> None:
        for value in values:
            value.step, value.host, value.remote, value.owner = makers[value], None, None, None
        stored.difference_update(values)

    try:
        for (start, stop, runs_ahead), own in zip(stretches, outputs):
            read = last_reads(steps[start:stop])
            kept = {x for x in read if needed_until[x] >= stop or (stop <= last_fallible and x not in makers)}
            gathered = {value for value in own if value in segment.gathered or is_always_gathered(value)}
            part = Segment(steps[start:stop], in_order(own), gathered, kept | segment.needed_later, stored - wanted)
            part.loops = segment.loops
            stored.update(own)
            for value, previous in run(part, runs_ahead):
                value.owner, homes[value] = previous.owner, homes.get(previous, previous)
            for value in own:
                value.step = None
            forget({value for value in stored if needed_until[value] < stop})
    except BaseException as error:
        forget(set(stored))
        if start and isinstance(error, UsageError):  # which would tell the tracer that nothing has run
            raise StepFailed(None, error) from None
        raise
    return [(value, previous) for value, previous in homes.items() if value in wanted]
