"""The GPUs of one rank: their programs, which run beside the rank's own, and the values that stay on them."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from distexec.gpu.executor import Execution, Memory
from distexec.gpu.relay import DriverHooks, GpuEnd, RankEnd, Relay
from distexec.gpu.translation import Translated, translate
from distexec.lower.program import Program
from distexec.runtime.executor import Outcome
from distexec.runtime.pool import Pool
from distexec.runtime.transport import Transport, wait_until

if TYPE_CHECKING:
    from distexec.gpu.device import Device

_POLL_SECONDS = 1e-4


class _Runs:
    """Of several GPUs, taken in turn."""

    def __init__(self, executions: Iterable[Execution]) -> None:
        self._unfinished = [(execution.device, execution.run()) for execution in executions]

    def advance(self) -> bool:
        """Until each has to wait. Returns whether all have ended."""
        for device, steps in list(self._unfinished):
            with device.active():
                if next(steps, self) is self:
                    self._unfinished.remove((device, steps))
        return not self._unfinished

    def abandon(self) -> None:
        for device, _ in self._unfinished:
            with device.active():
                device.settle()


class Driver:
    """Implements `runtime.worker.Gpus`."""

    def __init__(self, devices: Sequence[Device], transport: Transport) -> None:
        self.devices, self._transport = devices, transport
        self.numbered: dict[int, Device] = {}
        """Those that the profile has, by their numbers in it."""
        self._programs: dict[int, dict[int, Translated]] = {}
        self._store: dict[int, dict[tuple[int, int], Memory]] = {}
        """By the value's name, and the numbers of the GPU and of the shard."""
        self._pool = Pool()
        self._thread = ThreadPoolExecutor(1, "distexec-gpu")

    def load(self, name: int, number: int, program: Program) -> None:
        code = translate(program)
        self.numbered[number].prepare(code.sources)
        self._programs.setdefault(name, {})[number] = code

    def takes_part(self, name: int) -> bool:
        return name in self._programs

    def forget(self, name: int) -> None:
        self._programs.pop(name, None)
        self._store.pop(name, None)

    def run(
        self,
        name: int,
        scalars: bytes,
        inputs: Sequence[int],
        results: Sequence[int],
        run_own: Callable[[Transport], Outcome],
        computes: bool,
    ) -> dict[int, Outcome]:
        """`run_own` runs the rank's own program, which either `computes` or only passes messages."""
        relay, executions = Relay(self._transport, self._pool), {}
        for number, code in self._programs[name].items():
            bound = {storage: self._store[inputs[value]][number, shard] for storage, value, shard in code.program.bound}
            executions[number] = Execution(self.numbered[number], code, bound, scalars, GpuEnd(relay, number))
        runs = _Runs(executions.values())
        in_thread = computes and (self._transport.size == 1 or getattr(self._transport, "allows_threads", True))
        try:
            with (self._in_thread if in_thread else _in_waits)(runs, relay) as end:
                outcomes = {self._transport.rank: run_own(cast(Transport, end))}
        finally:
            runs.abandon()
        for number, execution in executions.items():
            outcomes[number] = execution.outcome
            for result, shard, window in execution.code.program.kept if execution.outcome.is_complete else ():
                self._store.setdefault(results[result], {})[number, shard] = execution.memory(window)
            execution.owners.clear()  # an error's traceback would keep them
        self._pool.trim()
        return outcomes

    @contextmanager
    def _in_thread(self, runs: _Runs, relay: Relay) -> Iterator[RankEnd]:
        """So that a GPU never waits for the end of a long task on its driver."""
        news, stop = threading.Event(), threading.Event()

        def drive() -> None:
            while not stop.is_set() and not runs.advance():
                news.wait(_POLL_SECONDS)
                news.clear()

        def raise_its_error() -> None:
            if driving.done():
                driving.result()

        def leave_it_the_interpreter() -> None:
            raise_its_error()
            time.sleep(_POLL_SECONDS / 4)

        interval = sys.getswitchinterval()
        sys.setswitchinterval(_POLL_SECONDS)  # a task in Python would else hold up each launch for 5 ms
        driving = self._thread.submit(drive)
        try:
            yield RankEnd(relay, DriverHooks(news.set, raise_its_error, leave_it_the_interpreter))
            driving.result()
        finally:
            stop.set()
            driving.exception()
            sys.setswitchinterval(interval)


@contextmanager
def _in_waits(runs: _Runs, relay: Relay) -> Iterator[RankEnd]:
    yield RankEnd(relay, DriverHooks(lambda: None, runs.advance, runs.advance))
    wait_until(runs.advance)
