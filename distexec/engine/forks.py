"""`fork`. A child has none of the ranks, so it is given their arrays beforehand, and goes on as a rank by itself."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import cast

from distexec.engine.engine import Engine
from distexec.engine.session import Session
from distexec.errors import UsageError
from distexec.planning.cache import PlanCache
from distexec.planning.settings import CallContext
from distexec.runtime.cluster import Cluster
from distexec.runtime.transport import NoNetwork, Transport
from distexec.trace.excerpts import is_out_of_reach
from distexec.trace.rules import Rules
from distexec.trace.segment import Segment
from distexec.trace.structure import Structure
from distexec.trace.values import Value


def prepare_for_forks(sessions: Callable[[], list[Session]]) -> None:
    locks = ExitStack()

    def before() -> None:
        for session in sessions():
            locks.enter_context(session.tracer.lock)  # no other thread is to be halfway through an operation
            locks.enter_context(session.engine.lock)
            _gather(session)

    def in_child() -> None:
        locks.close()
        for session in sessions():
            _go_on_alone(session)

    os.register_at_fork(before=before, after_in_parent=locks.close, after_in_child=in_child)


def _gather(session: Session) -> None:
    tracer = session.tracer
    if tracer.is_busy or tracer.rules < Rules.BOUNDARY:
        return
    held = [*tracer.named, *(value for value in _residents(session) if value.holders)]
    wanted = [value for value in held if value.host is None and not is_out_of_reach(tracer, value)]
    with suppress(Exception):  # the tracer raises it at the next operation
        tracer.flush([value for value in wanted if not (value.step and value.step.error)], "the process forked")


def _residents(session: Session) -> list[Value]:
    return list(session.planner.resident_values) if session.engine.has_planner else []


def _go_on_alone(session: Session) -> None:
    """Without GPUs too, which do not survive a fork."""
    session.cluster.is_open = False
    for value in _residents(session):
        if value.host is not None or value.reader:
            value.remote = None
    engine: Engine = _ChildsEngine(Cluster(cast(Transport, NoNetwork())), lambda: engine.nominal_profile)
    session.attach(engine)
    session.interceptor = None
    session.use(engine.runner_for(session.runner.call.settings, PlanCache()))


class _ChildsEngine(Engine):
    def run(self, segment: Segment, call: CallContext) -> list[tuple[Value, Value]]:
        if any(value.remote and value not in self.planner.resident_values for value in Structure(segment).inputs):
            raise UsageError("this array was too large to fetch before the fork; save it, and load it in the child")
        return super().run(segment, call)
