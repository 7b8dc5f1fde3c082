"""Running the tracer's segments on the cluster."""

import functools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distexec.api.planning import Family, Plan, PlanCache, Settings, make_plan
from distexec.api.shortcut import TRIVIAL_SECONDS
from distexec.cost.profile import Profile
from distexec.graph import Array
from distexec.kernels.compiler import compiler
from distexec.lower.program import SLOT_BYTES
from distexec.report.notices import say_once
from distexec.report.statistics import CallStatistics, RankStatistics
from distexec.runtime.cluster import Cluster
from distexec.runtime.executor import Outcome
from distexec.runtime.worker import Worker, compile_kernels
from distexec.tile.placement import Goal
from distexec.tile.tasks import Holding, Piece
from distexec.trace.segment import Segment, StepFailed
from distexec.trace.structure import Structure
from distexec.trace.values import Value

_REPEATS = 32
"""A segment that has already recurred is expected to run this often, and is worth moving its inputs for."""


class Resident:
    """The pieces of a value that lie on the ranks. They are dropped when this is."""

    def __init__(self, cluster: Cluster, name: int, pieces: Sequence[Piece]) -> None:
        self.name, self.pieces = name, tuple(pieces)
        weakref.finalize(self, cluster.forget, name, {piece.rank for piece in pieces}).atexit = False


class SegmentRun(NamedTuple):
    """What the engine's observers are told. The times are rank 0's `perf_counter`."""

    plan: Plan
    outcomes: Sequence[Outcome]
    """One for each of `plan.ranks`."""
    asked: float
    """When tracing stopped, and the plan was looked up or made."""
    started: float
    ended: float


class Engine:
    def __init__(self, cluster: Cluster, measure: Callable[[], Profile]) -> None:
        self.cluster, self._measure = cluster, measure
        self._calls = 0
        self.observers: list[Callable[[SegmentRun], None]] = []
        self._between_calls = Settings(()), PlanCache()
        self.begin()

    @functools.cached_property
    def profile(self) -> Profile:
        return self._measure()

    def begin(self, settings: Settings | None = None, plans: PlanCache | None = None) -> CallStatistics:
        """Start a call or, with no arguments, the time between calls."""
        self._calls += 1
        self._settings, self._plans = (settings, plans) if settings and plans else self._between_calls
        self.spread = self._settings.spread
        self._statistics = CallStatistics([RankStatistics(host) for host in self.cluster.hosts])
        return self._statistics

    def is_trivial(self, operations: int) -> bool:
        return not self.spread and self._statistics.numpy_seconds <= TRIVIAL_SECONDS * operations

    def run(self, segment: Segment) -> list[tuple[Value, Value]]:
        asked, structure = time.perf_counter(), Structure(segment)
        if self._settings.check_passes:
            self._gather_inputs(structure)
        scalars = structure.scalars()
        holdings = self._holdings(structure, scalars)
        family = self._plans.family(structure, self.profile)
        plan = self._plan(structure, family, scalars, holdings)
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
            outcomes = cluster.on(plan.ranks, Worker.run, plan.name, block, inputs, results, not plan.is_distributed)
        except BaseException as error:  # with rank 0 alone at work, as on Ctrl-C or when memory runs out
            raise StepFailed(None, error) from None
        finally:
            cluster.local.forget(inputs[n] for n in hosted)
        residents = [
            None if pieces == [Piece.on_host(plan.graph.types[value].shape)] else Resident(cluster, name, pieces)
            for name, (value, pieces) in zip(results, plan.lowered.results.items())
        ]
        self._account(plan, family, outcomes)
        for observe in self.observers:
            observe(SegmentRun(plan, outcomes, asked, started, time.perf_counter()))
        try:
            self._raise_first_error(segment, plan, outcomes)
            self._keep(structure, plan, results, residents)
        finally:
            cluster.local.forget(name for name, resident in zip(results, residents) if resident is None)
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
            settings, self._settings = self._settings, self._between_calls[0]
            try:
                self.run(Segment([], away, set(away), set(away)))
            finally:
                self._settings = settings

    def _holdings(self, structure: Structure, scalars: dict[int, Array]) -> dict[int, Holding]:
        segment = structure.segment
        # After an error the program may go on, with its arrays as they were.
        may_overwrite = not any(step.op.can_raise for step in segment.steps)
        holdings = {}
        for n, value in enumerate(structure.inputs):
            if n not in scalars:
                is_kept = (segment.outlives(value) and not value.borrowed) or value in segment.gathered
                is_writable = value.host is None or (value.host.flags.writeable and not value.borrowed)
                pieces = value.remote.pieces if value.remote else (Piece.on_host(value.type.shape),)
                holdings[n] = Holding(pieces, is_kept, may_overwrite and is_writable and not is_kept)
        return holdings

    def _plan(
        self, structure: Structure, family: Family, scalars: dict[int, Array], holdings: dict[int, Holding]
    ) -> Plan:
        settings = self._settings
        family.call, family.runs = self._calls, family.runs + 1 if family.call == self._calls else 1
        is_resident = any(value.remote for value in structure.inputs)
        key = tuple(holdings.values()), _REPEATS if is_resident else 1
        plan = family.find(key, structure, scalars)
        if family.runs > 2 and self.cluster.size > 1 and not (plan and plan.is_distributed):
            key = key[0], _REPEATS
            plan = family.find(key, structure, scalars)
        if plan is None or settings.check_passes:
            is_trivial = family.numpy_seconds <= TRIVIAL_SECONDS * len(structure.segment.steps)
            worthwhile = settings.spread or is_resident or not is_trivial
            goal = Goal(settings.scheduler, settings.spread, key[1]) if worthwhile else None
            plan = make_plan(structure, family, holdings, self.profile, settings, goal)
            self._ship(plan)
            family.add(key, plan)
            self._statistics.planned += 1
        return plan

    def _ship(self, plan: Plan) -> None:
        programs = {rank: plan.lowered.programs[rank] for rank in plan.ranks}
        if compile_kernels(programs.values()) and compiler().problem:  # here first, so that this host compiles once
            say_once(f"{compiler().problem}, so fused operations run as NumPy in blocks; CC names the compiler")
        plan.name = self.cluster.new_name()
        self.cluster.ship(plan.name, programs)
        weakref.finalize(plan, self.cluster.forget, plan.name, plan.ranks).atexit = False

    def _account(self, plan: Plan, family: Family, outcomes: list[Outcome]) -> None:
        statistics = self._statistics
        statistics.segments += 1
        statistics.predicted_seconds += plan.seconds
        statistics.numpy_seconds += family.numpy_seconds
        statistics.untiled.update((source[:2], name) for source, name in plan.untiled)
        for rank, outcome in zip(plan.ranks, outcomes):
            (tasks, sent_bytes, peak_bytes), total = plan.loads[rank], statistics.ranks[rank]
            total.tasks, total.sent_bytes = total.tasks + tasks, total.sent_bytes + sent_bytes
            total.busy_seconds += outcome.busy_seconds
            total.peak_bytes = max(total.peak_bytes, peak_bytes)
        if self.profile.learn([timing for outcome in outcomes for timing in outcome.timed]) and not self.spread:
            family.plans.clear()

    def _raise_first_error(self, segment: Segment, plan: Plan, outcomes: list[Outcome]) -> None:
        failures = [
            (o.source.step, rank, o.source, o.error) for rank, o in zip(plan.ranks, outcomes) if o.error and o.source
        ]
        if failures:
            step, rank, source, error = min(failures, key=lambda failure: failure[:2])
            error.add_note(f"distexec: raised on rank {rank}, by the operation at {source}")
            failures.clear()
            for outcome in outcomes:  # a frame in the traceback has it, and that cycle would keep every array alive
                outcome.error = None
            raise StepFailed(segment.steps[step], error)

    def _keep(self, structure: Structure, plan: Plan, names: list[int], residents: list[Resident | None]) -> None:
        outputs = dict(zip((operand.value for operand in plan.graph.outputs), structure.segment.outputs))
        for (number, pieces), name, resident in zip(plan.lowered.results.items(), names, residents):
            value = outputs.get(number) or structure.inputs[number]
            if pieces[0] == Piece.on_host(value.type.shape):
                host = self.cluster.local.store.pop(name)[0]
                value.host = host if value.host is None else value.host
            value.remote = resident
