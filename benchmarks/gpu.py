"""distexec against the same text on eager CuPy, in one process, with the calls taken in turn.

mpirun --bind-to none -n 4 python benchmarks/gpu.py [host|resident] [MODEL ...]

The status is 1 if a result differs from CuPy's, or a geometric mean misses its target.
"""

import functools
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import distexec
from distexec.api.session import current
from distexec.planning.tiers import Tier

EXAMPLES = Path(__file__).parents[1] / "examples"
TARGETS = {"host": 1.3, "resident": 1.5}
LEAST_RESIDENT_SECONDS = 0.05
LARGE = {
    "kalman": {"n": 4800},
    "attention": {"tokens": 16_384},
    "encoder": {"batch": 224},
    "black_scholes": {"n": 220_000_000},
    "heat": {"n": 6500},
    "kmeans": {"n": 1_500_000},
    "logistic": {"n": 5_000_000},
    "nbody": {"n": 17_000},
}
"""Sizes at which CuPy takes that long on an H100 or an H200."""
WARM_UPS, CALLS = 4, 7


def each(function: Callable[[Any], Any], values: Any) -> Any:
    return {name: function(x) for name, x in values.items()} if isinstance(values, dict) else function(values)


def difference(ours: Any, theirs: Any) -> float:
    pairs = zip(ours.values(), theirs.values(), strict=True) if isinstance(theirs, dict) else [(ours, theirs)]
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) / (1e-4 if b.itemsize == 4 else 1e-9) for a, b in pairs)


def compare(name: str, is_resident: bool) -> tuple[float, float, dict[str, Any], bool]:
    """The median seconds of CuPy and of distexec, the latter's statistics, and whether they agree."""
    import cupy

    module, eager = (runpy.run_path(str(EXAMPLES / f"{name}.py")) for _ in range(2))
    eager["model"].__globals__["np"] = cupy
    inputs = module["inputs"](**LARGE[name] if is_resident else {})
    step = distexec.jit(module["model"], gather=not is_resident)
    if is_resident:
        theirs = functools.partial(eager["model"], **each(cupy.asarray, inputs))
        ours = functools.partial(step, **each(distexec.put, inputs))
    else:
        ours = functools.partial(step, **inputs)

        def theirs() -> Any:
            return each(cupy.asnumpy, eager["model"](**each(cupy.asarray, inputs)))

    seconds: dict[Any, list[float]] = {theirs: [], ours: []}
    for _ in range(WARM_UPS + CALLS):
        for call, times in seconds.items():
            start = time.perf_counter()
            result = call()
            cupy.cuda.Device().synchronize()
            times.append(time.perf_counter() - start)
            del result
    stats = step.stats
    agrees = difference(each(np.asarray, ours()), each(cupy.asnumpy, theirs())) <= 1
    return *(statistics.median(times[WARM_UPS:]) for times in seconds.values()), stats, agrees


def table(setting: str, names: list[str]) -> bool:
    import cupy

    print(
        f"\n| Model, {setting} | CuPy, ms | distexec, ms | Predicted, ms | GPU busy, ms | Speed-up |"
        + "\n|---"
        + "|---" * 5
        + "|"
    )
    ratios, is_sound = [], True
    for name in names:
        theirs, ours, stats, agrees = compare(name, setting == "resident")
        cupy.get_default_memory_pool().free_all_blocks()
        busy = sum(rank["busy_seconds"] for rank in stats["ranks"] if rank["device"] == "gpu")
        is_short = setting == "resident" and theirs < LEAST_RESIDENT_SECONDS
        sizes = "".join(f", {key}={n:,}" for key, n in LARGE[name].items() if setting == "resident")
        figures = " | ".join(f"{1000 * x:.1f}" for x in (theirs, ours, stats["predicted_seconds"], busy))
        notes = " DIFFERS" * (not agrees) + " (too small for this card)" * is_short
        print(f"| {name}{sizes} | {figures} | {theirs / ours:.2f}{notes} |", flush=True)
        ratios.append(theirs / ours)
        is_sound &= agrees and not is_short
    mean = statistics.geometric_mean(ratios)
    print(f"| **Geometric mean** | | | | | **{mean:.2f}** |")
    print(f"\nThe target is at least {TARGETS[setting]}.", flush=True)
    return is_sound and mean >= TARGETS[setting]


def main(words: list[str]) -> int:
    if unknown := [word for word in words if word not in (*TARGETS, *LARGE)]:
        sys.exit(f"{unknown[0]} is none of {', '.join([*TARGETS, *LARGE])}")
    distexec.init()
    current().engine.lowest_tier = Tier.SEARCHED  # as under `run --repeat`
    import cupy

    print(f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, CuPy {cupy.__version__}")
    settings, names = ([word for word in known if word in words] or list(known) for known in (TARGETS, LARGE))
    met = [table(setting, names) for setting in settings]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
