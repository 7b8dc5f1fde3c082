"""Running a segment by a plan: shipping it to the ranks, starting them, and keeping what they leave."""

import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import Profile
from distexec.engine.timesheet import Timesheet
from distexec.kernels.compiler import compiler
from distexec.lower.program import SLOT_BYTES
from distexec.planning.cache import Family
from distexec.planning.plan import Plan
from distexec.planning.planner import Planned, Planner, Resident
from distexec.planning.settings import CallContext
from distexec.planning.tiers import Tier
from distexec.report.notices import say_once
from distexec.report.statistics import CallStatistics, GpuStatistics
from distexec.runtime.calls import kernel_sources
from distexec.runtime.cluster import Cluster
from distexec.runtime.executor import Outcome
from distexec.runtime.worker import Worker, compile_now
from distexec.tile.distribution import Residence
from distexec.trace.segment import Segment, StepFailed
from distexec.trace.structure import Structure
from distexec.trace.values import Value


class SegmentRun(NamedTuple):
    """What the engine's observers are told. The times are rank 0's `perf_counter`."""

    plan: Plan
    outcomes: Sequence[Outcome]
    """One for each of `plan.ranks`."""
    asked: float
    """When tracing stopped, and the plan was looked up or made."""
    started: float
    ended: float


class PlanRunner:
    def __init__(self, cluster: Cluster, measure: Callable[[], Profile], nominal: Profile) -> None:
        self.cluster, self.planner = cluster, Planner(measure, nominal)
        self.observers: list[Callable[[SegmentRun], None]] = []
        self._awaited: list[str] = []
        """The sources that went to the compiler's queue last, and may still be in it."""

    def is_compiling(self) -> bool:
        self._awaited = self._awaited and compiler().start(self._awaited, as_drafts=True)
        return bool(self._awaited)

    def prepare(self, structure: Structure, family: Family, call: CallContext, tier: Tier) -> Planned:
        """The segment's plan, with its kernels compiled or on their way."""
        planned = self.planner.plan(structure, family, call, tier)
        plan, started = planned.plan, time.perf_counter()
        if plan.uncompiled is None:
            programs = (program for rank, program in plan.lowered.written.items() if rank < self.cluster.size)
            plan.unfinished = kernel_sources(programs)
            plan.uncompiled = compiler().not_cached(plan.unfinished)
        if plan.unfinished:
            if tier is Tier.SEARCHED or call.settings.reproducible or family.standing.waits_for_compiler(call.budget):
                compile_now(plan.unfinished)  # here first, so that this host compiles once
                plan.unfinished = []
            elif family.standing.has_outgrown_drafts:
                compiler().start(compiler().not_cached(plan.unfinished, drafts_serve=False))
                plan.unfinished = []
        if plan.uncompiled:
            plan.uncompiled = compiler().start(plan.uncompiled, as_drafts=True)
            if plan.uncompiled and family.standing.waits_for_drafts:
                compiler().finish_drafts()
                plan.uncompiled = compiler().start(plan.uncompiled, as_drafts=True)
            self._awaited = plan.uncompiled or self._awaited
        if compiler().has_news:
            _pass_on_compilers_news()
        call.statistics.compiling += time.perf_counter() - started
        return planned

    def run(
        self, structure: Structure, planned: Planned, call: CallContext, asked: float, sheet: Timesheet | None
    ) -> tuple[list[tuple[Value, Value]], float]:
        """Returns each output that lies in an input's memory, with it, and the seconds that the ranks took."""
        if planned.plan.name is None:
            started = time.perf_counter()
            self._ship(planned.plan)
            self.planner.rehearse(planned.plan, call.settings, self.cluster)
            call.statistics.planning += time.perf_counter() - started
        planned.add_to(call.statistics, len(structure.segment.steps))
        return self._execute(structure, planned, call, asked, sheet)

    def _ship(self, plan: Plan) -> None:
        lowered, name = plan.lowered, self.cluster.new_name()
        others = [rank for rank in plan.ranks if rank not in lowered.written]
        self.cluster.ship(name, lowered.written, lowered.blueprint.for_other_ranks() if others else None, others)
        plan.name = name
        weakref.finalize(plan, self.cluster.forget, name, plan.ranks).atexit = False

    def _execute(
        self, structure: Structure, planned: Planned, call: CallContext, asked: float, sheet: Timesheet | None
    ) -> tuple[list[tuple[Value, Value]], float]:
        segment, (plan, family, scalars, holdings) = structure.segment, planned
        known = {**plan.graph.constants, **scalars}
        if family.moving:
            offsets = (np.array(structure.starts[entry], np.intp) for entry in sorted(family.moving))
            known.update(enumerate(offsets, len(structure.inputs)))
        block = b"".join([known[value].tobytes().ljust(SLOT_BYTES) for value in plan.lowered.scalars])

        cluster, store = self.cluster, self.cluster.local.store
        inputs = [value.remote.name if value.remote else cluster.new_name() for value in structure.inputs]
        results = [cluster.new_name() for _ in plan.lowered.results]
        hosted = [n for n in holdings if structure.inputs[n].host is not None]
        store.update((inputs[n], {0: structure.inputs[n].host}) for n in hosted)  # type: ignore[dict-item]
        for n in hosted:
            if holdings[n].is_spare and (value := structure.inputs[n]).owner is None and value.remote is None:
                cluster.local.handed_over.append(inputs[n])
                value.host = None
        started = time.perf_counter()
        try:
            outcomes = cluster.on(plan.ranks, Worker.run, plan.name, block, inputs, results, not plan.uses_other_cores)
        except BaseException as error:  # with rank 0 alone at work, as on Ctrl-C or when memory runs out
            raise StepFailed(None, error) from None
        finally:
            cluster.local.forget(inputs[n] for n in hosted)
        ended = time.perf_counter()
        self._account(plan, outcomes, call.statistics, ended - started)
        if sheet:
            sheet.add_run(plan, segment.steps, outcomes, ended - started)
        values = structure.values_of(plan.graph, plan.lowered.results)
        residents = [
            self._resident(name, residence, value) if _stays(value, residence, segment) else None
            for name, value, residence in zip(results, values, plan.lowered.results.values())
        ]
        for observe in self.observers:
            observe(SegmentRun(plan, outcomes, asked, started, ended))
        try:
            self._raise_first_error(segment, plan, outcomes)
            self._keep(segment, plan, values, results, residents)
        finally:
            cluster.local.forget(name for name, resident in zip(results, residents) if resident is None)
        self.planner.learn(planned, call.settings, outcomes, ended - started)
        spare = [value for n in hosted if holdings[n].may_be_overwritten and (value := structure.inputs[n]).owner]
        self._move_out(results, spare)
        arrived = [value for value in segment.outputs if value.host is not None] if spare else []
        in_place = [(new, old) for old in spare for new in arrived if np.may_share_memory(new.host, old.host)]
        return in_place, ended - started

    def _move_out(self, names: list[int], homes: list[Value]) -> None:
        """A whole value may lie in the user's memory, since its cell can copy it out. No cell knows of a mere shard."""
        for shards in filter(None, map(self.cluster.local.store.get, names if homes else ())):
            for number, shard in shards.items():
                if any(np.may_share_memory(shard, home.host) for home in homes):
                    shards[number] = shard.copy()

    def _resident(self, name: int, residence: Residence, value: Value) -> Resident:
        resident = Resident(self.planner, name, residence, value)
        weakref.finalize(resident, self.cluster.forget, name, residence.ranks).atexit = False
        return resident

    def _account(self, plan: Plan, outcomes: list[Outcome], statistics: CallStatistics, seconds: float) -> None:
        """A GPU's figures count towards the rank that drives it."""
        peaks: Counter[int] = Counter()
        computing = seconds if len(plan.ranks) == 1 else 0.0
        for rank, outcome in zip(plan.ranks, outcomes):
            (tasks, sent_bytes, peak_bytes), driver = plan.loads[rank], plan.network.driver[rank]
            total = statistics.ranks[driver]
            total.tasks += tasks
            total.sent_bytes += sent_bytes + outcome.exchanged_bytes
            total.busy_seconds += outcome.busy_seconds
            total.threads = max(total.threads, outcome.threads if tasks else 0)
            peaks[driver] += self.planner.held[rank] + peak_bytes
            total.peak_bytes = max(total.peak_bytes, peaks[driver])
            computing = computing if driver else min(max(computing, outcome.busy_seconds), seconds)
            if tasks and (card := plan.network.profile.ranks[rank].gpu):
                total.device, gpu = "gpu", statistics.gpus.setdefault(rank, GpuStatistics(card.name, driver))
                gpu.tasks, gpu.busy_seconds = gpu.tasks + tasks, gpu.busy_seconds + outcome.busy_seconds
        statistics.computing += computing
        statistics.waiting += seconds - computing

    def _raise_first_error(self, segment: Segment, plan: Plan, outcomes: list[Outcome]) -> None:
        failures = [
            (o.source.step, rank, o.source, o.error) for rank, o in zip(plan.ranks, outcomes) if o.error and o.source
        ]
        if failures:
            step, rank, source, error = min(failures, key=lambda failure: failure[:2])
            where = f"{'the GPU of ' * plan.network.is_gpu(rank)}rank {plan.network.driver[rank]}"
            error.add_note(f"distexec: raised on {where}" + f", by the operation at {source}" * bool(source.line))
            failures.clear()
            for outcome in outcomes:  # a frame in the traceback has it, and that cycle would keep every array alive
                outcome.error = None
            # Memory may run out in a kernel that has the line of a checked gather, after inputs have been overwritten.
            is_late = type(error) is MemoryError and any(x.is_spare_once_checked for x in plan.boundary.inputs.values())
            raise StepFailed(segment.steps[step] if source.line and not is_late else None, error)

    def _keep(
        self, segment: Segment, plan: Plan, values: list[Value], names: list[int], residents: list[Resident | None]
    ) -> None:
        for value, residence, name, resident in zip(values, plan.lowered.results.values(), names, residents):
            if value.reader and value.host is None and value not in segment.gathered:
                self.planner.from_files.add(value)
            elif 0 in residence.whole_on:
                host = self.cluster.local.store.pop(name)[0]
                value.host = host if value.host is None else value.host
                self.planner.from_files.discard(value)
            value.remote = resident


def _stays(value: Value, residence: Residence, segment: Segment) -> bool:
    """Whether the ranks' stores keep a result. One that is whole on rank 0 and nowhere else is just an array."""
    if value.reader and value.host is None and value not in segment.gathered:
        return bool(residence.ranks)
    return residence.ranks != {0} or not residence.whole_on


def _pass_on_compilers_news() -> None:
    compiler().has_news = False
    if compiler().problem:
        say_once(f"{compiler().problem}, so fused operations run as NumPy in blocks; CC names the compiler")
    elif compiler().failure:
        say_once(f"{compiler().failure}, so that one runs as NumPy in blocks")
