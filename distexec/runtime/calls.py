"""A task of kernels and copies, as the calls that compiled code makes for it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distexec.graph import WHOLE, Array, Op, Region, View
from distexec.kernels import team
from distexec.kernels.kernel import Kernel, kernels_in
from distexec.kernels.team import PARTIAL, Call, Extract
from distexec.lower.program import Program, Run, Window
from distexec.ops.elementwise import Cast
from distexec.ops.splitting import Key
from distexec.ops.update import Piece, Update


def kernel_sources(programs: Iterable[Program]) -> list[str]:
    ops = (run.op for program in programs for run in program.instructions if type(run) is Run)
    sources = [compiled.source for compiled in kernels_in(ops)]
    return [team.SOURCE, *sources] if sources else []


def is_compiled(op: Op) -> bool:
    return type(op) is Kernel and op.compiled


def is_native(piece: Piece, operands: Sequence[Window], op: Update) -> bool:
    if piece.op is None:
        return (operands[0].shape, operands[0].dtype) == (piece.view.shape, op.type.dtype)
    return is_compiled(piece.op)


def calls_of(op: Op, inputs: Sequence[Window], outputs: Sequence[Window], in_place: bool = False) -> Iterator[Call]:
    """Of an update, only those for its gaps and its native pieces. Any other operation but a kernel is a copy."""
    if isinstance(op, Kernel):
        extracts = list(map(_extract, (*inputs, *outputs), _along_outermost_loop(op)))
        yield Call(extracts[: len(inputs)], extracts[len(inputs) :], op.source_for([*inputs, *outputs]))
    elif isinstance(op, Update):
        for gap in op.gaps if op.has_base and not in_place else ():
            yield team.copying(_extract(sliced(inputs[0], gap.key)), _extract(sliced(outputs[0], gap.key)))
        for piece, operands in op.with_operands(inputs):
            if is_native(piece, operands, op):
                yield from calls_of(piece.op or Cast(op.type.dtype), operands, [through(outputs[0], piece.view)])
    else:
        yield team.copying(_extract(inputs[0]), _extract(outputs[0]))


def _along_outermost_loop(op: Kernel) -> list[int]:
    """For each operand and result, its dimension that follows that loop. None does, if the loop cannot be cut."""
    chain, values = op.chain, [*range(op.chain.arity), *op.chain.results]
    if any(0 not in chain.follows[value] and value not in chain.accumulated for value in chain.results) or any(
        chain.follows[value].count(0) > 1 for value in values
    ):
        return [WHOLE] * len(values)
    return [
        chain.follows[value].index(0) if 0 in chain.follows[value] else WHOLE if value < chain.arity else PARTIAL
        for value in values
    ]


def _extract(x: Window, along: int = WHOLE) -> Extract:
    return Extract(x.storage, x.offset, x.shape, x.strides, x.dtype.itemsize, along)


def owners_of(storages: Mapping[int, Any], names: Sequence[int]) -> list[Array]:
    return [x if type(x := storages[name]) is np.ndarray else np.frombuffer(x, np.uint8) for name in names]


def through(x: Window, view: View) -> Window:
    offset = x.offset + sum(start * stride for start, stride in zip(view.starts, x.strides))
    return x._replace(shape=view.shape, offset=offset, strides=view.strides(x.strides))


def sliced(x: Window, key: Key) -> Window:
    """By a region's key. An empty one takes all."""
    return through(x, View.box(Region((span.start, span.stop) for span in key[:-1]))) if key else x
