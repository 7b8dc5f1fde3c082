"""Making arrays. A large one is made on the ranks that use it."""

import math
from typing import Any

import numpy as np

from distexec.functions.basics import FUSED, cast, copy, numeric
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer


@spells(np.full, how=FUSED, creates=True)
def _full(t: Tracer, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> LazyArray:
    shape = np.empty(shape, np.dtype([])).shape
    if not math.prod(shape) or order not in ("C", "F"):
        raise Untraceable
    filling = t.lift(fill_value)
    return copy(t, cast(t, filling, filling.dtype if dtype is None else numeric(dtype)).stretched(shape), order)


def _spell_filled(function: Any, fill: int) -> None:
    @spells(function, how=FUSED, creates=True)
    def record(t: Tracer, shape: Any, dtype: Any = None, order: str = "C") -> LazyArray:
        return _full(t, shape, np.array(fill, numeric(dtype)), order=order)


_spell_filled(np.zeros, 0)
_spell_filled(np.empty, 0)
_spell_filled(np.ones, 1)
