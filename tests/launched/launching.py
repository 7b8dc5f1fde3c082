"""Starting Python as a user would, under `mpirun` or not, with a time limit."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
SECONDS = 300

_ENVIRONMENT = {
    "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
    "MPIEXEC_TIMEOUT": str(SECONDS + 5),  # in case pytest itself is killed
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "^ofi",  # looking for a fabric takes a second at each start; `.ci/installs` runs the default
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
_OPEN_MPI_BANNER = re.compile(r"^-{70,}\n.*?^-{70,}\n", re.DOTALL | re.MULTILINE)


class Finished(NamedTuple):
    out: str
    err: str


def launch(*command: object, status: int = 0, cwd: Path | None = None, **variables: str) -> Finished:
    """Fails the test unless the command ends in time, with this status."""
    with started(*command, cwd=cwd, **variables) as process:
        try:
            out, err = process.communicate(timeout=SECONDS)
        except subprocess.TimeoutExpired:
            process.terminate()
            pytest.fail("\n".join([f"no end within {SECONDS} s", *process.communicate(timeout=10)]))
    assert process.returncode == status, f"status {process.returncode}\n{out}\n{err}"
    return Finished(out, _OPEN_MPI_BANNER.sub("", err))


@contextmanager
def started(*command: object, cwd: Path | None = None, **variables: str) -> Iterator[subprocess.Popen]:
    """It is ended with the block."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | _ENVIRONMENT | variables
    with subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()  # unlike a kill, this lets mpirun end its ranks
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def eventually(condition: Callable[[], object], seconds: float = SECONDS) -> bool:
    deadline = time.monotonic() + seconds
    while not (holds := bool(condition())) and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds


def python(*arguments: object, ranks: int | None = None, **options) -> Finished:
    return launch(*(["mpirun", "-n", ranks] if ranks else []), sys.executable, *arguments, **options)


def distexec(*arguments: object, **options) -> Finished:
    return python("-m", "distexec", *arguments, **options)
