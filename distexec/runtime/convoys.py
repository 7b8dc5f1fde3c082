"""Joining consecutive tasks of kernels and copies into convoys, which make one pass over memory between them.

What a convoy is depends on the program and the number of threads alone, so results do too.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import dense_strides
from distexec.kernels import team
from distexec.kernels.compiler import compiler
from distexec.kernels.kernel import Kernel
from distexec.kernels.team import PARTIAL, Call, Extract
from distexec.lower.program import Allocate, Borrow, Convoy, Free, Instruction, Program, Run, Window, reach
from distexec.ops.update import CACHE_LINE, Update
from distexec.runtime.calls import calls_of, is_compiled, is_native, owners_of, through
from distexec.runtime.pool import LARGEST_OWNING_RESULT
from distexec.runtime.wavefront import Footprint, Phase, Touch, Wavefront

SMALLEST_SHARE = 128 << 10
"""Bytes of a task, for each thread. A smaller task may go along with a convoy, but is no reason for one."""
BLOCK_BYTES = 48 << 10
"""Of one array. Several such blocks, and the rows by which calls lag, then stay in the second-level cache."""
_LARGEST_REPEATED = 32 << 10
"""Bytes of what every slice of a call reads, and perhaps packs, or adds to."""
_MOST_BLOCKS, _MOST_CALLS = 512, 256
_ROWS_A_LANE, _MOST_LANES_A_THREAD = 256, 4
_LEAST_IN_LANES, _MOST_UNEVEN = 0.7, 1.3
_SCRATCH = -1


def with_convoys(program: Program, threads: int) -> Program:
    instructions: list[Instruction] = []
    for taken, former in _groups(program, threads):
        with suppress(team.NotCompiled):
            taken = former.instructions() if former else taken
        instructions += taken
    return replace(program, instructions=tuple(instructions))


def foreseen_convoys(program: Program, threads: int) -> list[tuple[Sequence[Run], int]]:
    """The tasks of each, and the bytes that it brings through the cache. Nothing is compiled."""
    return [(former.tasks, former.nbytes) for _, former in _groups(program, threads) if former]


def _groups(program: Program, threads: int) -> Iterator[tuple[Sequence[Instruction], "_Former | None"]]:
    """All its instructions, some at a time, with the convoy that they make. A program with messages has none."""
    if any(type(x) not in (Allocate, Borrow, Run, Free) for x in program.instructions):
        yield program.instructions, None
        return
    sizes: Counter[int] = Counter()
    for run in program.instructions:
        for window in (*run.inputs, *run.outputs) if type(run) is Run else ():
            sizes[window.storage] = max(sizes[window.storage], window.reach[1])
    held: dict[int, int] = {}
    # A wavefront cannot tell whose memory is borrowed, so none goes on to where the lender may change.
    returns = {Free(x.storage) for x in program.instructions if type(x) is Borrow}
    position = 0
    while position < len(program.instructions):
        former = _Former(program, threads, sizes, held)
        ahead = itertools.islice(program.instructions, position, None)
        count = former.take(itertools.takewhile(lambda x: type(x) is not Free or x not in returns, ahead))
        taken = program.instructions[position : position + max(count, 1)]
        yield taken, former if former.passes > 1 else None
        for instruction in taken:
            if type(instruction) is Allocate:
                held[instruction.storage] = instruction.nbytes
            elif type(instruction) is Free:
                held.pop(instruction.storage, None)
        position += len(taken)


class _Sum(NamedTuple):
    """A result to which every slice of a call contributes."""

    call: int
    place: int
    ufunc: np.ufunc
    result: Window


class _Former:
    """Of one convoy. Its memory is held throughout, so a new storage takes that of one which is freed."""

    def __init__(self, program: Program, threads: int, sizes: Counter[int], held: dict[int, int]) -> None:
        """`held` has the bytes of each storage that the program has allocated, and not yet freed."""
        self._threads, self._sizes, self._held = threads, sizes, dict(held)
        self._room = program.peak_bytes - sum(held.values())
        self._memories: dict[int, int] = {}
        """For a storage that takes another's memory, the first to have that."""
        self._allocations: dict[int, Allocate] = {}
        self._frees: list[Free] = []
        self._vacant: list[int] = []
        self.tasks: list[Run] = []
        self._weights: list[int] = []
        self._calls: list[Call] = []
        self._sums: list[_Sum] = []
        self._front: Wavefront | None = None
        self.passes = 0
        """Over large arrays, that its tasks would make one by one."""

    @property
    def nbytes(self) -> int:
        """Of the memory that it reads, and again of what it writes."""
        touched = {
            (x.operand, side) for call in self._calls for side in (0, 1) for x in (call.inputs, call.outputs)[side]
        }
        return sum(self._sizes[memory] for memory, _ in touched)

    def take(self, instructions: Iterator[Instruction]) -> int:
        """As many as make a convoy. Returns how many."""
        allocations: list[Allocate] = []
        count = 0
        for instruction in instructions:
            if type(instruction) is Allocate:
                allocations.append(instruction)
                continue
            if type(instruction) is Free and self.tasks and not allocations:
                self._free(instruction)
            elif type(instruction) is not Run or not self._admit(instruction, allocations):
                break
            count, allocations = count + len(allocations) + 1, []
        return count

    def _free(self, free: Free) -> None:
        self._frees.append(free)
        if free.storage in self._held and all(x.result.storage != self._memory(free.storage) for x in self._sums):
            self._vacant.append(self._memory(free.storage))

    def _memory(self, storage: int) -> int:
        return self._memories.get(storage, storage)

    def _admit(self, task: Run, allocations: Sequence[Allocate]) -> bool:
        memories, vacant, room = dict(self._memories), list(self._vacant), self._room
        for allocation in allocations:
            if (memory := next((x for x in vacant[::-1] if self._can_take(allocation, x)), None)) is None:
                room -= allocation.nbytes
            else:
                memories[allocation.storage] = memory
                vacant.remove(memory)
        inputs, outputs = (
            [x._replace(storage=memories.get(x.storage, x.storage)) for x in side]
            for side in (task.inputs, task.outputs)
        )
        is_unsummed = not {x.result.storage for x in self._sums} & {x.storage for x in (*inputs, *outputs)}
        calls = _sliceable_calls(task, inputs, outputs) if room >= 0 and is_unsummed else None
        if not calls or len(self._calls) + len(calls) > _MOST_CALLS or not self._extend(calls):
            return False
        for place, result in enumerate(calls[0].outputs):
            if result.along == PARTIAL:
                assert isinstance(task.op, Kernel)
                ufunc = task.op.chain.accumulated[task.op.chain.results[place]]
                self._sums.append(_Sum(len(self._calls), place, ufunc, outputs[place]))
        self._memories, self._vacant, self._room = memories, vacant, room
        for allocation in allocations:
            self._held[allocation.storage] = allocation.nbytes
            if (memory := self._memory(allocation.storage)) == allocation.storage or memory in self._allocations:
                self._allocations[memory] = allocation._replace(storage=memory)
        self.passes += type(task.op) is Update and task.op.is_interleaved
        self.tasks.append(task)
        self._calls += calls
        return True

    def _can_take(self, allocation: Allocate, memory: int) -> bool:
        """A result that is to own its memory needs some that is yet to be allocated."""
        is_owner = allocation.result is not None and allocation.nbytes < LARGEST_OWNING_RESULT
        return self._held[memory] == allocation.nbytes and (memory in self._allocations or not is_owner)

    def _extend(self, calls: Sequence[Call]) -> bool:
        """The wavefront, if the threads would still share these calls evenly."""
        weights = [sum(x.nbytes for x in (*call.inputs, *call.outputs)) for call in calls]
        footprints, is_large = [_footprint(call) for call in calls], sum(weights) >= 2 * SMALLEST_SHARE
        if self._front is None:
            if not is_large:
                return False
            self._front = self._new_front(footprints[weights.index(max(weights))], sum(weights))
        if (front := self._front.extended(footprints)) is None:
            return False
        shares = sum(weight * front.shares_of_lanes(n) for n, weight in enumerate(weights, len(self._calls)))
        shares = np.asarray(shares) / sum(weights)
        if is_large and (shares.sum() < _LEAST_IN_LANES or shares.max() * len(shares) > _MOST_UNEVEN):
            return False
        self._front, self.passes = front, self.passes + is_large
        self._weights.append(sum(weights))
        return True

    def _new_front(self, footprint: Footprint, nbytes: int) -> Wavefront:
        threads = self._threads = min(self._threads, nbytes // SMALLEST_SHARE)
        spare = min(footprint.rows // _ROWS_A_LANE, nbytes // (8 * SMALLEST_SHARE)) // threads
        lanes = threads * min(max(spare, 1), _MOST_LANES_A_THREAD) if threads > 1 else 1
        blocks = self._sizes[footprint.touches[0].memory] // BLOCK_BYTES // lanes
        return Wavefront(lanes, min(max(blocks, 1), _MOST_BLOCKS), self._sizes)

    def instructions(self) -> list[Instruction]:
        assert self._front is not None
        ends = [weight / sum(self._weights) for weight in itertools.accumulate(self._weights)]
        launch = _launch(self._calls, self._front.phases(), self._sums, self._threads)
        return [*self._allocations.values(), Convoy(self.tasks, ends, self._memories, launch), *self._frees]


def _sliceable_calls(task: Run, inputs: Sequence[Window], outputs: Sequence[Window]) -> list[Call] | None:
    """All that the task does, if any slice of each can be made by itself."""
    op, outputs = task.op, inputs[:1] if task.in_place else outputs
    if type(op) is Update:
        for piece, operands in op.with_operands(inputs):
            target = through(outputs[0], piece.view)
            if not is_native(piece, operands, op) or (piece.op is None and target.overlaps(operands[0])):
                return None
    elif not is_compiled(op):
        return None
    calls = list(calls_of(op, inputs, outputs, task.in_place))
    for call in calls:
        if type(op) is Update and call.outputs[0].along == PARTIAL:
            return None
        if any(x.nbytes > _LARGEST_REPEATED and not _step(x) for x in (*call.inputs, *call.outputs)):
            return None
    return calls


def _step(x: Extract) -> int:
    return x.strides[x.along] if x.along >= 0 else 0


def _footprint(call: Call) -> Footprint:
    """A stencil's views of one array make one touch. The largest result's is first, or the largest operand's."""
    touches: dict[tuple[int, bool, int], Touch] = {}
    arrays = [*((x, True) for x in call.outputs if x.along != PARTIAL), *((x, False) for x in call.inputs)]
    for x, writes in sorted(arrays, key=lambda pair: (not pair[1], -pair[0].nbytes)):
        step = max(_step(x), 0)
        shape = tuple(1 if step and dim == x.along else extent for dim, extent in enumerate(x.shape))
        low, high = reach(x.offset, shape, x.strides, x.itemsize)
        other = touches.get(key := (x.operand, writes, step)) or Touch(x.operand, writes, low, high, step)
        touches[key] = other._replace(low=min(low, other.low), high=max(high, other.high))
    return Footprint(call.rows, list(touches.values()))


def _launch(
    calls: Sequence[Call], phases: Sequence[Phase], sums: Sequence[_Sum], threads: int
) -> Callable[[dict[int, Any]], int]:
    slices = np.vstack([phase.slices for phase in phases])
    slices, calls, terms, scratch_bytes = np.column_stack([slices, 0 * slices[:, 0]]), list(calls), [], 0
    for call, place, _, result in sums:
        (own,) = (slices[:, 0] == call).nonzero()
        slices[own, 3], shape, itemsize = np.arange(len(own)), (len(own), *result.shape), result.dtype.itemsize
        strides = tuple([stride * itemsize for stride in dense_strides(shape)])
        terms.append(Window(_SCRATCH, shape, result.dtype, scratch_bytes, strides))
        outputs = list(calls[call].outputs)
        outputs[place] = Extract(_SCRATCH, scratch_bytes, result.shape, strides[1:], itemsize, PARTIAL)
        calls[call] = calls[call]._replace(outputs=outputs)
        scratch_bytes += math.ceil(terms[-1].nbytes / CACHE_LINE) * CACHE_LINE
    names = sorted({x.operand for call in calls for x in (*call.inputs, *call.outputs)})
    numbers = {name: number for number, name in enumerate(names)}

    def renumbered(side: Sequence[Extract]) -> list[Extract]:
        return [x._replace(operand=numbers[x.operand]) for x in side]

    calls = [Call(renumbered(inputs), renumbered(outputs), source) for inputs, outputs, source in calls]
    places = team.as_words([word for number in range(len(names)) for word in (number, 0)])
    jobs = [
        (team.tape_of(calls, own, phase.counts), min(threads, len(phase.counts)))
        for phase, own in zip(phases, np.split(slices, [len(phases[0].slices)]))
    ]
    player = compiler().loaded(team.SOURCE)
    assert player is not None

    def launch(storages: dict[int, Any]) -> int:
        own = {**storages, _SCRATCH: np.empty(scratch_bytes, np.uint8)} if sums else storages
        owners = owners_of(own, names)
        used = max([team.play(player, tape, places, owners, threads) for tape, threads in jobs])
        for (_, _, ufunc, result), window in zip(sums, terms):
            ufunc.reduce(window.within(own), 0, result.dtype, result.within(storages))
        return used

    return launch
