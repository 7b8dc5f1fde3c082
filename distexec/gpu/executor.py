"""Running one GPU's program. It queues work as far ahead as its messages allow, and never blocks on another rank.

After a failure it goes through the rest without computing and sends empty messages, as a CPU's executor does.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from distexec.gpu.commands import Blas, Invoke, Pointer, Shift
from distexec.gpu.relay import GpuEnd, Parcel
from distexec.gpu.translation import Begin, End, GpuStep, LaunchBatch, Translated
from distexec.graph import Source
from distexec.lower.program import SCALARS, Allocate, Free, Receive, Send, Wait, Window
from distexec.runtime.executor import Outcome

if TYPE_CHECKING:
    from distexec.gpu.device import Device

Memory = tuple[Any, int]
"""Its owner and its address."""

_FEWEST_IN_A_GRAPH, _MOST_GRAPHS = 3, 16


class _Download(NamedTuple):
    message: Send
    parcel: Parcel
    ready: Any
    memory: Memory


class Execution:
    def __init__(self, device: Device, code: Translated, bound: dict[int, Memory], scalars: bytes, end: GpuEnd) -> None:
        self.device, self.code, self.scalars, self.end = device, code, scalars, end
        self.outcome = Outcome()
        self.owners = {storage: owner for storage, (owner, _) in bound.items()}
        self.addresses = {storage: device.workspace + place for storage, place in code.places.items()}
        self.addresses |= {storage: address for storage, (_, address) in bound.items()}
        self._source = next((step.source for step in code.steps if type(step) is Begin), Source())
        self._uploads: dict[int, tuple[Parcel, Window, Any]] = {}
        self._downloads: list[_Download] = []
        self._marks: list[Any] = []
        self._is_marked = False
        """Whether the last mark is recent, and nothing has been queued since. A mark costs as much as a launch."""
        self._spans: list[tuple[int, int, int]] = []
        """The marks at which each stretch starts and ends, and its tasks: none if it is a wait."""

    def memory(self, window: Window) -> Memory:
        return self.owners.get(window.storage), self.addresses[window.storage] + window.offset

    def run(self) -> Iterator[None]:
        """Yields whenever it has to wait."""
        started = time.perf_counter()
        self._attempt(self._start)
        for step in self.code.steps:
            if type(step) is Wait:
                parcel, window, posted = self._uploads.pop(step.message)
                self._deliver()
                while not parcel.is_done():
                    yield
                    self._deliver()
                self.outcome.is_complete &= not parcel.is_empty
                self._attempt(self._upload, parcel, window, posted)
                parcel.array = None
            elif type(step) is Receive:
                self._uploads[step.message] = self.end.expect(step), step.window, self._attempt(self._mark)
            elif type(step) is Send:
                ready = self._attempt(self._mark)
                memory = self.memory(step.window) if ready else (None, 0)
                self._downloads.append(_Download(step, self.end.address(step), ready, memory))
            else:
                self._attempt(self._queue, step)
        last = self._attempt(self._mark)
        while self._deliver() or not self.end.all_sent() or self._attempt(lambda: not last.done):
            yield
        self._attempt(self._read_times, started)
        if not self.outcome.is_complete:
            self.device.settle()
        self.device.recycle(self._marks)

    def _attempt(self, action: Any, *arguments: Any) -> Any:
        if not self.outcome.is_complete:
            return None
        try:
            return action(*arguments)
        except Exception as error:
            if isinstance(error, MemoryError):
                error = MemoryError(
                    f"the GPU ({self.device.name}) is out of memory: free what else is on it, or leave it out "
                    f"with --devices cpu. {error}"
                )
            self.outcome.error, self.outcome.source, self.outcome.is_complete = error, self._source, False
            return None

    def _mark(self) -> Any:
        if not self._is_marked:
            self._marks.append(self.device.mark())
            self._is_marked = True
        return self._marks[-1]

    def _start(self) -> None:
        if self.code.scalar_bytes:
            self.device.write(self.scalars[: self.code.scalar_bytes], self.addresses[SCALARS])
        self._mark()

    def _upload(self, parcel: Parcel, window: Window, posted: Any) -> None:
        assert parcel.array is not None
        self.device.upload(parcel.array, self.memory(window)[1], after=posted)
        self._is_marked = False
        self._mark()
        self._spans.append((len(self._marks) - 2, len(self._marks) - 1, 0))

    def _deliver(self) -> bool:
        """Copy out what is ready and has somewhere to go. Returns whether anything is left."""
        waiting = []
        for n, download in enumerate(self._downloads):
            message, parcel, ready, (_, address) = download
            if self._attempt(lambda mark=ready: not mark.done):  # nor then is any later one
                waiting += self._downloads[n:]
                break
            if parcel.array is None and self.outcome.is_complete:
                waiting.append(download)
                continue
            self._attempt(self.device.download, address, parcel.array)
            self.end.dispatch(message, parcel, is_empty=not self.outcome.is_complete)
        self._downloads = waiting
        return bool(waiting)

    def _queue(self, step: GpuStep) -> None:
        device, addresses = self.device, self.addresses
        self._is_marked &= type(step) in (Begin, Allocate, Free)
        match step:
            case LaunchBatch():
                self._launch(step)
            case Begin(tasks, source):
                self._source = source
                self._mark()
                self._spans.append((len(self._marks) - 1, len(self._marks), tasks))
            case End():
                self._mark()
            case Allocate():
                self.owners[step.storage], addresses[step.storage] = device.allocate(step.nbytes)
            case Free(storage):
                del self.owners[storage]
            case Blas(routine, dtype, arguments):
                device.blas(routine, dtype, list(map(self._argument, arguments)))
            case Invoke(function, windows):
                function(device, *(device.array(self.memory(x)[1], x) for x in windows))
            case Shift(storage, base, steps):
                moves = (np.frombuffer(self.scalars, x.dtype, 1, x.offset).item() * stride for x, stride in steps)
                addresses[storage] = addresses[base] + sum(moves)

    def _argument(self, x: Any) -> int:
        if type(x) is Pointer:
            return self.addresses[x.storage] + x.offset
        return int(x.ctypes.data if type(x) is np.ndarray else x)

    def _launch(self, batch: LaunchBatch) -> None:
        if len(batch.launches) < _FEWEST_IN_A_GRAPH:
            self._launch_each(batch)
            return
        key = tuple([self.addresses[storage] for storage in batch.movable])
        if key not in batch.graphs:
            if len(batch.graphs) >= _MOST_GRAPHS:
                del batch.graphs[next(iter(batch.graphs))]
            batch.graphs[key] = None
            self._launch_each(batch)
            return
        if batch.graphs[key] is None:
            batch.graphs[key] = self.device.captured(partial(self._launch_each, batch))
        batch.graphs[key]()

    def _launch_each(self, batch: LaunchBatch) -> None:
        for source, grid, pointers, numbers, _ in batch.launches:
            arguments = [np.int64(self.addresses[storage] + offset) for storage, offset in pointers]
            self.device.launch(source, grid, (*arguments, *numbers))

    def _read_times(self, started: float) -> None:
        """By the GPU's clock. Small tasks that were launched together share their time equally."""
        times = [started + self.device.seconds_between(self._marks[0], mark) for mark in self._marks]
        for first, last, tasks in self._spans:
            start, end = times[first], times[last]
            self.outcome.busy_seconds += (end - start) * bool(tasks)
            each = (end - start) / max(tasks, 1)
            for n in range(max(tasks, 1)):
                self.outcome.spans += start + n * each, start + (n + 1) * each
