"""Counting into bins. Each tile counts its own elements, and the counts are added."""

import operator
from typing import Any

import numpy as np

from distexec.functions import large
from distexec.functions.basics import TILED
from distexec.functions.calls import Result, call, every, miniature, whole
from distexec.graph import Array, Work
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

_PASSES_OF_HISTOGRAM = 8
"""NumPy's histogram takes about as long as this many running sums."""


def _count_between(edges: Array, a: Array, weights: Array | None = None) -> Array:
    return np.histogram(a, edges, weights=weights)[0]


def _count_evenly(limits: Array, a: Array, weights: Array | None = None, *, bins: int, range: Any) -> Array:
    return np.histogram(a, bins, range or tuple(limits), weights=weights)[0]


@spells(np.histogram, how=TILED)
def _histogram(t: Tracer, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    samples: list[Any] = [t.lift(x) for x in (a, weights) if x is not None]
    a = samples[0]
    if a.dtype.kind not in "iuf" or a.shape != samples[-1].shape:
        raise Untraceable
    dtype = np.dtype(np.intp) if weights is None else samples[1].dtype
    counter: Any
    if isinstance(bins, (int, np.integer)):
        bins, range = operator.index(bins), None if range is None else tuple(range)
        keywords = {"bins": bins, "range": range}
        counter, guide = _count_evenly, t.lift([a.min(), a.max()] if range is None else miniature(a))
        result = Result((bins + 1,), np.histogram_bin_edges(miniature(a), 1, range).dtype, whole(1))
        operands, cost = [(guide, whole(guide.ndim))], Work("sequential", bins)
        (edges,) = call(t, np.histogram_bin_edges, operands, [result], cost, keywords, fallible=True)
    else:
        counter, guide, keywords = _count_between, t.lift(bins), {}
        edges = bins if isinstance(bins, np.ndarray) else guide  # NumPy hands back the very array that it was given
    if edges.ndim != 1 or len(edges) < 2 or dtype.kind == "b":
        raise Untraceable
    operands = [(guide, whole(guide.ndim)), *((x, every(a.ndim)) for x in samples)]
    result, cost = Result((len(edges) - 1,), dtype, whole(1)), Work("sequential", _PASSES_OF_HISTOGRAM)
    (counts,) = call(t, counter, operands, [result], cost, keywords, combine=np.add, fallible=True)
    return (counts / np.diff(edges).astype(float) / counts.sum() if density else counts), edges


def _count_in_plane(rows: Array, columns: Array, x: Array, y: Array, weights: Array | None = None) -> Array:
    return np.histogram2d(x, y, (rows, columns), weights=weights)[0]


@spells(np.histogram2d, how=f"{TILED}, if large")
def _histogram2d(t: Tracer, x: Any, y: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    samples: list[Any] = [t.lift(array) for array in (x, y, weights) if array is not None]
    are_lines = {(a.shape, a.dtype.kind in "iuf") for a in samples} == {((samples[0].size,), True)}
    if not are_lines or not large.is_heavy(t, samples[0].size):
        raise Untraceable
    ends = large.awaited(t, "a range decides the bins", *(t.lift([a.min(), a.max()]) for a in samples[:2]))
    _, *edges = np.histogram2d(ends[0], ends[1], bins, range)
    result = Result((len(edges[0]) - 1, len(edges[1]) - 1), np.dtype(float), whole(2))
    operands = [*((t.lift(own), whole(1)) for own in edges), *((a, every(1)) for a in samples)]
    cost = Work("sequential", 2 * _PASSES_OF_HISTOGRAM)
    (counts,) = call(t, _count_in_plane, operands, [result], cost, combine=np.add)
    return np.pad(counts, 1)[1:-1, 1:-1], *edges  # as NumPy's, which is a view without the bins for outliers


def _largest(t: Tracer, x: LazyArray, has_weights: bool) -> int:
    """Only this scalar leaves the ranks. If `x` is as the program gave it, the weights need not be stored for that."""
    if has_weights and t.rules >= Rules.BOUNDARY:
        value, view = t.read(x)
        # Where a computed array lies depends on timings, and the ends of segments must not.
        is_given = value.borrowed or (x.cell.home is not None and x.cell.version == 1)
        if is_given and value.host is not None:
            return int(view.apply(value.host).max())
    return int(x.max())


@spells(np.bincount, how=TILED)
def _bincount(t: Tracer, x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    samples = [t.lift(array) for array in (x, weights) if array is not None]
    if samples[0].shape != samples[-1].shape or operator.index(minlength) < 0:
        raise Untraceable
    dtype = np.bincount(*map(miniature, samples)).dtype
    length = max(_largest(t, samples[0], has_weights=weights is not None) + 1, operator.index(minlength))
    operands, result = [(array, every(1)) for array in samples], Result((length,), dtype, whole(1))
    cost, keywords = Work("sequential", 1), {"minlength": length}
    return call(t, np.bincount, operands, [result], cost, keywords, combine=np.add, fallible=True)[0]
