"""Compiling kernels for this host, once each. Kernels travel as source, so every host builds what it can run."""

import hashlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from distexec.files.cache import cache_folder
from distexec.files.temporary import temporary_folder
from distexec.kernels import trial
from distexec.kernels.c_preamble import preamble, vector_functions
from distexec.kernels.library import Function, fetch, load, store

# No -ffast-math and no contraction into FMA: both would change NumPy's results.
_FLAGS = (
    "-O3 -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=off -fwrapv -fno-builtin -shared -fPIC -pipe"
)
_MODELS = ("-fp-model=precise", "")
"""Intel's compilers are inexact without the first, which others reject. It allows FMA, so it precedes the flags."""
_TARGETS = ("-march=native -mprefer-vector-width=512", "-march=native", "-mcpu=native", "")
"""Tried in turn, since compilers and processors differ in what they accept."""
_PROCESSOR_FIELDS = {"model name", "flags", "Features", "CPU implementer", "CPU part", "cpu", "isa", "facilities"}
"""Of /proc/cpuinfo, on x86, Arm, POWER, RISC-V and IBM Z."""


@cache
def processor() -> str:
    """Identifies the instructions that this host can run. Where the system does not say, no host is like another."""
    fields = set()
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        fields = {line for line in lines if line.partition(":")[0].strip() in _PROCESSOR_FIELDS}
    return platform.machine() + ("".join(sorted(fields)) or platform.node())


class _Verdict(NamedTuple):
    model: str = ""
    """The one of `_MODELS` with which the compiler passed its trial."""
    problem: str | None = None


class Compiler:
    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.failure: str | None = None
        """What went wrong with the first kernel that a usable compiler could not build."""
        self._loaded: dict[str, Function | None] = {}
        self._path = shutil.which(command[0])
        host = processor(), platform.libc_ver(), preamble()
        flags = _MODELS, _FLAGS, _TARGETS
        self.identity = repr((command, self._path and os.stat(self._path).st_mtime, flags, host))
        """All that the code depends on besides its source, so that unlike hosts can share a cache."""

    @property
    def problem(self) -> str | None:
        """Why no kernel at all is compiled."""
        return self._verdict.problem

    def function(self, source: str) -> Function | None:
        """`None` if it cannot be compiled."""
        if source not in self._loaded:
            self._loaded[source] = None if self.problem else self._find_or_build(source)
        return self._loaded[source]

    def prepare(self, sources: Iterable[str]) -> None:
        """Compile these side by side."""
        missing = [source for source in dict.fromkeys(sources) if source not in self._loaded]
        if missing and not self.problem:
            with ThreadPoolExecutor(min(len(missing), os.cpu_count() or 1)) as pool:
                list(pool.map(self.function, missing))

    @cached_property
    def _verdict(self) -> _Verdict:
        if self._path is None:
            return _Verdict(problem=f"found no C compiler ({self.command[0]})")
        path = self._entry(trial.SOURCE, ".verdict")
        with suppress(OSError):
            return _Verdict(*json.loads(fetch(path)))
        try:
            verdict = self._try_out()
        except OSError as error:  # not kept, since a full disk or a missing licence may be cured
            return _Verdict(problem=f"{self.command[0]} could not build a kernel ({error})")
        with suppress(OSError):
            store(path, json.dumps(verdict).encode())
        return verdict

    def _try_out(self) -> _Verdict:
        for model in _MODELS:
            try:
                code = self._compile(trial.SOURCE, model)
                break
            except OSError:
                if model == _MODELS[-1]:
                    raise
        if inexact := trial.first_inexact(lambda: _keep_and_load(self._entry(trial.SOURCE, ".so"), code)):
            command = shlex.join(self.command)
            return _Verdict(problem=f"refused {command}, whose arithmetic is not exact (it gets `{inexact}` wrong)")
        return _Verdict(model)

    def _entry(self, source: str, suffix: str) -> Path:
        return cache_folder("kernels") / (hashlib.sha256((self.identity + source).encode()).hexdigest()[:32] + suffix)

    def _find_or_build(self, source: str) -> Function | None:
        path = self._entry(source, ".so")
        with suppress(OSError):
            return load(path, fetch(path))
        try:
            return _keep_and_load(path, self._compile(source, self._verdict.model))
        except OSError as error:
            self.failure = self.failure or f"{self.command[0]} could not build a kernel ({error})"
            return None

    def _compile(self, source: str, model: str) -> bytes:
        libraries = ["-lmvec", "-lm"] if vector_functions() else ["-lm"]
        with tempfile.TemporaryDirectory(dir=temporary_folder()) as folder:
            output = Path(folder, "kernel.so")
            for target in _TARGETS:
                done = subprocess.run(
                    [*self.command, *f"{model} {_FLAGS} {target}".split(), "-x", "c", "-", "-o", output, *libraries],
                    input=(preamble() + source).encode(),
                    env=os.environ | {"TMPDIR": folder},  # a killed compiler leaves its own files there
                    capture_output=True,
                    check=False,
                )
                if done.returncode == 0:
                    return output.read_bytes()
        errors = [line for line in done.stderr.decode(errors="replace").splitlines() if "error" in line]
        raise OSError(errors[0] if errors else f"status {done.returncode}")


def _keep_and_load(path: Path, code: bytes) -> Function:
    with suppress(OSError):  # the cache may be full
        store(path, code)
    return load(path, code)


@cache
def compiler() -> Compiler:
    named = os.environ.get("CC", "")
    try:
        return Compiler(shlex.split(named) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")])
    except ValueError:  # a lone quote, which may be part of a path
        return Compiler([named])
