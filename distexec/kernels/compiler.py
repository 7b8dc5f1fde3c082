"""Compiling kernels for this host, once each. Kernels travel as source, so every host builds what it can run.

A draft takes a third of the time to compile, and runs a little slower. It serves until the final code is asked for.
"""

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
from functools import cache, cached_property, partial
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
_DRAFT = (
    "-O1 -ftree-vrp -fpeel-loops -fexpensive-optimizations --param vect-epilogues-nomask=0 -fno-tree-dse -fno-dse"
    " -fno-tree-dominator-opts -fno-thread-jumps -fno-tree-sink -fno-tree-bit-ccp -fno-tree-reassoc -fno-ipa-modref"
    " -fno-ipa-pure-const -fno-tree-slsr -fno-forward-propagate -fno-cprop-registers -fno-shrink-wrap"
    " -fira-region=one --param ggc-min-heapsize=500000 -fno-asynchronous-unwind-tables"
)
"""The few passes of GCC that vector loops need. Another compiler rejects them, and its drafts are final."""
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
        self.revision = 0
        """Changes whenever a draft is replaced."""
        self._drafting, self._finishing = Background(partial(self._build, as_drafts=True)), Background(self._build)
        self._drafts: set[str] = set()
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._is_over = False
        self._loaded: dict[str, Function | None] = {}
        self._path = shutil.which(command[0])
        host = processor(), platform.libc_ver(), preamble()
        flags = _MODELS, _FLAGS, _TARGETS, _DRAFT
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
            for background in (self._drafting, self._finishing):
                if source in background.queue:
                    background.add()  # in case a fork has paused it
                    return None
            self.prepare([source])
        return self._loaded[source]

    def loaded(self, source: str) -> Function | None:
        return self._loaded.get(source)

    def if_ready(self, source: str) -> Function | None:
        """Never waits: the first call starts on it in the background."""
        if source not in self._loaded:
            self.start([source] if source in self._finishing.queue else self.not_cached([source]))
        return self._loaded.get(source)

    def prepare(self, sources: Iterable[str]) -> None:
        """Compile the final code of these side by side, and wait for it."""
        if missing := self.not_cached(sources, drafts_serve=False):
            self._drafting.pause()
            self._finishing.pause()
            self._verdict  # noqa: B018  (once, and not on each thread)
            lots = batches(self._missing(missing, drafts_serve=False))
            share_out(lambda number: self._build(lots[number]), len(lots), len(usable_cores()))

    def start(self, sources: Iterable[str], as_drafts: bool = False) -> list[str]:
        """Compile these in the background. Returns those that are not ready."""
        (self._drafting if as_drafts else self._finishing).add(missing := self._missing(sources, as_drafts))
        return missing

    def finish_drafts(self) -> None:
        self._drafting.finish()

    def _missing(self, sources: Iterable[str], drafts_serve: bool) -> list[str]:
        lacking = () if drafts_serve else self._drafts
        return [source for source in dict.fromkeys(sources) if source not in self._loaded or source in lacking]

    def not_cached(self, sources: Iterable[str], drafts_serve: bool = True) -> list[str]:
        """Loads the others."""
        for source in (missing := self._missing(sources, drafts_serve)):
            for is_draft in (False, True)[: 1 + drafts_serve]:
                with suppress(OSError):
                    path = self._entry(source, is_draft)
                    self._install(source, load(path, fetch(path))[_symbol(path)], is_draft)
                    mark_used(path)
                    break
        return self._missing(missing, drafts_serve)

    def _install(self, source: str, function: Function | None, is_draft: bool) -> None:
        if is_draft and source not in self._loaded:
            self._drafts.add(source)
            self._loaded.setdefault(source, function)
        elif not is_draft:
            self._loaded[source] = function
            self.revision += source in self._drafts
            self._drafts.discard(source)

    @cached_property
    def _verdict(self) -> _Verdict:
        if self._path is None:
            return _Verdict(problem=f"found no C compiler ({self.command[0]})")
        path = self._entry(trial.SOURCE).with_suffix(".verdict")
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
        if inexact := trial.first_inexact(lambda: _keep_and_load([self._entry(trial.SOURCE)], code).kernel):
            command = shlex.join(self.command)
            return _Verdict(problem=f"refused {command}, whose arithmetic is not exact (it gets `{inexact}` wrong)")
        return _Verdict(model)

    def _entry(self, source: str, is_draft: bool = False) -> Path:
        name = hashlib.sha256((self.identity + source).encode()).hexdigest()[:32]
        return cache_folder("kernels") / f"{name}{'_draft' * is_draft}.so"

    def _build(self, sources: Sequence[str], as_drafts: bool = False) -> None:
        """As one library, which is kept under the name of each."""
        paths = {source: self._entry(source, as_drafts) for source in self._missing(sources, as_drafts)}
        try:
            if paths and not self.problem:
                text = "".join(_renamed(source, _symbol(path)) for source, path in paths.items())
                library = _keep_and_load(list(paths.values()), self._compile(text, self._verdict.model, as_drafts))
                for source, path in paths.items():
                    self._install(source, library[_symbol(path)], as_drafts)
                keep_within(cache_folder("kernels"), _CACHE_BYTES)
        except OSError as error:
            if len(paths) == 1:
                self.failure = self.failure or f"{self.command[0]} could not build a kernel ({error})"
            for source in paths if len(paths) > 1 else ():
                self._build([source], as_drafts)
        for source in self._missing(paths, as_drafts):
            self._install(source, self._loaded.get(source), is_draft=False)
        self.has_news = True

    def _compile(self, source: str, model: str, as_draft: bool = False) -> bytes:
        drafts = [f"{target} {_DRAFT}" for target in _TARGETS[: 2 * as_draft]]
        libraries = ["-lmvec", "-lm"] if vector_functions() else ["-lm"]
        with tempfile.TemporaryDirectory(dir=temporary_folder(), ignore_cleanup_errors=True) as folder:
            output = Path(folder, "kernel.so")
            for target in (*drafts, *_TARGETS):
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
        self._is_over = bool(self._drafting.queue or self._finishing.queue)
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
