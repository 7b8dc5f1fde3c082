"""What is measured, and the targets. A section that has none of the chosen models returns nothing."""

from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

from bench import DISTEXEC, EXAMPLES, HERE, NUMPY, ON_TWO_CORES, ONE_CORE, PEERS, Bench, Side
from figures import Figures, Target
from first_run_sections import short, start_up
from planner_sections import large_file, planning, prediction, scaling, slowed_rank
from whole_sections import tenfold, whole, whole_peers

Column = dict[str, float]
MEAN = "geometric mean"
TEN_TIMES_THE_WORK = {"nbody": 10**0.5, "kmeans": 10, "black_scholes": 10}
"""The factor on each model's size."""


def _ratios(above: Column, below: Column) -> Column:
    return {name: above[name] / below[name] for name in above}


def _worst(what: str, column: Column, relation: str, limit: float) -> Target:
    name = (min if relation in ("at least", "above") else max)(column, key=column.__getitem__)
    return Target(f"{what}, at worst ({name})", column[name], relation, limit)


def _race(bench: Bench, title: str, models: dict[str, Path], sides: list[Side], mean: float, least: float) -> Figures:
    seconds: dict[Side, Column] = {side: {} for side in (NUMPY, *sides)}
    for name, path in models.items():  # model by model, so that a drift in the machine's speed touches all sides alike
        for side, column in seconds.items():
            column[name] = bench.measure(side, path).median
    gains = {side: _ratios(seconds[NUMPY], seconds[side]) for side in sides}
    means = {side: geometric_mean(column.values()) for side, column in gains.items()}
    targets = [
        Target(f"Speed over NumPy, {MEAN}", means[DISTEXEC], "at least", mean),
        _worst("Speed over NumPy", gains[DISTEXEC], "at least", least),
    ]
    if (jax := PEERS["jax"]) in sides:
        targets.append(_worst("Speed over JAX", _ratios(gains[DISTEXEC], gains[jax]), "above", 1))
    columns = {side.label: {**gains[side], MEAN: means[side]} for side in sides}
    return Figures(title, targets, {"NumPy, seconds": seconds[NUMPY], **columns}, charted=columns)


def speed(bench: Bench) -> Figures | None:
    if not bench.examples:
        return None
    return _race(bench, "Speed over NumPy", bench.examples, [*bench.peers, DISTEXEC], mean=7, least=1.1)


def cores(bench: Bench) -> Figures | None:
    if not bench.examples:
        return None
    alone: Column = {}
    gains: dict[str, Column] = {side.label: {} for side in ON_TWO_CORES}
    for name, path in bench.examples.items():
        alone[name] = bench.measure(ONE_CORE, path).median
        for side in ON_TWO_CORES:
            gains[side.label][name] = alone[name] / bench.measure(side, path).median
    for column in gains.values():
        column[MEAN] = geometric_mean(column.values())
    targets = [Target(f"{side.label}, {MEAN}", gains[side.label][MEAN], "at least", 1.7) for side in ON_TWO_CORES[:2]]
    return Figures("Two cores over one", targets, {"One core, seconds": alone, **gains})


def first_call(bench: Bench) -> Figures | None:
    if not bench.examples:
        return None
    empty, warm = (
        {name: bench.measure(DISTEXEC, path, is_warm).first_call_excess for name, path in bench.examples.items()}
        for is_warm in (False, True)
    )
    targets = [_worst("Empty caches", empty, "at most", 6), _worst("Warm caches", warm, "at most", 1)]
    return Figures("Extra seconds of the first call", targets, {"Empty caches": empty, "Warm caches": warm})


def memory(bench: Bench) -> Figures | None:
    numpy, ours, more_time, more_memory = {}, {}, {}, {}
    for name, path in bench.examples.items():
        if name in TEN_TIMES_THE_WORK:
            usual = bench.measure(DISTEXEC, path, warm=True)  # or the peak might be the calibration's
            large = bench.measure_variant(path, TEN_TIMES_THE_WORK[name], calls=4)
            numpy[name], ours[name] = bench.measure(NUMPY, path).megabytes, usual.megabytes
            more_time[name], more_memory[name] = large.median / usual.median, large.megabytes / usual.megabytes
    if not ours:
        return None
    growth = {"Growth of time with 10x the work": more_time, "Growth of memory with 10x the work": more_memory}
    targets = [_worst("Peak memory over NumPy's", _ratios(ours, numpy), "below", 1)]
    targets += [_worst(what, column, "at most", 10) for what, column in growth.items()]
    return Figures("Memory", targets, {"NumPy, MB": numpy, "distexec, MB": ours, **growth})


def overhead(bench: Bench) -> Figures:
    task, operation, replayed, forced, loop_ratio = bench.launch(
        "overheads.py", list((bench.examples or EXAMPLES).values())
    )
    loop = HERE / "triple_loop.py"
    numpy, ours = bench.measure(NUMPY, loop), bench.measure(DISTEXEC, loop, warm=True)
    short, long = (
        bench.measure_variant(EXAMPLES["heat"], scale=1 / 4, calls=1, steps=round(steps * bench.scale))
        for steps in (100, 10_000)
    )
    targets = [
        Target("Executor, µs a task", task * 1e6, "at most", 5),
        Target("Tracing, µs an operation", operation * 1e6, "at most", 15),
        Target("Tracing, µs a replayed operation", replayed * 1e6, "at most", 4),
        Target("A segment that forces a scalar, µs", forced * 1e6, "at most", 60),
        Target("Scalar triple loop, time over NumPy's", loop_ratio, "at most", 1.2),
        Target("Scalar triple loop, extra seconds of the first call", ours.seconds[0] - numpy.median, "at most", 1),
        Target(
            "heat at n=500, peak memory of 10,000 steps over 100", long.peak_bytes / short.peak_bytes, "at most", 1.1
        ),
        Target("heat at n=500, plans for 10,000 steps", long.plans, "at most", 5),
    ]
    return Figures("Overhead", targets)


def others(bench: Bench) -> Figures | None:
    if not bench.workloads:
        return None
    figures = _race(bench, "Speed over NumPy on other workloads", bench.workloads, [DISTEXEC], mean=3, least=0.9)
    figures.charted = {}
    return figures


SECTIONS: dict[str, Callable[[Bench], Figures | None]] = {
    section.__name__: section
    for section in (
        *(whole, whole_peers, tenfold),
        *(speed, cores, first_call, short, start_up, memory, overhead, others),
        *(prediction, slowed_rank, large_file, planning, scaling),
    )
}
