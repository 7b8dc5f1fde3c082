"""Adding up the segments of a call, measured or only planned. The totals cover all; the timelines, the first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from distexec.cost.profile import Profile
from distexec.graph import Line
from distexec.report.critical_path import Stretch, critical_path
from distexec.report.outline import Cause, Outline, PlanLike, Spans, outline_of, resident_bytes
from distexec.report.prediction import lines_bound_by_memory, predicted_spans
from distexec.report.timeline import HOST_LANE, Label, Timeline

MOST_BARS = 400_000
"""A timeline takes no further segment once it has this many."""


@dataclass
class LineTotals:
    seconds: float = 0.0
    """Summed over the ranks."""
    predicted: float = 0.0
    critical: float = 0.0
    """Of computing, on the critical path."""
    tasks: int = 0
    received_bytes: int = 0
    peak_bytes: int = 0
    is_bound_by_memory: bool = False
    untiled: str | None = None


@dataclass
class LinkTotals:
    nbytes: int = 0
    messages: int = 0
    critical: float = 0.0
    """Seconds on the critical path."""


class Prediction:
    """All that is known of a plan before it runs."""

    def __init__(self, plan: PlanLike, profile: Profile) -> None:
        self.seconds, self.untiled = plan.placement.seconds, plan.untiled
        self.outline = outline_of(plan.lowered.programs, resident_bytes(plan))
        self.spans = predicted_spans(self.outline, plan.placement, profile)
        self.path = critical_path(self.outline, self.spans, 0.0, self.seconds)
        self.bound_by_memory = lines_bound_by_memory(plan.placement, profile)


class Account:
    """Times are from the start of the call."""

    def __init__(self) -> None:
        self.causes: dict[Cause, float] = dict.fromkeys(Cause, 0.0)
        """The critical path, by cause. These add up to the whole time."""
        self.lines: dict[Line, LineTotals] = defaultdict(LineTotals)
        self.links: dict[tuple[int, int], LinkTotals] = defaultdict(LinkTotals)
        self.moved: dict[Cause, int] = defaultdict(int)
        """Bytes."""
        self.busy: dict[int, float] = defaultdict(float)
        self.peak_bytes: dict[int, int] = defaultdict(int)
        self.predicted, self.measured = Timeline(), Timeline()
        self.predicted_seconds = self.running_seconds = 0.0
        self.segments = self.segments_shown = 0

    @property
    def seconds(self) -> float:
        return sum(self.causes.values())

    @property
    def _has_room(self) -> bool:
        return len(self.predicted.bars) + self.segments < MOST_BARS and self.segments == self.segments_shown

    def add_host_work(self, cause: Cause, start: float, end: float) -> None:
        self.causes[cause] += end - start
        if self._has_room and end > start:
            self.measured.add_bar(HOST_LANE, start, end, Label(cause.value, cause.value))

    def add_planned(self, prediction: Prediction) -> None:
        if self._has_room:
            self.predicted.add_segment(prediction.outline, prediction.spans, prediction.path, self.predicted.end)
            self.segments_shown += 1
        self._add(prediction, prediction.spans, prediction.path)

    def add_measured(self, prediction: Prediction, spans: Sequence[Spans], start: float, end: float) -> None:
        path = critical_path(prediction.outline, spans, start, end)
        if self._has_room:
            self.predicted.add_segment(
                prediction.outline, prediction.spans, prediction.path, max(start, self.predicted.end)
            )
            self.measured.add_segment(prediction.outline, spans, path)
            self.segments_shown += 1
        self._add(prediction, spans, path)

    def _add(self, prediction: Prediction, spans: Sequence[Spans], path: Sequence[Stretch]) -> None:
        self.segments += 1
        self.predicted_seconds += prediction.seconds
        for stretch in path:
            seconds = stretch.end - stretch.start
            self.causes[stretch.cause] += seconds
            self.running_seconds += seconds
            if stretch.step and (message := stretch.step.message):
                self.links[message.sender, message.receiver].critical += seconds
            elif stretch.step:
                self.lines[stretch.step.line].critical += seconds
        self._add_steps(prediction.outline, prediction.spans, spans)
        for line, nbytes in prediction.outline.memory.items():
            self.lines[line].peak_bytes = max(self.lines[line].peak_bytes, nbytes)
        for line in prediction.bound_by_memory:
            self.lines[line].is_bound_by_memory = True
        for source, name in prediction.untiled:
            self.lines[source[:2]].untiled = name

    def _add_steps(self, outline: Outline, predicted: Sequence[Spans], spans: Sequence[Spans]) -> None:
        for rank, (steps, expected, own) in enumerate(zip(outline.steps, predicted, spans)):
            self.peak_bytes[rank] = max([self.peak_bytes[rank], *(step.held for step in steps)])
            for number, step in enumerate(steps):
                totals = self.lines[step.line]
                if message := step.message:
                    link = self.links[message.sender, rank]
                    link.nbytes += message.nbytes
                    link.messages += 1
                    self.moved[message.cause] += message.nbytes
                    totals.received_bytes += message.nbytes
                    continue
                seconds = own[2 * number + 1] - own[2 * number] if own else 0.0
                totals.tasks += 1
                totals.seconds += seconds
                totals.predicted += expected[2 * number + 1] - expected[2 * number]
                self.busy[rank] += seconds
