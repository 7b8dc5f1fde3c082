"""Sorts, medians and quantiles."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distexec.functions import quantiles, sample_sort
from distexec.functions.axes import axes_of, flat_or_along, reshaped
from distexec.functions.basics import TILED, assign, copy, deliver
from distexec.functions.calls import (
    OVER_OTHER_AXES,
    Result,
    along,
    beside,
    call,
    every,
    n_log_n,
    operands_and_options,
    whole,
)
from distexec.functions.large import is_heavy, is_large
from distexec.functions.orders import ordered_as
from distexec.graph import Work
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

_MOST_KEYS = 16
_LINE_BY_LINE = 600
"""From this length on, NumPy's `nanmedian` fills a C-ordered result line by line."""


def _spell_sort(name: str) -> None:
    function, gives_places = getattr(np, name), name.startswith("arg")

    @spells(function, *["." + name] * gives_places, how=OVER_OTHER_AXES)
    def record(t: Tracer, *args: Any, **keywords: Any) -> Any:
        (a,), options = operands_and_options(t, function, 1, args, keywords)
        a, axis = flat_or_along(t, a, options.pop("axis", -1))
        if "kth" in options:
            options["kth"] = normalize_axis_index(operator.index(options["kth"]), a.shape[axis])
        dtype = function(np.ones(1, a.dtype), **{key: 0 if key == "kth" else x for key, x in options.items()}).dtype
        if (shared_out := sample_sort.attempt(t, function, a, options)) is not None:
            return shared_out
        result = along(t, function, a, axis, a.shape[axis], dtype, n_log_n("sort", a.shape[axis]), **options)
        return copy(t, result, "C") if gives_places else result


for _name in ("sort", "argsort", "partition", "argpartition"):
    _spell_sort(_name)


@spells(np.lexsort, how=f"{TILED}, if large")
def _lexsort(t: Tracer, keys: Any, axis: int = -1) -> Any:
    if len(keys) > _MOST_KEYS:
        raise Untraceable
    lines = [t.lift(key) for key in keys]
    are_lines = {(x.shape, x.dtype.kind in "iuf") for x in lines} == {((lines[0].size,), True)}
    if not are_lines or operator.index(axis) not in (0, -1) or not is_heavy(t, lines[0].size):
        raise Untraceable
    return sample_sort.stable_order(t, lines)


@spells(".sort", how=OVER_OTHER_AXES)
def _sort_in_place(t: Tracer, a: Any, axis: int = -1, *args: Any, **keywords: Any) -> None:
    assign(t, a, np.sort(a, operator.index(axis), *args, **keywords))


def _has_line_of_other_dtype(function: Any, a: Any, axes: tuple[int, ...], dtype: Any) -> bool:
    """A line of only NaN keeps its dtype, and passes it on to the whole result, or tile, if it comes first."""
    if function not in (np.nanpercentile, np.nanquantile) or a.dtype.kind != "f" or dtype == a.dtype:
        return False
    return bool(np.isnan(a).all(axes).any())


def _spell_quantile(function: Any) -> None:
    @spells(function, how=OVER_OTHER_AXES)
    def record(t: Tracer, *args: Any, **keywords: Any) -> Any:
        (a,), options = operands_and_options(t, function, 1, args, keywords)
        out, keepdims = options.pop("out", None), options.pop("keepdims", False)
        axes = axes_of(a, options.pop("axis", None))
        if not axes or options.get("overwrite_input"):
            raise Untraceable
        if isinstance(q := options.get("q"), (list, np.ndarray)):
            if np.asarray(q).dtype not in (float, int):
                raise Untraceable
            options["q"] = np.asarray(q)[()] if np.ndim(q) == 0 else tuple(np.asarray(q).tolist())
        sample = function(np.ones((2, 1), a.dtype), axis=0, **options)[..., 0]
        if t.rules >= Rules.BOUNDARY and _has_line_of_other_dtype(function, a, axes, sample.dtype):
            raise Untraceable
        others = tuple(extent for axis, extent in enumerate(a.shape) if axis not in axes)
        result = Result(sample.shape + others, sample.dtype, whole(sample.ndim) + every(len(others)))
        length = math.prod(a.shape[axis] for axis in axes)
        cost = Work("sort", 8 * length)  # selection is a few passes of a sort
        selected = (
            quantiles.select(t, function, a, options) if not others and is_large(t, length, is_light=True) else None
        )
        if selected is None:
            (found,) = call(t, function, [(a, beside(a.ndim, *axes))], [result], cost, {**options, "axis": axes})
        else:
            found = t.lift(selected)
        kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(a.shape))
        found = reshaped(t, found, sample.shape + kept) if keepdims else found
        if function is not np.nanmedian or length < _LINE_BY_LINE:
            found = ordered_as(t, found, function, a, axis=axes, keepdims=keepdims, **options)
        return deliver(t, found, out)


for _name in ("median", "percentile", "quantile", "nanmedian", "nanpercentile", "nanquantile"):
    _spell_quantile(getattr(np, _name))
