"""Showing that long work goes on: a bar on a terminal, and a line now and then in a log."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TextIO

from distexec.report.notices import logger
from distexec.report.terminal import terminal_width

FIRST_FRAME, BETWEEN_FRAMES = 1.0, 0.25
FIRST_LINE, MOST_BETWEEN_LINES = 15.0, 600.0
"""Seconds. The time between a log's lines doubles until it reaches the most."""

_BAR_COLUMNS, _PULSE_COLUMNS = 24, 6
_ERASE = "\r\x1b[K"
_STAY = "\x1b[A\n"
"""Up a line and down again. Open MPI holds text back until its line ends."""


@dataclass(eq=False)
class _Work:
    description: str
    total: float | None
    done: float = 0
    started: float = field(default_factory=time.monotonic)
    advanced: float = 0.0

    def advance(self, n: float = 1) -> None:
        self.done += n
        self.advanced = time.monotonic()

    def __str__(self) -> str:
        now = time.monotonic()
        parts = [f"{timedelta(seconds=int(now - self.started))} so far"]
        if self.total:
            parts.insert(0, f"{self.done:,.0f} of {self.total:,.0f}")
            if self.done and (expected := (self.advanced - self.started) * self.total / self.done) > now - self.started:
                parts.append(f"about {timedelta(seconds=round(self.started + expected - now))} left")
        elif self.done:
            parts.insert(0, f"{self.done:,.0f} done")
        return "".join(filter(str.isprintable, f"{self.description}: {', '.join(parts)}"))


_under_way: list[_Work] = []
"""The last is shown."""


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yields `advance(n=1)`. Short work shows nothing, and nor does any while notices are silenced, as by `--quiet`."""
    work = _Work(description, total)
    with ExitStack() as stack:
        _under_way.append(work)
        stack.callback(_under_way.remove, work)
        if len(_under_way) == 1 and logger.isEnabledFor(logging.WARNING):
            stack.enter_context(_bar() if terminal_width() else _repeating(_log, _pauses_between_lines()))
        yield work.advance


@contextmanager
def _repeating(show: Callable[[_Work], None], pauses: Iterable[float]) -> Iterator[None]:
    """From a thread, so that there is a sign of life even during one long call."""
    finished = threading.Event()

    def repeat() -> None:
        with suppress(OSError, ValueError):  # nobody reads any more
            for pause in pauses:
                if finished.wait(pause):
                    return
                show(_under_way[-1])

    thread = threading.Thread(target=repeat, name="distexec progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _pauses_between_lines() -> Iterator[float]:
    pause = FIRST_LINE
    while True:
        yield pause
        pause = min(2 * pause, MOST_BETWEEN_LINES)


def _log(work: _Work) -> None:
    print(f"distexec: {work}\n", end="", file=sys.stderr, flush=True)


def _pauses_between_frames() -> Iterator[float]:
    yield FIRST_FRAME
    while True:
        yield BETWEEN_FRAMES


@contextmanager
def _bar() -> Iterator[None]:
    bar = _Bar(sys.stderr)
    try:
        with (
            redirect_stdout(_GivingWay(sys.stdout, bar)),
            redirect_stderr(_GivingWay(sys.stderr, bar)),
            _repeating(bar.draw, _pauses_between_frames()),
        ):
            yield
    finally:
        bar.erase()


class _Bar:
    def __init__(self, stream: TextIO) -> None:
        self.stream, self.lock = stream, threading.RLock()
        self.frames, self.is_drawn, self.is_line_open = 0, False, False

    def draw(self, work: _Work) -> None:
        self.frames += 1
        if work.total:
            before, filled = 0, round(_BAR_COLUMNS * min(work.done / work.total, 1))
        else:
            room = _BAR_COLUMNS - _PULSE_COLUMNS
            before, filled = abs(self.frames % (2 * room) - room), _PULSE_COLUMNS
        full, empty = "━─" if self.stream.encoding.lower().startswith("utf") else "#."
        colour, plain = ("", "") if os.environ.get("NO_COLOR") else ("\x1b[36m", "\x1b[0m")
        bar = f"{empty * before}{colour}{full * filled}{plain}{empty * (_BAR_COLUMNS - before - filled)} "
        columns = (terminal_width() or 80) - 1  # a line that wraps could not be erased
        line = bar + str(work)[: columns - _BAR_COLUMNS - 1] if columns > 2 * _BAR_COLUMNS else str(work)[:columns]
        with self.lock:
            if not self.is_line_open:
                print(_ERASE + line + _STAY, end="", file=self.stream, flush=True)
                self.is_drawn = True

    def erase(self) -> None:
        if self.is_drawn:
            self.is_drawn = False
            print(_ERASE + _STAY, end="", file=self.stream, flush=True)
            time.sleep(0.02)  # a launcher passes on the two streams in either order


class _GivingWay:
    """A stream whose text takes the bar's place."""

    def __init__(self, stream: TextIO, bar: _Bar) -> None:
        self._stream, self._bar = stream, bar

    def write(self, text: str) -> int:
        with self._bar.lock:
            self._bar.erase()
            self._bar.is_line_open = not text.endswith("\n") if text else self._bar.is_line_open
            count = self._stream.write(text)
            self._stream.flush()
            return count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
