"""Running one rank's program.

A rank on which a task fails goes through the rest of its program without computing, and sends empty messages.
Whoever receives one does the same. So every message is matched, every rank ends, and the next program can run.
"""

import itertools
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from distexec.graph import Array, Source
from distexec.lower.program import Allocate, Borrow, Convoy, Free, Program, Receive, Run, Send, Wait, Window
from distexec.ops.call import Call
from distexec.ops.exchange import Exchange
from distexec.ops.parallel import run_on_threads
from distexec.runtime.lookout import activity
from distexec.runtime.mail import Mail
from distexec.runtime.pool import LARGEST_OWNING_RESULT, SMALLEST_POOLED, Pool
from distexec.runtime.portable import PortableError
from distexec.runtime.transport import Request, Transport, wait_until
from distexec.runtime.watch import watched

if TYPE_CHECKING:
    from distexec.runtime.launches import Launches


@dataclass
class Outcome:
    busy_seconds: float = 0.0
    spans: list[float] = field(default_factory=list)
    """The start and the end of each `Run` and `Wait` in turn, on the rank's own `perf_counter`."""
    timed: list[tuple[str, float, float]] = field(default_factory=list)
    """For each task whose rate is being learnt: the kind of work, its amount, and the seconds."""
    error: Exception | None = None
    source: Source | None = None
    """Of the task that raised the error."""
    is_complete: bool = True
    threads: int = 1
    """The most that one task ran on, BLAS's included."""
    threaded: set[int] = field(default_factory=set)
    """The steps whose tasks ran on several."""
    exchanged_bytes: int = 0
    """What it sent beyond its program's sends."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self.error is None else vars(self) | {"error": PortableError(self.error)}


@activity("waiting for other ranks to take its messages")
def execute(
    program: Program,
    storages: dict[int, Any],
    transport: Transport,
    pool: Pool,
    threads: int = 1,
    launches: "Launches | None" = None,
) -> Outcome:
    """`storages` starts with what the program binds, and ends with what it keeps."""
    outcome = Outcome()
    sending: list[Request] = []
    receiving: dict[int, tuple[Request, Array | None, Window]] = {}
    copies: dict[Window, Array] = {}
    """Of the latest sends, since a broadcast sends one window to many."""
    clock, ndarray, spans = time.perf_counter, np.ndarray, outcome.spans

    def staging(window: Window) -> Array:
        return ndarray(window.shape, window.dtype, pool.take(window.nbytes))

    with np.errstate(all="ignore"):
        for instruction in watched(program):
            if copies and type(instruction) is not Send:
                copies.clear()
            if type(instruction) is Run:
                if type(instruction.op) is Exchange:
                    sending += _exchange(instruction, storages, transport, outcome)
                    continue
                if not outcome.is_complete:
                    continue
                source, learns, start = instruction.source, instruction.learns, clock()
                try:
                    used = (launches and launches.run(instruction, storages)) or _run(instruction, storages, threads)
                    if used > 1:
                        outcome.threads = max(outcome.threads, used)
                        outcome.threaded.add(source.step)
                except Exception as error:
                    outcome.error, outcome.source, outcome.is_complete = error, source, False
                end = clock()
                spans += start, end
                seconds = end - start
                outcome.busy_seconds += seconds
                if learns:
                    outcome.timed.append((*learns, seconds))
            elif type(instruction) is Convoy:
                storages.update([(heir, storages[storage]) for heir, storage in instruction.heirs.items()])
                if outcome.is_complete:
                    _run_convoy(instruction, storages, outcome)
            elif type(instruction) is Allocate:
                storage, nbytes, result = instruction
                # After a failure the pool is left alone: fresh pages that nothing touches cost nothing.
                if (result and nbytes < LARGEST_OWNING_RESULT) or not outcome.is_complete:
                    storages[storage] = np.empty(*result or (nbytes, np.uint8))
                    continue
                if sending:
                    sending = [request for request in sending if not request.is_done()]
                storages[storage] = pool.take(nbytes)
            elif type(instruction) is Free:
                del storages[instruction.storage]
            elif type(instruction) is Borrow:
                storage, lender, offsets = instruction
                offset = lender.offset + sum([int(scalar.within(storages)) * step for scalar, step in offsets])
                storages[storage] = ndarray(lender.nbytes, np.uint8, storages[lender.storage], offset)
            elif type(instruction) is Send:
                window, peer, tag, packed = instruction
                if not outcome.is_complete:
                    sending.append(transport.send_nothing(window.nbytes, peer, tag))
                elif packed:
                    if window not in copies:
                        copies[window] = staging(window)
                        copies[window][...] = window.within(storages)
                    sending.append(transport.send(copies[window], peer, tag))
                else:
                    sending.append(transport.send(window.within(storages), peer, tag))
            elif type(instruction) is Receive:
                message, window, peer, tag, packed = instruction
                landing = staging(window) if packed else window.within(storages)
                receiving[message] = transport.receive(landing, peer, tag), landing if packed else None, window
                del landing
            elif type(instruction) is Wait:
                start = clock()
                outcome.is_complete &= _finish(storages, *receiving.pop(instruction.message))
                spans += start, clock()
    for request in sending:
        wait_until(request.is_done)
    return outcome


def _run(task: Run, storages: dict[int, Any], threads: int) -> int:
    inputs, outputs, ndarray = [], [], np.ndarray
    for n, shape, dtype, offset, strides in task.inputs:  # `within`, without its call: this is the hottest loop
        inputs.append(ndarray(shape, dtype, storages[n], offset, strides))
    for n, shape, dtype, offset, strides in task.outputs:
        outputs.append(ndarray(shape, dtype, storages[n], offset, strides))
    if task.in_place:
        outputs[0] = inputs[0]
    may_replace = type(task.op) is Call and not task.in_place and all(map(_fills, outputs))
    used = run_on_threads(task.op, inputs, outputs, threads, may_replace)
    if may_replace:
        storages.update((window.storage, x) for window, x in zip(task.outputs, outputs) if x.base is None)
    return used


def _run_convoy(convoy: Convoy, storages: dict[int, Any], outcome: Outcome) -> None:
    start = time.perf_counter()
    try:
        if (used := convoy.launch(storages)) > 1:
            outcome.threads = max(outcome.threads, used)
            outcome.threaded.update([task.source.step for task in convoy.tasks])
    except Exception as error:
        outcome.error, outcome.source, outcome.is_complete = error, convoy.tasks[0].source, False
    outcome.busy_seconds += (seconds := time.perf_counter() - start)
    for begun, ended in itertools.pairwise([0.0, *convoy.ends]):
        outcome.spans += start + begun * seconds, start + ended * seconds


def _exchange(run: Run, storages: dict[int, Any], transport: Transport, outcome: Outcome) -> list[Request]:
    """Even after a failure, since the others count on its messages."""
    assert isinstance(run.op, Exchange)
    inputs, outputs = ([window.within(storages) for window in windows] for windows in (run.inputs, run.outputs))
    mail, start = Mail(transport, outcome.is_complete), time.perf_counter()
    run.op.carry_out(inputs, inputs[:1] if run.in_place else outputs, mail)
    if outcome.is_complete:
        outcome.spans += start, time.perf_counter()
        outcome.busy_seconds += outcome.spans[-1] - start - mail.waited
    if mail.error is not None:
        outcome.error, outcome.source = mail.error, run.source
    outcome.is_complete, outcome.exchanged_bytes = mail.is_complete, outcome.exchanged_bytes + mail.sent_bytes
    return mail.sending


def _fills(window: Array) -> bool:
    """Whether it is all of a large storage."""
    return window.nbytes >= SMALLEST_POOLED and window.flags.c_contiguous and window.nbytes == window.base.nbytes  # type: ignore[union-attr]


def _finish(storages: dict[int, Any], request: Request, packed: Array | None, window: Window) -> bool:
    wait_until(request.is_done)
    if packed is not None and not request.is_empty:
        window.within(storages)[...] = packed
    return not request.is_empty
