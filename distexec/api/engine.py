"""Running the tracer's segments on the cluster."""

import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distexec.api import learning
from distexec.api.plan_cache import Family, PlanCache
from distexec.api.planner import Planner, Resident
from distexec.api.planning import Plan, Settings
from distexec.cost.profile import Profile
from distexec.kernels.compiler import compiler
from distexec.lower.program import SLOT_BYTES
from distexec.report.notices import say_once
from distexec.report.statistics import CallStatistics, RankStatistics
from distexec.runtime.cluster import Cluster
from distexec.runtime.executor import Outcome
from distexec.runtime.worker import Worker, compile_kernels
from distexec.tile.tasks import Shard
from distexec.trace.segment import Segment, StepFailed
from distexec.trace.structure import Structure
from distexec.trace.values import Value

_MOST_SURPRISES = 3
"""After this many, a segment's time is taken to vary by itself, and replanning to be no use."""


class SegmentRun(NamedTuple):
    """What the engine's observers are told. The times are rank 0's `perf_counter`."""

    plan: Plan
    outcomes: Sequence[Outcome]
    """One for each of `plan.ranks`."""
    asked: float
    """When tracing stopped, and the plan was looked up or made."""
    started: float
    ended: float


class Engine(Planner):
    def __init__(self, cluster: Cluster, measure: Callable[[], Profile]) -> None:
        super().__init__(measure)
        self.cluster = cluster
        self.observers: list[Callable[[SegmentRun], None]] = []
        self.corrects_profile = True
        """Whether the kernels' real times are taken into the profile. Those of users' tasks always are."""
        self.memory_limit: int | None = None
        """That of the latest call."""
        self.begin()

    def begin(
        self, settings: Settings | None = None, plans: PlanCache | None = None, so_far: CallStatistics | None = None
    ) -> CallStatistics:
        """Start or resume a call or, with no arguments, start the time between calls."""
        with self.lock:
            self.calls += 1
            self.settings, self.plans = (settings, plans) if settings and plans else self.between_calls
            self.spread = self.settings.spread
            if settings and settings.memory_limit != self.memory_limit:
                self.memory_limit = settings.memory_limit
                self.cluster.everywhere(_limit_pool, self.memory_limit)
            self.statistics = so_far or CallStatistics([RankStatistics(host) for host in self.cluster.hosts])
            return self.statistics

    def end(self) -> None:
        with self.lock:
            self.begin()
            self.cluster.catch_up()

    def drop(self, name: int, ranks: set[int], nbytes: Counter[int]) -> None:
        super().drop(name, ranks, nbytes)
        self.cluster.forget(name, ranks)

    def prepare(self, plan: Plan) -> None:
        programs = {rank: plan.lowered.programs[rank] for rank in plan.ranks}
        on_cpus = (program for rank, program in programs.items() if rank < self.cluster.size)
        if compile_kernels(on_cpus):  # here first, so that this host compiles once
            if compiler().problem:
                say_once(f"{compiler().problem}, so fused operations run as NumPy in blocks; CC names the compiler")
            elif compiler().failure:
                say_once(f"{compiler().failure}, so that one runs as NumPy in blocks")
        plan.name = self.cluster.new_name()
        self.cluster.ship(plan.name, programs)
        weakref.finalize(plan, self.cluster.forget, plan.name, plan.ranks).atexit = False
        has_room = self.settings.memory_limit is None and plan.placement.prefetches and not self.spread
        if self.corrects_profile and has_room and learning.time_kernels(plan, self.profile, self.cluster):
            plan.placement = plan.placement.timed(self.network)

    def run(self, segment: Segment) -> list[tuple[Value, Value]]:
        with self.lock:
            return self._run(segment)

    def _run(self, segment: Segment) -> list[tuple[Value, Value]]:
        asked, structure = time.perf_counter(), Structure(segment)
        if self.settings.check_passes:
            self._gather_inputs(structure)
        plan, family, scalars, holdings = self.plan(structure)
        offsets = (np.array(structure.starts[entry], np.intp) for entry in sorted(family.moving))
        known = {**plan.graph.constants, **scalars, **dict(enumerate(offsets, len(structure.inputs)))}
        block = b"".join([known[value].tobytes().ljust(SLOT_BYTES) for value in plan.lowered.scalars])

        cluster, store = self.cluster, self.cluster.local.store
        inputs = [value.remote.name if value.remote else cluster.new_name() for value in structure.inputs]
        results = [cluster.new_name() for _ in plan.lowered.results]
        hosted = [n for n in holdings if structure.inputs[n].host is not None]
        store.update((inputs[n], {0: structure.inputs[n].host}) for n in hosted)  # type: ignore[dict-item]
        started = time.perf_counter()
        try:
            outcomes = cluster.on(plan.ranks, Worker.run, plan.name, block, inputs, results, not plan.uses_other_cores)
        except BaseException as error:  # with rank 0 alone at work, as on Ctrl-C or when memory runs out
            raise StepFailed(None, error) from None
        finally:
            cluster.local.forget(inputs[n] for n in hosted)
        ended = time.perf_counter()
        self._account(plan, outcomes)
        values = structure.values_of(plan.graph, plan.lowered.results)
        residents = [
            Resident(self, name, pieces, value) if _stays(value, pieces, segment) else None
            for name, value, pieces in zip(results, values, plan.lowered.results.values())
        ]
        for observe in self.observers:
            observe(SegmentRun(plan, outcomes, asked, started, ended))
        try:
            self._raise_first_error(segment, plan, outcomes)
            self._keep(segment, plan, values, results, residents)
        finally:
            cluster.local.forget(name for name, resident in zip(results, residents) if resident is None)
        self._learn(plan, family, outcomes, ended - started)
        spare = [value for n in hosted if holdings[n].is_spare and (value := structure.inputs[n]).landlord]
        self._move_out(results, spare)
        arrived = [value for value in segment.outputs if value.host is not None] if spare else []
        return [(new, old) for old in spare for new in arrived if np.may_share_memory(new.host, old.host)]

    def _move_out(self, names: list[int], homes: list[Value]) -> None:
        """A whole value may lodge in the user's memory, since its cell can evict it. No cell knows of a mere piece."""
        for pieces in filter(None, map(self.cluster.local.store.get, names if homes else ())):
            for number, piece in pieces.items():
                if any(np.may_share_memory(piece, home.host) for home in homes):
                    pieces[number] = piece.copy()

    def _gather_inputs(self, structure: Structure) -> None:
        if away := [value for value in structure.inputs if value.host is None]:
            settings, self.settings = self.settings, self.between_calls[0]
            try:
                self.run(Segment([], away, set(away), set(away)))
            finally:
                self.settings = settings

    def _account(self, plan: Plan, outcomes: list[Outcome]) -> None:
        """A GPU's figures count towards the rank that drives it."""
        peaks: Counter[int] = Counter()
        for rank, outcome in zip(plan.ranks, outcomes):
            (tasks, sent_bytes, peak_bytes), driver = plan.loads[rank], self.network.driver[rank]
            total = self.statistics.ranks[driver]
            total.tasks, total.sent_bytes = total.tasks + tasks, total.sent_bytes + sent_bytes
            total.busy_seconds += outcome.busy_seconds
            peaks[driver] += self.held[rank] + peak_bytes
            total.peak_bytes = max(total.peak_bytes, peaks[driver])
            total.device = "gpu" if driver != rank and tasks else total.device

    def _learn(self, plan: Plan, family: Family, outcomes: list[Outcome], seconds: float) -> None:
        """When the prediction was far off, the next such segment is planned anew."""
        is_new = self.profile.learn([timing for outcome in outcomes for timing in outcome.timed])
        if self.corrects_profile and not is_new:
            is_new = learning.is_far_off(plan, seconds, self.profile) and family.surprises < _MOST_SURPRISES
            if is_new or learning.is_instructive(plan, seconds):
                judge_ranks = is_new and plan.runs > 1  # a first run is uneven by itself: it reads files, and pages in
                self.profile = learning.learn_from(plan, self.profile, outcomes, judge_ranks)
                plan.placement = plan.placement.timed(self.network)
            family.surprises += is_new
        if plan.is_guessed:
            plan.placement, plan.is_guessed = plan.placement.timed(self.network), False
        if is_new and not self.spread:
            family.plans.clear()

    def _raise_first_error(self, segment: Segment, plan: Plan, outcomes: list[Outcome]) -> None:
        failures = [
            (o.source.step, rank, o.source, o.error) for rank, o in zip(plan.ranks, outcomes) if o.error and o.source
        ]
        if failures:
            step, rank, source, error = min(failures, key=lambda failure: failure[:2])
            where = f"{'the GPU of ' * self.network.is_gpu(rank)}rank {self.network.driver[rank]}"
            error.add_note(f"distexec: raised on {where}" + f", by the operation at {source}" * bool(source.line))
            failures.clear()
            for outcome in outcomes:  # a frame in the traceback has it, and that cycle would keep every array alive
                outcome.error = None
            raise StepFailed(segment.steps[step] if source.line else None, error)

    def _keep(
        self, segment: Segment, plan: Plan, values: list[Value], names: list[int], residents: list[Resident | None]
    ) -> None:
        for value, pieces, name, resident in zip(values, plan.lowered.results.values(), names, residents):
            if value.reader and value.host is None and value not in segment.gathered:
                self.from_files.add(value)
            elif pieces[0] == Shard.on_host(value.type.shape):
                host = self.cluster.local.store.pop(name)[0]
                value.host = host if value.host is None else value.host
                self.from_files.discard(value)
            value.remote = resident


def _stays(value: Value, pieces: list[Shard], segment: Segment) -> bool:
    """Whether the ranks' stores keep a result. One that is whole on rank 0 and nowhere else is just an array."""
    if value.reader and value.host is None and value not in segment.gathered:
        return bool(pieces)
    return pieces != [Shard.on_host(value.type.shape)]


def _limit_pool(worker: Worker, nbytes: int | None) -> None:
    worker.pool.limit = nbytes
