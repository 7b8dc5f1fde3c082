"""`jit`: a function that behaves as the user's does, and runs on the ranks."""

from __future__ import annotations

import functools
import inspect
import math
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from distexec.api import session as sessions
from distexec.engine.engine import CallRunner, Engine
from distexec.engine.session import Session
from distexec.engine.shortcut import Shortcut, sizes_of
from distexec.errors import UsageError
from distexec.files.sizes import parse_size
from distexec.planning.cache import PlanCache
from distexec.planning.peek import peek
from distexec.planning.settings import USUAL_MODE, Settings, checked_scheduler, passes_of
from distexec.report.statistics import CallStatistics, RankStatistics
from distexec.trace.containers import lazy_arrays_in
from distexec.trace.export import exported
from distexec.trace.frames import line_of
from distexec.trace.hooks import call_across
from distexec.trace.invocation import Invocation
from distexec.trace.tracer import Tracer, this_thread

P = ParamSpec("P")
R = TypeVar("R")


class Jitted(Generic[P, R]):
    def __init__(
        self, function: Callable[P, R], settings: Settings, gather: bool, ends_the_process: bool = False
    ) -> None:
        if not callable(function):
            raise UsageError(f"jit takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings, self._gather = function, settings, gather
        self._ends_the_process = ends_the_process
        self._plans: weakref.WeakKeyDictionary[Engine, PlanCache] = weakref.WeakKeyDictionary()
        self._shortcut = Shortcut(getattr(function, "__name__", "the function"))
        self._seconds: list[float] = []
        self._latest = CallStatistics([])

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> Any:
        return _unwrap, (self._function,)  # inside a task, it is the plain function

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R:
        start, session = time.perf_counter(), sessions.current()
        # Called from another jitted function, it becomes part of that one's graph.
        is_nested = this_thread.tracer is not None or session.caller == threading.get_ident()
        if is_nested or inspect.isgeneratorfunction(self._function):
            return self._function(*args, **keywords)
        if not session.in_call.acquire(blocking=False):
            return self._call_beside_another(session, args, keywords)
        try:
            session.caller = threading.get_ident()
            sizes = sizes_of((args, keywords, getattr(self._function, "__self__", None)))
            if self._shortcut.applies(sizes):
                return self._call_plain(session, sizes, args, keywords)
            return self._call_traced(session, sizes, args, keywords)
        finally:
            session.caller = None
            session.in_call.release()
            self._seconds.append(time.perf_counter() - start)

    def _call_beside_another(self, session: Session, args: Any, keywords: Any) -> R:
        """With a tracer of its own. It cannot wait for the call in progress, which may be waiting for this thread."""
        if lazy_arrays_in((args, keywords, getattr(self._function, "__self__", None))):
            result = call_across(self._function, args, keywords)  # their own tracer records it
            return cast(R, exported(result) if self._gather else result)
        start, tracer = time.perf_counter(), Tracer(runner := self._runner(session))
        tracer.largest_stored, tracer.is_reproducible = runner.largest_stored(), self._settings.reproducible
        invocation = Invocation(tracer, self._function, args, keywords)
        try:
            return cast(R, invocation.run(self._gather))
        finally:
            _note(invocation, runner.call.statistics)
            invocation.tidy()
            self._seconds.append(time.perf_counter() - start)

    def _call_plain(self, session: Session, sizes: Hashable, args: Any, keywords: Any) -> R:
        self._latest = CallStatistics([RankStatistics(host) for host in session.cluster.hosts], is_plain=True)
        self._latest.python = math.inf  # all of it
        start = time.perf_counter()
        result = self._function(*args, **keywords)
        self._shortcut.after_plain(sizes, time.perf_counter() - start)
        return result

    def _call_traced(self, session: Session, sizes: Hashable, args: Any, keywords: Any) -> R:
        start, statistics = time.perf_counter(), (runner := self._runner(session)).call.statistics
        with session.running(runner):
            invocation = Invocation(session.tracer, self._function, args, keywords, self._ends_the_process)
            try:
                result: R = invocation.run(self._gather)
                session.note_limit((args, keywords, result), self._settings.memory_limit)
                seconds, ledger = time.perf_counter() - start, invocation.ledger
                statistics.is_plain = bool(ledger.plain_below) and not statistics.has_gained
                must_trace = self._settings.reproducible or invocation.had_residents or runner.needs_tracing
                # With no later call to leave to NumPy, its notice holds only if this one was.
                must_trace |= self._ends_the_process and not statistics.is_plain and invocation.operations > 0
                if self._gather and not must_trace and session.interceptor is None:
                    self._shortcut.after_traced(sizes, seconds, invocation.operations, ledger.cost, statistics)
                return result
            finally:
                _note(invocation, statistics)
                invocation.tidy()
                del invocation

    def _runner(self, session: Session, so_far: CallStatistics | None = None) -> CallRunner:
        runner = session.engine.runner_for(self._settings, self._plans.setdefault(session.engine, PlanCache()), so_far)
        self._latest = runner.call.statistics
        return runner

    def map(self, batches: Iterable[Any]) -> Iterator[R]:
        """The function's result for each batch, in order, with several batches in flight on the ranks.

        A batch is the function's one argument, or a tuple or a dict of its arguments.
        """
        return self._map(_as_arguments(self._function, batch) for batch in batches)

    def _map(self, calls: Iterator[tuple[Any, Any]]) -> Iterator[R]:
        session, call = sessions.current(), cast(Callable[..., R], self)
        if session.size > 1 and not session.in_call.locked() and not self._settings.check_passes:
            yield from self._pipelined(session, calls)
        for args, keywords in calls:
            yield call(*args, **keywords)

    def _pipelined(self, session: Session, calls: Iterator[tuple[Any, Any]]) -> Iterator[R]:
        """It leaves the rest of the calls, if they had better run one after another. It counts as one call."""
        from distexec.engine.pipeline import Pipeline

        pipeline, statistics, seconds = Pipeline(session.tracer, self._function, self._gather), None, 0.0
        try:
            while not pipeline.is_over:
                if session.caller == threading.get_ident():  # a jitted function asks for the next result
                    yield from pipeline.drain()
                    return
                call, start = pipeline.take(calls), time.perf_counter()
                with session.calling(), session.running(runner := self._runner(session, statistics)):
                    statistics = runner.call.statistics
                    if call is not None:
                        _note(pipeline.admit(*call, runner), statistics)
                    results = pipeline.advance()
                    session.note_limit(results, self._settings.memory_limit)
                seconds += time.perf_counter() - start
                while results:
                    yield results.popleft()
        finally:
            pipeline.close()
            self._seconds.append(seconds)

    @property
    def stats(self) -> dict[str, Any]:
        """The seconds of every call so far, and what the latest one did."""
        latest = self._latest
        return {
            "seconds": list(self._seconds),
            "predicted_seconds": latest.predicted_seconds,
            "segments": latest.segments,
            "planned": latest.planned,
            "where": latest.where(self._seconds[-1] if self._seconds else 0.0),
            "ranks": [asdict(rank) for rank in latest.ranks],
        }

    def graph(self, *args: P.args, **keywords: P.kwargs) -> Any:
        """The unfused operations as a `networkx.DiGraph`, up to the first line that needs a value. Nothing runs."""
        from distexec.graph.export import to_networkx
        from distexec.rewrite.passes import optimise, up_to

        seen = peek(self._function, args, keywords)
        graph = to_networkx(optimise(seen.graph, up_to(self._settings.passes, "stabilise")))
        graph.graph["stopped_at"] = seen.stopped_at and str(seen.stopped_at)
        return graph


class _Bound(functools.partial[Any]):
    """A jitted method, with its instance."""

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self.func.graph, *self.args) if name == "graph" else getattr(self.func, name)  # type: ignore[attr-defined]

    def map(self, batches: Iterable[Any]) -> Iterator[Any]:
        method = functools.partial(self.func.__wrapped__, *self.args)  # type: ignore[attr-defined]
        calls = (_as_arguments(method, batch) for batch in batches)
        return self.func._map(((*self.args, *args), keywords) for args, keywords in calls)  # type: ignore[attr-defined, no-any-return]


def _note(invocation: Invocation, statistics: CallStatistics) -> None:
    statistics.python += invocation.python_seconds
    statistics.operations += invocation.operations
    statistics.plain_lines += invocation.ledger.plain_below
    for ((code, offset), reason), count in invocation.forced.items():
        statistics.forced[code.co_filename, line_of(code, offset), reason] += count


def _as_arguments(function: Callable[..., Any], batch: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple or a dict is unpacked if the function takes its members."""
    if type(batch) in (tuple, dict):
        args, keywords = (batch, {}) if type(batch) is tuple else ((), batch)
        with suppress(TypeError, ValueError):
            inspect.signature(function).bind(*args, **keywords)
            return args, keywords
    return (batch,), {}


def _unwrap(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


@overload
def jit(function: Callable[P, R], /, **options: Any) -> Jitted[P, R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(  # type: ignore[misc]
    function: Callable[P, R] | None = None,
    /,
    *,
    mode: str = USUAL_MODE,
    scheduler: str = "auto",
    spread: bool = False,
    gather: bool = True,
    memory_limit: int | str | None = None,
    check_passes: bool = False,
    reproducible: bool = False,
) -> Any:
    """Make a NumPy function run on the ranks. It also works as a decorator, with or without keywords.

    `mode` selects the rewrites, and `scheduler` the scheduler. `spread` tiles everything over every rank, even where
    one would be quicker. With `gather=False`, results stay on the ranks. `memory_limit`, such as "2GB", bounds the
    arrays on each rank. `check_passes` holds each stage of the compiler against the reference interpreter. With
    `reproducible`, no choice depends on a timing or a cache, so every run gives the same bits.
    """
    limit = None if memory_limit is None else parse_size(memory_limit)
    settings = Settings(passes_of(mode), checked_scheduler(scheduler), spread, check_passes, limit, reproducible)
    return Jitted(function, settings, gather) if function is not None else lambda f: Jitted(f, settings, gather)
