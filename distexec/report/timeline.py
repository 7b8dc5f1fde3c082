"""What a Gantt chart and a trace are drawn from, in flat columns that stay small at a million entries."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from distexec.report.critical_path import Stretch
from distexec.report.outline import Cause, Outline, Spans

HOST_LANE = -1
"""For what rank 0 does between segments."""
WAITING = "waiting"


class Label(NamedTuple):
    name: str
    group: str | tuple[str, int]
    """Bars of one group have one colour: a line of the source, or a kind of work."""
    nbytes: int = 0


class Table:
    """Rows of numbers."""

    def __init__(self, *columns: str) -> None:
        self.columns, self.numbers = columns, array("d")

    def add(self, *row: float) -> None:
        self.numbers.extend(row)

    def __len__(self) -> int:
        return len(self.numbers) // len(self.columns)

    def rows(self) -> Iterable[tuple[float, ...]]:
        return zip(*[iter(self.numbers)] * len(self.columns))


class Timeline:
    """Each lane's bars, and each rank's memory, are added in the order of time."""

    def __init__(self) -> None:
        self.labels: dict[Label, int] = {}
        self.bars = Table("lane", "start", "end", "label")
        self.messages = Table("sender", "sent", "receiver", "taken", "bytes")
        self.path = Table("lane", "start", "end", "is_last")
        self.memory = Table("lane", "time", "bytes")
        self.end = 0.0

    def add_bar(self, lane: int, start: float, end: float, label: Label) -> None:
        self.bars.add(lane, start, end, self.labels.setdefault(label, len(self.labels)))
        self.end = max(self.end, end)

    def add_segment(self, outline: Outline, spans: Sequence[Spans], path: Sequence[Stretch], shift: float = 0) -> None:
        start, end = path[0].start, path[-1].end
        for rank, (steps, own) in enumerate(zip(outline.steps, spans)):
            if steps and not own:
                self.add_bar(rank, start + shift, end + shift, Label("not timed", Cause.UNTIMED.value))
                self.memory.add(rank, start + shift, max(step.held for step in steps))
            held = None
            for step, began, ended in zip(steps, own[::2], own[1::2]):
                if message := step.message:
                    label = Label(f"wait for rank {message.sender}", WAITING, message.nbytes)
                    sent = min(outline.sent(message, spans, start), ended)
                    self.messages.add(message.sender, sent + shift, rank, ended + shift, message.nbytes)
                else:
                    label = Label(step.name, step.line)
                self.add_bar(rank, began + shift, ended + shift, label)
                if step.held != held:
                    self.memory.add(rank, began + shift, held := step.held)
        self._add_path(path, shift)
        self.end = max(self.end, end + shift)

    def _add_path(self, path: Sequence[Stretch], shift: float) -> None:
        """Its stays on each rank. The way from one to the next is drawn as the line between them."""
        stays = [[path[0].rank, path[0].start, path[0].start]]
        for stretch in path:
            if stretch.step and stretch.step.message and stretch.rank != stays[-1][0]:
                stays.append([stretch.rank, stretch.end, stretch.end])
            elif stretch.rank != stays[-1][0]:
                stays.append([stretch.rank, stretch.start, stretch.end])
            stays[-1][2] = stretch.end
        for stay in stays:
            self.path.add(stay[0], stay[1] + shift, stay[2] + shift, stay is stays[-1])
