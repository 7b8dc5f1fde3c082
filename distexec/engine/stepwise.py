"""Running a segment with no plan: step by step through NumPy, on this rank's threads."""

from __future__ import annotations

import math
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from distexec.graph import Array, Arrays, ArrayType, Op, View, dense_strides
from distexec.ops.parallel import run_on_threads
from distexec.ops.powers import WholePower, is_real_power
from distexec.planning.cache import Family
from distexec.planning.routine import Claim, Routine, Way, routine_for
from distexec.planning.settings import CallContext
from distexec.runtime.worker import Worker
from distexec.trace.frames import line_of
from distexec.trace.segment import Segment, StepFailed
from distexec.trace.structure import Structure
from distexec.trace.values import Step, Value, target_of

if TYPE_CHECKING:
    from distexec.engine.timesheet import Timesheet

_MOST_ROUTINES = 16
_EVALUATIONS_TO_COMPILE = 5_000_000
_FRESH, _POOLED, _OVER, _INTO, _AS_IT_IS = Way


def run_stepwise(
    structure: Structure, family: Family, worker: Worker, call: CallContext, sheet: Timesheet | None
) -> list[tuple[Value, Value]]:
    """All its inputs are whole on this rank. Returns each output that lies in a cell's home, with the input there."""
    segment, inputs, statistics = structure.segment, structure.inputs, call.statistics.ranks[0]
    claims = tuple([_claim(segment, value) for value in inputs])
    if (routine := family.routines.get(claims)) is None:
        if len(family.routines) >= _MOST_ROUTINES:
            family.routines.clear()
        routine = family.routines[claims] = routine_for(structure, claims)
    arrays: list[Any] = [None] * structure.results + [value.host for value in inputs[::-1]]
    for value, claim in zip(inputs, claims):
        if claim is Claim.SPARE and not family.can_raise:
            value.host = None  # so that its memory is free after its last use
    threads = _follow(routine, segment.steps, arrays, worker, call, sheet)
    in_place = []
    for value, (label, is_pooled, home) in zip(segment.outputs, routine.outputs):
        value.host = arrays[label].copy() if is_pooled and not arrays[label].flags.owndata else arrays[label]
        if home is not None:
            in_place.append((value, inputs[home]))
    statistics.tasks += len(routine.moves)
    statistics.peak_bytes = max(statistics.peak_bytes, routine.peak_bytes)
    statistics.threads = max(statistics.threads, threads)
    worker.pool.trim()
    return in_place


def _claim(segment: Segment, value: Value) -> Claim:
    host = value.host
    if segment.outlives(value) or value.borrowed or host is None or not host.ndim or not host.flags.writeable:
        return Claim.KEPT
    return Claim.SPARE if value.owner is None else Claim.HOME


@np.errstate(all="ignore")
def _follow(
    routine: Routine, steps: list[Step], arrays: list[Any], worker: Worker, call: CallContext, sheet: Timesheet | None
) -> int:
    """`arrays` is by label. Returns the most threads that a step took."""
    most_threads, step, clock = 1, steps[0], time.perf_counter
    tick = (ended := clock()) + (sheet.until_tick if sheet else math.inf)
    try:
        for position, reads, way, donor, result, frees, is_small, is_slow in routine.moves:
            step, inputs, threads, started = steps[position], [], 1, ended
            for (label, is_whole), (value, view) in zip(reads, step.inputs):
                inputs.append(arrays[label] if is_whole else _window(arrays[label], value.type, view))
            types = step.types
            if way is _FRESH:
                outputs = [np.empty(*types[0])]
            elif way is _OVER:
                outputs = [arrays[donor]]
            elif way is _POOLED:
                outputs = [np.ndarray(*types[0], worker.pool.take(types[0].nbytes))]
            elif way is _INTO:
                update = steps[position + 1]
                outputs = [_window(arrays[donor], update.types[0], target_of(update.op))]
            else:
                outputs = [inputs[0] if inputs[0].shape == types[0].shape else inputs[0].reshape(types[0].shape)]
            if len(types) > 1:
                outputs += [np.empty(*type) for type in types[1:]]
            op, operands = _quicker(step.op, inputs, call) if is_slow else (step.op, inputs)
            if way is _AS_IT_IS:
                pass
            elif is_small:
                op.run(operands, outputs)
            else:
                threads = run_on_threads(op, operands, outputs, worker.threads_alone, way in (_FRESH, _POOLED))
                most_threads = max(most_threads, threads)
            arrays[result : result + len(outputs)] = [arrays[donor]] if way is _INTO else outputs
            for label in frees:
                arrays[label] = None
            del outputs, operands
            if sheet and (ended := clock()) > tick:
                tick += sheet.add_step(step, ended - started, threads, ended - tick)
    except BaseException as error:
        arrays.clear()
        if isinstance(error, Exception):
            where = f"{step.site[0].co_filename}:{line_of(*step.site)}"
            error.add_note(f"distexec: raised on rank 0, by the operation at {where}")
        raise StepFailed(step, error) from None
    if sheet:
        sheet.until_tick = tick - ended
    return most_threads


def _quicker(op: Op, inputs: Arrays, call: CallContext) -> tuple[Op, Arrays]:
    """Than NumPy's loop, with its operands. C must be earned by the elements that the call has given the operation."""
    if is_real_power(op):
        return WholePower.in_place_of(op, inputs)
    if call.settings.reproducible:
        return op, inputs
    call.evaluations[op.name] += inputs[0].size
    if call.evaluations[op.name] < _EVALUATIONS_TO_COMPILE:
        return op, inputs
    from distexec.kernels.lone_functions import compiled_if_ready  # a short program does without the compiler

    return compiled_if_ready(op, tuple([ArrayType(x.shape, x.dtype) for x in inputs])), inputs


def _window(array: Array, type: ArrayType, view: Any) -> Array:
    return np.ndarray(view.shape, type.dtype, array, *_offset_and_strides(view, type))


@lru_cache(maxsize=8192)
def _offset_and_strides(view: View, type: ArrayType) -> tuple[int, tuple[int, ...]]:
    strides = tuple([stride * type.dtype.itemsize for stride in dense_strides(type.shape)])
    return sum([start * stride for start, stride in zip(view.starts, strides)]), view.strides(strides)
