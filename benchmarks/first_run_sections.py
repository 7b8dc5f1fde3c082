"""The sections on what a program that is run once pays: its start, and its first calls."""

import shutil
import subprocess
import sys
import time

import numpy as np
import short_programs
from bench import Bench, WrongResult
from figures import Figures, Target

from distexec.report.differences import difference

STARTS, TRIES = 15, 3
FACTOR, EXTRA_SECONDS = 1.15, {"first": 0.25, "second": 0.02}


def start_up(bench: Bench) -> Figures:
    (empty := bench.folder / "empty.py").touch()
    commands = ["-c", "import numpy, mpi4py.MPI"], ["-m", "distexec", "script", str(empty)]

    def seconds(words: list[str]) -> float:
        start = time.perf_counter()
        command, environment = ["mpirun", "-n", "2", sys.executable, *words], bench.environment("start")
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return time.perf_counter() - start

    floor, ours = np.median([[seconds(words) for words in commands] for _ in range(STARTS)], axis=0)
    columns = {"Seconds": {"NumPy and mpi4py imported": floor, "An empty script": ours}}
    target = Target("An empty run, extra seconds", ours - floor, "at most", 0.15)
    return Figures("Start-up on two ranks", [target], columns, rows="Run")


def short(bench: Bench) -> Figures:
    names = [name.removeprefix("case_") for name in vars(short_programs) if name.startswith("case_")]
    columns: dict[str, dict[str, float]] = {f"{side}, {call}": {} for call in EXTRA_SECONDS for side in _SIDES}
    for name in names[: max(1, round(len(names) * bench.scale))]:
        medians = np.median([_race(bench, name) for _ in range(TRIES)], axis=0)
        for column, seconds in zip(columns.values(), medians.T.flat):
            column[name.replace("_", " ")] = seconds
    targets = []
    for call, extra in EXTRA_SECONDS.items():
        theirs, ours = (columns[f"{side}, {call}"] for side in _SIDES)
        worst = max(ours[name] - FACTOR * theirs[name] for name in ours)
        targets.append(Target(f"The {call} call, most seconds over {FACTOR} times NumPy's", worst, "at most", extra))
    return Figures("Seconds of a short program's first two calls", targets, columns, rows="Program")


_SIDES = "NumPy", "distexec"


def _race(bench: Bench, name: str) -> tuple[list[float], list[float]]:
    shutil.rmtree(bench.folder / "short", ignore_errors=True)
    theirs, expected = bench.launch("first_runs.py", (name, False))
    ours, got = bench.launch("first_runs.py", (name, True), ranks=2, cache="short")
    if problem := difference(got, expected, 1e-7):
        raise WrongResult(f"{name}: {problem}")
    return theirs, ours
