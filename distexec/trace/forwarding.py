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
        self,
        tracer: ArrayRecorder,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        lazies: list[LazyArray],
    ) -> Any:
        if lent := [x for x in lazies if x._real is None]:
            tracer.gather(lent, "its line is left to NumPy")
            for x in lent:
                x._real = tracer.hand_out(x, to_write=True)
            self.extend(weakref.ref(x) for x in lent if not x.is_scalar)
        if _is_flat(args, keywords):
            args = tuple([x._real if type(x) is LazyArray else x for x in args])
        else:
            args, keywords = nested_map(lambda x: x._real if type(x) is LazyArray else x, (args, keywords))
        result = (function if lazies else getattr(function, "_implementation", function))(*args, **keywords)
        for x in lazies:
            if x._real is result:
                return x
        return result

    def stop(self) -> None:
        """A cell can then be traced again, once the program has dropped the real views of it."""
        while self:
            if (array := self.pop()()) is not None:
                array._real = None


def too_small(
    tracer: ArrayRecorder, line: Line, args: tuple[Any, ...], keywords: dict[str, Any]
) -> list[LazyArray] | None:
    """The lazy operands, if they are too small for this line. What lies on other ranks or in a file never is."""
    if line not in tracer.ledger.plain_below and not tracer.ledger.is_watching:
        return None
    lazies = [x for x in (args if _is_flat(args, keywords) else leaves((args, keywords))) if type(x) is LazyArray]
    nbytes, is_here = 0, True
    for x in lazies:
        if (real := x._real) is not None:
            nbytes = max(nbytes, real.nbytes)
        else:
            nbytes, value = max(nbytes, x.nbytes), x.cell.root.value
            is_here &= not (value and (value.remote or is_out_of_reach(tracer, value)))
        is_here &= x.cell.tracer is tracer
    return lazies if not tracer.ledger.admits(line, nbytes) and is_here else None


def _is_flat(args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    return not keywords and _CONTAINERS.isdisjoint(map(type, args))
