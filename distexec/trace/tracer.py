"""The tracer records what the user's function does, and has it run whenever Python needs a value."""

from __future__ import annotations

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import numpy as np

from distexec.graph import Array, ArrayType, Op, View
from distexec.ops.elementwise import Cast
from distexec.ops.update import Piece, Update
from distexec.trace import registry
from distexec.trace.cell import Cell
from distexec.trace.cuts import Cutter
from distexec.trace.fallback import call_on_real
from distexec.trace.frames import Site, calling_frame, is_guarded
from distexec.trace.lazy import LazyArray, is_traceable
from distexec.trace.registry import Untraceable
from distexec.trace.segment import Runner, StepFailed, select
from distexec.trace.values import Step, Value

LARGEST_SNAPSHOT = 1 << 20
"""Bytes. A real array up to this size is copied when it meets a lazy one. A larger one is used at once."""
_BYTES_A_STEP = 1 << 18
"""Copies and adopted arrays count towards a segment's length, so that a long loop cannot pile them up."""
OPERATIONS_TO_JUDGE = 4096
_REJECTIONS = (Untraceable, TypeError, ValueError, IndexError, OverflowError)


class Tracer:
    """One for each set of ranks. It records only during a call; lazy arrays that outlive one still work, by NumPy."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.lock = threading.RLock()
        self.named: dict[Value, None] = {}
        """The pending values that cells hold."""
        self._steps_ever = 0
        self._running = False
        self.site: Site = (Tracer.__init__.__code__, 0)
        self.reset(None)

    def reset(self, outermost: FrameType | None) -> None:
        """Start a call from this frame, or with `None`, stop recording."""
        self.recording = outermost is not None
        self.arguments: list[Cell] = []
        self.cells: list[weakref.ref[Cell]] = []
        """Those made during this call."""
        self.operations = 0
        self.forced: Counter[tuple[Site, str]] = Counter()
        """The places that ended a segment, with their reasons."""
        self.doom: BaseException | None = None
        """An error that NumPy would have raised earlier. No `try` entered since then may swallow it."""
        self._outermost, self._frame = outermost, None
        self._depth = self._length = 0
        self._cutter = Cutter()
        self._hurry: str | None = None
        self._fallible: list[Step] = []
        self._undo: list[tuple[int, weakref.ref[Cell], Value | None]] = []
        self._failure: BaseException | None = None
        self._first_step_now = self._steps_ever

    @property
    def is_busy(self) -> bool:
        """Whether code that runs now was called by distexec or NumPy, as a task or a callback is."""
        return self._depth > 0 or self._running

    # The way in

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Record `function(*args, **keywords)` if it can be, and else call it on real arrays."""
        with self.lock:
            if self._depth:
                return self._attempt(function, args, keywords)
            if not self.recording:
                return call_on_real(self, function, args, keywords)
            if self.doom is not None:
                raise self.doom
            self._locate()
            self._keep_segments_short()
            self._depth, self._first_step_now = 1, self._steps_ever
            try:
                result = self._attempt(function, args, keywords)
                if self._hurry:
                    self.flush(reason=self._hurry)
                return result
            finally:
                self._depth, self._frame, self._first_step_now = 0, None, self._steps_ever

    def _attempt(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        spelling, leading = registry.find(function)
        if spelling is not None and self.recording and (self._depth > 1 or not _numpy_must_report_errors()):
            self._depth += 1
            try:
                return spelling.record(self, *leading, *args, **keywords)
            except _REJECTIONS as error:
                if error is self._failure:
                    raise
            finally:
                self._depth -= 1
        return call_on_real(self, function, args, keywords)

    def _locate(self) -> None:
        self._frame = frame = calling_frame()  # type: ignore[assignment]
        self.site = frame.f_code, frame.f_lasti

    def _keep_segments_short(self) -> None:
        self.operations += 1
        if self._cutter.is_due(self.site, self._length, lambda: sum(v.type.nbytes for v in list(self.named))):
            self.flush()
        if self.operations % OPERATIONS_TO_JUDGE == 0:
            self.cells = [cell for cell in self.cells if cell() is not None]
            if self.runner.is_trivial(self.operations):
                self.flush()
                if self.runner.is_trivial(self.operations):
                    self.release(self.live_cells())
                    self.recording = False

    # Recording

    def record(self, op: Op, inputs: list[tuple[Value, View]]) -> list[Value]:
        types = op.result_types(tuple([ArrayType(view.shape, value.type.dtype) for value, view in inputs]))
        step = Step(op, inputs, types, self.site, self._steps_ever)
        self._steps_ever += 1
        self._length += 1
        if op.can_raise:
            self._fallible.append(step)
            if is_guarded(self._frame, self._outermost):
                self._hurry = f"{op.name} inside try or with"
        return [Value(type, step, index) for index, type in enumerate(types)]

    def apply(self, op: Op, *arrays: LazyArray) -> LazyArray:
        return self.fresh(self.record(op, [self.read(array) for array in arrays])[0])

    def apply_all(self, op: Op, *arrays: LazyArray) -> list[LazyArray]:
        return [self.fresh(value) for value in self.record(op, [self.read(array) for array in arrays])]

    def fresh(self, value: Value) -> LazyArray:
        """A new array that holds `value`."""
        cell = Cell(self, value.type, value)
        self.cells.append(weakref.ref(cell))
        return LazyArray(cell, View.whole(value.type.shape))

    def read(self, array: LazyArray) -> tuple[Value, View]:
        value = array.cell.read() if array.cell.tracer is self else None
        if value is None:
            value, selection = self.capture(np.asarray(array.cell.tracer.hand_out(array, to_write=False)))
            return value, selection
        return value, array.selection

    def capture(self, array: Array) -> tuple[Value, View]:
        """The present contents of a real array, which its owner may go on to change."""
        if array.ndim == 0:
            return Value.of(array.copy()), View.whole(())
        if aliased := [cell for cell in self.arguments if not cell.is_settled and _may_share(cell, array)]:
            self.release(aliased, reason="an argument reached under another name")
        array, selection = in_memory_order(array)
        borrowed = array.nbytes > LARGEST_SNAPSHOT and array.flags.c_contiguous and array.flags.aligned
        value = Value.of(array if borrowed else array.copy())
        value.borrowed = borrowed
        if borrowed:
            self._hurry = "a large array that is not an argument"
        else:
            self._length += array.nbytes // _BYTES_A_STEP
        return value, selection

    def lift(self, x: Any) -> LazyArray:
        """An operand as a lazy array, to be read but neither written nor returned."""
        if type(x) is LazyArray:
            return x
        if type(x) in (list, tuple):
            x = self.call(np.array, (x,), {})
            if type(x) is LazyArray:
                return x
        elif isinstance(x, (int, float, complex, np.generic)):
            x = np.array(x)
        if not is_traceable(x):
            raise Untraceable
        value, selection = self.capture(x)
        return LazyArray(Cell(self, value.type, value), selection)

    def constant(self, value: Value) -> LazyArray:
        return LazyArray(Cell(self, value.type, value), View.whole(value.type.shape))

    def adopt(self, array: Array) -> LazyArray:
        """A lazy array that takes over the memory of a real one."""
        home, selection = in_memory_order(array)
        cell = Cell.at(self, home)
        self.cells.append(weakref.ref(cell))
        self._length += array.nbytes // _BYTES_A_STEP
        return LazyArray(cell, selection, writable=array.flags.writeable)

    def alias(self, array: Array) -> LazyArray:
        """A lazy array that only forwards to a real one."""
        lazy = self.adopt(array)
        lazy.cell.expose()
        return lazy

    def store(self, cell: Cell, selection: View, value: Value, view: View) -> None:
        """`cell[selection] = value[view]`, for equal shapes and dtypes."""
        whole = View.whole(cell.type.shape)
        inverse = whole.inside(selection) if selection.size == whole.size else None
        if inverse is not None:
            view = view.then(inverse)
            if view != whole or value.type != cell.type or value.borrowed:
                (value,) = self.record(Cast(cell.type.dtype), [(value, view)])
        else:
            base = cell.read()
            assert base is not None
            (value,) = self.record(Update(cell.type, (Piece(selection),)), [(base, whole), (value, view)])
        cell.write(value)

    def note_write(self, cell: Cell) -> None:
        if self._fallible:
            self._undo.append((self._steps_ever, weakref.ref(cell), cell.value))

    # Running

    def flush(self, wanted: Iterable[Value] = (), reason: str | None = None) -> None:
        """End the segment, with the `wanted` values whole on this rank."""
        segment = select([value for value in wanted if value.host is None], list(self.named), self._fallible)
        if segment.steps or segment.outputs:
            if reason is not None and self.recording:
                self.forced[self.site, reason] += 1
            error, self._running = None, True
            try:
                lodgers = self.runner.run(segment)
            except StepFailed as failure:
                error = self._recover(failure)
            finally:
                self._running = False
            if error is not None:
                raise error
            for value in segment.outputs:
                value.step = None
                self.named.pop(value, None)
            for value, previous in lodgers:
                if previous.landlord is not None and (cell := previous.landlord()) is not None:
                    cell.lodge(value)
        self._length, self._hurry, self._fallible, self._undo = 0, None, [], []

    def _recover(self, failure: StepFailed) -> BaseException:
        """Take back the writes that NumPy would never have reached."""
        step, self._failure, self._hurry = failure.step, failure.error, None
        if step is None or not step.op.can_raise:
            for value in list(self.named):
                if value.step is not None:
                    value.step.error = failure.error
            self._fallible, self.doom = [], failure.error
            return failure.error
        step.error = failure.error
        while self._undo and self._undo[-1][0] > step.number:
            _, reference, value = self._undo.pop()
            if (cell := reference()) is not None:
                cell.hold(value)
        self._fallible = [earlier for earlier in self._fallible if earlier.number < step.number]
        if step.number < self._first_step_now:
            self.doom = failure.error
        return failure.error

    def gather(self, arrays: Iterable[LazyArray], reason: str) -> None:
        values = [array.cell.root.value for array in arrays if array.cell.tracer is self]
        if missing := [value for value in values if value is not None and value.host is None]:
            self.flush(missing, reason)

    def hand_out(self, array: LazyArray, to_write: bool) -> Any:
        """The real array or scalar. Unless it is `to_write`, it is read-only, and valid only until the next write."""
        if array._real is not None:
            return array._real
        with self.lock:
            if self.recording and not self._depth:
                self._locate()
                self._frame = None
            cell = array.cell.root
            value = cell.read()
            if value is None and not cell.is_on_loan:
                array._real = real = array.within(cell.settle())
                return real
            if value is None or (to_write and not array.is_scalar and (self.recording or cell.home is not None)):
                del value
                self._prepare_to_expose([cell], "a real array was needed")
                if cell.rivals:
                    self.release([cell])
                return array.within(cell.lend())
            self.gather([array], "Python needed the value")
            assert value.host is not None
            if to_write and not array.is_scalar:
                return array.within(value.host.copy())
            memory = (value.host if cell.home is None or not cell.is_settled else cell.home).view()
            memory.flags.writeable = False
            return array.within(memory)

    def _prepare_to_expose(self, cells: list[Cell], reason: str | None) -> None:
        """Gather the cells' values. An error that is still pending must come before anyone writes to real memory."""
        values = [cell.value for cell in cells if cell.value is not None]
        if self._fallible or any(value.host is None for value in values):
            self.flush(values, reason)

    def release(self, cells: list[Cell], reason: str | None = None) -> None:
        """Write the cells to their homes, and leave those to NumPy for good."""
        cells = [cell.root for cell in cells]
        cells += [rival for cell in cells for reference in cell.rivals if (rival := reference()) is not None]
        self._prepare_to_expose(cells, reason)
        for cell in cells:
            cell.settle()
        for cell in cells:
            cell.hold(None)  # first all of them, so that values that they share need not be moved out
        for cell in cells:
            cell.expose()

    def live_cells(self) -> list[Cell]:
        return [cell for reference in self.cells if (cell := reference()) is not None]


def in_memory_order(array: Array) -> tuple[Array, View]:
    """The array with its axes sorted by stride, and the view of that which is the array."""
    if array.flags.c_contiguous:
        return array, View.whole(array.shape)
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    base = array.transpose(order) if order != sorted(order) else array
    return base, View.whole(base.shape).transposed(tuple(order.index(axis) for axis in range(array.ndim)))


def _may_share(cell: Cell, array: Array) -> bool:
    return cell.home is not None and np.may_share_memory(cell.home, array)


def _numpy_must_report_errors() -> bool:
    """Whether `np.errstate` asks for more than a warning, which only NumPy's own loops can give."""
    return not {"ignore", "warn"}.issuperset(np.geterr().values())
