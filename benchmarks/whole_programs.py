"""Running a program of `programs/` once, as its user would, and timing the whole command from outside."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bench import HERE, PROGRAMS, Bench

_TOLERANCES = {4: 1e-4, 8: 1e-7}
"""By the bytes of a real number."""
_ENDING = "\nimport numpy, sys\nnumpy.savez(sys.argv[1], **{{name: {fetch}(x) for name, x in {call}.items()}})\n"


class Peer(NamedTuple):
    """The same text, with another `np` or under a decorator."""

    label: str
    needs: str
    preamble: str
    call: str = "model"
    fetch: str = "numpy.asarray"


NUMPY = Peer("NumPy", "numpy", "")
PEERS = {
    "dask": Peer("Dask", "dask", "import dask.array as np"),
    "jax": Peer("JAX", "jax", "import jax, jax.numpy as np; jax.config.update('jax_enable_x64', True)"),
    "torch": Peer("torch.compile", "torch", "import numpy as np, torch", "torch.compile(model)"),
    "numba": Peer("Numba", "numba", "import numpy as np, numba", "numba.njit(model, parallel=True)"),
    "cupy": Peer("CuPy", "cupy", "import cupy as np", fetch="np.asnumpy"),
}


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    """Of its largest process."""
    problem: str = ""
    where: dict[str, float] | None = None


class Race:
    """One program, at one size. Each run starts with a calibration, and with no kernels or plans."""

    def __init__(self, bench: Bench, name: str, **keywords: Any) -> None:
        self._bench, self._text, self._keywords = bench, PROGRAMS[name].read_text(), keywords
        with chdir(bench.folder):
            runpy.run_path(str(PROGRAMS[name])).get("prepare", lambda: None)()
        os.sync()

    def on_numpy(self) -> Run:
        return self._timed([sys.executable, self._script(NUMPY), "expected.npz"], self._bench.environment("none"))

    def on_peer(self, peer: Peer, most_seconds: float) -> Run:
        shutil.rmtree(cache := self._bench.folder / "peer", ignore_errors=True)
        environment = self._bench.environment("none") | {"TORCHINDUCTOR_CACHE_DIR": str(cache)}
        return self._checked(self._timed([sys.executable, self._script(peer), "got.npz"], environment, most_seconds))

    def on_distexec(self, ranks: int, *flags: str) -> Run:
        folder, launcher = self._bench.folder, ["mpirun", "--bind-to", "none", "-n", str(ranks)]
        distexec = [*launcher, sys.executable, "-m", "distexec"]
        if not (folder / "calibrated").exists():
            first = [*distexec, "run", str(HERE.parent / "examples" / "kalman.py"), "--set=n=200", "--spread"]
            self._timed(first, self._bench.environment("calibrated"))
        shutil.rmtree(folder / "fresh", ignore_errors=True)
        shutil.copytree(folder / "calibrated", folder / "fresh")
        command = [*distexec, "script", "--stats=stats.json", *flags, self._script(NUMPY), "got.npz"]
        run = self._checked(self._timed(command, self._bench.environment("fresh")))
        return run if run.problem else run._replace(where=json.loads((folder / "stats.json").read_text())["where"])

    def _script(self, peer: Peer) -> str:
        text = self._text.replace("import numpy as np", peer.preamble or "import numpy as np")
        ending = _ENDING.format(call=f"{peer.call}(**{self._keywords})", fetch=peer.fetch)
        (self._bench.folder / "program.py").write_text(text + ending)
        return "program.py"

    def _timed(self, command: list[str], environment: dict[str, str], most_seconds: float = 600) -> Run:
        with (self._bench.folder / "messages").open("w+") as messages:
            streams = {"stdin": subprocess.DEVNULL, "stdout": messages, "stderr": messages}
            Path("/proc/self/clear_refs").write_text("5")  # or a child's peak would start from this process's
            start = time.perf_counter()
            job = subprocess.Popen(command, cwd=self._bench.folder, env=environment, start_new_session=True, **streams)
            (alarm := threading.Timer(most_seconds, os.killpg, (job.pid, signal.SIGKILL))).start()
            _, job.returncode, usage = os.wait4(job.pid, 0)
            seconds = time.perf_counter() - start
            alarm.cancel()
            messages.seek(0)
            errors = [line.strip() for line in messages if "Error" in line.partition(":")[0]]
        problem = "too slow" if seconds >= most_seconds else (errors or ["failed"])[-1][:100] * bool(job.returncode)
        return Run(seconds, 1024 * usage.ru_maxrss, problem)

    def _checked(self, run: Run) -> Run:
        if run.problem:
            return run
        with np.load(self._bench.folder / "got.npz") as got, np.load(self._bench.folder / "expected.npz") as expected:
            wrong = [name for name in expected if not _agree(got[name], expected[name])]
        return run._replace(problem=f"{wrong[0]} differs" if wrong else "")


def _agree(got: np.ndarray, expected: np.ndarray) -> bool:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind not in "fc":
        return np.array_equal(got, expected)
    return np.linalg.norm(got - expected) <= _TOLERANCES[expected.real.itemsize] * np.linalg.norm(expected)
