"""A plan's predicted times, in the form in which measured ones come."""

from collections import defaultdict
from collections.abc import Sequence

from distexec.cost.profile import Profile
from distexec.graph import Line
from distexec.report.outline import Outline, RankStep, Spans
from distexec.tile.placement import Placement

_BOUND_BY_MEMORY = 0.75
"""A task that would take this share of its time with no arithmetic at all is waiting for memory."""


def predicted_spans(outline: Outline, placement: Placement, profile: Profile) -> list[Spans]:
    """From the start of the segment. A placement times only its tasks, so the waits are fitted in between them."""
    spans = [_task_spans(steps, placement) for steps in outline.steps]
    for _ in range(1 + any(message.relays is not None for message in outline.messages)):  # a relay follows a wait
        for rank, steps in enumerate(outline.steps):
            own, waits, free = spans[rank], [], 0.0
            for number, step in [*enumerate(steps), (len(steps), None)]:
                if step is not None and step.task is None:
                    waits.append(number)
                    continue
                needed = own[2 * number] if step else max(placement.seconds, free)
                for wait in waits:
                    own[2 * wait] = free
                    if message := steps[wait].message:
                        route = profile.route(message.sender, rank)
                        begun = max(free, outline.sent(message, spans, 0.0))
                        free = min(begun + route.latency + message.nbytes * route.per_byte, needed)
                        free = needed if step and wait == waits[-1] else free
                    own[2 * wait + 1] = free
                waits, free = [], own[2 * number + 1] if step else free
    return list(spans)


def _task_spans(steps: Sequence[RankStep], placement: Placement) -> list[float]:
    spans = [0.0] * (2 * len(steps))
    for number, step in enumerate(steps):
        if step.task is not None:
            spans[2 * number : 2 * number + 2] = float(placement.start[step.task]), float(placement.end[step.task])
    return spans


def lines_bound_by_memory(placement: Placement, profile: Profile) -> set[Line]:
    whole: dict[Line, float] = defaultdict(float)
    moving: dict[Line, float] = defaultdict(float)
    for task in placement.tasks:
        rank, line = profile.ranks[task.rank], task.source[:2]
        whole[line] += profile.modelled(rank, task.load)
        moving[line] += profile.modelled(rank, task.load._replace(work=())) - rank.rates["task"]
    return {line for line in whole if moving[line] > _BOUND_BY_MEMORY * whole[line]}
