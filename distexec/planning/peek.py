"""Tracing a function without running it, as far as the first line that needs a value."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np

import distexec.functions  # noqa: F401  (registers the spellings)
from distexec.errors import UsageError
from distexec.graph import Array, Graph, Source
from distexec.graph.reference import interpret
from distexec.trace.containers import copied
from distexec.trace.frames import calling_frame, line_of
from distexec.trace.invocation import Invocation
from distexec.trace.lazy import LazyArray
from distexec.trace.segment import ALWAYS_WORTHWHILE, Savings, Segment
from distexec.trace.structure import Structure
from distexec.trace.tracer import Tracer
from distexec.trace.values import Step, Value


class Peek(NamedTuple):
    structure: Structure
    graph: Graph
    stopped_at: Source | None
    """The line that needed a value, unless the function reached its end."""


class _Stop(BaseException):
    """Not an `Exception`, so that the user's `except` lets it through."""


class DryTracer(Tracer):
    computes = False

    def __init__(self) -> None:
        super().__init__(self)
        self.last: Segment | None = None
        self._stopped_at: Source | None = None
        self._is_over = False

    def trace(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Source | None:
        """On a copy of the arguments. Returns the line at which it stopped, if any."""
        try:
            with suppress(_Stop):
                Invocation(self, *copied((function, args, keywords))).run()
        finally:
            self._is_over = True
        if self.last is not None:
            self.see(self.last, is_last=True)
        return self._stopped_at

    def see(self, segment: Segment, is_last: bool) -> None:
        pass

    def run(self, segment: Segment) -> Iterable[tuple[Value, Value]]:
        """Only for arrays that the function left behind, as in a global, once someone asks for them."""
        structure = Structure(segment)
        for value, result in zip(segment.outputs, interpret(structure.graph(), list(map(_contents, structure.inputs)))):
            value.host = result
        return ()

    def savings(self, pending: Sequence[Step]) -> Savings:
        return ALWAYS_WORTHWHILE

    def flush(self, wanted: Sequence[Value] = (), reason: str | None = None) -> None:
        if self._is_over:
            super().flush(wanted, reason)
            return
        missing = [value for value in wanted if value.host is None]
        if not missing and self.recording:
            return  # only a cut, which a graph that is not run can do without
        self._stop_for(missing)

    def stop(self, array: Any) -> NoReturn:
        """At the user's present line, which needs this array and would have an effect."""
        frame = calling_frame(self.outermost)
        self.site = frame.f_code, frame.f_lasti
        value = array.cell.root.value if type(array) is LazyArray else None
        self._stop_for([value] if value is not None and value.host is None else [])

    def _stop_for(self, missing: list[Value]) -> NoReturn:
        if self.last is None:
            self.last = self.segment_for(missing)
            self._stopped_at = Source(self.site[0].co_filename, line_of(*self.site)) if self.recording else None
        raise _Stop


def _contents(value: Value) -> Array:
    if value.host is not None:
        return value.host
    if value.reader is None:
        raise UsageError("this array was only planned, and never computed")
    value.reader.run([], [contents := np.empty(*value.type)])
    return contents


def peek(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Peek:
    tracer = DryTracer()
    stopped_at = tracer.trace(function, args, keywords)
    assert tracer.last is not None
    structure = Structure(tracer.last)
    return Peek(structure, structure.graph(), stopped_at)
