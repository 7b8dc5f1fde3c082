"""Compiling kernels for this host, once each. Kernels travel as source, so every host builds what it can run."""

import ctypes
import hashlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from distexec.files.cache import cache_folder, keep_within, mark_used
from distexec.files.temporary import temporary_folder, until_exit
from distexec.kernels import trial
from distexec.kernels.background import Background, batches
from distexec.kernels.c_preamble import preamble, vector_functions
from distexec.kernels.library import Function, fetch, load, store
from distexec.ops.cores import usable_cores
from distexec.ops.threads import share_out

# No -ffast-math and no contraction into FMA: both would change NumPy's results.
_FLAGS = (
    "-O3 -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=off -fwrapv -fno-builtin -shared -fPIC -pipe"
)
_MODELS = ("-fp-model=precise", "")
"""Intel's compilers are inexact without the first, which others reject. It allows FMA, so it precedes the flags."""
_TARGETS = ("-march=native -mprefer-vector-width=512", "-march=native", "-mcpu=native", "")
"""Tried in turn, since compilers and processors differ in what they accept."""
_CACHE_BYTES = 256 << 20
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
        self.has_news = False
        """Whether it has been at work since this was last cleared."""
        self._background = Background(self._build)
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._is_over = False
        self._loaded: dict[str, Function | None] = {}
        self._path = shutil.which(command[0])
        host = processor(), platform.libc_ver(), preamble()
        flags = _MODELS, _FLAGS, _TARGETS
        self.identity = repr((command, self._path and os.stat(self._path).st_mtime, flags, host))
        """All that the code depends on besides its source, so that unlike hosts can share a cache."""
        until_exit().callback(self._give_up)

    @property
    def problem(self) -> str | None:
        """Why no kernel at all is compiled."""
        return self._verdict.problem

    @property
    def may_be_usable(self) -> bool:
        """As far as is known without waiting for its trial."""
        return self._path is not None and not ("_verdict" in vars(self) and self.problem)

    def function(self, source: str) -> Function | None:
        """`None` if it cannot be compiled, or is still being compiled in the background."""
        if source not in self._loaded:
            if source in self._background.queue:
                self._background.add()  # in case a fork has paused it
                return None
            self.prepare([source])
        return self._loaded[source]

    def prepare(self, sources: Iterable[str]) -> None:
        """Compile these side by side, and wait for them."""
        if missing := self.not_cached(sources):
            self._background.pause()
            self._verdict  # noqa: B018  (once, and not on each thread)
            lots = batches(self._missing(missing))
            share_out(lambda number: self._build(lots[number]), len(lots), len(usable_cores()))

    def start(self, sources: Iterable[str]) -> list[str]:
        """Compile these in the background. Returns those that are not ready."""
        self._background.add(missing := self._missing(sources))
        return missing

    def _missing(self, sources: Iterable[str]) -> list[str]:
        return [source for source in dict.fromkeys(sources) if source not in self._loaded]

    def not_cached(self, sources: Iterable[str]) -> list[str]:
        """Loads the others."""
        for source in (missing := self._missing(sources)):
            with suppress(OSError):
                path = self._entry(source, ".so")
                self._loaded[source] = load(path, fetch(path))[_symbol(path)]
                mark_used(path)
        return self._missing(missing)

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
        if inexact := trial.first_inexact(lambda: _keep_and_load([self._entry(trial.SOURCE, ".so")], code).kernel):
            command = shlex.join(self.command)
            return _Verdict(problem=f"refused {command}, whose arithmetic is not exact (it gets `{inexact}` wrong)")
        return _Verdict(model)

    def _entry(self, source: str, suffix: str) -> Path:
        return cache_folder("kernels") / (hashlib.sha256((self.identity + source).encode()).hexdigest()[:32] + suffix)

    def _build(self, sources: Sequence[str]) -> None:
        """As one library, which is kept under the name of each."""
        paths = {source: self._entry(source, ".so") for source in sources if source not in self._loaded}
        try:
            if paths and not self.problem:
                text = "".join(_renamed(source, _symbol(path)) for source, path in paths.items())
                library = _keep_and_load(list(paths.values()), self._compile(text, self._verdict.model))
                self._loaded.update({source: library[_symbol(path)] for source, path in paths.items()})
                keep_within(cache_folder("kernels"), _CACHE_BYTES)
        except OSError as error:
            if len(paths) == 1:
                self.failure = self.failure or f"{self.command[0]} could not build a kernel ({error})"
            for source in paths if len(paths) > 1 else ():
                self._build([source])
        for source in paths:
            self._loaded.setdefault(source, None)
        self.has_news = True

    def _compile(self, source: str, model: str) -> bytes:
        libraries = ["-lmvec", "-lm"] if vector_functions() else ["-lm"]
        with tempfile.TemporaryDirectory(dir=temporary_folder(), ignore_cleanup_errors=True) as folder:
            output = Path(folder, "kernel.so")
            for target in _TARGETS:
                flags = [*f"{model} {_FLAGS} {target}".split(), "-x", "c", "-", "-o", str(output), *libraries]
                status, messages = self._run(flags, preamble() + source, folder)
                if status == 0:
                    return output.read_bytes()
        errors = [line for line in messages.decode(errors="replace").splitlines() if "error" in line]
        raise OSError(errors[0] if errors else f"status {status}")

    def _run(self, flags: list[str], source: str, folder: str) -> tuple[int, bytes]:
        if self._is_over:
            raise OSError("the program has ended")
        environment = os.environ | {"TMPDIR": folder}  # a killed compiler leaves its own files there
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [*self.command, *flags], stdin=pipe, stdout=pipe, stderr=pipe, env=environment
        ) as process:
            self._processes.add(process)
            try:
                _, messages = process.communicate(source.encode())
            finally:
                self._processes.discard(process)
                process.kill()
        return process.returncode, messages

    def _give_up(self) -> None:
        """The program does not wait for kernels that it will never run."""
        self._is_over = bool(self._background.queue)
        for process in list(self._processes):
            process.kill()


def _symbol(path: Path) -> str:
    return f"kernel_{path.stem}"


def _renamed(source: str, symbol: str) -> str:
    return f"#define kernel {symbol}\n#define compute inner_{symbol}\n{source}\n#undef kernel\n#undef compute\n"


def _keep_and_load(paths: Sequence[Path], code: bytes) -> ctypes.CDLL:
    for path in paths:
        with suppress(OSError):  # the cache may be full
            store(path, code)
    return load(paths[0], code)


@cache
def compiler() -> Compiler:
    named = os.environ.get("CC", "")
    try:
        return Compiler(shlex.split(named) or [next(filter(shutil.which, ("cc", "gcc", "clang")), "cc")])
    except ValueError:  # a lone quote, which may be part of a path
        return Compiler([named])
