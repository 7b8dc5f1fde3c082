"""Calls from several threads at once. Each has a tracer of its own, and their segments take turns on the ranks.

A thread cannot simply wait for the call in progress, which may itself be waiting for that thread.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from distexec.api.engine import Engine
from distexec.api.plan_cache import PlanCache
from distexec.api.planning import Settings
from distexec.report.statistics import CallStatistics, RankStatistics
from distexec.trace.segment import Segment
from distexec.trace.values import Value


class TurnTaker:
    """The runner of a call that began while another had the engine."""

    def __init__(self, engine: Engine, settings: Settings, plans: PlanCache) -> None:
        self._engine, self._settings, self._plans = engine, settings, plans
        self.spread = settings.spread
        self.statistics = CallStatistics([RankStatistics(host) for host in engine.cluster.hosts])

    @contextmanager
    def _turn(self) -> Iterator[Engine]:
        with (engine := self._engine).lock:
            interrupted = engine.settings, engine.plans, engine.statistics
            engine.begin(self._settings, self._plans, self.statistics)
            try:
                yield engine
            finally:
                engine.begin(*interrupted)

    def run(self, segment: Segment) -> list[tuple[Value, Value]]:
        with self._turn() as engine:
            return engine.run(segment)

    def is_trivial(self, operations: int) -> bool:
        with self._turn() as engine:
            return engine.is_trivial(operations)

    def largest_stored(self) -> float:
        with self._turn() as engine:
            return engine.largest_stored()
