"""`plan --measure`: running a model here for a while, and noting its segments and how its loops advance."""

import itertools
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from weakref import WeakKeyDictionary

from distexec.api import session as sessions
from distexec.api.jit import Jitted
from distexec.cli.model_file import Model
from distexec.engine.session import Session
from distexec.graph import NO_LINE, Line
from distexec.planning.loops import distances_left
from distexec.planning.measurement import Measurement, SeenSegment, Sighting, without_arrays
from distexec.planning.settings import Settings
from distexec.trace.frames import is_users_file
from distexec.trace.segment import Savings, Segment
from distexec.trace.structure import Structure
from distexec.trace.values import Step, Value

_TICKS = 50
_COPIES_A_FAMILY = 3
"""Enough to show which scalars and offsets change from run to run."""


class _TimeIsUp(BaseException):
    """Not an `Exception`, so that the user's `except` lets it through."""


def measure(model: Model, settings: Settings, seconds: float) -> Measurement:
    session = sessions.current()
    session.use_devices("cpu")
    step = Jitted(model.function, Settings(settings.chosen_passes), gather=True)
    session.interceptor = observer = _Observer(session, seconds)
    try:
        with suppress(_TimeIsUp), observer.ticking():
            step(**model.arguments)
    finally:
        session.interceptor = None
    return observer.measurement()


class _Observer:
    """Stands between the tracer and the engine."""

    def __init__(self, session: Session, seconds: float) -> None:
        self._session, self._seen, self._tick = session, Measurement(), max(seconds / _TICKS, 1e-3)
        self._started = time.perf_counter()
        self._deadline, self._is_over = self._started + seconds, False
        self._not_serial = self._own_seconds = self._sighted = 0.0
        self._names, self._counter = WeakKeyDictionary[Value, int](), itertools.count()
        self._copies: dict[Hashable, list[Structure]] = defaultdict(list)
        self._loops: dict[Line, list[Sighting]] = {}
        """Those that were running when last looked at, the outermost first."""

    def largest_stored(self) -> float:
        return self._session.runner.largest_stored()

    def savings(self, pending: Sequence[Step]) -> Savings:
        return self._session.runner.savings(pending)

    def run(self, segment: Segment) -> list[tuple[Value, Value]]:
        if self._is_over:
            raise _TimeIsUp
        runner, began = self._session.runner, time.perf_counter()
        seen, statistics = self._note(Structure(segment)), runner.call.statistics
        self._own_seconds += (started := time.perf_counter()) - began
        self._seen.segments.append(seen)
        planning, ran = statistics.planning + statistics.compiling, statistics.computing + statistics.waiting
        try:
            fused, in_place = statistics.fused, runner.run(segment)
            seen.has_ended, seen.is_fused = True, statistics.fused > fused
        finally:
            planning = statistics.planning + statistics.compiling - planning
            ran = statistics.computing + statistics.waiting - ran
            seen.seconds = ran if seen.has_ended else time.perf_counter() - started - planning
            self._seen.planning_seconds += planning
            self._not_serial += planning + seen.seconds
        self._look(sys._getframe())
        return in_place

    def _note(self, structure: Structure) -> SeenSegment:
        if len(copies := self._copies[structure.key]) < _COPIES_A_FAMILY:
            copies.append(without_arrays(structure))
        alive = frozenset(self._names.values())
        inputs, outputs = (
            [self._names.setdefault(value, next(self._counter)) for value in values]
            for values in (structure.inputs, structure.segment.outputs)
        )
        return SeenSegment(copies[-1], id(copies), inputs, outputs, alive)

    def _serial_seconds(self) -> float:
        return time.perf_counter() - self._started - self._not_serial - self._own_seconds

    def _look(self, frame: FrameType | None) -> None:
        """Only when all that has been traced has run."""
        if (now := time.perf_counter()) - self._sighted < self._tick / 4 or not self._session.tracer.recording:
            return
        self._sighted, serial, loops = now, self._serial_seconds(), {}
        for line, distance in distances_left(frame, self._session.tracer.outermost).items():
            earlier = self._loops.get(line, [])
            loops[line] = earlier if earlier and earlier[-1].distance >= distance else []  # or it has begun again
            if distance > 0 and (not loops[line] or distance < loops[line][-1].distance):
                loops[line].append(Sighting(distance, len(self._seen.segments), serial))
        self._loops = loops
        self._own_seconds += time.perf_counter() - now

    @contextmanager
    def ticking(self) -> Iterator[None]:
        handler = signal.signal(signal.SIGALRM, self._on_tick)
        timer = signal.setitimer(signal.ITIMER_REAL, self._tick, self._tick)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)

    def _on_tick(self, _: int, frame: FrameType | None) -> None:
        tracer = self._session.tracer
        if time.perf_counter() < self._deadline:
            if not tracer.is_in_segment and not tracer.is_at_work and not tracer.named:
                self._look(frame)
        elif tracer.recording or (tracer.is_in_segment and not self._is_over):
            if not self._is_over and tracer.recording:
                while frame is not None and not is_users_file(frame.f_code.co_filename):
                    frame = frame.f_back
                self._seen.stopped_at = (frame.f_code.co_filename, frame.f_lineno) if frame else NO_LINE
            self._is_over = True
            raise _TimeIsUp

    def measurement(self) -> Measurement:
        seen, session = self._seen, self._session
        seen.serial_seconds = self._serial_seconds()
        if session.engine.has_planner and session.planner.has_profile:
            seen.learnt = session.planner.profile.learnt
        advancing = ((line, sightings) for line, sightings in self._loops.items() if len(sightings) > 1)
        if seen.stopped_at and (loop := next(advancing, None)):
            seen.extend(*loop)
        return seen
