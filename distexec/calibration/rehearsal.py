"""Timing some of a program's tasks on made-up data, with their real strides and all ranks busy."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from distexec.cost.profile import CACHED_BYTES, Load
from distexec.graph import Array, ArrayType, Op, Region, without_broadcast
from distexec.lower.program import Run, Window
from distexec.ops.parallel import run_on_threads
from distexec.runtime.worker import Worker

_MOST_BYTES = 96 << 20
_FEWEST_ROUNDS = 8
_MOST_SKEW = 4
"""How many times more bytes a part may touch for its work than the whole does."""
_MOST_RUNS, _ENOUGH_SECONDS = 9, 0.015


class Trial(NamedTuple):
    task: int
    box: Region | None
    """The part of the task's loops to run, if not all."""


def shortened(run: Run, load: Load, share: float) -> tuple[Trial, Load]:
    """About this share of a task, and what that part asks of its rank."""
    assert run.task is not None
    share = min(share, _MOST_BYTES / max(load.traffic, 1))
    extents = run.op.signature(_types(run.inputs)).extents
    loop = next((loop for loop, extent in enumerate(extents) if extent * share >= _FEWEST_ROUNDS), None)
    if share > 0.7 or not extents:
        return Trial(run.task, None), load
    loop = extents.index(max(extents)) if loop is None else loop
    box = Region.whole(extents).along(loop, 0, max(1, round(extents[loop] * share)))
    part = _load_of(run, load, box)
    if part.traffic > max(CACHED_BYTES, _MOST_SKEW * share * load.traffic):  # a sliver of a product only packs
        box = Region.whole(extents)
        while box.size > max(1, share * math.prod(extents)):
            loop = box.shape.index(longest := max(box.shape))
            box = box.along(loop, 0, (longest + 1) // 2)
        part = _load_of(run, load, box)
    return Trial(run.task, box), part


def _load_of(run: Run, whole: Load, box: Region) -> Load:
    op, inputs, outputs = _part(run, box)
    traffic = whole.traffic * _distinct_bytes(inputs + outputs) // _distinct_bytes(run.inputs + run.outputs)
    return whole._replace(work=op.work(_types(inputs)), traffic=traffic)


def rehearse(worker: Worker, name: int, trials: Mapping[int, Sequence[Trial]], alone: bool) -> list[float | None]:
    runs = {run.task: run for run in worker.programs[name].instructions if type(run) is Run}
    with worker.on_cores(alone) as threads, np.errstate(all="ignore"):
        return [_time(runs[task], box, threads) for task, box in trials[worker.transport.rank]]


def _time(run: Run, box: Region | None, threads: int) -> float | None:
    """Nothing, if the operation refuses the data."""
    op, reads, writes = (run.op, run.inputs, run.outputs) if box is None else _part(run, box)
    try:
        inputs, outputs = _made_up(reads, writes, op.can_raise)
        outputs[0] = inputs[0] if run.in_place else outputs[0]
        times: list[float] = []
        while len(times) < 2 or (len(times) < _MOST_RUNS and min(times) * len(times) < _ENOUGH_SECONDS):
            start = time.perf_counter()
            run_on_threads(op, inputs, outputs, threads)
            times.append(time.perf_counter() - start)
        return statistics.median_low(times)  # the first run pays for fresh memory, and any may lose its core
    except Exception:
        return None


def _made_up(reads: Sequence[Window], writes: Sequence[Window], op_may_refuse: bool) -> tuple[list[Array], list[Array]]:
    """Operands that share a storage share memory here too. Pages that no window shows cost nothing."""
    ends: dict[int, int] = {}
    for window in (*reads, *writes):
        ends[window.storage] = max(ends.get(window.storage, 0), window.reach[1])
    storages = {storage: np.zeros(end, np.uint8) for storage, end in ends.items()}
    inputs, outputs = (
        [np.ndarray(w.shape, w.dtype, storages[w.storage], *w[3:]) for w in ws] for ws in (reads, writes)
    )
    rng = np.random.default_rng(0)
    for array in inputs:
        distinct = without_broadcast(array)
        shape = distinct.shape[-2 if op_may_refuse else -1 :]  # equal rows are quick to make, but singular
        distinct[...] = rng.uniform(0.5, 1, shape) if array.dtype.kind in "fc" else array.ndim > 0
    return inputs, outputs


def _part(run: Run, box: Region) -> tuple[Op, tuple[Window, ...], tuple[Window, ...]]:
    op, reads, writes = run.op.tile(_types(run.inputs), box)
    inputs = tuple(_narrowed(window, region) for window, region in zip(run.inputs, reads) if region is not None)
    return op, inputs, tuple(map(_narrowed, run.outputs, writes))


def _narrowed(window: Window, region: Region) -> Window:
    offset = window.offset + sum(start * stride for (start, _), stride in zip(region, window.strides))
    return window._replace(shape=region.shape, offset=offset)


def _types(windows: Sequence[Window]) -> tuple[ArrayType, ...]:
    return tuple(ArrayType(window.shape, window.dtype) for window in windows)


def _distinct_bytes(windows: Sequence[Window]) -> int:
    return sum(
        window._replace(shape=tuple(n for n, s in zip(window.shape, window.strides) if s)).nbytes for window in windows
    )
