"""The chain of tasks and messages that decided when the work ended."""

from collections.abc import Sequence
from typing import NamedTuple

from distexec.report.outline import Cause, Outline, RankStep, Spans
from distexec.schedule import Problem, Schedule


class Stretch(NamedTuple):
    rank: int
    start: float
    end: float
    cause: Cause
    step: RankStep | None = None


def critical_path(outline: Outline, spans: Sequence[Spans], start: float, end: float) -> list[Stretch]:
    """Stretches that fill the time from `start` to `end`, found backwards from the step that ended last.

    A rank that began to wait before its message was sent was held up by the sender, so the path goes on there.
    """
    if not any(spans):
        return [Stretch(0, start, end, Cause.UNTIMED if any(outline.steps) else Cause.OVERHEAD)]
    rank = max((rank for rank, own in enumerate(spans) if own), key=lambda rank: spans[rank][-1])
    # Each rank's steps are passed only once, so clocks that disagree cannot make a loop.
    remaining = [len(own) // 2 for own in spans]
    path: list[Stretch] = []
    now = end

    def back_to(time: float, cause: Cause, step: RankStep | None = None) -> None:
        nonlocal now
        if (time := max(time, start)) < now:
            path.append(Stretch(rank, time, now, cause, step))
            now = time

    while remaining[rank]:
        number = remaining[rank] = remaining[rank] - 1
        step, began = outline.steps[rank][number], spans[rank][2 * number]
        back_to(spans[rank][2 * number + 1], Cause.OVERHEAD)
        if (message := step.message) is None:
            back_to(began, Cause.COMPUTING, step)
        elif not spans[message.sender] and message.after >= 0:
            back_to(began, Cause.UNTIMED)
        else:
            sent = outline.sent(message, spans, start)
            back_to(max(sent, began), message.cause, step)
            if sent > began and message.after < remaining[message.sender]:
                rank, remaining[message.sender] = message.sender, message.after + 1
    back_to(start, Cause.OVERHEAD)
    return path[::-1]


def critical_tasks(problem: Problem, schedule: Schedule) -> list[int]:
    """In an abstract schedule: each task on it waited last for the one before, for its data or for its machine."""
    machine, end = schedule.machine, schedule.end
    before: dict[int, int | None] = {}
    latest: dict[int, int] = {}
    for task in schedule.order:
        before[task], latest[machine[task]] = latest.get(machine[task]), task
    path = [max(reversed(schedule.order), key=end.__getitem__)] if schedule.order else []
    while path:
        task = path[-1]
        causes = [(arrival(problem, schedule, source, task, size), source) for _, source, size in problem.inputs[task]]
        if (previous := before[task]) is not None:
            causes.append((end[previous], previous))
        if not causes:
            break
        path.append(max(causes)[1])
    return path[::-1]


def arrival(problem: Problem, schedule: Schedule, source: int, task: int, nbytes: float) -> float:
    there, here = schedule.machine[source], schedule.machine[task]
    link = problem.links[there][here]
    return schedule.end[source] + (0.0 if there == here else link.latency + nbytes * link.wire)
