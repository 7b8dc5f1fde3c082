"""Running a segment with no plan: step by step on this rank, reusing the memory of what is no longer needed."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from distexec.graph import Alias, Array, ArrayType, View, dense_strides
from distexec.ops.elementwise import Cast, Pointwise
from distexec.ops.layout import Reshape
from distexec.ops.parallel import SMALLEST_THREADED, run_on_threads
from distexec.runtime.executor import LARGEST_OWNING_RESULT
from distexec.runtime.pool import SMALLEST_POOLED, Pool
from distexec.trace.frames import line_of
from distexec.trace.segment import Segment, StepFailed
from distexec.trace.values import Step, Value, target_of

_KEPT = 1 << 62
"""As the last use of a value that outlives the segment."""


class Tally(NamedTuple):
    in_place: list[tuple[Value, Value]]
    """Each output that lies in the memory of a cell's value, with that."""
    threads: int
    peak_bytes: int


def run_stepwise(segment: Segment, pool: Pool, threads: int) -> Tally:
    """All its inputs are whole on this rank. So are its outputs afterwards."""
    with np.errstate(all="ignore"):
        return _Walk(segment, pool, threads).run()


@lru_cache(maxsize=8192)
def _window(view: View, type: ArrayType) -> tuple[int, tuple[int, ...]] | None:
    """The offset and the strides, in bytes, unless it is all of the array."""
    if view == View.whole(type.shape):
        return None
    strides = tuple([stride * type.dtype.itemsize for stride in dense_strides(type.shape)])
    return sum([start * stride for start, stride in zip(view.starts, strides)]), view.strides(strides)


def _through(view: View, value: Value, array: Array) -> Array:
    window = _window(view, value.type)
    return array if window is None else np.ndarray(view.shape, array.dtype, array, *window)


class _Walk:
    def __init__(self, segment: Segment, pool: Pool, threads: int) -> None:
        self.segment, self.pool, self.threads = segment, pool, threads
        self.arrays: dict[Value, Array] = {}
        self.last_use: dict[Value, int] = {}
        self.results: dict[tuple[Step | None, int], Value] = {}
        """Those that are used, by their steps and places."""
        self.last_fallible = -1
        for position, step in enumerate(segment.steps):
            for value, _ in step.inputs:
                self.last_use[value] = position
            if step.op.can_raise:
                self.last_fallible = position
        self.last_use.update(dict.fromkeys(segment.outputs, _KEPT))
        for value in self.last_use:
            if value.step is not None:
                self.results[value.step, value.index] = value
            elif value.host is not None:
                self.arrays[value] = value.host
        self.homes: dict[Value, Value] = {}
        """The input in whose memory a result lies."""
        self.viewed: dict[Value, Value] = {}
        """The value of which a result is only a reshaped view."""
        self.viewed_until: dict[Value, int] = {}
        self.pooled: set[Value | None] = set()
        self.most_threads, self.live_bytes, self.peak_bytes = 1, 0, 0

    def run(self) -> Tally:
        steps, arrays, last_use, position = self.segment.steps, self.arrays, self.last_use, 0
        while position < len(steps):
            step = steps[position]
            try:
                done = self._run_from(position, step)
            except BaseException as error:
                arrays.clear()
                if isinstance(error, Exception):
                    where = f"{step.site[0].co_filename}:{line_of(*step.site)}"
                    error.add_note(f"distexec: raised on rank 0, by the operation at {where}")
                raise StepFailed(step, error) from None
            for position in range(position, position + done):  # noqa: B020
                for value, _ in steps[position].inputs:
                    if last_use[value] == position and (array := arrays.pop(value, None)) is not None:
                        self.live_bytes -= array.nbytes if value.step is not None else 0
            position += 1
        in_place = []
        for value in self.segment.outputs:
            value.host = arrays.pop(value)
            if value in self.pooled and value.type.nbytes < LARGEST_OWNING_RESULT:
                value.host = value.host.copy()
            elif (home := self.homes.get(value)) is not None and home.owner is not None:
                in_place.append((value, home))
        self.pool.trim()
        return Tally(in_place, self.most_threads, self.peak_bytes)

    def _run_from(self, position: int, step: Step) -> int:
        """Returns how many steps it has done."""
        op, arrays = step.op, self.arrays
        inputs = [_through(view, value, arrays[value]) for value, view in step.inputs]
        result, donor = self.results.get((step, 0)), None
        if isinstance(op, Pointwise) and len(step.types) == 1:
            if result is not None and self._writes_into_place(position, result, inputs):
                return 2
            donor = self._donor(position, step, inputs)
            if donor in self.pooled and self._is_kept(result) and inputs[0].nbytes < LARGEST_OWNING_RESULT:
                donor = None  # the caller may get it, and expects an array that owns its memory
            if donor is not None and type(op) is Cast:
                return self._pass_on(donor, result, inputs[0])
        elif op.alias is Alias.OVERWRITES:
            base = step.inputs[0][0]
            if inputs[0] is arrays[base] and self._is_spare(base, position):
                donor = base
        elif type(op) is Reshape and result is not None and inputs[0].flags.c_contiguous:
            source = step.inputs[0][0]
            is_free = self.homes.get(source, source).owner is None  # a cell can own only a value of its shape
            if is_free and inputs[0] is arrays[source] and self._is_spare(source, position):
                return self._pass_on(source, result, inputs[0].reshape(op.shape))
            if self.last_use[result] != _KEPT:
                self.viewed[result] = source = self.viewed.get(source, source)
                self.viewed_until[source] = max(self.viewed_until.get(source, -1), self.last_use[result])
                return self._pass_on(None, result, inputs[0].reshape(op.shape))

        outputs = [self._memory_for(step, result) if donor is None else arrays[donor]]
        if len(step.types) > 1:
            outputs += [np.empty(*type) for type in step.types[1:]]
        self._compute(step, inputs, outputs)
        for index in range(1, len(outputs)):
            self._pass_on(None, self.results.get((step, index)), outputs[index])
        return self._pass_on(donor, result, outputs[0])

    def _memory_for(self, step: Step, result: Value | None) -> Array:
        type = step.types[0]
        if (nbytes := type.nbytes) < SMALLEST_POOLED or (nbytes < LARGEST_OWNING_RESULT and self._is_kept(result)):
            return np.empty(*type)
        self.pooled.add(result)
        return np.ndarray(*type, self.pool.take(nbytes))

    def _is_kept(self, result: Value | None) -> bool:
        return result is not None and self.last_use[result] == _KEPT

    def _compute(self, step: Step, inputs: list[Array], outputs: list[Array]) -> None:
        if step.form is not None and step.form.nbytes < SMALLEST_THREADED // 4 and isinstance(step.op, Pointwise):
            step.op.run(inputs, outputs)
        elif (used := run_on_threads(step.op, inputs, outputs, self.threads)) > self.most_threads:
            self.most_threads = used

    def _pass_on(self, donor: Value | None, result: Value | None, array: Array) -> int:
        if donor is not None:
            self.live_bytes -= self.arrays.pop(donor).nbytes if donor.step is not None else 0
        if result is not None:
            self.arrays[result] = array
            self.live_bytes += array.nbytes
            if self.live_bytes > self.peak_bytes:
                self.peak_bytes = self.live_bytes
            if donor is not None and (home := donor if donor.step is None else self.homes.get(donor)) is not None:
                self.homes[result] = home
            elif donor is not None and donor in self.pooled:
                self.pooled.add(result)
        return 1

    def _is_spare(self, value: Value, position: int, last_use: int | None = None) -> bool:
        """Whether the step at this position may write over it."""
        if self.last_use[value] != (last_use or position) or value in self.viewed:
            return False
        if self.viewed_until and self.viewed_until.get(value, -1) >= position:
            return False
        if value.step is not None:
            return True
        # After an error the program may go on, with its arrays as they were.
        is_ours = not value.borrowed and self.arrays[value].flags.writeable and value.type.shape != ()
        return is_ours and position > self.last_fallible and not self.segment.outlives(value)

    def _donor(self, position: int, step: Step, inputs: list[Array]) -> Value | None:
        """An operand that can take a pointwise result, since it is read only as a whole."""
        for (value, _), array in zip(step.inputs, inputs):
            if self.last_use[value] != position or value.type != step.types[0] or not self._is_spare(value, position):
                continue
            if all(x is array is self.arrays[value] for (v, _), x in zip(step.inputs, inputs) if v is value):
                return value
        return None

    def _writes_into_place(self, position: int, result: Value, inputs: list[Array]) -> bool:
        """Does a step and the assignment of its result as one, if that comes next, as for `a[1:] += b`."""
        if self.last_use[result] != position + 1:
            return False
        step, update = self.segment.steps[position : position + 2]
        if (target := target_of(update.op)) is None or step.op.can_raise:
            return False
        (base, _), (written, view) = update.inputs
        if written is not result or base is result or view != View.whole(result.type.shape):
            return False
        if not self._is_spare(base, position, last_use=position + 1):
            return False
        memory = self.arrays[base]
        self._compute(step, inputs, [_through(target, base, memory)])
        self._pass_on(base, self.results.get((update, 0)), memory)
        return True
