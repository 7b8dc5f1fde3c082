"""Functions that stay NumPy's own code, but whose results have types that can be known without their values.

To add one, say how many of its leading arguments are arrays, and what shape it gives. NumPy supplies the dtype.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from distexec.functions.basics import ONE_TASK, TILED, inverse
from distexec.functions.calls import Function, Result, call, every, miniature, operands_and_options, whole
from distexec.functions.orders import ordered_as, result_order
from distexec.graph import Shape, Work
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

_STEPS_AN_ELEMENT = 10
"""A rough cost: that of a short binary search, or of a few passes."""


def _spell(function: Any, arity: int, shape: int | Callable[..., Shape], *aliases: str, fallible: bool = False) -> None:
    how = TILED if isinstance(shape, int) else ONE_TASK
    spells(function, *aliases, how=how)(recorder(function, arity, shape, fallible))


def recorder(function: Any, arity: int, shape: int | Callable[..., Shape], fallible: bool = False) -> Function:
    """`shape` is a function of the arguments, or the place of the one array that it maps element by element."""

    def record(t: Tracer, *args: Any, **keywords: Any) -> Any:
        arrays, options = operands_and_options(t, function, arity, args, keywords)
        if options.get("kind") == "table" and t.rules >= Rules.BOUNDARY:  # `isin` then refuses some values
            raise Untraceable
        loops = [every(x.ndim) if place == shape else whole(x.ndim) for place, x in enumerate(arrays)]
        sample = function(*map(miniature, arrays), **options)
        if isinstance(shape, int):
            has_order = sample.ndim > 1 and t.rules >= Rules.BOUNDARY
            order = result_order(function, *arrays, **options) if has_order else loops[shape]
            arrays[shape] = arrays[shape].permuted(order)
            result, elements = Result(arrays[shape].shape, sample.dtype, loops[shape]), 1
        else:
            result = Result(shape(*arrays, **options), sample.dtype, whole(sample.ndim))
            elements = sum(x.size for x in arrays)
        cost = Work("sequential", _STEPS_AN_ELEMENT * elements)
        (found,) = call(t, function, list(zip(arrays, loops)), [result], cost, options, fallible=fallible)
        if isinstance(shape, int):
            found = found.permuted(inverse(order))
        else:
            found = ordered_as(t, found, function, *arrays, **options)
        return found.unboxed() if isinstance(sample, np.generic) else found

    return record


_spell(np.digitize, 2, 0, fallible=True)
_spell(np.sinc, 1, 0)
_spell(np.i0, 1, 0)
_spell(np.unwrap, 1, lambda p, **_: p.shape)
_spell(np.vander, 1, lambda x, N=None, **_: (len(x), len(x) if N is None else N))
_spell(np.sort_complex, 1, lambda a: a.shape)
_spell(np.ediff1d, 1, lambda ary: (ary.size - 1,))
