"""A routine: where each step of a segment with no plan puts its result, so that dead arrays are written over.

Values are known by their labels in the segment's `Structure`.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from distexec.graph import Alias, View, dense_strides
from distexec.ops.call import Call
from distexec.ops.elementwise import Cast, Elementwise, Pointwise
from distexec.ops.layout import Reshape
from distexec.ops.linalg import Solve
from distexec.ops.parallel import SMALLEST_THREADED
from distexec.ops.powers import is_real_power
from distexec.ops.product import MatMul
from distexec.ops.reduction import Accumulate
from distexec.runtime.pool import LARGEST_OWNING_RESULT, SMALLEST_POOLED
from distexec.trace.structure import Structure
from distexec.trace.values import Step, target_of

_KEPT = 1 << 62
"""As the last use of an output."""


class Claim(Enum):
    """On the memory of an input."""

    KEPT = auto()
    SPARE = auto()
    HOME = auto()
    """Spare, but a cell's, which can take only a value of its own shape."""


class Way(Enum):
    FRESH = auto()
    POOLED = auto()
    OVER = auto()
    """Over the donor."""
    INTO = auto()
    """Into the part of the donor that the next step would assign it to, as for `a[1:] += b`."""
    AS_IT_IS = auto()
    """Its operand, at most reshaped, is the result."""


class Move(NamedTuple):
    position: int
    """Of its step."""
    reads: tuple[tuple[int, bool], ...]
    """Each operand's label, and whether it is read whole."""
    way: Way
    donor: int
    result: int
    """The label of the first."""
    frees: Sequence[int]
    is_small: bool
    is_slow: bool
    """Whether something may be quicker than NumPy's loop for it."""


class Routine(NamedTuple):
    moves: Sequence[Move]
    outputs: Sequence[tuple[int, bool, int | None]]
    """Each one's label, whether to copy it out of the pool, and the number of the input whose home it lies in."""
    peak_bytes: int


def routine_for(structure: Structure, claims: Sequence[Claim]) -> Routine:
    """It serves every segment of that structure whose inputs have those claims."""
    return _Walk(structure, claims).routine()


def _is_slow(step: Step) -> bool:
    """A rough sieve, so that few steps ask the compiler's modules, which know what they can do."""
    if type(op := step.op) is Elementwise:
        return is_real_power(op) or (op.effort == "function" and op.dtypes[0] == np.float64)
    is_on_a_stack = bool(step.inputs) and len(step.inputs[0][1].shape) > 2
    return type(op) is Accumulate or (is_on_a_stack and type(op) in (Call, MatMul, Solve))


class _Walk:
    def __init__(self, structure: Structure, claims: Sequence[Claim]) -> None:
        self.steps, self.claims, label = structure.segment.steps, claims, structure.label
        self.reads = [
            tuple([(label(value), view == View.whole(value.type.shape)) for value, view in step.inputs])
            for step in self.steps
        ]
        self.outputs = [label(value) for value in structure.segment.outputs]
        self.last_use = {read: position for position, reads in enumerate(self.reads) for read, _ in reads}
        self.last_use.update(dict.fromkeys(self.outputs, _KEPT))
        self.last_fallible = max((n for n, step in enumerate(self.steps) if step.op.can_raise), default=-1)
        self.memory: dict[int, int] = {}
        """The value that first had a result's memory, if that is another."""
        self.viewed_until: dict[int, int] = {}
        """By that first value: how long a reshaped view of the memory is in use."""
        self.views: set[int] = set()
        self.pooled: set[int] = set()
        self.nbytes: dict[int, int] = {}
        """Of the live results that have memory to themselves."""

    def routine(self) -> Routine:
        moves, position, result, live, peak = [], 0, 0, 0, 0
        while position < len(self.steps):
            step = self.steps[position]
            way, donor = self._way(position, result)
            count = 2 if way is Way.INTO else 1
            made = range(result + count - 1, result + count - 1 + len(step.types))
            if way in (Way.FRESH, Way.POOLED):
                self.nbytes[result] = step.types[0].nbytes
                live += self.nbytes[result]
                peak = max(peak, live)
            else:
                self.memory[made[0]] = self.memory.get(donor, donor)
                self.nbytes[made[0]] = 0 if made[0] in self.views else self.nbytes.pop(donor, 0)
            read = [label for reads in self.reads[position : position + count] for label, _ in reads]
            frees = [label for label in (*read, *made) if self.last_use.get(label, position) < position + count]
            live -= sum([self.nbytes.pop(label, 0) for label in frees])
            is_small = isinstance(step.op, Pointwise) and 4 * step.types[0].nbytes < SMALLEST_THREADED
            moves.append(Move(position, self.reads[position], way, donor, made[0], frees, is_small, _is_slow(step)))
            position, result = position + count, made.stop
        return Routine(moves, [self._output(label) for label in self.outputs], peak)

    def _output(self, label: int) -> tuple[int, bool, int | None]:
        """The caller may get it, and expects an array that owns its memory."""
        first = self.memory.get(label, label)
        is_in_home = first < 0 and first != label and self.claims[~first] is Claim.HOME
        is_pooled = first in self.pooled and self.nbytes[label] < LARGEST_OWNING_RESULT
        return label, is_pooled, ~first if is_in_home else None

    def _way(self, position: int, result: int) -> tuple[Way, int]:
        step, reads = self.steps[position], self.reads[position]
        op, type_ = step.op, step.types[0]
        should_own = self.last_use.get(result) == _KEPT and type_.nbytes < LARGEST_OWNING_RESULT
        if isinstance(op, Pointwise) and len(step.types) == 1:
            if self._is_assigned_next(position, result):
                return Way.INTO, self.reads[position + 1][0][0]
            for (label, _), (value, _) in zip(reads, step.inputs):
                fits = value.type == type_ and (label, False) not in reads and self._is_spare(label, position)
                if fits and not (should_own and self.memory.get(label, label) in self.pooled):
                    return Way.AS_IT_IS if type(op) is Cast else Way.OVER, label
        elif op.alias is Alias.OVERWRITES and reads[0][1] and self._is_spare(reads[0][0], position):
            return Way.OVER, reads[0][0]
        elif type(op) is Reshape and self._may_view(position, result):
            return Way.AS_IT_IS, reads[0][0]
        if should_own or type_.nbytes < SMALLEST_POOLED:
            return Way.FRESH, result
        self.pooled.add(result)
        return Way.POOLED, result

    def _is_spare(self, label: int, position: int, last_use: int | None = None) -> bool:
        """Whether the step at this position may write over it."""
        if self.last_use[label] != (last_use or position) or label in self.views:
            return False
        if self.viewed_until.get(self.memory.get(label, label), -1) >= position:
            return False
        # After an error the program may go on, with its arrays as they were.
        return label >= 0 or (self.claims[~label] is not Claim.KEPT and position > self.last_fallible)

    def _is_assigned_next(self, position: int, result: int) -> bool:
        if self.last_use.get(result) != position + 1 or self.steps[position].op.can_raise:
            return False
        if target_of(self.steps[position + 1].op) is None:
            return False
        (base, _), written = self.reads[position + 1]
        return written == (result, True) and base != result and self._is_spare(base, position, position + 1)

    def _may_view(self, position: int, result: int) -> bool:
        ((label, is_whole),), ((value, view),) = self.reads[position], self.steps[position].inputs
        first, last_use = self.memory.get(label, label), self.last_use.get(result, position)
        strides = zip(view.strides(dense_strides(value.type.shape)), dense_strides(view.shape), view.shape)
        if any(stride != dense and extent > 1 for stride, dense, extent in strides):
            return False
        if is_whole and self._is_spare(label, position) and (first >= 0 or self.claims[~first] is Claim.SPARE):
            return True
        if last_use != _KEPT:
            self.views.add(result)
            self.viewed_until[first] = max(self.viewed_until.get(first, -1), last_use)
        return last_use != _KEPT
