"""Making each measurement once, in processes of its own, and checking its results."""

import functools
import os
import pickle
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from job import MOST_CALLS, Job, Measurement

from distexec.report.differences import difference

HERE = Path(__file__).resolve().parent
EXAMPLES = {
    name: HERE.parent / "examples" / f"{name}.py"
    for name in ("kalman", "attention", "encoder", "black_scholes", "heat", "kmeans", "logistic", "nbody")
}
WORKLOADS = {path.stem: path for path in sorted(HERE.glob("workloads/[!_]*.py"))}
FOLDERS = "tuned", "second", "third", "unseen"
PROGRAMS = {path.stem: path for kind in FOLDERS for path in sorted(HERE.glob(f"programs/{kind}/*.py"))}
MODELS = EXAMPLES | WORKLOADS | PROGRAMS
TIME_LIMIT = 180
"""Seconds, for each launch."""


class Side(NamedTuple):
    label: str
    module: str
    """In `peers`. Its `prepare` turns a model file into the function to time."""
    ranks: int = 0
    """With none, there is no `mpirun`."""
    calls: int = MOST_CALLS
    needs: str = "numpy"
    """A package or a program."""
    threads: int | None = None
    """For `OMP_NUM_THREADS`."""

    @property
    def is_installed(self) -> bool:
        return bool(find_spec(self.needs) or shutil.which(self.needs))


NUMPY = Side("NumPy", "with_numpy")
DISTEXEC = Side("distexec, 2 ranks", "with_distexec", ranks=2)
SEARCHED = Side("distexec, searched at once", "with_search", ranks=2)
ONE_CORE = Side("distexec, 1 core", "with_distexec", ranks=1)
ON_TWO_CORES = (
    Side("One process", "with_distexec"),
    DISTEXEC._replace(label="Two ranks"),
    Side("Two ranks of one thread", "with_search", ranks=2, threads=1),
)
PEERS = {
    "dask": Side("Dask, threads", "with_dask", calls=3, needs="dask"),
    "jax": Side("JAX", "with_jax", calls=4, needs="jax"),
    "torch": Side("torch.compile", "with_torch", calls=4, needs="torch"),
    "by_hand": Side("mpi4py and C, 2 ranks", "by_hand", ranks=2, needs="cc"),
}


class WrongResult(Exception):
    pass


class Bench:
    def __init__(self, folder: Path, models: list[str], peers: list[str], scale: float) -> None:
        self.folder, self.scale = folder, scale
        self.examples = {name: path for name, path in EXAMPLES.items() if name in models}
        self.workloads = {name: path for name, path in WORKLOADS.items() if name in models}
        self.programs = [name for name in PROGRAMS if name in models]
        self.peer_names, self.peers = peers, [PEERS[peer] for peer in peers if peer in PEERS]
        self._measured: dict[tuple[Side, Path, bool], Measurement] = {}

    def measure(self, side: Side, model: Path, warm: bool = False) -> Measurement:
        """With empty caches, or with what that run left in them. The results are held against NumPy's."""
        key = side._replace(label=""), model, warm
        if key not in self._measured:
            if side != NUMPY:
                self.measure(side if warm else NUMPY, model)
            expected, got = (self.folder / name for name in (f"{model.stem}.pickle", "results.pickle"))
            self._measured[key] = self._time(side, model, self.scale, side.calls, expected if side == NUMPY else got)
            if side != NUMPY and (problem := _difference(_read(got), _read(expected))):
                raise WrongResult(f"{model.stem} on {side.label}: {problem}")
        return self._measured[key]

    def measure_variant(self, model: Path, scale: float, calls: int, **keywords: int) -> Measurement:
        """distexec with warm caches, on more work than NumPy would finish in time, and so unchecked."""
        self.measure(DISTEXEC, model)
        return self._time(DISTEXEC, model, self.scale * scale, calls, None, **keywords)

    def _time(
        self, side: Side, model: Path, scale: float, calls: int, results: Path | None, **keywords: int
    ) -> Measurement:
        job = Job(side.module, side.ranks, model, scale, keywords, calls, results)
        cache = f"{model.stem}-{side.module}-{side.ranks}-{side.threads}"
        measured: Measurement = self.launch("timing.py", job, side.ranks, cache, side.threads)
        print(f"{model.stem:16}{side.label:24}", *(f"{s:7.3f}" for s in measured.seconds), "s", file=sys.stderr)
        return measured

    def environment(self, cache: str, threads: int | None = None) -> dict[str, str]:
        # The launcher beside this Python is the one that fits its mpi4py.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
        limit = {} if threads is None else {"OMP_NUM_THREADS": str(threads)}
        return {**os.environ, "PATH": path, "DISTEXEC_CACHE": str(self.folder / cache), **limit}

    def launch(
        self, script: str, question: Any, ranks: int = 0, cache: str = "cache", threads: int | None = None
    ) -> Any:
        """Run a script that reads a pickled question from the file it is given, and leaves the answer there."""
        letter = self.folder / "letter.pickle"
        letter.write_bytes(pickle.dumps(question))
        pin = functools.partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
        launcher = ["mpirun", "--bind-to", "none", "-n", str(ranks)]  # or Open MPI would give two ranks two cores
        subprocess.run(
            [*(launcher if ranks else []), sys.executable, str(HERE / script), str(letter)],
            env=self.environment(cache, threads),
            preexec_fn=pin if ranks == 1 else None,
            stdin=subprocess.DEVNULL,
            timeout=TIME_LIMIT,
            check=True,
        )
        return _read(letter)


def _read(path: Path) -> Any:
    return pickle.loads(path.read_bytes())


def _difference(got: list[Any], expected: list[Any]) -> str | None:
    if len(got) != len(expected):
        return f"{len(got)} results, where {len(expected)} are expected"
    return next(filter(None, map(difference, got, expected)), None)
