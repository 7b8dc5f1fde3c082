"""Running one operation on several of a rank's threads."""

import sys
from contextlib import nullcontext

import numpy as np

from distexec.graph import Array, Arrays, Op
from distexec.ops.blas_threads import blas_libraries, blas_threads, load_scipy_blas, shorten_spinning
from distexec.ops.call import Call
from distexec.ops.elementwise import Cast, Elementwise
from distexec.ops.splitting import Cut, cut_for_threads
from distexec.ops.threads import share_out
from distexec.ops.update import Update

SMALLEST_THREADED = 96 << 10
"""Bytes of operands and results. For less, neither these threads nor BLAS's would pay."""
_SMALLEST_ELEMENTWISE = 512 << 10
_SHORTEST_SORTED_RUN = 50_000
_MOST_STEPS_TO_TELL_OVERLAP = 1000


def run_on_threads(op: Op, inputs: Arrays, outputs: list[Array], threads: int, may_replace: bool = False) -> int:
    """As `op.run(inputs, outputs)`, on at most this many threads, BLAS's included. Returns how many it used.

    Users' tasks and operations on files run whole, on this thread, with BLAS as it is. If it `may_replace` them,
    members of `outputs` give way to results that a library has made.
    """
    nbytes = 0
    for array in inputs:
        nbytes += array.nbytes
    for array in outputs:
        nbytes += array.nbytes
    if nbytes < SMALLEST_THREADED or (type(op) in (Elementwise, Cast) and nbytes < _SMALLEST_ELEMENTWISE):
        op.run(inputs, outputs)
        return 1
    in_place = bool(inputs) and outputs[0] is inputs[0]
    if in_place and type(op) is Update and goes_by_pieces(op, inputs):
        return _update_in_place(op, inputs, threads)
    layouts = tuple([(x.shape, x.strides, x.dtype) for x in (*inputs, *outputs)])
    cut = cut_for_threads(op, layouts, len(inputs), in_place, threads)
    if cut.uses_scipy:
        load_scipy_blas()
    if cut.is_large:
        shorten_spinning()
    if cut.suits_blas and all(library.num_threads >= threads for library in blas_libraries()):
        cut = cut._replace(parts=())
    if cut.parts and not parts_interfere(cut, inputs, outputs):
        if not cut.uses_blas:
            return _run_parts(op, cut, inputs, outputs)
        with blas_threads(1):
            return _run_parts(op, cut, inputs, outputs)
    if cut.is_large and _is_long_sort(op, inputs):
        run_on_threads(Cast(outputs[0].dtype), inputs, outputs, threads)
        return _sort(outputs[0], min(threads, len(outputs[0]) // _SHORTEST_SORTED_RUN))
    with blas_threads(threads if cut.is_large else 1) if cut.uses_blas else nullcontext(1) as used:
        if may_replace and (made := op.make(inputs)) is not None:
            _take_over(made, outputs)
        else:
            op.run(inputs, outputs)
    return used


def _take_over(made: Arrays, outputs: list[Array]) -> None:
    """A result that is not just as its output would be, or that has another name, is copied."""
    for n, output in zip(range(len(made)), outputs, strict=True):
        is_alone = type(made[n]) is np.ndarray and sys.getrefcount(made[n]) == 2 and made[n].flags.owndata
        is_alike = is_alone and (made[n].shape, made[n].dtype) == (output.shape, output.dtype)
        if is_alike and made[n].flags.c_contiguous and made[n].flags.writeable:
            outputs[n] = made[n]
        else:
            output[...] = made[n]


def goes_by_pieces(op: Update, inputs: Arrays) -> bool:
    """In place, and not a block of rows at a time."""
    return not op.is_interleaved or any(np.may_share_memory(operand, inputs[0]) for operand in inputs[1:])


def _update_in_place(op: Update, inputs: Arrays, threads: int) -> int:
    """A piece at a time, since one may overwrite what an earlier one reads."""
    used, result = 1, inputs[0]
    for piece, operands in op.with_operands(inputs):
        target = piece.view.apply(result)
        if piece.op is None and target.nbytes < _SMALLEST_ELEMENTWISE:
            target[...] = operands[0]
        else:
            used = max(used, run_on_threads(piece.op or Cast(result.dtype), operands, [target], threads))
    return used


def _is_long_sort(op: Op, inputs: Arrays) -> bool:
    """Of one line of real numbers, with no promise about the order of equal ones."""
    if type(op) is not Call or op.function is not np.sort or dict(op.keywords).keys() != {"axis"}:
        return False
    return inputs[0].ndim == 1 and len(inputs[0]) >= 2 * _SHORTEST_SORTED_RUN and inputs[0].dtype.kind in "iuf"


def _sort(line: Array, threads: int) -> int:
    """The first levels of a quicksort leave a run for each thread, and nothing to merge."""
    runs = [(line, threads)]

    def divide(number: int) -> None:
        run, takers = runs[number]
        if takers > 1:
            run.partition(len(run) * (takers // 2) // takers)

    while len(runs) < threads:
        share_out(divide, len(runs), threads)
        halves = []
        for run, takers in runs:
            middle = len(run) * (takers // 2) // takers
            halves += [(run[:middle], takers // 2), (run[middle:], takers - takers // 2)]
        runs = [(run, takers) for run, takers in halves if takers]
    return share_out(lambda number: runs[number][0].sort(), threads, threads)


def parts_interfere(cut: Cut, inputs: Arrays, outputs: Arrays) -> bool:
    """Whether one part might read what another writes."""
    for place, result in enumerate(outputs):
        for n, operand in enumerate(inputs):
            if may_overlap(operand, result) and ((n, place) in cut.apart or not _is_same_view(operand, result)):
                return True
    return False


def may_overlap(a: Array, b: Array) -> bool:
    return np.may_share_memory(a, b, _MOST_STEPS_TO_TELL_OVERLAP)  # type: ignore[arg-type,unused-ignore]


def _is_same_view(a: Array, b: Array) -> bool:
    if a is b:
        return True
    same_steps = a.shape == b.shape and all(s == t or n == 1 for s, t, n in zip(a.strides, b.strides, a.shape))
    return same_steps and a.itemsize == b.itemsize and a.ctypes.data == b.ctypes.data


def _run_parts(op: Op, cut: Cut, inputs: Arrays, outputs: Arrays) -> int:
    in_place = bool(inputs) and outputs[0] is inputs[0]
    partial: dict[int, list[Array]] = {}

    def run_part(number: int) -> None:
        own, reads, writes = cut.parts[number]
        operands = [inputs[n][key] for n, key in reads]
        results = [
            x[key] if join is None else np.empty(x[key].shape, x.dtype) for x, (key, join) in zip(outputs, writes)
        ]
        if in_place:
            results[0] = operands[0]
        partial[number] = results
        (own or op).run(operands, results)

    used = share_out(run_part, len(cut.parts), cut.threads)
    for number, part in enumerate(cut.parts):  # in this order, whichever thread was first
        for output, (key, join), result in zip(outputs, part.writes, partial[number]):
            if join is not None:
                join(total := output[key], result, out=total)
    return used
