"""Sorting one long line on many ranks. Runs are sorted and cut at common splitters, and tiles merge the buckets."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.axes import iota, reshaped
from distexec.functions.calls import Result, call, n_log_n, whole
from distexec.functions.selection import pick
from distexec.graph import WHOLE, Array, Arrays, ArrayType, Op, Region, Signature, Tile, Types, Work
from distexec.trace.tracer import Tracer

RUNS, BUCKETS, _SAMPLES_A_BUCKET = 64, 256, 64
_TIMES_LARGE = 24
"""A shorter line is sorted as one task, on its rank's threads, which takes a pass less."""
_STEP_OF_PROBE = 17
"""A sample so thin takes a few hundredths of an `argsort` to sort, and shows ties unless they are rare."""


@dataclass(frozen=True)
class MergeRuns(Op):
    """`length` elements of the sorted union of some runs, after the first `skipped`.

    If each run has a second operand with its elements' places, those are a second result, in the same order.
    """

    cuts: tuple[tuple[int, ...], ...]
    """Before each bucket and after the last: the place in each run."""
    length: int
    is_stable: bool
    skipped: int = 0

    @cached_property
    def _starts(self) -> list[int]:
        return [sum(places) - self.skipped for places in self.cuts]

    def result_types(self, inputs: Types) -> Types:
        return tuple(ArrayType((self.length,), type.dtype) for type in inputs[:: len(self.cuts[0])])

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        runs, places = inputs[: len(self.cuts[0])], inputs[len(self.cuts[0]) :]
        for bounds, start in zip(itertools.pairwise(self.cuts), self._starts):
            bucket, wanted = _joined(runs, *bounds), slice(max(-start, 0), self.length - start)
            into = [output[max(start, 0) : start + len(bucket)] for output in outputs]
            if places:
                order = bucket.argsort(stable=self.is_stable)[wanted]
                for source, output in zip((bucket, _joined(places, *bounds)), into):
                    source.take(order, out=output, mode="clip")  # "raise" would buffer
            else:
                bucket.sort()
                into[0][...] = bucket[wanted]

    def signature(self, inputs: Types) -> Signature:
        results, bucket = len(self.result_types(inputs)), self.length // len(self.cuts)
        return Signature((self.length,), ((0,),) * len(inputs), ((0,),) * results, overlaps=(bucket,))

    def tile(self, inputs: Types, box: Region) -> Tile:
        ((low, high),) = box
        first, stop = bisect_right(self._starts, low) - 1, bisect_left(self._starts, high)
        spans = list(zip(self.cuts[first], self.cuts[stop]))
        cuts = tuple(
            tuple(place - start for place, (start, end) in zip(places, spans) if start < end)
            for places in self.cuts[first : stop + 1]
        )
        reads = tuple(Region([(start, end)]) if start < end else None for start, end in spans)
        op, results = MergeRuns(cuts, high - low, self.is_stable, low - self._starts[first]), len(inputs) // len(spans)
        return Tile(op, reads * results, (box,) * results)

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sort", self.length * math.log2(2 + self.length / len(self.cuts))),)


def _joined(runs: Arrays, starts: Sequence[int], stops: Sequence[int]) -> Array:
    return np.concatenate([run[start:stop] for run, start, stop in zip(runs, starts, stops)])


def attempt(t: Tracer, function: Any, a: Any, options: Mapping[str, Any]) -> Any:
    """The result of that sort, or `None` if it is too short to share out, or depends on NumPy's method."""
    if a.ndim != 1 or a.dtype.kind not in "iuf":
        return None
    if function is np.sort and not options and large.is_large(t, a.size // _TIMES_LARGE):
        return _sort(t, a, with_places=False, is_stable=False)[0]
    if function is not np.argsort:
        return None
    is_stable = options in ({"kind": "stable"}, {"kind": "mergesort"}, {"stable": True})
    if not large.is_large(t, a.size, is_light=True):
        is_slow = is_stable and a.itemsize > 2 and large.is_heavy(t, a.size)  # NumPy sorts narrower ones by radix
        return packed[1] if is_slow and (packed := _sort_packed(t, [a])) else None
    if is_stable:
        return sort_with_places(t, a, is_stable=True)[1]
    if options or _has_ties(t, np.sort(a[::_STEP_OF_PROBE].copy())):
        return None
    ordered, places = sort_with_places(t, a, is_stable=False)
    return None if _has_ties(t, ordered) else places


def stable_order(t: Tracer, keys: Sequence[Any]) -> Any:
    """By the last key, and among equals by those before it."""
    if len(keys) > 1 and (packed := _sort_packed(t, keys)) is not None:
        return packed[1]
    order = sort_with_places(t, keys[0], is_stable=True)[1]
    for key in keys[1:]:
        order = order[sort_with_places(t, key[order], is_stable=True)[1]]
    return order


def _sort_packed(t: Tracer, keys: Sequence[Any]) -> list[Any] | None:
    """The last key in order, and the places. Integers that fit into one word with those sort several times as fast."""
    if not all(key.dtype.kind in "iu" and np.can_cast(key.dtype, np.int64) for key in keys):
        return None
    ends = large.awaited(t, "a range decides how to sort", *(t.lift([key.min(), key.max()]) for key in keys))
    ranges = [(0, len(keys[0]) - 1), *(own.tolist() for own in ends)]
    *shifts, bits = itertools.accumulate((high - low).bit_length() for low, high in ranges)
    if bits >= 64:
        return None
    packed: Any = iota(t, len(keys[0]))
    for key, (low, _), shift in zip(keys, ranges[1:], shifts):
        packed = packed | ((key.astype(np.int64) - low) << shift)
    packed = np.sort(packed)
    return [((packed >> shifts[-1]) + ranges[-1][0]).astype(keys[-1].dtype), packed & ((1 << shifts[0]) - 1)]


def _has_ties(t: Tracer, ordered: Any) -> bool:
    """Two NaN are a tie too."""
    is_tied = (ordered[1:] == ordered[:-1]).any() | np.isnan(ordered[-2:]).all()
    return bool(*large.awaited(t, "ties decide how to sort", is_tied))


def sort_with_places(t: Tracer, line: Any, is_stable: bool) -> list[Any]:
    """The sorted line, and where each of its elements was."""
    return _sort_packed(t, [line]) or _sort(t, line, True, is_stable)


def _sort(t: Tracer, line: Any, with_places: bool, is_stable: bool) -> list[Any]:
    width, step = len(line) // RUNS, max(1, len(line) // (BUCKETS * _SAMPLES_A_BUCKET))
    parts = [reshaped(t, line[: RUNS * width], (RUNS, width))]
    parts += [line[None, RUNS * width :]] if len(line) % RUNS else []
    sample: Any = np.sort(line[:: step | 1].copy(), kind="stable")  # which is never a sample sort
    splitters, matrices, places = sample[:: max(1, len(sample) // BUCKETS)][1:], list[Any](), list[Any]()
    for part, first in zip(parts, (0, RUNS)):
        if with_places:
            order: Any = np.argsort(part, 1, stable=is_stable)
            matrices.append(pick(t, part, order, 1))
            places.append(order + (iota(t, len(part))[:, None] + first) * width)
        else:
            matrices.append(np.sort(part, 1))
    runs, numbers = ([row for matrix in own for row in matrix] for own in (matrices, places))
    cuts = [[0] * len(runs), *_cuts(t, matrices, splitters).T.tolist(), list(map(len, runs))]
    return t.apply_all(MergeRuns(tuple(map(tuple, cuts)), len(line), is_stable), *runs, *numbers)


def _cuts(t: Tracer, matrices: Sequence[Any], splitters: Any) -> Array:
    """By run and splitter. Equal splitters share out the elements that equal them, in the order of the runs."""
    found = []
    for runs in matrices:
        result = Result((len(runs), 2, len(splitters)), np.dtype(np.intp), (0, WHOLE, WHOLE))
        operands, cost = [(runs, (0, WHOLE)), (splitters, whole(1))], n_log_n("sequential", len(splitters))
        found += call(t, _search_runs, operands, [result], cost)
    splitters, *found = large.awaited(t, "a long sort shares out its elements", splitters.copy(), *found)
    (left, right), ((first, stop),) = np.concatenate(found).swapaxes(0, 1), _search_runs(splitters[None], splitters)
    ties = right - left
    before_cut = ties.sum(0) * (np.arange(len(splitters)) - first) // (stop - first)
    return np.asarray(left + np.clip(before_cut - (ties.cumsum(0) - ties), 0, ties))


def _search_runs(runs: Array, splitters: Array) -> Array:
    return np.array([(run.searchsorted(splitters, "left"), run.searchsorted(splitters, "right")) for run in runs])
