"""Exact quantiles of a large array without sorting it, after Floyd and Rivest.

A sample brackets each quantile. One pass counts the elements below the brackets and marks the few within, and only
those come to rank 0.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from distexec.functions import large, masks
from distexec.functions.calls import Result, call, every, whole
from distexec.graph import Array, Work
from distexec.trace.lazy import LazyArray
from distexec.trace.tracer import Tracer

_MOST_QUANTILES = 12
"""Each costs a pass. With more, NumPy's own partition is quicker."""
_DEVIATIONS = 4.5
"""Of a quantile's place in the sample. If a bracket misses it nonetheless, NumPy does the whole."""
_REASON = "a quantile is selected"


def select(t: Tracer, function: Any, a: LazyArray, options: Mapping[str, Any]) -> Any:
    """What `function` gives for all of `a`, or `None` if that cannot be found in this way."""
    is_median, skips_nan = function in (np.median, np.nanmedian), function.__name__.startswith("nan")
    q = np.asarray(options.get("q", 0.5)) / (100 if "percentile" in function.__name__ else 1)
    # NumPy's releases differ in the precision with which they place a quantile among narrower floats.
    is_exact = a.dtype.kind in "iu" or a.dtype == np.float64 or (is_median and a.dtype == np.float32)
    is_linear = options.keys() <= {"q", "method"} and options.get("method", "linear") == "linear"
    is_interpolated = function(np.ones(1, a.dtype), **options).dtype.kind == "f"
    if not (is_exact and is_linear and is_interpolated and q.dtype == np.float64 and q.size <= _MOST_QUANTILES):
        return None
    line = large.in_any_order(t, a)
    if (brackets := _brackets(t, line, q.ravel())) is None:
        return None
    results = [
        Result(line.shape, np.dtype(bool), every(1)),
        Result((len(brackets) + 1, 4), np.dtype(np.intp), whole(2)),
    ]
    operands, cost = [(line, every(1)), (t.lift(brackets), whole(2))], Work("sequential", q.size / 2)
    is_within, counts = call(t, _classify, operands, results, cost, combine=np.add)
    within = masks.selected(t, line, is_within)
    (counts,), within = large.awaited(t, _REASON, counts), np.sort(np.asarray(within))
    nans, negative_zeros = counts[-1, :2].tolist()
    if nans and not skips_nan:
        return function(np.full(1, np.nan, a.dtype), **options)
    found = []
    for place, bracket, own in zip((a.size - nans - 1) * q.ravel(), brackets, counts):
        pair = [_nth(n, bracket, own, within) for n in (int(place), min(int(place) + 1, a.size - nans - 1))]
        if None in pair or not np.isfinite(pair).all() or (negative_zeros and 0 in pair):  # either zero may be NumPy's
            return None
        found.append(np.median(pair[: 1 + bool(place % 1)]) if is_median else np.quantile(pair, place % 1))
    return np.reshape(found, q.shape)


def _brackets(t: Tracer, line: Any, fractions: Array) -> Array | None:
    step = next(n for n in range(round(line.size ** (1 / 3)), 2 * line.size) if math.gcd(n, line.size) == 1)
    (sample,) = large.awaited(t, _REASON, line[::step].copy())  # a step that shares no period with the rows
    if not len(sample := np.sort(sample[sample == sample])):
        return None
    ends = (-np.inf, np.inf) if line.dtype.kind == "f" else (np.iinfo(line.dtype).min, np.iinfo(line.dtype).max)
    reach = _DEVIATIONS * np.sqrt(len(sample) * fractions * (1 - fractions)) + _DEVIATIONS**2
    places = (fractions * len(sample) + [-reach, reach]).T.astype(int)
    bounded = np.insert(sample, [0, len(sample)], np.array(ends, line.dtype))
    return np.asarray(bounded.take(places, mode="clip"))


def _classify(line: Array, brackets: Array) -> tuple[Array, Array]:
    """Which lie strictly within a bracket, and for each bracket how many are below and not above its two ends.

    A last row has the numbers of NaNs and of negative zeros.
    """
    is_within, counts = np.zeros(len(line), bool), np.zeros((len(brackets) + 1, 4), np.intp)
    may_be_zero = ((brackets[:, 0] <= 0) & (brackets[:, 1] >= 0)).any()
    for block in large.blocks(len(line)):
        x = line[block]
        for (low, high), own in zip(brackets, counts):
            sides = x < low, x <= low, x < high, x <= high
            own += [np.count_nonzero(side) for side in sides]
            is_within[block] |= sides[2] > sides[1]
        if x.dtype.kind == "f":
            counts[-1, :2] += np.count_nonzero(x != x), may_be_zero and np.count_nonzero(np.signbit(x) & (x == 0))
    return is_within, counts


def _nth(n: int, bracket: Array, counts: Array, within: Array) -> Any:
    """The element with `n` before it, if the bracket has it."""
    (low, high), (below_low, up_to_low, below_high, up_to_high) = bracket, counts
    if not below_low <= n < up_to_high:
        return None
    if n < up_to_low or n >= below_high:
        return low if n < up_to_low else high
    return within[within.searchsorted(low, "right") + n - up_to_low]
