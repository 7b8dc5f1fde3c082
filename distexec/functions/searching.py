"""Looking values up in a table: `searchsorted`, `interp` and `isin`.

Usually each tile of the values gets the whole table. A table that is much the longer is cut instead, and what NumPy
would first do to a long table is done once, not by each tile.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distexec.functions import large, opaque
from distexec.functions.axes import reshaped
from distexec.functions.basics import TILED, cast, copy
from distexec.functions.calls import Result, call, every, operands_and_options, whole
from distexec.functions.creation import zeros
from distexec.graph import Array, Arrays, ArrayType, Op, Signature, Types, Work
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import spells
from distexec.trace.tracer import Tracer

_FAR_LONGER = 256
"""Times. The shorter operand may then be prepared again by each tile of the longer."""
_MOST_FLAGS_AN_ELEMENT = 6
"""For a flag for each integer in a range. With more, that would take longer than sorting."""
_BOOL, _INTP, _DOUBLE = np.dtype(bool), np.dtype(np.intp), np.dtype(np.float64)

_search_by_tiles = opaque.recorder(np.searchsorted, 2, 1)
_interpolate_by_tiles = opaque.recorder(np.interp, 3, 0, fallible=True)
_test_by_tiles = opaque.recorder(np.isin, 2, 0)


@dataclass(frozen=True)
class CountBefore(Op):
    """`np.searchsorted`. The counts in the table's tiles add up, so a table that lies on many ranks can stay there."""

    side: Any

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(inputs[1].shape, _INTP),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = inputs[0].searchsorted(inputs[1], self.side)

    def signature(self, inputs: Types) -> Signature:
        (length,), (count,) = (type.shape for type in inputs)
        return Signature((length, count), ((0,), (1,)), ((1,),), (np.add,), overlaps=(length, 0))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work("sequential", 2 * inputs[1].size * math.log2(1 + inputs[0].size)),)

    def traffic(self, inputs: Types, in_place: bool) -> int:
        return 2 * inputs[1].nbytes

    @property
    def name(self) -> str:
        return "searchsorted"


def _is_long_table(t: Tracer, table: LazyArray, *others: LazyArray) -> bool:
    return all(x.dtype.kind in "iuf" for x in (table, *others)) and large.is_large(t, table.size)


def _dense(t: Tracer, x: Any, dtype: np.dtype[Any]) -> Any:
    x = cast(t, x, dtype)
    return x if x.flags.c_contiguous else copy(t, x, "C")


@spells(np.searchsorted, ".searchsorted", how=TILED)
def _searchsorted(t: Tracer, *args: Any, **keywords: Any) -> Any:
    (table, values), options = operands_and_options(t, np.searchsorted, 2, args, keywords)
    side = options.get("side", "left")
    is_usual = table.ndim == 1 and options.get("sorter") is None and side in ("left", "right")
    if not is_usual or not _is_long_table(t, table, values):
        return _search_by_tiles(t, table, values, **options)
    dtype = np.promote_types(table.dtype, values.dtype)
    line = reshaped(t, cast(t, values, dtype), (values.size,))
    return reshaped(t, t.apply(CountBefore(side), _dense(t, table, dtype), line), values.shape).unboxed()


@spells(np.interp, how=TILED)
def _interp(t: Tracer, *args: Any, **keywords: Any) -> Any:
    (x, xp, fp), options = operands_and_options(t, np.interp, 3, args, keywords)
    if xp.shape == fp.shape == (xp.size,) and options.get("period") is None and _is_long_table(t, xp, x, fp):
        if x.size * _FAR_LONGER <= xp.size:  # only the ends matter, and the points on either side of each x
            after = np.searchsorted(cast(t, xp, _DOUBLE), reshaped(t, cast(t, x, _DOUBLE), (x.size,)), "right")
            ends = t.lift(np.array([0, xp.size - 1], _INTP))
            places = np.sort(np.concatenate([ends, np.maximum(after - 1, 0), np.minimum(after, xp.size - 1)]))
            xp, fp = xp[places], fp[places]
        else:
            xp, fp = _dense(t, xp, _DOUBLE), _dense(t, fp, _DOUBLE)
    return _interpolate_by_tiles(t, x, xp, fp, **options)


@spells(np.isin, how=TILED)
def _isin(t: Tracer, *args: Any, **keywords: Any) -> Any:
    (values, table), options = operands_and_options(t, np.isin, 2, args, keywords)
    is_usual = values.dtype.kind in "iuf" and table.dtype.kind in "iuf" and options.get("kind") is None
    if not is_usual or table.size * _FAR_LONGER <= values.size or not large.is_large(t, max(values.size, table.size)):
        return _test_by_tiles(t, values, table, **options)
    dtype = np.promote_types(values.dtype, table.dtype)
    if dtype.kind not in (values.dtype.kind, table.dtype.kind):  # NumPy's methods differ on int64 with uint64
        return _test_by_tiles(t, values, table, **options)
    table, line = large.in_any_order(t, table), reshaped(t, values, (values.size,))
    if values.size * _FAR_LONGER <= table.size:
        operands, result = [(line, whole(1)), (table, every(1))], Result(line.shape, _BOOL, whole(1))
        (found,) = call(t, np.isin, operands, [result], Work("sequential", 10), combine=np.logical_or)
    else:
        found = _among_many(t, line, table, dtype)
    return reshaped(t, ~found if options.get("invert") else found, values.shape)


def _among_many(t: Tracer, line: Any, table: Any, dtype: np.dtype[Any]) -> Any:
    values, results = (line, every(1)), [Result(line.shape, _BOOL, every(1))]
    if np.can_cast(dtype, _INTP):
        low, high = map(int, large.awaited(t, "isin chooses its method", table.min(), table.max()))
        if high - low <= _MOST_FLAGS_AN_ELEMENT * (line.size + table.size):
            flags, least = zeros(t, high - low + 2, _BOOL), t.lift(_INTP.type(low))
            flags[table - least] = True
            return call(t, _flags_of, [values, (flags, whole(1)), (least, ())], results, Work("sequential", 2))[0]
    ordered: Any = np.sort(cast(t, table, dtype))
    return call(t, _is_in_sorted, [values, (ordered, whole(1))], results, Work("sequential", 20))[0]


def _flags_of(values: Array, flags: Array, least: Array) -> Array:
    """The last flag stands for all that is out of range, on either side."""
    found = np.empty(values.shape, _BOOL)
    for block in large.blocks(len(values)):
        places = np.minimum((values[block] - least).view(np.uintp), len(flags) - 1)
        flags.take(places.view(_INTP), out=found[block], mode="clip")
    return found


def _is_in_sorted(values: Array, ordered: Array) -> Array:
    """Values in rising order take nearly the same way through the table, which the cache then holds."""
    found = np.empty(values.shape, _BOOL)
    for block in large.blocks(len(values)):
        order = values[block].argsort()
        rising = values[block][order].astype(ordered.dtype, copy=False)
        found[block][order] = ordered.take(ordered.searchsorted(rising), mode="clip") == rising
    return found
