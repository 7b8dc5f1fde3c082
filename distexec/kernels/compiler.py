"""Compiling kernels for this host, once each, and loading them."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from distexec.files.atomic import atomic_write
from distexec.files.cache import cache_folder, temporary_folder
from distexec.kernels.c_preamble import preamble, vector_functions

Function = Callable[..., int]

# No -ffast-math and no contraction into FMA: both would change NumPy's results.
_FLAGS = (
    "-O3 -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=off -fwrapv -fno-builtin -shared -fPIC -pipe"
)
_TARGETS = ("-march=native -mprefer-vector-width=512", "-march=native", "-mcpu=native", "")
"""Tried in turn, since compilers and processors differ in what they accept."""
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def processor() -> str:
    """Identifies the instructions that this host can run."""
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        return "".join(
            {line: None for line in lines if line.startswith(("model name", "flags", "Features", "CPU part"))}
        )
    return platform.machine() + platform.processor()


class Compiler:
    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.problem: str | None = None
        """Why kernels are not being compiled."""
        self._loaded: dict[str, Function | None] = {}
        path = shutil.which(command[0])
        if path is None:
            self.problem = f"found no C compiler ({command[0]})"
        self.identity = repr((command, path and os.stat(path).st_mtime, _FLAGS, _TARGETS, processor(), preamble()))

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
            return _load(path)
        try:
            code = self._compile(source)
            with suppress(OSError):  # the cache may be full, or mounted without leave to execute
                return _load(_store(path, code))
            return _load(_store(temporary_folder() / name, code))
        except OSError as error:
            self.problem = f"{self.command[0]} could not build a kernel ({error})"
            return None

    def _compile(self, source: str) -> bytes:
        libraries = ["-lmvec", "-lm"] if vector_functions() else ["-lm"]
        with tempfile.TemporaryDirectory(prefix="distexec-") as folder:
            output = Path(folder, "kernel.so")
            for target in _TARGETS:
                command = [
                    *self.command,
                    *_FLAGS.split(),
                    *target.split(),
                    "-x",
                    "c",
                    "-",
                    "-o",
                    str(output),
                    *libraries,
                ]
                done = subprocess.run(command, input=preamble() + source, text=True, capture_output=True, check=False)
                if done.returncode == 0:
                    return output.read_bytes()
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        raise OSError(errors[0] if errors else f"status {done.returncode}")


def _store(path: Path, code: bytes) -> Path:
    with atomic_write(path) as file:
        file.write(code + hashlib.sha256(code).digest())  # the loader ignores what follows the library
    return path


def _load(path: Path) -> Function:
    stored = path.read_bytes()
    if hashlib.sha256(stored[:-_CHECKSUM_BYTES]).digest() != stored[-_CHECKSUM_BYTES:]:
        raise OSError(f"{path} is damaged")  # loading a truncated library would end the process
    return ctypes.CDLL(str(path)).kernel


@cache
def compiler() -> Compiler:
    return Compiler(shlex.split(os.environ.get("CC", "")) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")])
