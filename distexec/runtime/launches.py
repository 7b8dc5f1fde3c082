"""A task of kernels and copies, worked out once for all its runs, so that each is then a call or two of compiled code.

It is cut exactly as `run_on_threads` would cut it, so its result does not depend on which of the two runs it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from distexec.graph import Op
from distexec.kernels import team
from distexec.kernels.compiler import compiler
from distexec.kernels.kernel import Kernel
from distexec.kernels.library import Function
from distexec.lower.program import Program, Run, Window
from distexec.ops import parallel
from distexec.ops.elementwise import Cast
from distexec.ops.splitting import Key, Layout, Part, cut_for_threads
from distexec.ops.update import CACHE_LINE, Piece, Update
from distexec.runtime.calls import (
    calls_of,
    is_compiled,
    is_native,
    kernel_sources,
    owners_of,
    sliced,
    through,
)
from distexec.runtime.convoys import with_convoys

Storages = dict[int, Any]
Launch = Callable[[Storages], int]
"""Returns how many threads it used."""

_MOST_PIECES_COMPARED = 32


class _Join(NamedTuple):
    result: int
    key: Key
    ufunc: np.ufunc
    partial: Window


class _Job(NamedTuple):
    tape: team.Words
    threads: int
    joins: Sequence[_Join]
    scratch_bytes: int
    """Of the partial results, which lie in a last operand."""


class Launches:
    """Of one program's tasks, as they become ready."""

    def __init__(self, program: Program, threads: int) -> None:
        self._program, self._awaited = program, kernel_sources([program])
        self._threads, self._revision = threads, compiler().revision
        self._known: dict[int, Sequence[Launch] | None] = {}

    def suit(self, threads: int) -> bool:
        return (threads, compiler().revision) == (self._threads, self._revision)

    def program(self) -> Program:
        """With its convoys, from when all its kernels are ready."""
        if self._awaited and all(map(compiler().loaded, self._awaited)):
            self._program, self._awaited = with_convoys(self._program, self._threads), []
        return self._program

    def run(self, task: Run, storages: Storages) -> int:
        """Returns how many threads it used, or 0 if it has left the task alone."""
        if (launches := self._known.get(id(task))) is None:
            launches = self._known[id(task)] = _if_ready(task, storages, self._threads)
        return max([launch(storages) for launch in launches]) if launches else 0


def _if_ready(run: Run, storages: Storages, threads: int) -> Sequence[Launch] | None:
    """To be run in turn. There are none for a task of another kind, and it is `None` while code is being compiled."""
    if not is_compiled(run.op) and type(run.op) is not Update:
        return ()
    if (player := compiler().loaded(team.SOURCE)) is None:
        return None
    try:
        return list(_launches(run, player, storages, threads))
    except team.NotCompiled:
        return None


def _launches(run: Run, player: Function, storages: Storages, threads: int) -> Iterator[Launch]:
    op, reads, writes, in_place = run.op, run.inputs, run.inputs[:1] if run.in_place else run.outputs, run.in_place
    if not isinstance(op, Update):
        yield _launch(op, reads, writes, False, player, storages, threads)
        return
    pieces = [(piece, own, (through(writes[0], piece.view),)) for piece, own in op.with_operands(reads)]
    others = [(piece, own, target) for piece, own, target in pieces if not is_native(piece, own, op)]
    if in_place and parallel.goes_by_pieces(op, [x.within(storages) for x in reads]):
        for piece, own, target in pieces:
            if is_native(piece, own, op) and (piece.op or not _overlap(storages, own[0], target[0])):
                yield _launch(piece.op or Cast(op.type.dtype), own, target, False, player, storages, threads)
            else:
                yield partial(_interpreted, piece.op or Cast(op.type.dtype), own, target, threads)
    elif len(others) < len(pieces) and all(_may_come_last(piece, op) for piece, _, _ in others):
        yield _launch(op, reads, writes, in_place, player, storages, threads)
        for piece, own, target in others:
            yield partial(_interpreted, piece.op or Cast(op.type.dtype), own, target, threads)


def _may_come_last(piece: Piece, op: Update) -> bool:
    """And in one part, as the small kernels for an array's edges then do."""
    is_pointwise = type(piece.op) is Kernel and piece.op.is_pointwise
    others = (other for other in op.pieces if other is not piece)
    return (
        is_pointwise
        and len(op.pieces) <= _MOST_PIECES_COMPARED
        and not any(piece.view.may_overlap(x.view) for x in others)
    )


def _overlap(storages: Storages, a: Window, b: Window) -> bool:
    return parallel.may_overlap(a.within(storages), b.within(storages))


def _interpreted(op: Op, reads: Sequence[Window], writes: Sequence[Window], threads: int, storages: Storages) -> int:
    return parallel.run_on_threads(
        op, [x.within(storages) for x in reads], [x.within(storages) for x in writes], threads
    )


def _launch(
    op: Op,
    reads: Sequence[Window],
    writes: Sequence[Window],
    in_place: bool,
    player: Function,
    storages: Storages,
    threads: int,
) -> Launch:
    windows = (*reads, *writes)
    layouts = tuple([(x.shape, x.strides, x.dtype) for x in windows])
    inputs, outputs = ([x.within(storages) for x in side] for side in (reads, writes))
    is_cut = sum(x.nbytes for x in windows) >= parallel.SMALLEST_THREADED and not parallel.parts_interfere(
        cut_for_threads(op, layouts, len(reads), in_place, threads), inputs, outputs
    )
    tape, threads, joins, scratch_bytes = _job(op, layouts, len(reads), in_place, threads * is_cut, compiler().revision)
    names = list(dict.fromkeys(x.storage for x in windows))
    places = team.as_words([*(n for x in windows for n in (names.index(x.storage), x.offset)), len(names), 0])

    def launch(storages: Storages) -> int:
        owners = owners_of(storages, names)
        if not joins:
            return team.play(player, tape, places, owners, threads)
        scratch = np.empty(scratch_bytes, np.uint8)
        used, results = (
            team.play(player, tape, places, [*owners, scratch], threads),
            [x.within(storages) for x in writes],
        )
        for result, key, join, part in joins:
            join(total := results[result][key], part.within({len(windows): scratch}), out=total)
        return used

    return launch


@lru_cache(maxsize=1024)
def _job(op: Op, layouts: tuple[Layout, ...], arity: int, in_place: bool, threads: int, revision: int) -> _Job:
    """In one part, if there are no `threads`. Its windows' storages are the operands and results, by number."""
    windows = [Window(n, shape, dtype, 0, strides) for n, (shape, strides, dtype) in enumerate(layouts)]
    whole = Part(None, tuple((n, ()) for n in range(arity)), (((), None),) * (len(layouts) - arity))
    cut = cut_for_threads(op, layouts, arity, in_place, threads) if threads else None
    parts, joins, scratch_bytes = [], [], 0
    for own, reads, writes in (cut and cut.parts) or [whole]:
        results = []
        for n, (key, join) in enumerate(writes):
            results.append(result := sliced(windows[arity + n], key))
            if join is not None:
                strides = np.empty(result.shape, result.dtype).strides
                results[-1] = result._replace(storage=len(windows), offset=scratch_bytes, strides=strides)
                joins.append(_Join(n, key, join, results[-1]))
                scratch_bytes += math.ceil(result.nbytes / CACHE_LINE) * CACHE_LINE
        parts.append(list(calls_of(own or op, [sliced(windows[n], key) for n, key in reads], results, in_place)))
    return _Job(team.whole_calls(parts), cut.threads if cut else 1, joins, scratch_bytes)
