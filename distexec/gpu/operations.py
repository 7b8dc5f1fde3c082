"""Each operation that `runs_on_gpu` admits, as commands."""

import itertools
from collections.abc import Sequence
from functools import partial

from distexec.gpu import algebra
from distexec.gpu.commands import CommandRecorder, Shift, dense, is_dense, seen, transposed, type_of
from distexec.gpu.library import run_in_cupy
from distexec.graph import WHOLE, ArrayType, Op, Region, Shape, View
from distexec.kernels.blocked import Blocked, Chain, block_shape
from distexec.kernels.cuda_passes import stored_values
from distexec.kernels.kernel import Kernel
from distexec.kernels.nest import Nest
from distexec.lower.program import SCALARS, Window
from distexec.ops.elementwise import Cast, Elementwise, Pointwise
from distexec.ops.layout import Fetch, Reshape, Store
from distexec.ops.linalg import Eliminate, Factor, SolveTriangular
from distexec.ops.product import Gemm, Gram, IntegerMatMul, MatMul
from distexec.ops.reduction import ArgReduce, Reduce
from distexec.ops.update import Update

MOST_SCRATCH_BYTES = 1 << 30
"""A chain runs in blocks if the values that it passes on would need more."""

Windows = Sequence[Window]


def record(recorder: CommandRecorder, op: Op, inputs: Windows, outputs: Windows) -> None:
    result = outputs[0]
    with recorder.scope():
        match op:
            case Blocked():
                _in_blocks(recorder, op, inputs, outputs)
            case Update():
                _update(recorder, op, inputs, result)
            case Nest():
                recorder.nest(op, inputs, result)
            case Cast():
                recorder.copy(inputs[0], result)
            case Pointwise():
                recorder.pointwise(op, inputs, result)
            case Reduce() | ArgReduce():
                recorder.nest(Nest((), op), inputs, result)
            case Reshape():
                _reshape(recorder, inputs[0], result)
            case Fetch():
                recorder.copy(_slid(recorder, op, inputs[0], inputs), result)
            case Store():
                recorder.copy(inputs[0], result)
                value = recorder.copied(inputs[1]) if inputs[1].storage == result.storage else inputs[1]
                recorder.copy(value, _slid(recorder, op, result, inputs))
            case IntegerMatMul():
                algebra.integer_matmul(recorder, inputs[0], inputs[1], result)
            case MatMul():
                algebra.matmul(recorder, inputs[0], inputs[1], result)
            case Gram():
                algebra.matmul(recorder, transposed(inputs[0]), inputs[0], result)
            case Gemm():
                algebra.gemm(recorder, op, inputs, result)
            case Factor():
                algebra.factor(recorder, inputs[0], *outputs)
            case Eliminate():
                algebra.eliminate(recorder, inputs, result)
            case SolveTriangular():
                algebra.solve_triangular(recorder, inputs[0], inputs[1], result, op.lower)
            case _:
                recorder.invoke(partial(run_in_cupy, op), inputs, outputs)


def _update(recorder: CommandRecorder, op: Update, inputs: Windows, result: Window) -> None:
    for gap in op.gaps if op.has_base else ():
        recorder.copy(seen(inputs[0], View.box(gap)), seen(result, View.box(gap)))
    for piece, operands in op.with_operands(inputs):
        record(recorder, piece.op or Cast(result.dtype), operands, [seen(result, piece.view)])


def _reshape(recorder: CommandRecorder, x: Window, result: Window) -> None:
    if is_dense(result):
        recorder.copy(x, dense(result.storage, type_of(x), result.offset))
    else:
        x = x if is_dense(x) else recorder.copied(x)
        recorder.copy(dense(x.storage, type_of(result), x.offset), result)


def _slid(recorder: CommandRecorder, op: Fetch | Store, base: Window, inputs: Windows) -> Window:
    """The operation's window on the base, wherever that comes to lie at run time."""
    steps = tuple(zip(inputs[-len(op.moving) :], (base.strides[dim] for dim in op.moving)))
    assert all(start.storage == SCALARS for start, _ in steps)
    recorder.commands.append(shift := Shift(recorder.new_storage(), base.storage, steps))
    starts = tuple(0 if dim in op.moving else start for dim, start in enumerate(op.view.starts))
    return seen(base._replace(storage=shift.storage), op.view._replace(starts=starts))


def _in_blocks(recorder: CommandRecorder, op: Blocked, inputs: Windows, outputs: Windows) -> None:
    """The operation's own blocks are for a core's cache, and far too small to fill a GPU."""
    chain = op.chain
    extents = chain.extents_of(tuple(map(type_of, inputs)))
    made = [value for member in chain.members for value in member.outputs]
    stored = stored_values(chain.members, chain.results) if isinstance(op, Kernel) else made
    streamed = [(chain.types[v].nbytes, set(chain.follows[v]) - {WHOLE}) for v in stored if v not in chain.results]
    block = block_shape(chain, streamed, MOST_SCRATCH_BYTES)
    arrays = dict(zip([*range(chain.arity), *chain.results], [*inputs, *outputs]))
    for starts in itertools.product(*(range(0, extent, size) for extent, size in zip(extents, block))):
        box = Region((start, min(start + size, extent)) for start, size, extent in zip(starts, block, extents))
        with recorder.scope():
            parts = {value: _part(x, chain.follows[value], box) for value, x in arrays.items()}
            later = [
                v for v in chain.accumulated if any(n for loop, n in enumerate(starts) if loop not in chain.follows[v])
            ]
            partials = {value: recorder.scratch(*type_of(parts[value])) for value in later}
            (_nests if isinstance(op, Kernel) else _members)(recorder, chain, box.shape, parts | partials)
            for value, x in partials.items():
                recorder.pointwise(Elementwise(chain.accumulated[value], (x.dtype,)), [parts[value], x], parts[value])


def _part(x: Window, loops: tuple[int, ...], box: Region) -> Window:
    return seen(x, View.box(Region((0, n) if loop == WHOLE else box[loop] for n, loop in zip(x.shape, loops))))


def _nests(recorder: CommandRecorder, chain: Chain, extents: Shape, arrays: dict[int, Window]) -> None:
    types: tuple[ArrayType, ...] = tuple(chain.type_at(value, extents) for value in range(len(chain.types)))
    recorder.nests(chain.members_at(extents), types, chain.results, list(arrays.values()))


def _members(recorder: CommandRecorder, chain: Chain, extents: Shape, arrays: dict[int, Window]) -> None:
    for op, inputs, outputs, _ in chain.members_at(extents):
        arrays |= {value: recorder.scratch(*chain.type_at(value, extents)) for value in outputs if value not in arrays}
        record(recorder, op, [seen(arrays[value], view) for value, view in inputs], [arrays[v] for v in outputs])
