"""Tracing a function without running it, as far as the first line that needs a value."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from distexec.graph import Graph, Source
from distexec.graph.reference import interpret
from distexec.trace.containers import copied
from distexec.trace.frames import line_of
from distexec.trace.invocation import Invocation
from distexec.trace.segment import Segment, select
from distexec.trace.structure import Structure
from distexec.trace.tracer import Tracer
from distexec.trace.values import Value


class Peek(NamedTuple):
    structure: Structure
    graph: Graph
    stopped_at: Source | None
    """The line that needed a value, unless the function reached its end."""


class _Stop(BaseException):
    """Not an `Exception`, so that the user's `except` lets it through."""


class _PeekingTracer(Tracer):
    spread = True

    def __init__(self) -> None:
        super().__init__(self)
        self.peek: Peek | None = None
        self.is_over = False

    def run(self, segment: Segment) -> Iterable[tuple[Value, Value]]:
        """Only for arrays that the function left behind, as in a global, once someone asks for them."""
        structure = Structure(segment)
        inputs = [value.host for value in structure.inputs if value.host is not None]
        for value, result in zip(segment.outputs, interpret(structure.graph(), inputs)):
            value.host = result
        return ()

    def is_trivial(self, operations: int) -> bool:
        return False

    def flush(self, wanted: Iterable[Value] = (), reason: str | None = None) -> None:
        if self.is_over:
            super().flush(wanted, reason)
            return
        missing = [value for value in wanted if value.host is None]
        if not missing and self.recording:
            return  # only a cut, which a graph that is not run can do without
        if self.peek is None:
            structure = Structure(select(missing, list(self.named), self._fallible))
            line = Source(self.site[0].co_filename, line_of(*self.site)) if self.recording else None
            self.peek = Peek(structure, structure.graph(), line)
        raise _Stop


def peek(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Peek:
    tracer = _PeekingTracer()
    try:
        with suppress(_Stop):
            Invocation(tracer, *copied((function, args, keywords))).run()
    finally:
        tracer.is_over = True
    assert tracer.peek is not None
    return tracer.peek
