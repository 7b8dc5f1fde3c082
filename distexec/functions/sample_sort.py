"""Sorting one long line on many ranks. Runs are sorted and cut at common splitters, and tiles merge the buckets."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.axes import reshaped
from distexec.functions.calls import Result, call, n_log_n, whole
from distexec.graph import WHOLE, Array, Arrays, ArrayType, Op, Region, Signature, Tile, Types, Work
from distexec.trace.lazy import LazyArray
from distexec.trace.tracer import Tracer

RUNS, BUCKETS, _SAMPLES_A_BUCKET = 64, 256, 64
_TIMES_LARGE = 24
"""A shorter line is sorted as one task, on its rank's threads, which takes a pass less."""


@dataclass(frozen=True)
class MergeRuns(Op):
    """`length` elements of the sorted union of its operands, after the first `skipped`."""

    cuts: tuple[tuple[int, ...], ...]
    """Before each bucket and after the last: the place in each run."""
    length: int
    skipped: int = 0

    @cached_property
    def _starts(self) -> list[int]:
        return [sum(places) - self.skipped for places in self.cuts]

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType((self.length,), inputs[0].dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        for bounds, (start, stop) in zip(itertools.pairwise(self.cuts), itertools.pairwise(self._starts)):
            into = outputs[0][max(start, 0) : stop]
            bucket = into if len(into) == stop - start else np.empty(stop - start, into.dtype)
            np.concatenate([run[low:high] for run, low, high in zip(inputs, *bounds)], out=bucket).sort()
            if bucket is not into:
                into[...] = bucket[max(-start, 0) :][: len(into)]

    def signature(self, inputs: Types) -> Signature:
        return Signature((self.length,), ((0,),) * len(inputs), ((0,),), overlaps=(self.length // len(self.cuts),))

    def tile(self, inputs: Types, box: Region) -> Tile:
        ((low, high),) = box
        first, stop = bisect_right(self._starts, low) - 1, bisect_left(self._starts, high)
        spans = list(zip(self.cuts[first], self.cuts[stop]))
        cuts = tuple(
            tuple(place - start for place, (start, end) in zip(places, spans) if start < end)
            for places in self.cuts[first : stop + 1]
        )
        reads = tuple(Region([(start, end)]) if start < end else None for start, end in spans)
        return Tile(MergeRuns(cuts, high - low, low - self._starts[first]), reads, (box,))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sort", self.length * math.log2(2 + self.length / len(self.cuts))),)


def suits(t: Tracer, a: LazyArray) -> bool:
    return a.ndim == 1 and a.dtype.kind in "iuf" and large.is_large(t, a.size // _TIMES_LARGE)


def sort(t: Tracer, line: Any) -> LazyArray:
    width, step = len(line) // RUNS, max(1, len(line) // (BUCKETS * _SAMPLES_A_BUCKET))
    parts = [reshaped(t, line[: RUNS * width], (RUNS, width))]
    parts += [line[None, RUNS * width :]] if len(line) % RUNS else []
    sample: Any = np.sort(line[:: step | 1].copy())
    splitters = sample[:: max(1, len(sample) // BUCKETS)][1:]
    matrices: list[Any] = [np.sort(part, 1) for part in parts]
    places = []
    for runs in matrices:
        result = Result((len(runs), len(splitters)), np.dtype(np.intp), (0, WHOLE))
        operands, cost = [(runs, (0, WHOLE)), (splitters, whole(1))], n_log_n("sequential", len(splitters))
        places += call(t, _cut_places, operands, [result], cost)
    inner = np.concatenate(large.awaited(t, "a long sort shares out its elements", *places)).T.tolist()
    every_run = [run for runs in matrices for run in runs]
    cuts = ((0,) * len(every_run), *map(tuple, inner), tuple(map(len, every_run)))
    return t.apply(MergeRuns(cuts, len(line)), *every_run)


def _cut_places(runs: Array, splitters: Array) -> Array:
    """Equal splitters share out the elements that equal them, or one bucket would get them all."""
    first, stop = splitters.searchsorted(splitters, "left"), splitters.searchsorted(splitters, "right")
    left, right = (np.array([run.searchsorted(splitters, side) for run in runs]) for side in ("left", "right"))
    return left + (right - left) * (np.arange(len(splitters)) - first) // (stop - first)  # type: ignore[no-any-return]
