"""`y[m] = f(x[m])` and `f(x[m]).sum()` without selecting: `f` is recorded again for all of `x`, under a `where`.

That fuses with its neighbours, sends nothing, and is the same graph whatever the mask selects. Only NumPy's own ufuncs
are taken so, and none that can raise, since they meet elements that the program meant to keep from them.
"""

from typing import Any, NamedTuple

import numpy as np

from distexec.functions.axes import reshaped
from distexec.functions.basics import pointwise
from distexec.graph import FIXED, Op, Shape, View
from distexec.ops.compaction import Census, Compact
from distexec.ops.elementwise import Elementwise, Pointwise
from distexec.ops.layout import Reshape
from distexec.ops.reduction import may_regroup
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable
from distexec.trace.tracer import Tracer
from distexec.trace.values import Value

_MOST_STEPS = 48
_SPARSEST_FOR_FUNCTIONS = 8
"""If a mask selects less than one in so many, the like of `exp` is quicker on just those."""


class Spread(NamedTuple):
    """Each selected row in its own place. The others hold anything."""

    values: Any
    mask: Any


def marked(selection: LazyArray) -> LazyArray:
    if (value := selection.cell.value) is not None:
        value.is_selected = len(selection) > 1  # no view follows an axis of length one
    return selection


def spread_out(t: Tracer, selection: LazyArray, census: Census | None = None, lead: Shape = ()) -> Spread | None:
    """If it is still to be made from what one mask selects. That has this census and shape, if those are given."""
    value = selection.cell.value
    if value is None or not value.is_selected or selection.cell.tracer is not t:
        return None
    try:
        values = (walk := _Walk(t, census, lead)).operand(value, selection.selection)
    except Untraceable:
        return None
    mask = reshaped(t, walk.mask, walk.lead + (1,) * (selection.ndim - 1))
    return Spread(values, mask.stretched(values.shape))


def terms_in_place(t: Tracer, ufunc: np.ufunc, terms: LazyArray, axes: tuple[int, ...]) -> tuple[Any, Shape] | None:
    """For a reduction over selected rows: terms that are neutral elsewhere, and their axes."""
    value = terms.cell.value
    if value is None or not value.is_selected or 0 not in axes or not may_regroup(ufunc, terms.dtype):
        return None
    if (neutral := _neutral(ufunc, terms.dtype)) is None or (spread := spread_out(t, terms)) is None:
        return None
    added = spread.values.ndim - terms.ndim
    return np.where(spread.mask, spread.values, neutral), (*range(added), *(axis + added for axis in axes))


def _neutral(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if ufunc is np.add and dtype.kind in "fc":
        return -dtype.type(0)  # adding +0.0 would lose a negative zero
    if ufunc in (np.fmax, np.fmin) and dtype.kind == "f":
        return dtype.type(np.nan)
    if ufunc in (np.maximum, np.minimum) and dtype.kind in "iuf":
        ends = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return dtype.type(ends[ufunc is np.minimum])
    return None if ufunc.identity is None or dtype.kind in "fc" else ufunc.reduce(np.empty(0, dtype), dtype=dtype)


class _Walk:
    mask: LazyArray

    def __init__(self, t: Tracer, census: Census | None, lead: Shape) -> None:
        self.t, self.census, self.lead = t, census, lead
        self._made: dict[Value, LazyArray] = {}
        self._visits = 0

    def operand(self, value: Value, view: View) -> LazyArray:
        """With the mask's axes in place of the view's first. It must show all selected rows in order, or not vary."""
        dims = list(view.dims)
        if value.is_selected and (dims.pop(0) != (0, 1, 0) or view.shape[0] != value.type.shape[0]):
            raise Untraceable
        if any(axis == 0 for axis, _, _ in dims):
            raise Untraceable
        base = self._whole(value) if value.is_selected else self.t.fresh(value)
        count = len(self.lead)
        dims = [(axis if axis == FIXED else axis + count - 1, step, start) for axis, step, start in dims]
        leading = [(axis, 1, 0) for axis in range(count)] * value.is_selected
        return base.through(View.of(self.lead + view.shape[1:], leading + dims))

    def _whole(self, value: Value) -> LazyArray:
        if value not in self._made:
            self._visits += 1
            if (step := value.step) is None or step.error or step.pin != self.t.pins[-1] or self._visits > _MOST_STEPS:
                raise Untraceable
            if isinstance(step.op, Compact):
                self._made[value] = self._source(step.op.census, *step.inputs)
            elif not any(operand.is_selected for operand, _ in step.inputs):  # they have been stored since
                raise Untraceable
            else:
                order = sorted(range(len(step.inputs)), key=lambda n: not step.inputs[n][0].is_selected)
                operands = {n: self.operand(*step.inputs[n]) for n in order}  # a selection first, to learn the mask
                if not self._is_harmless(step.op):
                    raise Untraceable
                self._made[value] = pointwise(self.t, step.op, *map(operands.__getitem__, sorted(operands)))[0]
        return self._made[value]

    def _source(self, census: Census, mask: tuple[Value, View], rows: tuple[Value, View]) -> LazyArray:
        if self.census is not None and self.census is not census:
            raise Untraceable
        self.census, self.mask = census, self._unflattened(*mask)
        self.lead = self.lead or self.mask.shape
        return self.t.lift(reshaped(self.t, self._unflattened(*rows), self.lead + rows[1].shape[1:]))

    def _unflattened(self, value: Value, view: View) -> LazyArray:
        if value.step is not None and type(value.step.op) is Reshape and view == View.whole(value.type.shape):
            value, view = value.step.inputs[0]
        return self.t.fresh(value, view)

    def _is_harmless(self, op: Op) -> bool:
        assert self.census is not None and isinstance(op, Pointwise)
        if op.can_raise or (isinstance(op, Elementwise) and getattr(np, op.name, None) is not op.ufunc):
            return False
        return op.effort != "function" or self.census.total * _SPARSEST_FOR_FUNCTIONS >= self.mask.size
