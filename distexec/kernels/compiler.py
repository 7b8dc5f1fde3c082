"""Compiling kernels for this host, once each. Kernels travel as source, so every host builds what it can run."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from distexec.files.cache import cache_folder
from distexec.files.temporary import temporary_folder
from distexec.kernels.c_preamble import preamble, vector_functions
from distexec.kernels.library import Function, fetch, load, store

# No -ffast-math and no contraction into FMA: both would change NumPy's results.
_FLAGS = (
    "-O3 -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=off -fwrapv -fno-builtin -shared -fPIC -pipe"
)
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


class Compiler:
    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.problem: str | None = None
        """Why kernels are not being compiled."""
        self._loaded: dict[str, Function | None] = {}
        path = shutil.which(command[0])
        if path is None:
            self.problem = f"found no C compiler ({command[0]})"
        host = processor(), platform.libc_ver(), preamble()
        self.identity = repr((command, path and os.stat(path).st_mtime, _FLAGS, _TARGETS, host))
        """All that the code depends on besides its source, so that unlike hosts can share a cache."""

    def function(self, source: str) -> Function | None:
        """`None` if it cannot be compiled."""
        if source not in self._loaded:
            self._loaded[source] = None if self.problem else self._find_or_build(source)
        return self._loaded[source]

    def prepare(self, sources: Iterable[str]) -> None:
        """Compile these side by side."""
        if missing := [source for source in dict.fromkeys(sources) if source not in self._loaded]:
            with ThreadPoolExecutor(min(len(missing), os.cpu_count() or 1)) as pool:
                list(pool.map(self.function, missing))

    def _find_or_build(self, source: str) -> Function | None:
        name = hashlib.sha256((self.identity + source).encode()).hexdigest()[:32] + ".so"
        path = cache_folder("kernels") / name
        with suppress(OSError):
            return load(path, fetch(path))
        try:
            code = self._compile(source)
            with suppress(OSError):  # the cache may be full
                store(path, code)
            return load(path, code)
        except OSError as error:
            self.problem = f"{self.command[0]} could not build a kernel ({error})"
            return None

    def _compile(self, source: str) -> bytes:
        libraries = ["-lmvec", "-lm"] if vector_functions() else ["-lm"]
        with tempfile.TemporaryDirectory(dir=temporary_folder()) as folder:
            output = Path(folder, "kernel.so")
            for target in _TARGETS:
                done = subprocess.run(
                    [*self.command, *_FLAGS.split(), *target.split(), "-x", "c", "-", "-o", output, *libraries],
                    input=(preamble() + source).encode(),
                    env=os.environ | {"TMPDIR": folder},  # a killed compiler leaves its own files there
                    capture_output=True,
                    check=False,
                )
                if done.returncode == 0:
                    return output.read_bytes()
        errors = [line for line in done.stderr.decode(errors="replace").splitlines() if "error" in line]
        raise OSError(errors[0] if errors else f"status {done.returncode}")


@cache
def compiler() -> Compiler:
    named = os.environ.get("CC", "")
    try:
        return Compiler(shlex.split(named) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")])
    except ValueError:  # a lone quote, which may be part of a path
        return Compiler([named])
