"""The process that times distexec's own work: the executor's for a task, and the tracer's for an operation."""

import pickle
import statistics
import sys
import time
import timeit
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from job import load, make_inputs

import distexec.functions  # registers the spellings
from distexec.api.session import current
from distexec.graph import Source
from distexec.lower.program import Allocate, Free, Instruction, Program, Run, Window
from distexec.ops.elementwise import Cast
from distexec.planning.cache import PlanCache
from distexec.planning.settings import Settings
from distexec.runtime.executor import execute
from distexec.trace.invocation import Invocation
from distexec.trace.segment import ALWAYS_WORTHWHILE, Runner, Savings, Segment
from distexec.trace.structure import Structure
from distexec.trace.tracer import Tracer
from distexec.trace.values import Step, Value

TASKS = 2000
ROUNDS = 150
REPEATS = 31
SMALL = 1 / 16


def seconds_a_task() -> float:
    """A chain of tasks, each with a buffer to take and one to free, less the time within the tasks."""
    f8, worker = np.dtype("f8"), current().cluster.local
    windows = [(Window(n, (2,), f8, 0, (8,)),) for n in range(TASKS + 1)]
    steps: list[Instruction] = []
    for n in range(TASKS):
        steps += [Allocate(n + 1, 16), Run(Cast(f8), windows[n], windows[n + 1], Source()), Free(n)]
    program, seconds = Program(tuple(steps), (), (), 0), []
    for _ in range(REPEATS):
        start = time.perf_counter()
        outcome = execute(program, {0: np.ones(2)}, worker.transport, worker.pool)
        seconds.append(time.perf_counter() - start - outcome.busy_seconds)
        assert outcome.is_complete, outcome.error
    return statistics.median(seconds[1:]) / TASKS


class KeysOnly:
    """A runner that builds each segment's key, as finding its plan would, and computes nothing."""

    def run(self, segment: Segment) -> Iterable[tuple[Value, Value]]:
        hash(Structure(segment).key)
        for output in segment.outputs:
            output.host = np.empty(*output.type)
        return []

    def savings(self, pending: Sequence[Step]) -> Savings:
        return ALWAYS_WORTHWHILE


class AlwaysTraced(KeysOnly):
    def __init__(self, runner: Runner) -> None:
        self.run = runner.run


def tracing(model: Path) -> tuple[float, int]:
    """The seconds that tracing one call takes, and its operations."""
    module = load(model)
    inputs, seconds = make_inputs(module, SMALL), []
    for _ in range(REPEATS):
        invocation = Invocation(Tracer(KeysOnly()), module.model, (), inputs)
        start = time.perf_counter()
        invocation.run()
        invocation.tidy()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), invocation.operations


def time_steps(u: np.ndarray, v: np.ndarray, forces: bool) -> np.ndarray:
    peaks = np.zeros(ROUNDS)
    for turn in range(ROUNDS):
        u[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * v[1:-1]
        peaks[turn] = peak = u.max()
        if forces:
            float(peak)
    return peaks


def seconds_a_replayed_operation() -> float:
    """Views included, and nothing run."""
    seconds = []
    for _ in range(REPEATS):
        invocation = Invocation(Tracer(KeysOnly()), time_steps, (np.ones(100), np.ones(100), False), {})
        seconds.append(timeit.timeit(invocation.run, "import gc; gc.enable()", number=1) / invocation.operations)
    return statistics.median(seconds[1:])


def seconds_a_forced_scalar() -> float:
    """What a round costs more if it ends a segment. The ledger, which would leave these lines to NumPy, is kept out."""
    session, plans = current(), PlanCache()

    def seconds(forces: bool) -> float:
        tracer = Tracer(AlwaysTraced(session.engine.runner_for(Settings(), plans)))
        invocation = Invocation(tracer, time_steps, (np.ones(100), np.ones(100), forces), {})
        return timeit.timeit(invocation.run, "import gc; gc.enable()", number=1)

    return statistics.median(seconds(True) - seconds(False) for _ in range(REPEATS)) / ROUNDS


def triple_loop_over_numpy() -> float:
    """In turns within one process, since the machine's speed drifts by more than the margin."""
    module = load(Path(__file__).with_name("triple_loop.py"))
    inputs, jitted = module.inputs(), distexec.jit(module.model)
    jitted(**inputs)
    turns = ([timeit.timeit(partial(f, **inputs), number=1) for f in (jitted, module.model)] for _ in range(REPEATS))
    return statistics.median(ours / theirs for ours, theirs in turns)


if __name__ == "__main__":
    letter = Path(sys.argv[1])
    seconds, operations = map(sum, zip(*map(tracing, pickle.loads(letter.read_bytes()))))
    in_loops = seconds_a_replayed_operation(), seconds_a_forced_scalar()
    letter.write_bytes(pickle.dumps((seconds_a_task(), seconds / operations, *in_loops, triple_loop_over_numpy())))
