"""Whether two arrays share memory. Values cannot tell, as a copy shares its original's until either is written."""

from typing import Any

import numpy as np

from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer


def _is_apart(x: Any, other: Any) -> bool:
    """Whether `x` has no memory yet, and `other` is no view of the same array."""
    if type(x) is not LazyArray or not (type(other) is LazyArray or type(other) is np.ndarray):
        return False
    return x.cell.root.home is None and (type(other) is not LazyArray or other.cell.root is not x.cell.root)


def _spell(function: Any) -> None:
    @spells(function, how="needs no value, unless both may lie in one array")
    def record(t: Tracer, a: Any, b: Any, /, *args: Any, **keywords: Any) -> Any:
        if t.rules < Rules.BOUNDARY:
            raise Untraceable
        if _is_apart(a, b) or _is_apart(b, a):
            a, b = np.empty(1), np.empty(1)
        return function(*(x.__array__() if type(x) is LazyArray else x for x in (a, b)), *args, **keywords)


_spell(np.shares_memory)
_spell(np.may_share_memory)
