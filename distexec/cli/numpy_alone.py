"""Timing plain NumPy for `--check`, in a process of its own.

After a run, the same process would pay for page faults that NumPy alone does not, and have only a rank's cores.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from distexec.cli.model_file import load_models
from distexec.cli.result_names import real
from distexec.trace.containers import Substitution

_MOST_CALLS = 3


class Job(NamedTuple):
    models: Sequence[str]
    settings: Sequence[str]
    inputs: Sequence[str]
    calls: int
    folder: str


def numpy_seconds(job: Job, cores: frozenset[int]) -> float | None:
    """Of its last call, on these cores. `None` if that process fails."""
    with tempfile.NamedTemporaryFile() as reply:
        command = [sys.executable, "-P", "-m", __name__, json.dumps(job), reply.name]
        nothing, own = subprocess.DEVNULL, _set_cores(cores)  # BLAS counts them as it is loaded
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            subprocess.run(
                command, stdin=nothing, stdout=nothing, stderr=nothing, cwd=job.folder, env=environment, check=False
            )
        finally:
            _set_cores(own)
        return float(text) if (text := reply.read()) else None


def _set_cores(cores: frozenset[int]) -> frozenset[int]:
    """This thread's, which a child inherits. Returns those that it had."""
    with suppress(AttributeError, OSError):
        before = frozenset(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores)
        return before
    return cores


def _time(job: Job) -> float:
    models, seconds = load_models(job.models, job.settings, job.inputs, None), 0.0
    for _ in range(min(job.calls, _MOST_CALLS)):
        arguments = [Substitution(real)(model.copied_arguments()) for model in models]
        start = time.perf_counter()
        results = [model.function(**own) for model, own in zip(models, arguments)]
        seconds = time.perf_counter() - start
        del results
    return seconds


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(repr(_time(Job(*json.loads(sys.argv[1])))))
