"""What each rank holds, and the loop in which all but rank 0 serve."""

import functools
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Protocol

import cloudpickle
import numpy as np

from distexec.files.memory import usable_memory
from distexec.graph import Array
from distexec.lower.program import SCALARS, Program
from distexec.ops.blas_threads import blas_threads
from distexec.ops.cores import Allowance, own_allowance
from distexec.runtime.commands import Command, next_message, parent_of, replies_from
from distexec.runtime.executor import Outcome, execute
from distexec.runtime.lookout import activity
from distexec.runtime.pool import Pool
from distexec.runtime.portable import portable
from distexec.runtime.routing import through_drivers
from distexec.runtime.transport import Transport
from distexec.runtime.watch import start_watch
from distexec.version import __version__

if TYPE_CHECKING:
    from distexec.lower.blueprint import Blueprint
    from distexec.runtime.launches import Launches


class Gpus(Protocol):
    """Those that a rank drives. It is `gpu.driver.Driver`, which this package may not import."""

    def load(self, name: int, number: int, program: Program) -> None: ...

    def takes_part(self, name: int) -> bool: ...

    def forget(self, name: int) -> None: ...

    def run(
        self,
        name: int,
        scalars: bytes,
        inputs: Sequence[int],
        results: Sequence[int],
        run_own: Callable[[Transport], Outcome],
        computes: bool,
    ) -> dict[int, Outcome]: ...


class Worker:
    def __init__(self, transport: Transport) -> None:
        self.transport, self.pool = transport, Pool()
        self.programs: dict[int, Program] = {}
        self._launches: dict[int, Launches] = {}
        self.store: dict[int, dict[int, Array]] = {}
        """The shards of resident values that lie here, by the value's name and the shard's number."""
        self.handed_over: list[int] = []
        """The inputs that only the next program has a use for. Their memory is free as soon as that frees them."""
        self.allowance = own_allowance(socket.gethostname())
        self.threads_alone = self.allowance.threads
        """While its host's other ranks sleep."""
        self.threads = self.threads_alone
        """Its share, while they all work."""
        self.gpus: Gpus | None = None

    def introduce(self) -> tuple[Allowance, int, str]:
        return self.allowance, usable_memory(), "Python {}.{}, distexec {}".format(*sys.version_info[:2], __version__)

    def set_threads(self, shares: Sequence[int]) -> None:
        self.threads = shares[self.transport.rank]

    def start_watch(self, seconds: float) -> None:
        start_watch(self.transport, seconds)

    def on_cores(self, alone: bool = False) -> AbstractContextManager[int]:
        """Gives its number of threads, and holds BLAS to that, in users' tasks too."""
        threads = self.threads_alone if alone else self.threads
        return _blas_held_to(threads) if threads < len(self.allowance.cores) else nullcontext(threads)

    def forget(self, names: Iterable[int]) -> None:
        for name in names:
            self.store.pop(name, None)
            self.programs.pop(name, None)
            self._launches.pop(name, None)

    def forget_with_gpus(self, names: Sequence[int]) -> None:
        self.forget(names)
        if self.gpus is not None:
            for name in names:
                self.gpus.forget(name)

    def load(self, name: int, programs: Mapping[int, Program]) -> None:
        """Its own, and those of its GPUs."""
        for rank, program in programs.items():
            if rank == self.transport.rank:
                if rank:  # rank 0 has seen to its own
                    from distexec.runtime.calls import kernel_sources  # an idle rank does without the compiler

                    compile_now(kernel_sources([program]))
                self.programs[name] = program
            elif self.gpus is not None:
                self.gpus.load(name, rank, program)

    @activity("writing its program")
    def expand(self, name: int, blueprint: "Blueprint", drivers: Mapping[int, int]) -> None:
        from distexec.lower.lowering import lower  # a rank that is given its programs does without these
        from distexec.lower.verify import check_memory

        check_memory(rank := self.transport.rank, program := lower(blueprint, rank))
        self.load(name, {rank: through_drivers(rank, program, drivers)})

    def run(
        self, name: int, scalars: bytes, inputs: Sequence[int], results: Sequence[int], alone: bool = False
    ) -> Outcome:
        """`inputs` and `results` are names in the store."""
        return self._run(name, scalars, inputs, results, alone, self.transport)

    @activity("waiting for its GPUs")
    def run_with_gpus(
        self, name: int, scalars: bytes, inputs: Sequence[int], results: Sequence[int], alone: bool = False
    ) -> dict[int, Outcome]:
        """Its own outcome, and those of its GPUs."""
        run_own = functools.partial(self._run, name, scalars, inputs, results, alone)
        if self.gpus is None or not self.gpus.takes_part(name):
            return {self.transport.rank: run_own(self.transport)}
        outcomes = self.gpus.run(name, scalars, inputs, results, run_own, computes=self.programs[name].tasks > 0)
        for rank, outcome in outcomes.items():
            if outcome.error is not None and rank != self.transport.rank != 0:
                outcome.error = portable(outcome.error)
        return outcomes

    def _run(
        self, name: int, scalars: bytes, inputs: Sequence[int], results: Sequence[int], alone: bool, via: Transport
    ) -> Outcome:
        program = self.programs[name]
        storages: dict[int, Any] = {
            storage: self.store[inputs[value]][shard] for storage, value, shard in program.bound
        }
        storages[SCALARS] = bytearray(scalars)
        while self.handed_over:
            self.store.pop(self.handed_over.pop(), None)
        with self.on_cores(alone) as threads:
            launches = self._launches_of(name, threads)
            outcome = execute(launches.program(), storages, via, self.pool, threads, launches)
        for result, shard, window in program.kept if outcome.is_complete else ():
            whole = storages[window.storage]
            fits = type(whole) is np.ndarray and (whole.shape, whole.dtype) == (window.shape, window.dtype)
            self.store.setdefault(results[result], {})[shard] = whole if fits else window.within(storages)
        if outcome.error is not None and self.transport.rank:
            outcome.error = portable(outcome.error)
        self.pool.trim()
        return outcome

    def _launches_of(self, name: int, threads: int) -> "Launches":
        if name not in self._launches or not self._launches[name].suit(threads):
            from distexec.runtime.launches import Launches  # a rank that is never given a program does without this

            self._launches[name] = Launches(self.programs[name], threads)
        return self._launches[name]


@contextmanager
def _blas_held_to(threads: int) -> Iterator[int]:
    with blas_threads(threads):
        yield threads


@activity("compiling")
def compile_now(sources: Sequence[str]) -> None:
    from distexec.kernels.compiler import compiler

    if sources:
        compiler().prepare(sources)


def serve(transport: Transport) -> None:
    """Until rank 0 says to stop. A fault here would leave the others waiting, so it ends the job."""
    worker = Worker(transport)
    try:
        while True:
            command: Command = next_message(transport, parent := parent_of(transport.rank))
            children, replies = command.pass_down(transport), {}
            if command.call is None:
                return
            if address := command.addresses.get(transport.rank):
                worker.forget_with_gpus(address.forgotten)
                function, arguments = pickle.loads(command.call)
                reply = function(worker, *arguments, *(pickle.loads(address.arguments) if address.arguments else ()))
                replies[transport.rank] = cloudpickle.dumps(reply)
            if command.replies:
                transport.post(pickle.dumps(replies | replies_from(children, transport)), parent)
    except BaseException:
        print(f"distexec: rank {transport.rank} failed\n{traceback.format_exc()}", file=sys.stderr)
        transport.abort(1)
        raise


def serve_and_exit(transport: Transport, on_interrupt: signal.Handlers = signal.SIG_DFL) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, on_interrupt)  # not a traceback from every rank
    serve(transport)
    sys.exit(0)
