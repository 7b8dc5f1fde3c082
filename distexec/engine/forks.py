"""`fork`. A child has none of the ranks, so it is given their arrays beforehand, and goes on as a rank by itself."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import cast

from distexec.calibration.sweep import cached_profile
from distexec.cost.clusters import resized
from distexec.cost.profile import Profile
from distexec.engine.engine import Engine
from distexec.engine.session import Session
from distexec.errors import UsageError
from distexec.planning.cache import PlanCache
from distexec.planning.planner import Planner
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
    held = [*tracer.named, *(value for value in session.planner.resident_values if value.holders)]
    wanted = [value for value in held if value.host is None and not is_out_of_reach(tracer, value)]
    with suppress(Exception):  # the tracer raises it at the next operation
        tracer.flush([value for value in wanted if not (value.step and value.step.error)], "the process forked")


def _go_on_alone(session: Session) -> None:
    parents, cluster = session.planner, Cluster(cast(Transport, NoNetwork()))
    planner = Planner(lambda: _alone(parents.profile) if parents.has_profile else cached_profile(cluster))
    session.cluster.is_open = False
    for value in list(parents.resident_values):
        if value.host is not None or value.reader:
            value.remote = None
    session.attach(_ChildsEngine(cluster, planner))
    session.interceptor = None
    session.use(session.engine.runner_for(session.runner.call.settings, PlanCache()))


def _alone(profile: Profile) -> Profile:
    """Without GPUs, which do not survive a fork."""
    return resized(replace(profile, ranks=profile.ranks[: profile.cpus]), 1)


class _ChildsEngine(Engine):
    def run(self, segment: Segment, call: CallContext) -> list[tuple[Value, Value]]:
        if any(value.remote and value not in self.planner.resident_values for value in Structure(segment).inputs):
            raise UsageError("this array was too large to fetch before the fork; save it, and load it in the child")
        return super().run(segment, call)
