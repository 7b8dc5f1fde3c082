"""Kernels and copies in parts, shared among threads by compiled code, with no turn of the interpreter in between.

A helper goes on watching the board for a moment after each job, so that the next one need not wake it.
"""

import ctypes
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distexec.graph import WHOLE, Array, Arrays, Shape
from distexec.kernels.compiler import compiler
from distexec.kernels.library import Function, as_pointers
from distexec.ops.threads import board, rouse

PARTIAL = -2
"""In place of a dimension: each slice of the call has a copy of this result to itself, after that of the one before."""
_SHORTEST_INNER_LOOP = 8

SOURCE = """
int sched_yield(void);
#define GET(x) __atomic_load_n(&(x), __ATOMIC_SEQ_CST)
#define SWAP(x, value) __atomic_exchange_n(&(x), value, __ATOMIC_SEQ_CST)
#define ADD(x, value) __atomic_add_fetch(&(x), value, __ATOMIC_SEQ_CST)
#define MOST_DIMENSIONS 64
#define PARTIAL -2
#define COPY(size) for (long i = 0; i < count; i++) __builtin_memcpy(to + i * step, from + i * source_step, size)

struct job { const long *tape, *places; array **owners; char *taken; long threads, failures; };
struct board { long is_off, is_held, serial, busy; struct job *job; };

static void copy(char *to, const char *from, const array *views, long dim, long size) {
    const long count = views[1].shape[dim], step = views[1].strides[dim], source_step = views[0].strides[dim];
    if (dim + 1 < views[1].ndim)
        for (long i = 0; i < count; i++) copy(to + i * step, from + i * source_step, views, dim + 1, size);
    else if (step == size && source_step == size) __builtin_memcpy(to, from, count * size);
    else if (size == 8) COPY(8);
    else if (size == 4) COPY(4);
    else if (size == 16) COPY(16);
    else if (size == 1) COPY(1);
    else COPY(size);
}

static void run_slice(struct job *job, const long *at, long start, long rows, long turn) {
    const long function = *at++, count = *at++;
    long shapes[count][MOST_DIMENSIONS], size = 0;
    array views[count], *list[count];
    for (long n = 0; n < count; n++, at += 5 + 2 * at[4]) {
        const long *place = job->places + 2 * at[0], along = at[2];
        array *view = list[n] = views + n;
        size = at[3], view->ndim = at[4], view->shape = shapes[n], view->strides = (long *)at + 5 + at[4];
        long nbytes = size;
        for (long dim = 0; dim < at[4]; dim++) nbytes *= shapes[n][dim] = dim == along ? rows : at[5 + dim];
        const long offset = along >= 0 ? start * view->strides[along] : along == PARTIAL ? turn * nbytes : 0;
        view->data = (char *)job->owners[place[0]]->data + place[1] + at[1] + offset;
    }
    if (!function) copy(views[1].data, views[0].data, views, 0, size);
    else if (((int (*)(array **))function)(list)) ADD(job->failures, 1);
}

static void run_part(struct job *job, long part) {
    for (const long *at = job->tape + job->tape[part + 1]; at < job->tape + job->tape[part + 2]; at += 4)
        run_slice(job, job->tape + at[0], at[1], at[2], at[3]);
}

/* Its own run of parts first, which its cache may still hold, and then the others' from their ends. */
static void work(struct job *job, long lane) {
    const long parts = job->tape[0], first = parts * lane / job->threads, last = parts * (lane + 1) / job->threads;
    for (long n = 0; n < parts; n++) {
        const long part = first + n < last ? first + n : (last + parts - 1 - n) % parts;
        if (!SWAP(job->taken[part], 1)) run_part(job, part);
    }
}

static void watch(struct board *board, long lane) {
    for (long idle = 0, seen = -1; idle < 1000 && !GET(board->is_off); idle++, sched_yield()) {
        if (!GET(board->job) || GET(board->serial) == seen) continue;
        ADD(board->busy, 1);
        struct job *job = GET(board->job);
        if (job) seen = GET(board->serial), idle = 0;
        if (job && lane < job->threads) work(job, lane);
        ADD(board->busy, -1);
    }
}

int kernel(struct board *board, int threads_or_lane, const long *tape, const long *places, array **owners) {
    if (!tape) return watch(board, threads_or_lane), 0;
    char taken[tape[0]];
    __builtin_memset(taken, 0, tape[0]);
    struct job job = {tape, places, owners, taken, threads_or_lane, 0};
    const int is_posted = job.threads > 1 && !SWAP(board->is_held, 1);
    if (is_posted) ADD(board->serial, 1), SWAP(board->job, &job);
    work(&job, 0);
    if (is_posted) {
        SWAP(board->job, 0);
        while (GET(board->busy)) sched_yield();
        SWAP(board->is_held, 0);
    }
    return job.failures;
}
"""

Words = ctypes.Array[ctypes.c_long]


class NotCompiled(Exception):
    pass


class Extract(NamedTuple):
    """An array within one of a job's operands. Offset and strides are in bytes."""

    operand: int
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    itemsize: int
    along: int = WHOLE
    """The dimension that follows the rows of its call."""

    @property
    def nbytes(self) -> int:
        return math.prod(extent for extent, stride in zip(self.shape, self.strides) if stride) * self.itemsize


class Call(NamedTuple):
    """It can be made for any slice of its rows."""

    inputs: Sequence[Extract]
    outputs: Sequence[Extract]
    source: str | None = None
    """Of its kernel. Without one, the operand is copied to the result."""

    @property
    def rows(self) -> int:
        return next((x.shape[x.along] for x in self.inputs if x.along >= 0), 1)


def copying(source: Extract, target: Extract) -> Call:
    """In the order of the target's memory, in as few loops as can be."""
    dims = sorted(zip(target.shape, source.strides, target.strides), key=lambda dim: -abs(dim[2]))
    loops: list[tuple[int, int, int]] = []
    for extent, *strides in (dim for dim in dims if dim[0] != 1):
        if loops and loops[-1][1:] == (extent * strides[0], extent * strides[1]):
            extent *= loops.pop()[0]
        loops.append((extent, strides[0], strides[1]))
    if loops[1:] and loops[-1][0] < min(_SHORTEST_INNER_LOOP, loops[-2][0]):
        loops[-2:] = loops[-1], loops[-2]
    shape, *steps = zip(*loops or [(1, 0, 0)])
    along = max(range(len(shape)), key=lambda dim: abs(steps[1][dim]))
    source, target = (x._replace(shape=shape, strides=own, along=along) for x, own in zip((source, target), steps))
    return Call([source], [target])


def as_words(numbers: Sequence[int]) -> Words:
    return (ctypes.c_long * len(numbers))(*numbers)


def tape_of(calls: Sequence[Call], slices: Array, counts: Sequence[int]) -> Words:
    """The number of parts, where each one's slices begin and the last's end, the slices, and the calls.

    A slice is the number of a call, its first row, its rows, and its turn among that call's. Each part `counts` some.
    """
    first_slice, words, positions = len(counts) + 2, list[int](), []
    for inputs, outputs, source in calls:
        function = compiler().function(source) if source else None
        if source and function is None:
            raise NotCompiled
        positions.append(first_slice + slices.size + len(words))
        address = ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]
        words += address or 0, len(inputs) + len(outputs)
        for operand, offset, shape, strides, itemsize, along in (*inputs, *outputs):
            words += operand, offset, along, itemsize, len(shape), *shape, *strides
    tape = np.array([len(counts), *itertools.accumulate([4 * n for n in counts], initial=first_slice)], np.long)
    slices = np.column_stack([np.take(positions, slices[:, 0]), slices[:, 1:]])
    tape = np.concatenate([tape, slices.ravel(), np.array(words, np.long)], dtype=np.long)
    return (ctypes.c_long * len(tape)).from_buffer(tape.data)


def whole_calls(parts: Sequence[Sequence[Call]]) -> Words:
    calls = [call for part in parts for call in part]
    slices = np.array([(number, 0, call.rows, 0) for number, call in enumerate(calls)], int).reshape(-1, 4)
    return tape_of(calls, slices, [len(part) for part in parts])


def play(compiled: Function, tape: Words, places: Words, owners: Arrays, threads: int) -> int:
    """`places` has each operand's owner, and its offset in that. Returns how many threads were called on."""
    threads = rouse(lambda lane: compiled(board, lane, None, None, None), threads) if threads > 1 else 1
    if compiled(board, threads, tape, places, as_pointers(owners)):
        raise MemoryError("no memory for a kernel's scratch arrays")
    return threads
