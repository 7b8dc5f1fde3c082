"""Running the tracer's segments on the cluster."""

import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distexec.kernels.compiler import compiler
from distexec.lower.program import SLOT_BYTES
from distexec.planning.cache import TRIVIAL_SECONDS, PlanCache
from distexec.planning.plan import Plan
from distexec.planning.planner import Planned, Planner, Resident
from distexec.planning.settings import CallContext, Settings
from distexec.report.notices import say_once
from distexec.report.statistics import CallStatistics, RankStatistics
from distexec.runtime.cluster import Cluster
from distexec.runtime.executor import Outcome
from distexec.runtime.worker import Worker, compile_kernels
from distexec.tile.tasks import Shard
from distexec.trace.segment import Segment, StepFailed
from distexec.trace.structure import Structure
from distexec.trace.values import Value

_BETWEEN_CALLS = Settings(())
"""For a segment that only fetches or lays out arrays."""


class SegmentRun(NamedTuple):
    """What the engine's observers are told. The times are rank 0's `perf_counter`."""

    plan: Plan
    outcomes: Sequence[Outcome]
    """One for each of `plan.ranks`."""
    asked: float
    """When tracing stopped, and the plan was looked up or made."""
    started: float
    ended: float


class CallRunner(NamedTuple):
    """The engine, as the tracer of one call sees it."""

    engine: "Engine"
    call: CallContext

    def run(self, segment: Segment) -> list[tuple[Value, Value]]:
        return self.engine.run(segment, self.call)

    def largest_stored(self) -> float:
        with self.engine.lock:  # the ranks may have to be timed first
            return self.engine.planner.largest_stored(self.call.settings)

    @property
    def needs_tracing(self) -> bool:
        """Whether the call asks for something that plain NumPy would not honour."""
        settings, prefers_gpus = self.call.settings, self.engine.planner.devices == "gpu"
        return settings.spread or bool(settings.memory_limit) or prefers_gpus or self.call.statistics.needs_tracing

    def is_trivial(self, operations: int) -> bool:
        return not self.needs_tracing and self.call.statistics.numpy_seconds <= TRIVIAL_SECONDS * operations


class Engine:
    def __init__(self, cluster: Cluster, planner: Planner) -> None:
        self.cluster, self.planner = cluster, planner
        self.lock = threading.RLock()
        """Calls on several threads take turns with their segments."""
        self.observers: list[Callable[[SegmentRun], None]] = []
        self.memory_limit: int | None = None
        """That of the ranks' pools."""
        self._plans_between_calls = PlanCache()

    def runner_for(self, settings: Settings, plans: PlanCache, so_far: CallStatistics | None = None) -> CallRunner:
        self._limit_pools(settings)
        statistics = so_far or CallStatistics([RankStatistics(host) for host in self.cluster.hosts])
        return CallRunner(self, CallContext(settings, plans, statistics))

    def between_calls(self) -> CallRunner:
        return self.runner_for(_BETWEEN_CALLS, self._plans_between_calls)

    def _limit_pools(self, settings: Settings) -> None:
        if settings is not _BETWEEN_CALLS and settings.memory_limit != self.memory_limit:
            with self.lock:
                self.memory_limit = settings.memory_limit
                self.cluster.everywhere(_limit_pool, self.memory_limit)

    def run(self, segment: Segment, call: CallContext) -> list[tuple[Value, Value]]:
        with self.lock:
            asked, structure = time.perf_counter(), Structure(segment)
            self._limit_pools(call.settings)
            if call.settings.check_passes and (away := [value for value in structure.inputs if value.host is None]):
                self.run(Segment([], away, set(away), set(away)), replace(call, settings=_BETWEEN_CALLS))
            planned = self.planner.plan(structure, call)
            if planned.plan.name is None:
                self._ship(planned.plan)
                self.planner.rehearse(planned.plan, call.settings, self.cluster)
            planned.add_to(call.statistics, len(segment.steps), self.planner.profile)
            return self._execute(structure, planned, call, asked)

    def _ship(self, plan: Plan) -> None:
        programs = {rank: plan.lowered.programs[rank] for rank in plan.ranks}
        on_cpus = (program for rank, program in programs.items() if rank < self.cluster.size)
        if compile_kernels(on_cpus):  # here first, so that this host compiles once
            if compiler().problem:
                say_once(f"{compiler().problem}, so fused operations run as NumPy in blocks; CC names the compiler")
            elif compiler().failure:
                say_once(f"{compiler().failure}, so that one runs as NumPy in blocks")
        self.cluster.ship(name := self.cluster.new_name(), programs)
        plan.name = name
        weakref.finalize(plan, self.cluster.forget, name, plan.ranks).atexit = False

    def _execute(
        self, structure: Structure, planned: Planned, call: CallContext, asked: float
    ) -> list[tuple[Value, Value]]:
        segment, (plan, family, scalars, holdings) = structure.segment, planned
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
        self._account(plan, outcomes, call.statistics)
        values = structure.values_of(plan.graph, plan.lowered.results)
        residents = [
            self._resident(name, pieces, value) if _stays(value, pieces, segment) else None
            for name, value, pieces in zip(results, values, plan.lowered.results.values())
        ]
        for observe in self.observers:
            observe(SegmentRun(plan, outcomes, asked, started, ended))
        try:
            self._raise_first_error(segment, plan, outcomes)
            self._keep(segment, plan, values, results, residents)
        finally:
            cluster.local.forget(name for name, resident in zip(results, residents) if resident is None)
        self.planner.learn(planned, call.settings, outcomes, ended - started)
        spare = [value for n in hosted if holdings[n].is_spare and (value := structure.inputs[n]).owner]
        self._move_out(results, spare)
        arrived = [value for value in segment.outputs if value.host is not None] if spare else []
        return [(new, old) for old in spare for new in arrived if np.may_share_memory(new.host, old.host)]

    def _move_out(self, names: list[int], homes: list[Value]) -> None:
        """A whole value may lie in the user's memory, since its cell can copy it out. No cell knows of a mere piece."""
        for pieces in filter(None, map(self.cluster.local.store.get, names if homes else ())):
            for number, piece in pieces.items():
                if any(np.may_share_memory(piece, home.host) for home in homes):
                    pieces[number] = piece.copy()

    def _resident(self, name: int, pieces: list[Shard], value: Value) -> Resident:
        resident = Resident(self.planner, name, pieces, value)
        weakref.finalize(resident, self.cluster.forget, name, {piece.rank for piece in pieces}).atexit = False
        return resident

    def _account(self, plan: Plan, outcomes: list[Outcome], statistics: CallStatistics) -> None:
        """A GPU's figures count towards the rank that drives it."""
        peaks: Counter[int] = Counter()
        for rank, outcome in zip(plan.ranks, outcomes):
            (tasks, sent_bytes, peak_bytes), driver = plan.loads[rank], self.planner.network.driver[rank]
            total = statistics.ranks[driver]
            total.tasks, total.sent_bytes = total.tasks + tasks, total.sent_bytes + sent_bytes
            total.busy_seconds += outcome.busy_seconds
            peaks[driver] += self.planner.held[rank] + peak_bytes
            total.peak_bytes = max(total.peak_bytes, peaks[driver])
            total.device = "gpu" if driver != rank and tasks else total.device

    def _raise_first_error(self, segment: Segment, plan: Plan, outcomes: list[Outcome]) -> None:
        failures = [
            (o.source.step, rank, o.source, o.error) for rank, o in zip(plan.ranks, outcomes) if o.error and o.source
        ]
        if failures:
            step, rank, source, error = min(failures, key=lambda failure: failure[:2])
            where = f"{'the GPU of ' * self.planner.network.is_gpu(rank)}rank {self.planner.network.driver[rank]}"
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
                self.planner.from_files.add(value)
            elif pieces[0] == Shard.on_host(value.type.shape):
                host = self.cluster.local.store.pop(name)[0]
                value.host = host if value.host is None else value.host
                self.planner.from_files.discard(value)
            value.remote = resident


def _stays(value: Value, pieces: list[Shard], segment: Segment) -> bool:
    """Whether the ranks' stores keep a result. One that is whole on rank 0 and nowhere else is just an array."""
    if value.reader and value.host is None and value not in segment.gathered:
        return bool(pieces)
    return pieces != [Shard.on_host(value.type.shape)]


def _limit_pool(worker: Worker, nbytes: int | None) -> None:
    worker.pool.limit = nbytes
