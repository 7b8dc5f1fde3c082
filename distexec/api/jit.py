"""`jit`: a function that behaves as the user's does, and runs on the ranks."""

from __future__ import annotations

import functools
import inspect
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import asdict
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from distexec.api import session as sessions
from distexec.api.engine import TRIVIAL_SECONDS
from distexec.api.peek import peek
from distexec.api.planning import PlanCache, Settings
from distexec.errors import UsageError
from distexec.graph.export import to_networkx
from distexec.report.notices import say_once
from distexec.report.statistics import CallStatistics, RankStatistics
from distexec.rewrite.passes import optimise, select
from distexec.schedule import SCHEDULERS
from distexec.trace.frames import line_of
from distexec.trace.invocation import Invocation
from distexec.trace.lazy import LazyArray

P = ParamSpec("P")
R = TypeVar("R")


class Jitted(Generic[P, R]):
    def __init__(self, function: Callable[P, R], settings: Settings, gather: bool) -> None:
        if not callable(function):
            raise UsageError(f"jit takes a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings, self._gather = function, settings, gather
        self._plans: weakref.WeakKeyDictionary[sessions.Session, PlanCache] = weakref.WeakKeyDictionary()
        self._trivial: dict[Hashable, float] = {}
        """Sizes of arguments for which the function is left to NumPy, with the seconds that tracing it took."""
        self._seconds: list[float] = []
        self._latest = CallStatistics([])

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return _unwrap, (self._function,)  # inside a task, it is the plain function

    def __call__(self, *args: P.args, **keywords: P.kwargs) -> R:
        start, session = time.perf_counter(), sessions.current()
        # Called from another jitted function, it becomes part of that one's graph.
        if inspect.isgeneratorfunction(self._function) or not session.in_call.acquire(blocking=False):
            return self._function(*args, **keywords)
        try:
            sizes = _sizes((args, keywords, getattr(self._function, "__self__", None)))
            if sizes in self._trivial:
                return self._call_plain(session, sizes, args, keywords)
            return self._call_traced(session, sizes, args, keywords)
        finally:
            session.in_call.release()
            self._seconds.append(time.perf_counter() - start)

    def _call_plain(self, session: sessions.Session, sizes: Hashable, args: Any, keywords: Any) -> R:
        self._latest = CallStatistics([RankStatistics(host) for host in session.cluster.hosts], is_plain=True)
        start = time.perf_counter()
        result = self._function(*args, **keywords)
        if time.perf_counter() - start > 4 * self._trivial[sizes] + 0.01:  # its work has grown in some other way
            del self._trivial[sizes]
        return result

    def _call_traced(self, session: sessions.Session, sizes: Hashable, args: Any, keywords: Any) -> R:
        engine, start = session.engine, time.perf_counter()
        self._latest = statistics = engine.begin(self._settings, self._plans.setdefault(session, PlanCache()))
        invocation = Invocation(session.tracer, self._function, args, keywords)
        try:
            result: R = invocation.run(self._gather)
            for ((code, offset), reason), count in invocation.forced.items():
                statistics.forced[code.co_filename, line_of(code, offset), reason] += count
            statistics.is_plain = invocation.went_plain
            is_trivial = statistics.is_plain or engine.is_trivial(invocation.operations)
            if is_trivial and self._gather and not invocation.had_residents and not self._settings.check_passes:
                self._trivial[sizes] = time.perf_counter() - start
                name = getattr(self._function, "__name__", "the function")
                say_once(
                    f"the operations of {name} that could be spread average under {TRIVIAL_SECONDS * 1e6:.0f} µs, "
                    "so on arguments of these sizes it runs as plain NumPy"
                )
            return result
        finally:
            invocation.tidy()
            del invocation
            engine.begin()
            session.cluster.catch_up()

    @property
    def stats(self) -> dict[str, Any]:
        """The seconds of every call so far, and what the latest one did."""
        latest = self._latest
        return {
            "seconds": list(self._seconds),
            "predicted_seconds": latest.predicted_seconds,
            "segments": latest.segments,
            "planned": latest.planned,
            "ranks": [asdict(rank) for rank in latest.ranks],
        }

    def graph(self, *args: P.args, **keywords: P.kwargs) -> Any:
        """The unfused operations as a `networkx.DiGraph`, up to the first line that needs a value. Nothing runs."""
        seen = peek(self._function, args, keywords)
        graph = to_networkx(
            optimise(seen.graph, [p for p in self._settings.passes if p.stage not in ("specialise", "fuse")])
        )
        graph.graph["stopped_at"] = seen.stopped_at and str(seen.stopped_at)
        return graph


def _unwrap(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _sizes(x: Any, depth: int = 4) -> Hashable:
    """As much of the arguments as is likely to decide how much work they are."""
    kind = type(x)
    if kind is LazyArray:
        return "resident"
    if isinstance(x, np.ndarray):
        return x.shape, x.itemsize
    if isinstance(x, (int, np.integer)):
        return int(x).bit_length()
    members = x if isinstance(x, (list, tuple)) else x.values() if isinstance(x, dict) else None
    if members is None and not callable(x) and hasattr(x, "__dict__"):
        members = vars(x).values()
    if members is None or not depth:
        return None
    return len(members).bit_length(), *(_sizes(member, depth - 1) for member, _ in zip(members, range(16)))


@overload
def jit(function: Callable[P, R], /, **options: Any) -> Jitted[P, R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(  # type: ignore[misc]
    function: Callable[P, R] | None = None,
    /,
    *,
    mode: str = "fast_run",
    scheduler: str = "auto",
    spread: bool = False,
    gather: bool = True,
    check_passes: bool = False,
) -> Any:
    """Make a NumPy function run on the ranks. It also works as a decorator, with or without keywords.

    `mode` selects the rewrites, and `scheduler` the scheduler. `spread` tiles everything over every rank, even where
    one would be quicker. With `gather=False`, results stay on the ranks. `check_passes` holds each stage of the
    compiler against the reference interpreter, at every call.
    """
    if scheduler not in SCHEDULERS:
        raise UsageError(f"there is no scheduler {scheduler!r}; choose from {', '.join(SCHEDULERS)}")
    settings = Settings(select(mode), scheduler, spread, check_passes)
    return Jitted(function, settings, gather) if function is not None else lambda f: Jitted(f, settings, gather)
