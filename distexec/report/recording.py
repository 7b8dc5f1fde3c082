"""Following the calls of a run. The latest is kept in detail, and the others as three numbers.

During a call, segments are only put aside, so that the report hardly changes what it reports. They are added up when
they are asked for, or when so many wait that memory would grow.
"""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from distexec.cost.profile import Profile
from distexec.graph import Source
from distexec.lower.lowered import Lowered
from distexec.report.account import Account, Prediction
from distexec.report.clocks import aligned, measure_offsets
from distexec.report.outline import Cause, PlanLike, Spans
from distexec.runtime.cluster import Cluster
from distexec.runtime.executor import Outcome
from distexec.tile.boundary import Boundary
from distexec.tile.placement import Placement

MOST_WAITING = 200_000
"""The weight of what is put aside: about a hundred bytes each."""
_SEGMENT_WEIGHT, _TASK_WEIGHT = 10, 20
_MOST_CALLS = 200


@dataclass
class RecordedCall:
    number: int
    seconds: float = 0.0
    planning: float = 0.0
    running: float = 0.0


class _KeptPlan(NamedTuple):
    """Holding the engine's own would keep its programs on the ranks."""

    placement: Placement
    lowered: Lowered
    boundary: Boundary
    untiled: Sequence[tuple[Source, str]]


class _Segment(NamedTuple):
    plan: _KeptPlan
    profile: Profile
    spans: dict[int, Spans]
    asked: float
    started: float
    ended: float


class Recording:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.calls: deque[RecordedCall] = deque(maxlen=_MOST_CALLS)
        self.clock_error = 0.0
        self._waiting: list[_Segment] = []
        self._plans: dict[int, _KeptPlan] = {}

    def begin_call(self) -> None:
        self.calls.append(RecordedCall(self.calls[-1].number + 1 if self.calls else 1))
        self._account, self._waiting, self._plans, self._weight = Account(), [], {}, 0
        self._offsets = measure_offsets(self.cluster)
        self._zero, self._reached = time.perf_counter(), 0.0

    def add_segment(
        self, plan: PlanLike, profile: Profile, outcomes: dict[int, Outcome], asked: float, started: float, ended: float
    ) -> None:
        """The times are rank 0's `perf_counter`."""
        self.calls[-1].planning += started - asked
        self.calls[-1].running += ended - started
        if id(plan.placement) not in self._plans:
            self._plans[id(plan.placement)] = _KeptPlan(plan.placement, plan.lowered, plan.boundary, plan.untiled)
            self._weight += _TASK_WEIGHT * len(plan.placement.start)
        spans: dict[int, Spans] = {rank: outcome.spans for rank, outcome in outcomes.items()}
        times = (time - self._zero for time in (asked, started, ended))
        is_first = not self._waiting
        self._waiting.append(_Segment(self._plans[id(plan.placement)], profile, spans, *times))
        self._weight += _SEGMENT_WEIGHT + sum(map(len, spans.values())) // 2
        if self._weight > MOST_WAITING and not is_first:
            self._add_up()
            self._reach(Cause.RECORDING, time.perf_counter() - self._zero)

    def end_call(self) -> None:
        self.calls[-1].seconds = time.perf_counter() - self._zero

    def account(self) -> Account:
        """Of the latest call, which has ended."""
        self._add_up()
        self._reach(Cause.PYTHON, self.calls[-1].seconds)
        return self._account

    def _reach(self, cause: Cause, time: float) -> None:
        self._account.add_host_work(cause, self._reached, time)
        self._reached = time

    def _add_up(self) -> None:
        earlier = self._offsets
        later = self._offsets = measure_offsets(self.cluster) if self.cluster.is_open else earlier
        self.clock_error = max(self.clock_error, *(offset.error for offset in earlier + later))
        predictions: dict[int, Prediction] = {}
        for plan, profile, recorded, asked, started, ended in self._waiting:
            if id(plan) not in predictions:
                predictions[id(plan)] = Prediction(plan, profile)
            spans = []
            for rank, steps in enumerate(predictions[id(plan)].outline.steps):
                own, clock = recorded.get(rank, ()), gpu.driver if (gpu := profile.ranks[rank].gpu) else rank
                # After an error, a rank skips its tasks, and nothing tells which span is whose.
                times = aligned(own, earlier[clock], later[clock], self._zero) if len(own) == 2 * len(steps) else []
                spans.append([min(max(time, started), ended) for time in times])
            self._reach(Cause.PYTHON, asked)
            self._reach(Cause.PLANNING, started)
            self._account.add_measured(predictions[id(plan)], spans, started, ended)
            self._reached = ended
        self._waiting, self._plans, self._weight = [], {}, 0
