"""The sections on the planner: its predictions, its own speed, and plans for odd clusters and large files."""

from statistics import median

import numpy as np
from bench import EXAMPLES, HERE, SEARCHED, Bench, WrongResult
from figures import Figures, Target

from distexec.report.differences import difference

PROFILES = HERE.parent / "examples" / "profiles"
SLOWED = {"nbody": 4, "attention": 1.5, "kmeans": 3}
"""The factor on each model's size, which makes a call long beside the system's time slices."""
LIMIT, COLUMNS, BLOCK_ROWS = 600_000_000, 500, 20_000


def prediction(bench: Bench) -> Figures | None:
    runs = {name: bench.measure(SEARCHED, path) for name, path in bench.examples.items()}
    if not runs:
        return None
    errors = {name: 100 * (run.predicted / run.median - 1) for name, run in runs.items()}
    columns = {
        "Predicted, ms": {name: 1e3 * run.predicted for name, run in runs.items()},
        "Measured, ms": {name: 1e3 * run.median for name, run in runs.items()},
        "Error, %": errors,
    }
    target = Target("Error of the first call's prediction, median, %", median(map(abs, errors.values())), "at most", 15)
    return Figures("Prediction", [target], columns)


def slowed_rank(bench: Bench) -> Figures | None:
    models = [(EXAMPLES[name], scale * bench.scale) for name, scale in SLOWED.items() if name in bench.examples]
    if not models:
        return None
    seconds = bench.launch("slowed_rank.py", models, ranks=2, cache="slowed")
    even, calibrated = ({name: own[way] for name, own in seconds.items()} for way in ("even", "calibrated"))
    saved = {name: 100 * (1 - calibrated[name] / even[name]) for name in even}
    columns = {"Even split, seconds": even, "Calibrated, seconds": calibrated, "Time saved, %": saved}
    target = Target("Time saved over the even split, median, %", median(saved.values()), "at least", 20)
    return Figures("One of two ranks sharing its core", [target], columns)


def planning(bench: Bench) -> Figures:
    profile, lengths = PROFILES / "infiniband-256.json", [max(1, round(n * bench.scale)) for n in (12, 120)]
    runs = [bench.launch("planning.py", ("stencil", steps, profile, 256, True)) for steps in lengths]
    seconds, megabytes = ({f"{run[0]:,}": run[n] / unit for run in runs} for n, unit in ((1, 1), (2, 1e6)))
    (few, short, _, _), (many, long, peak, _) = runs
    targets = [
        Target("Seconds for 100,000 tasks", long * 100_000 / many, "at most", 60),
        Target("Peak memory, MB", peak / 1e6, "at most", 2000),
        Target("Time for each task, few over many", (short / few) / (long / many), "at most", 1.5),
    ]
    return Figures("Planning for 256 ranks", targets, {"Seconds": seconds, "Peak MB": megabytes}, rows="Tasks")


def scaling(bench: Bench) -> Figures:
    profile, columns = PROFILES / "infiniband-1024.json", {}
    sizes = [size for size in (16, 64, 256, 1024) if size <= 1024 * bench.scale]
    for name in ("all_pairs", "stencil", "power_iteration", "products", "spectral"):
        runs = {f"{size:,}": bench.launch("planning.py", (name, 5, profile, size, False)) for size in sizes}
        columns[name] = {size: run[3] for size, run in runs.items()}
    return Figures("Simulated scaling", [], columns, rows="Ranks")


def large_file(bench: Bench) -> Figures:
    """The file is written block by block, and the expected results are summed from the blocks."""
    file, blocks, rng = bench.folder / "large.npy", max(1, round(50 * bench.scale)), np.random.default_rng(0)
    rows, gram, sums, extremes = blocks * BLOCK_ROWS, 0, 0, []
    with file.open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (rows, COLUMNS)})
        for _ in range(blocks):
            (x := rng.random((BLOCK_ROWS, COLUMNS))).tofile(stream)
            gram, sums, extremes = gram + x.T @ x, sums + x.sum(0), [*extremes, x.min(0), x.max(0)]
    expected = {"mean": sums / rows, "std": np.sqrt(np.diag(gram) / rows - (sums / rows) ** 2), "gram": gram}
    expected |= {"min": np.min(extremes, 0), "max": np.max(extremes, 0)}
    _, _, idle = bench.launch("large_file.py", (None, LIMIT), ranks=4)
    results, seconds, resident = bench.launch("large_file.py", (file, LIMIT), ranks=4)
    name = f"{file.stat().st_size / 1e9:.2g} GB"
    file.unlink()
    if problem := next(filter(None, (difference(results[key], expected[key]) for key in expected)), None):
        raise WrongResult(f"the large file: {problem}")
    columns = {"First call, seconds": seconds, "Idle rank, MB": idle / 1e6, "Largest rank, MB": resident / 1e6}
    target = Target("Resident memory over an idle rank's, MB", (resident - idle) / 1e6, "at most", LIMIT / 1e6)
    title = "A large file on 4 ranks, limited to 600 MB each"
    return Figures(title, [target], {heading: {name: x} for heading, x in columns.items()}, rows="File")
