"""Running an operation as plain NumPy where the ledger says so. Its lazy operands then stand for their real memory."""

import weakref
from collections.abc import Callable
from typing import Any

from distexec.graph import Line
from distexec.trace.excerpts import is_out_of_reach
from distexec.trace.fallback import leaves, nested_map
from distexec.trace.lazy import ArrayRecorder, LazyArray

_CONTAINERS = frozenset({tuple, list, dict})


class Forwarding(list[weakref.ref[LazyArray]]):
    """The lazy arrays that stand for lent memory."""

    def call(
        self, tracer: ArrayRecorder, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        lazies = _lazy_operands(args, keywords)
        if lent := [x for x in lazies if x._real is None]:
            tracer.gather(lent, "its line is left to NumPy")
            for x in lent:
                x._real = tracer.hand_out(x, to_write=True)
            self.extend(weakref.ref(x) for x in lent if not x.is_scalar)
        args, keywords = nested_map(lambda x: x._real if type(x) is LazyArray else x, (args, keywords))
        result = (function if lazies else getattr(function, "_implementation", function))(*args, **keywords)
        return next((x for x in lazies if x._real is result), result)

    def stop(self) -> None:
        """A cell can then be traced again, once the program has dropped the real views of it."""
        while self:
            if (array := self.pop()()) is not None:
                array._real = None


def is_too_small(tracer: ArrayRecorder, line: Line, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """For this line. What lies on other ranks or in a file never is."""
    if line not in tracer.ledger.plain_below and not tracer.ledger.is_watching:
        return False
    nbytes, is_here = 0, True
    for x in _lazy_operands(args, keywords):
        nbytes, value = max(nbytes, x.nbytes), x.cell.root.value
        is_here &= x.cell.tracer is tracer and not (value and (value.remote or is_out_of_reach(tracer, value)))
    return not tracer.ledger.admits(line, nbytes) and is_here


def _lazy_operands(args: tuple[Any, ...], keywords: dict[str, Any]) -> list[LazyArray]:
    is_flat = not keywords and _CONTAINERS.isdisjoint(map(type, args))
    return [x for x in (args if is_flat else leaves((args, keywords))) if type(x) is LazyArray]
