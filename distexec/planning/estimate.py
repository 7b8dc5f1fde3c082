"""What NumPy would take for some steps, and how much of that each way of running them could save."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import BLAS_KINDS, Load, work_seconds
from distexec.graph import ArrayType, Op, Types, View, dense_strides, innermost_run
from distexec.ops.call import Call
from distexec.ops.elementwise import Elementwise, Pointwise
from distexec.ops.layout import Reshape
from distexec.ops.powers import is_real_power
from distexec.ops.product import MatMul
from distexec.ops.rates import NOMINAL_RATES
from distexec.ops.reduction import ArgReduce, Reduce
from distexec.ops.splitting import SHORTEST_SHARE
from distexec.ops.update import Update
from distexec.trace.values import Step

TRIVIAL_SECONDS = 10e-6
"""Operations that average less than this cost more to trace than they could gain."""
_WAKING = 4 * SHORTEST_SHARE
"""The seconds of a step that threads gain nothing on."""
_POWER = 20e-9
"""Seconds an element, in the C library. Most exponents are whole."""
_INNERMOST_LOOP, _SINE, _FEW_ELEMENTS = 8e-9, 6e-9, 1000
_FUSIBLE = (Pointwise, Reduce, ArgReduce, Update, Reshape)


class Estimate(NamedTuple):
    """By the nominal rates."""

    steps: int = 0
    seconds: float = 0.0
    fusible: float = 0.0
    """The seconds of the steps that kernels can join."""
    threaded: float = 0.0
    """Of those that threads can share, where NumPy has one."""
    in_blas: float = 0.0
    """Of those for which NumPy has threads too."""
    nbytes: int = 0
    """Of the first result of each."""
    demands: int = 0
    """How many steps only a plan on measured times can place: users' tasks, and reads and writes of files."""
    serial: float = 0.0
    """The seconds of the long steps that neither threads nor BLAS can share."""
    spared: float = 0.0
    """What NumPy would take beyond all that, for powers that even single steps do by multiplying."""


def estimate(steps: Iterable[Step]) -> Estimate:
    return Estimate(*map(sum, zip(*map(of_step, steps))))


def needs_search(steps: Iterable[Step], together: Estimate) -> bool:
    """Whether only a plan on measured times can place them."""
    return together.demands > 0 or any(step.pin is not None for step in steps)


def load_of(step: Step) -> Load:
    types = _operand_types(step)
    if (traffic := step.op.traffic(types, True)) is None:
        traffic = sum([view.distinct_size * value.type.dtype.itemsize for value, view in step.inputs])
        traffic += sum([type.nbytes for type in step.types])
    return Load(step.op.work(types), traffic, step.types[0].dtype.name)


def _operand_types(step: Step) -> Types:
    return tuple([ArrayType(view.shape, value.type.dtype) for value, view in step.inputs])


def _is_fusible(op: Op) -> bool:
    if type(op) is Call:
        return bool(op.indices) or op.function in (np.take, np.real, np.imag)
    return isinstance(op, _FUSIBLE)


def _hidden_seconds(step: Step) -> float:
    """What the rates leave out: NumPy's starting its innermost loop again and again, and its scalar sines."""
    if not isinstance(op := step.op, (Pointwise, Reduce, Reshape)) or (size := step.inputs[0][1].size) < _FEW_ELEMENTS:
        return 0.0
    shape = step.inputs[0][1].shape
    strides = [view.strides(dense_strides(value.type.shape)) for value, view in step.inputs]
    if type(op) is Reduce:
        kept = [1 if axis in op.axes else extent for axis, extent in enumerate(shape)]
        strides.append(View.whole(tuple(kept)).broadcast(shape).strides(dense_strides(tuple(kept))))
    is_sine = type(op) is Elementwise and op.ufunc in (np.sin, np.cos) and step.types[0].dtype.itemsize >= 8
    return size * (_INNERMOST_LOOP / innermost_run(shape, strides) + _SINE * is_sine)


def of_step(step: Step) -> Estimate:
    form = step.form or step.find_form()
    if form.estimate is None:
        op, load = step.op, load_of(step)
        seconds, kinds = work_seconds(NOMINAL_RATES, load, {}), {kind for kind, _ in load.work}
        seconds += _hidden_seconds(step)
        is_demanding = op.touches_files or not kinds <= NOMINAL_RATES.keys()
        is_in_blas = not kinds.isdisjoint(BLAS_KINDS)
        is_threaded = seconds > _WAKING and not is_in_blas and op.signature(_operand_types(step)).extents
        fusible, threaded = seconds * _is_fusible(op), seconds - _WAKING if is_threaded else 0.0
        if type(op) is MatMul and 1 in step.types[0].shape[-2:]:  # a product with a vector may join a kernel
            fusible = seconds / 2
        in_blas = (seconds - fusible) * is_in_blas
        serial = seconds * (seconds > _WAKING and not (is_threaded or is_in_blas))
        has_one_exponent = is_real_power(op) and step.inputs[1][1].distinct_size == 1
        spared = has_one_exponent * step.types[0].size * _POWER
        form.estimate = Estimate(1, seconds, fusible, threaded, in_blas, form.nbytes, is_demanding, serial, spared)
    return form.estimate  # type: ignore[no-any-return]
