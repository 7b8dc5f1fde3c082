"""The runner that stands between the tracer and the engine: it skips the logged segments, and logs the others."""

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from distexec.checkpoints import failures, slabs
from distexec.checkpoints.digests import SegmentDigests
from distexec.checkpoints.pace import Pace
from distexec.checkpoints.steady import Withholder
from distexec.engine.session import Session
from distexec.files.checkpoint import CheckpointFolder, Identity, Saved
from distexec.files.segment_log import Entry
from distexec.files.state_file import SlabbedArray
from distexec.graph import Array, Region
from distexec.ops.files import Read, Write
from distexec.planning.memory import TooLarge
from distexec.report.notices import say_once
from distexec.runtime.garbage import collect_after, collecting_by_segments
from distexec.trace.frames import line_of
from distexec.trace.rules import LATEST, Rules
from distexec.trace.segment import ALWAYS_WORTHWHILE, Savings, Segment, StepFailed
from distexec.trace.structure import Structure
from distexec.trace.values import Step, Value

_LONG_LOG = 1 << 30


class _Diverged(BaseException):
    """Not an `Exception`, so that the model's `except` lets it through."""


@contextmanager
def checkpointed(
    session: Session, folder: CheckpointFolder, identity: Identity, interval: float | None
) -> Iterator[None]:
    """The calls within the block, as one run: resumed from the folder if it has a checkpoint, and saved there."""
    saved = folder.read() or Saved(identity, 0, None, {}, {})
    theirs, ours = saved.identity.inputs, identity.inputs
    if saved.identity.model != identity.model:
        folder.refuse("is of another model, or of this one before it was edited")
    if others := [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]:
        folder.refuse(f"was made with other inputs ({', '.join(others[:5])}{', ...' * (len(others) > 5)})")
    if not set(saved.rules) <= set(Rules):
        folder.refuse(f"was traced by rules that came with distexec {saved.identity.version}, and takes that release")
    if saved.segments:
        say_once(f"resuming from {folder.path}, after segment {saved.segments:,}")
    session.interceptor = runner = _Checkpointer(session, folder, identity, saved, Pace(interval))
    session.use(session.runner)
    gc.freeze()  # so that the full collections are quick
    try:
        with collecting_by_segments():
            yield
        runner.finish()
    except _Diverged as divergence:
        folder.refuse(str(divergence))
    finally:
        gc.unfreeze()
        session.interceptor, session.tracer.rules = None, LATEST
        session.use(session.runner)
        runner.withholder.show_all()


class _Checkpointer:
    def __init__(
        self, session: Session, folder: CheckpointFolder, identity: Identity, saved: Saved, pace: Pace
    ) -> None:
        self._session, self._tracer, self._pace = session, session.tracer, pace
        self._folder, self._identity, self._saved = folder, identity, saved
        self.withholder, self._digests = Withholder(session), SegmentDigests(self._slabs_of)
        self._largest_stored = saved.largest_stored
        self._segments = 0
        self._live: WeakKeyDictionary[Value, str] = WeakKeyDictionary()
        """The results that the log does not hold, with their names."""
        self._is_logging = True
        self._divergence: _Diverged | None = None
        self._choose_rules()

    def _choose_rules(self) -> None:
        """For the next segment: those that first traced it."""
        levels = (level for level, last in self._saved.rules.items() if last > self._segments)
        self._tracer.rules = Rules(min(levels, default=LATEST))

    def largest_stored(self) -> float:
        """The first run's, since a checkpoint must see the same segments on any number of ranks."""
        if self._largest_stored is None:
            self._largest_stored = self._session.runner.largest_stored()
        return self._largest_stored

    def savings(self, pending: Sequence[Step]) -> Savings:
        """Plain NumPy has no segments to save between."""
        runner = self._session.runner
        is_losing = runner.call.statistics.promised_seconds < 0 and not runner.needs_tracing
        if self._segments > 1 and not self._saved.segments and is_losing:
            say_once("these operations are so small that the model may run much faster without --checkpoint")
        return ALWAYS_WORTHWHILE

    def run(self, segment: Segment) -> list[tuple[Value, Value]]:
        if self._divergence is not None:
            raise self._divergence
        structure = Structure(segment)
        entry = Entry(self._digests.of_operations(structure), self._digests.of_data(structure))
        forced = [value for value in segment.outputs if value in segment.gathered]
        self._segments += 1
        try:
            if self._segments <= self._saved.segments:
                self._skip(segment, entry, forced)
            else:
                self._compute(structure, entry, forced)
            self._name_results(structure)
        finally:
            if self._segments == self._saved.segments:
                self._restore()
            self._choose_rules()
            collect_after(self._segments)
        if self._pace.is_due() and self._may_save_after(segment):
            self._save()
        return []

    def _may_save_after(self, segment: Segment) -> bool:
        """Not while an error unwinds, on a path that a later run need not take, nor before a file has its name."""
        return sys.exception() is None and self._tracer.sticky_error is None and not _writes(segment)

    def finish(self) -> None:
        if self._divergence is not None:
            raise self._divergence
        self._save()

    def _name_results(self, structure: Structure) -> None:
        segment = structure.segment
        for value in structure.inputs:
            if value in segment.gathered or not segment.outlives(value):  # and then its memory may have been reused
                self._live.pop(value, None)
        for position, value in enumerate(segment.outputs):
            if value.step is not None:
                name = f"{self._segments}-{position}"
                self._digests.origins[value] = name.encode()
                if value not in segment.gathered:
                    self._live[value] = name

    # Going over old ground

    def _skip(self, segment: Segment, entry: Entry, forced: list[Value]) -> None:
        logged, payload = self._folder.log.read() or self._damaged("its log ends early")
        if logged.operations != entry.operations:
            self._diverge("does other operations")
        if logged.data != entry.data:
            self._diverge("computes on other numbers")
        if logged.failed:
            try:
                position, error = failures.decode(payload.tobytes())
                step = segment.steps[position]
            except Exception as fault:
                self._damaged(f"an error in its log cannot be raised again: {fault!r}")
            try:
                raise StepFailed(step, error)
            finally:
                del error  # this frame is in its traceback, and the cycle would keep the model's arrays alive
        ends = np.cumsum([0] + [value.type.nbytes for value in forced])
        if ends[-1] != len(payload):
            self._damaged("an entry of its log has the wrong length")
        for value, start, stop in zip(forced, ends, ends[1:]):
            part = payload if len(forced) == 1 else payload[start:stop].copy()
            value.host = part.view(value.type.dtype).reshape(value.type.shape)
        for value in _writes(segment):
            value.host = np.array(False)  # so `save` keeps the file that it wrote then

    def _restore(self) -> None:
        """The ranks read a large array themselves, if they can."""
        saved, small = self._saved.arrays, slabs.slab_bytes(self._session.engine)
        link = self._folder.hold_state() if any(array.nbytes > small for array in saved.values()) else None
        is_shared = link is not None and slabs.is_seen_everywhere(self._session.engine, link)
        for value, name in list(self._live.items()):
            if (array := saved.get(name)) is None or (array.layout.shape, array.dtype) != value.type:
                continue
            if is_shared and array.nbytes > small:
                self.withholder.readers[value] = Read(replace(array, path=str(link)), Region.whole(value.type.shape))
            else:
                self.withholder.withheld[value] = array.read_all()

    def _diverge(self, how: str) -> NoReturn:
        versions = self._saved.identity.version, self._identity.version
        causes = "random numbers without a seed, the time, or a changed file or library"
        if len(set(versions)) > 1:
            causes = "distexec {} saved it and this is {}, ".format(*versions) + causes
        self._give_up(f"cannot be resumed: in segment {self._segments:,}, {self._line()}, this run {how} ({causes}?)")

    def _damaged(self, how: str) -> NoReturn:
        self._give_up(f"is damaged ({how})")

    def _give_up(self, complaint: str) -> NoReturn:
        self._divergence = _Diverged(complaint)
        raise self._divergence

    def _line(self) -> str:
        code, offset = self._tracer.site
        return f"which ends at {code.co_filename}:{line_of(code, offset)}"

    # Breaking new ground

    def _compute(self, structure: Structure, entry: Entry, forced: list[Value]) -> None:
        segment = structure.segment
        if not all(map(self.withholder.has, structure.inputs)):
            self._diverge("needs an array that was not saved")
        was_logging, self._is_logging = self._is_logging, False  # unless the segment ends in a way that can be logged
        try:
            self.withholder.run(segment, structure.inputs)
        except StepFailed as failure:
            if was_logging and failure.step is not None and failure.step.op.can_raise:
                self._log_failure(entry, segment.steps.index(failure.step), failure.error)
            raise
        if was_logging:
            self._log(entry, [value.host for value in forced if value.host is not None])
        elif self._tracer.recording:
            say_once("after what has happened, no more checkpoints can be saved; the last one still holds")

    def _log_failure(self, entry: Entry, position: int, error: BaseException) -> None:
        if (encoded := failures.encode(position, error)) is not None:
            self._log(entry._replace(failed=True), [np.frombuffer(encoded, np.uint8)])

    def _log(self, entry: Entry, payload: list[Array]) -> None:
        log = self._folder.log
        before = log.written.nbytes
        try:
            log.append(entry, payload)
        except OSError as error:
            say_once(f"cannot write {log.path}: {error.strerror}")
            return
        self._is_logging = True
        if before <= _LONG_LOG < log.written.nbytes and self._tracer.recording:
            say_once(
                f"{log.path} has passed 1 GiB: it holds each array that Python read, as after a segment {self._line()}"
            )

    def _save(self) -> None:
        log = self._folder.log
        if not self._is_logging or log.written == log.committed:
            return
        live = [(name, value) for value, name in list(self._live.items()) if self.withholder.has(value)]
        arrays = (SlabbedArray(name, *value.type, self._slabs_of(value)) for name, value in live)
        with self._pace.saving():
            try:
                self._folder.save(
                    self._identity, {**self._saved.rules, int(LATEST): self._segments}, self._largest_stored, arrays
                )
            except (OSError, MemoryError, TooLarge) as error:
                say_once(f"cannot save a checkpoint in {self._folder.path} ({error}); the run goes on")

    def _slabs_of(self, value: Value) -> Iterable[Array]:
        return self.withholder.slabs_of(value, self._tracer.site)


def _writes(segment: Segment) -> list[Value]:
    """The results of its `save`s."""
    return [value for value in segment.gathered if value.step is not None and type(value.step.op) is Write]
