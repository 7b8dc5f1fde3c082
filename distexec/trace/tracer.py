"""The tracer records what the user's function does, and has it run whenever Python needs a value."""

from __future__ import annotations

import math
import operator
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

import numpy as np

from distexec.errors import UsageError
from distexec.graph import Array, ArrayType, Op, Pin, Types, View, without_broadcast
from distexec.ops.elementwise import Pointwise
from distexec.trace import registry
from distexec.trace.arming import arm_hooks, disarmed
from distexec.trace.callback_arguments import CallbackArguments
from distexec.trace.cell import Cell
from distexec.trace.counted_loops import CountedLoops
from distexec.trace.cuts import WATCHED_FROM, Cutter
from distexec.trace.errstate import error_settings, is_strict
from distexec.trace.excerpts import excerpt, is_excerpt, take_over_files, view_between_calls
from distexec.trace.export import Export
from distexec.trace.fallback import call_on_real, leaves
from distexec.trace.forwarding import Forwarding, too_small
from distexec.trace.frames import Site, calling_frame, is_guarded, is_our_file, line_at
from distexec.trace.journal import Journal
from distexec.trace.lazy import LazyArray, tracer_of
from distexec.trace.ledger import DERIVATION_WEIGHT, OPERATIONS_PER_REVIEW, Ledger
from distexec.trace.origins import Trust, origin_of_frame
from distexec.trace.prelude import prelude_of
from distexec.trace.probe import in_memory_order, overlaps_itself
from distexec.trace.recipe import DECLINED
from distexec.trace.recording import Recording
from distexec.trace.registry import REJECTIONS, Untraceable
from distexec.trace.replay import replay
from distexec.trace.rules import LATEST, Rules
from distexec.trace.segment import Runner, Segment, StepFailed, ancestry, select
from distexec.trace.slicing import sliced
from distexec.trace.values import Step, Value

LARGEST_SNAPSHOT = 1 << 20
"""Bytes. A real array up to this size is copied when it meets a lazy one. A larger one is used at once."""
_BYTES_A_STEP = 1 << 18
"""Copies and adopted arrays count towards a segment's length, so that a long loop cannot pile them up."""
_MOST_CELLS_UNSWEPT, _MOST_TRUSTED = 2048, 4096


class Tracer(Recording):
    """One for each set of ranks. It records only during a call; lazy arrays that outlive one still work, by NumPy."""

    computes = True
    """Whether it can be asked for a value."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.lock = threading.RLock()
        self.named: dict[Value, None] = {}
        """The pending values that cells hold."""
        self.segments = self._steps_ever = 0
        self.rules = LATEST
        self.largest_stored = math.inf
        """Bytes. A larger value stays pending until it is asked for."""
        self.is_reproducible = False
        self._lenient_settings: object = None
        """The latest of `np.errstate` that asked for no more than warnings."""
        self._running = False
        """Whether the runner or NumPy has control. Whatever they call back is not recorded."""
        self.is_in_segment = False
        self.own_seconds = 0.0
        """Spent on recording and on segments, ever, but not in what it left to NumPy."""
        self.site: Site = (Tracer.__init__.__code__, 0)
        self.reset(None)

    def reset(self, outermost: FrameType | None) -> None:
        """Start a call from this frame, or with `None`, stop recording."""
        self.recording = outermost is not None
        self.arguments: list[Cell] = []
        self.callback_arguments = CallbackArguments(self.lock)
        self.ledger, self.loops = Ledger(), CountedLoops()
        self._next_review = OPERATIONS_PER_REVIEW
        self._forwarding = Forwarding()
        self.cells: list[weakref.ref[Cell]] = []
        """Those made during this call."""
        self._cells_swept = 0
        self.pins: list[Pin] = [None]
        """The last is in force."""
        self.pinning_blocks = 0
        """How many of the `with` statements around the present operation only set a pin."""
        self.operations = self.assignments = 0
        self._surcharge = 0
        """For the operations that no recipe served, and for adoptions, in replayed operations."""
        self.uncut_operations = 0
        """Up to this many, only the need for a value ends a segment."""
        self.forced: Counter[tuple[Site, str]] = Counter()
        """The places that ended a segment, with their reasons."""
        self.sticky_error: BaseException | None = None
        """An error that NumPy would have raised earlier. No `try` entered since then may swallow it."""
        self.outermost = outermost
        self._frame: FrameType | None = None
        self._trusted: dict[int, CodeType] = {}
        """By its identity, the code that has been found not to be foreign."""
        self._depth = self._length = 0
        self._cutter = Cutter()
        self._piled: tuple[Site, int] | None = None
        """Where an array was adopted that makes a cut due, and its bytes."""
        self._flush_reason: str | None = None
        """Why the segment must run as soon as the present operation is recorded."""
        self._journal = Journal()
        self._has_failed = False
        self._first_step_now = self._steps_ever

    @property
    def is_busy(self) -> bool:
        """Whether code that runs now was called by distexec or NumPy, as a task or a callback is."""
        return self._depth > 0 or self._running

    @property
    def is_at_work(self) -> bool:
        """Whether it is recording an operation."""
        return self._depth > 0 and not self._running

    @property
    def is_adopting(self) -> bool:
        """Whether a large real array that reaches the user's code is to be traced."""
        return self.recording and not self.is_busy and self.rules >= Rules.BOUNDARY

    @property
    def moment(self) -> tuple[int, int, int]:
        """Changes whenever a container may have gained a lazy array."""
        return self._steps_ever, self.operations, self.assignments

    def is_foreign(self, frame: FrameType) -> bool:
        """Whether a library has come by a lazy array during a call, on some path that no hook is on."""
        if self.outermost is None or origin_of_frame(frame).trust is not Trust.FOREIGN:
            return False
        return self.rules >= Rules.BOUNDARY and not is_our_file(frame.f_code.co_filename)

    # The way in

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Record `function(*args, **keywords)` if it can be, and else call it on real arrays."""
        with self.lock:
            if not self.recording or self._running:
                return self._call_unrecorded(function, args, keywords)
            if self._depth:
                return self._attempt(function, args, keywords)
            if self.sticky_error is not None:
                raise self.sticky_error
            if not (is_trusted := id((frame := sys._getframe(2)).f_code) in self._trusted):
                frame = calling_frame(self.outermost)
            self._frame, self.site = frame, (frame.f_code, frame.f_lasti)
            if not is_trusted and id(frame.f_code) not in self._trusted:
                if self.is_foreign(frame):
                    return self._call_for_library(function, args, keywords)
                if self.rules >= Rules.BOUNDARY and len(self._trusted) < _MOST_TRUSTED:
                    self._trusted[id(frame.f_code)] = frame.f_code
            if (ledger := self.ledger).is_alert:
                lazies = too_small(self, line_at(*self.site), args, keywords)
                if lazies is not None and self.pins[-1] is None:
                    self._frame = None
                    return self._forwarding.call(self, function, args, keywords, lazies)
                if self._forwarding:
                    self._forwarding.stop()
            if disarmed:
                arm_hooks()
            self.operations += 1
            started = perf_counter()
            try:
                self._depth = 1
                if self.operations > self.uncut_operations:
                    if (piled := self._piled) is not None:
                        self.flush()
                        self._cutter.start_segment(*piled)
                    elif self._length >= WATCHED_FROM and self._cutter.is_due(
                        self.site, self._length, self._live_bytes
                    ):
                        self.flush()
                    if self.operations + self._surcharge >= self._next_review:
                        self._review()
                self._has_failed = False
                if error_settings() is not self._lenient_settings and self._is_strict():
                    return self._leave_to_numpy(function, args, keywords)
                result = self._attempt(function, args, keywords)
                if self._flush_reason:
                    self.flush(reason=self._flush_reason)
                if ledger.is_watching and type(result) is LazyArray:
                    ledger.note(line_at(*self.site), result.nbytes)
                return result
            finally:
                self._depth, self._frame, self._first_step_now = 0, None, self._steps_ever
                self.own_seconds += perf_counter() - started

    def index(self, array: LazyArray, key: Any) -> Any:
        """A view records nothing, so in code that is known to be the user's it needs none of the care of `call`."""
        is_plain = not (self._depth or self._running or self.ledger.is_alert or self.sticky_error)
        if not is_plain or id(sys._getframe(2).f_code) not in self._trusted or (view := sliced(array, key)) is None:
            return self.call(operator.getitem, (array, key), {})
        self.operations += 1
        if disarmed:
            arm_hooks()
        return view

    def _is_strict(self) -> bool:
        self._lenient_settings = None if is_strict() else error_settings()
        return self._lenient_settings is None

    def _call_for_library(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self._frame = None
        args, keywords = Export((args, keywords), "a library needed it").operands
        return getattr(function, "_implementation", function)(*args, **keywords)

    def _call_unrecorded(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if (other := current_tracer()) is not None and take_over_files(other, leaves((args, keywords))):
            return other.call(function, args, keywords)
        if not self._running and (view := view_between_calls(self, function, args)) is not None:
            return view
        return call_on_real(self, function, args, keywords)

    def _attempt(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if (result := replay(self, function, args, keywords)) is not DECLINED:
            return result
        if not self.is_reproducible:  # earlier calls decide which recipes there are
            self._surcharge += DERIVATION_WEIGHT
        spelling, leading = registry.find(function)
        if spelling is not None:
            try:
                return spelling.record(self, *leading, *args, **keywords)
            except REJECTIONS:
                if self._has_failed:  # it was a segment that raised, not the spelling
                    raise
        return self._leave_to_numpy(function, args, keywords)

    def _leave_to_numpy(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self._flush_reason:  # the call may write to an array that a step has borrowed
            self.flush(reason=self._flush_reason)
        self._running, started = True, perf_counter()
        try:
            return call_on_real(self, function, args, keywords)
        finally:
            self._running = False
            self.own_seconds -= perf_counter() - started

    def _live_bytes(self) -> int:
        return sum(value.type.nbytes for value in list(self.named))

    # Leaving lines to NumPy

    @property
    def effort(self) -> int:
        """Of this call, in replayed operations."""
        return self.operations + self._surcharge

    def _review(self) -> None:
        if len(self.cells) > _MOST_CELLS_UNSWEPT + 2 * self._cells_swept:
            self.cells = [cell for cell in self.cells if cell() is not None]
            self._cells_swept = len(self.cells)
        self._next_review = self.effort + self.ledger.review(self.effort, self.runner, self._pending_steps)

    def _pending_steps(self) -> list[Step]:
        return ancestry([value.step for value in list(self.named)])

    def pays_here(self, nbytes: int) -> bool:
        """Whether an array of this size is worth tracing on the user's present line."""
        if not self.ledger.is_alert:
            return True
        frame = calling_frame(self.outermost)
        return self.ledger.admits(line_at(frame.f_code, frame.f_lasti), nbytes)

    # Recording

    def record(self, op: Op, inputs: list[tuple[Value, View]], types: Types = ()) -> list[Value]:
        types = types or op.result_types(tuple([ArrayType(view.shape, value.type.dtype) for value, view in inputs]))
        step = Step(op, inputs, types, self.site, self.number_steps(1), self.pins[-1])
        results = [Value(types[0], step)] if len(types) == 1 else [Value(t, step, n) for n, t in enumerate(types)]
        for value, _ in inputs:
            if value.borrowed:
                self._flush_reason = "a large array that is not an argument"
            if value.is_selected:
                results[0].is_selected = isinstance(op, Pointwise)
        if op.can_raise:
            self.note_fallible(step)
        return results

    def number_steps(self, count: int) -> int:
        """The number for the first of so many new steps."""
        self._steps_ever += count
        self._length += count
        return self._steps_ever - count

    def note_fallible(self, step: Step) -> None:
        self._journal.fallible.append(step)
        if is_guarded(self._frame, self.outermost, self.pinning_blocks):
            self._flush_reason = f"{step.op.name} inside try or with"

    def fresh(self, value: Value, selection: View | None = None) -> LazyArray:
        """A new array that holds `value`."""
        cell = Cell(self, value.type, value)
        if self.recording:
            self.cells.append(weakref.ref(cell))
        return LazyArray(cell, selection or View.whole(value.type.shape))

    def read(self, array: LazyArray) -> tuple[Value, View]:
        cell = array.cell
        if cell.tracer is self and (value := cell.value or cell.read()) is not None:
            return value, array.selection
        if cell.tracer is not self and take_over_files(self, [array]):
            return self.read(array)
        return self.capture(np.asarray(tracer_of(array).hand_out(array, to_write=False)))

    def capture(self, array: Array) -> tuple[Value, View]:
        """The present contents of a real array, which its owner may go on to change."""
        if array.ndim == 0:
            return Value.of(array.copy()), View.whole(())
        if aliased := [cell for cell in self.arguments if not cell.is_settled and cell.overlaps(array)]:
            self.release(aliased, reason="an argument reached under another name")
        if array.nbytes > LARGEST_SNAPSHOT and self.rules >= Rules.BOUNDARY and overlaps_itself(array):
            if (distinct := without_broadcast(array)).size == array.size:
                raise Untraceable  # a copy would cost as much as NumPy's operation, and might not fit
            value, selection = self.capture(distinct)
            return value, selection.broadcast(array.shape)
        array, selection = in_memory_order(array)
        borrowed = array.nbytes > LARGEST_SNAPSHOT and array.flags.c_contiguous and array.flags.aligned
        value = Value.of(array if borrowed else array.copy())
        value.borrowed = borrowed
        if not borrowed:
            self._pile(self.site, array.nbytes)
        return value, selection

    def adopt(self, array: Array) -> LazyArray:
        """A lazy array that takes over the memory of a real one."""
        home, selection = in_memory_order(array)
        cell = Cell.at(self, home)
        self.cells.append(weakref.ref(cell))
        if self._depth:  # arguments do not pile up
            self._pile(self.site, array.nbytes)
        return LazyArray(cell, selection, writable=array.flags.writeable)

    def adopt_foreign(self, array: Array) -> LazyArray:
        """Adopt a large array that has come from foreign code, and that has no other name."""
        with self.lock:
            self._forwarding.stop()
            frame = calling_frame(self.outermost)
            self._pile((frame.f_code, frame.f_lasti), array.nbytes)
            self._surcharge += DERIVATION_WEIGHT
            if self.effort >= self._next_review and self.ledger.plain_below:  # all else may be left to NumPy
                self._review()
            arm_hooks()
            return self.adopt(array)

    def _pile(self, site: Site, nbytes: int) -> None:
        """Note real memory that is held until the segment runs."""
        if nbytes >= _BYTES_A_STEP:
            self._length += nbytes // _BYTES_A_STEP
            if self.rules >= Rules.BOUNDARY and self._cutter.is_piling_up(site, nbytes):
                self._piled = site, nbytes

    def release_arguments_in(self, arrays: list[Array]) -> None:
        """The program has come by other names for their memory."""
        with self.lock:
            aliased = [cell for cell in self.arguments if any(map(cell.overlaps, arrays))]
            self.release(aliased, reason="an argument reached under another name")

    def alias(self, array: Array) -> LazyArray:
        """A lazy array that only forwards to a real one."""
        lazy = self.adopt(array)
        lazy.cell.expose()
        return lazy

    def note_write(self, cell: Cell, value: Value) -> None:
        self._journal.note_write(cell, value, self._steps_ever)

    # Running

    def flush(self, wanted: Sequence[Value] = (), reason: str | None = None) -> None:
        """End the segment, with the `wanted` values whole on this rank."""
        loops = self.loops.end_segment()  # first, since the iterator of one that has ended may keep arrays alive
        segment = self.segment_for(wanted)
        if segment.steps or segment.outputs:
            if is_forced := reason is not None and self.recording:
                self.forced[self.site, reason] += 1
            try:
                if segment.fallible and self.rules >= Rules.BOUNDARY and self._run_prelude(segment):
                    segment = self.segment_for(wanted)
                segment.loops, segment.is_forced = loops, is_forced
                self.run_segment(segment)
            except StepFailed as failure:
                self._recover(failure.step, failure.error)
                raise failure.unwrap() from None
            except BaseException as error:
                if isinstance(error, UsageError):  # refused, so nothing has run
                    self._journal.undo_after(-1)
                self._recover(None, error)
                raise
        self.start_segment()

    def _run_prelude(self, segment: Segment) -> bool:
        if (prelude := prelude_of(segment, self._journal.restorable(), self.largest_stored)) is not None:
            self.run_segment(prelude)
            self._journal.commit()
        return prelude is not None

    def run_segment(self, segment: Segment) -> None:
        self.segments += 1
        started, is_counted = perf_counter(), self.is_at_work
        was_running, self._running, self.is_in_segment = self._running, True, True
        try:
            in_place = list(self.runner.run(segment))
        finally:
            self._running, self.is_in_segment = was_running, False
            self.own_seconds += 0 if is_counted else perf_counter() - started
        self.stored(segment)
        for value, previous in in_place:
            if previous.owner is not None and (cell := previous.owner()) is not None:
                cell.own(value)

    def segment_for(self, wanted: Iterable[Value]) -> Segment:
        missing, fallible = [value for value in wanted if value.host is None], self._journal.fallible
        return select(missing, list(self.named), fallible, self.largest_stored, self.rules >= Rules.BOUNDARY)

    def stored(self, segment: Segment) -> None:
        for value in segment.outputs:
            value.step, value.is_selected = None, False
            self.named.pop(value, None)

    def start_segment(self) -> None:
        self._length, self._flush_reason, self._piled, self._journal = 0, None, None, Journal()
        self._cutter.start_segment()

    def hand_over(self, values: list[Value]) -> list[Step]:
        """The steps that these pending values need, and those that must run anyway. The caller is to run them."""
        steps = ancestry([value.step for value in values] + self._journal.fallible)
        for value in values:
            self.named.pop(value, None)
        self.start_segment()
        return steps

    def _recover(self, step: Step | None, error: BaseException) -> None:
        self._has_failed, self._flush_reason = True, None
        if self._journal.recover(step, error, self.named) < self._first_step_now:
            self.sticky_error = error

    def gather(self, arrays: Iterable[LazyArray], reason: str) -> None:
        missing = []
        for array in arrays:
            value = array.cell.root.value if array.cell.tracer is self else None
            if value is not None and value.host is None and not is_excerpt(self, array):
                missing.append(value)
        if missing:
            self.flush(missing, reason)

    def gather_for_export(self, arrays: list[LazyArray], reason: str) -> None:
        """In one segment, and not in one for each."""
        with self.lock:
            self._note_site()
            self.gather(arrays, reason)

    def _note_site(self) -> None:
        if self.recording and not self._depth:
            frame = calling_frame(self.outermost)
            self.site = frame.f_code, frame.f_lasti

    def hand_out(self, array: LazyArray, to_write: bool) -> Any:
        """The real array or scalar. Unless it is `to_write`, it is read-only, and valid only until the next write."""
        if to_write and self.callback_arguments and (home := array.cell.root.home) is not None:
            self.callback_arguments.release_in(home)
        if to_write and self._journal.fallible and self.rules >= Rules.BOUNDARY and not array.is_scalar:
            self._raise_pending_errors(array)
        if array._real is not None:
            return array._real
        with self.lock:
            self._note_site()
            cell = array.cell.root
            value = cell.read()
            if value is None and not cell.is_on_loan:
                array._real = real = array.within(cell.settle())
                return real
            if value is None or (to_write and not array.is_scalar):
                del value  # or it would have to be moved out of its home
                self._prepare_to_expose([cell], "a real array was needed")
                if cell.overlap_group:
                    self.release([cell])
                return array.within(cell.lend())
            if is_excerpt(self, array):
                return self.hand_out(excerpt(self, array), to_write=False)
            if value.host is None:
                self.flush([value], "Python needed the value")
            if array.is_scalar and not value.type.shape and cell is array.cell:
                return value.host[()]  # type: ignore[index]
            assert value.host is not None
            memory = (value.host if cell.home is None or not cell.is_settled else cell.home).view()
            memory.flags.writeable = False
            return array.within(memory)

    def _raise_pending_errors(self, written: LazyArray) -> None:
        """Before a write to memory that is real already, which could not be taken back."""
        with self.lock:
            if written.cell.root.value is None and not self.is_in_segment:
                self._note_site()
                self.flush(reason="a write after what may raise")

    def _prepare_to_expose(self, cells: list[Cell], reason: str | None) -> None:
        """Gather the cells' values. An error that is still pending must come before anyone writes to real memory."""
        values = [cell.value for cell in cells if cell.value is not None]
        if self._journal.fallible or any(value.host is None for value in values):
            self.flush(values, reason)

    def release(self, cells: list[Cell], reason: str | None = None) -> None:
        """Write the cells to their homes, and leave those to NumPy for good."""
        cells = [cell.root for cell in cells]
        groups = {id(cell.overlap_group): cell.overlap_group for cell in cells}  # all its members share one tuple
        cells += [other for group in groups.values() for reference in group if (other := reference()) is not None]
        self._prepare_to_expose(cells, reason)
        for cell in cells:
            cell.settle()
        for cell in cells:
            cell.hold(None)  # first all of them, so that values that they share need not be moved out
        for cell in cells:
            cell.expose()

    def give_address(self, array: LazyArray) -> None:
        """An address outlives any loan, so the memory is NumPy's for good."""
        if self.rules >= Rules.BOUNDARY:
            with self.lock:
                self._note_site()
                self.release([array.cell], "its address was taken")

    def live_cells(self) -> list[Cell]:
        """Those made during this call, less any that only a failed operation's traceback keeps."""
        cells = [cell for reference in self.cells if (cell := reference()) is not None]
        return [cell for cell in cells if not ((value := cell.root.value) and value.step and value.step.error)]


class _ThisThread(threading.local):
    tracer: Tracer | None = None


this_thread = _ThisThread()


def current_tracer() -> Tracer | None:
    tracer = this_thread.tracer
    return tracer if tracer is not None and tracer.recording and not tracer.is_busy else None
