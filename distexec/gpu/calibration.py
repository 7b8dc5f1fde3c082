"""Timing a GPU through its executor: kernels to their end, launches, and copies in each direction."""

from __future__ import annotations

import hashlib
import socket
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from distexec.calibration.samples import chained_terms, sample_array
from distexec.cost.fitting import rounded
from distexec.cost.profile import COMPILED_KINDS, Gpu, Profile, Rank, Rates, Route
from distexec.cost.profile_file import read_profile, write_profile
from distexec.errors import UsageError
from distexec.files.cache import cache_folder
from distexec.gpu.commands import dense
from distexec.gpu.executor import Execution
from distexec.gpu.relay import GpuEnd, Relay
from distexec.gpu.translation import translate
from distexec.graph import WHOLE, ArrayType, Op, Shape, Source, Work
from distexec.kernels.nest import Nest
from distexec.lower.program import Program, Run
from distexec.ops.call import Call
from distexec.ops.cores import usable_cores
from distexec.ops.elementwise import Elementwise
from distexec.ops.linalg import Factor
from distexec.ops.product import MatMul
from distexec.ops.reduction import Accumulate
from distexec.runtime.worker import Worker
from distexec.version import __version__

if TYPE_CHECKING:
    from distexec.gpu.device import Device

SIDE = 2048
"""Of the square arrays that are timed."""
_MIXES = {
    "arithmetic": (np.multiply, np.add) * 64,
    "division": (np.sqrt, np.divide) * 16,
    "function": (np.log, np.exp) * 8,
}
_MESSAGE_OVERHEAD = 3e-5
"""Seconds in the two executors, beyond the copy itself."""


def timed(device: Device, worker: Worker, afresh: bool) -> Rank:
    """Measured on first use of this kind of card on this host, unless `afresh`."""
    host = socket.gethostname()
    setting = device.identity, host, len(usable_cores()), __version__
    path = cache_folder("profiles") / f"gpu-{hashlib.sha256(repr(setting).encode()).hexdigest()[:32]}.json"
    rank = None
    with suppress(UsageError):
        rank = None if afresh else read_profile(path).ranks[-1]
    if rank is None or rank.gpu is None:
        with device.active():
            rates, routes = _Bench(device, worker).rates(), _routes(device, host)
        rank = Rank(host, rates, gpu=Gpu(device.name, 0, *routes), role="gpu")
        with suppress(OSError):
            driver = Rank(host, rates)  # a profile's file must have one
            write_profile(path, Profile((driver, rank), driver, (), 1.0))
    assert rank.gpu is not None
    return replace(rank, gpu=replace(rank.gpu, driver=worker.transport.rank))


def _median_seconds(action: Callable[[], object]) -> float:
    """The first two runs load libraries and capture graphs."""
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[2:])


def _routes(device: Device, host: str) -> tuple[Route, Route]:
    array = np.ones(16 * SIDE * SIDE, np.uint8)
    _owner, address = device.allocate(array.nbytes)

    def upload(nbytes: int) -> None:
        device.upload(array[:nbytes], address, device.mark())
        device.settle()

    def route(copy: Callable[[int], None]) -> Route:
        short, long = _median_seconds(lambda: copy(8)), _median_seconds(lambda: copy(array.nbytes))
        return Route((host, host), rounded(short + _MESSAGE_OVERHEAD), rounded(long / array.nbytes))

    return route(upload), route(lambda nbytes: device.download(address, array[:nbytes]))


class _Bench:
    def __init__(self, device: Device, worker: Worker) -> None:
        self.device, self.relay = device, Relay(worker.transport, worker.pool)

    def seconds(self, op: Op, inputs: Sequence[ArrayType], repeats: int = 4) -> float:
        """Of one task among several in a row."""
        device, types = self.device, (*inputs, *op.result_types(tuple(inputs)))
        windows = [dense(storage, type) for storage, type in enumerate(types, 1)]
        memory = {x.storage: device.allocate(x.nbytes) for x in windows}
        for x in windows[: len(inputs)]:
            device.upload(sample_array(x.shape, x.dtype), memory[x.storage][1], device.mark())
        run = Run(op, tuple(windows[: len(inputs)]), tuple(windows[len(inputs) :]), Source())
        code = translate(Program((run,) * repeats, (), (), 0))
        device.prepare(code.sources)

        def execute() -> None:
            execution = Execution(device, code, memory, b"", GpuEnd(self.relay, -1))
            for _ in execution.run():
                pass
            if execution.outcome.error:
                raise execution.outcome.error

        return _median_seconds(execute) / repeats

    def rate(self, op: Op, dtype: str, *shapes: Shape, repeats: int = 4) -> float:
        """For a unit of its first kind of work."""
        inputs = tuple(ArrayType(shape, np.dtype(dtype)) for shape in shapes)
        works = op.work(inputs)
        return self.seconds(op, inputs, repeats) / sum(amount for kind, amount in works if kind == works[0].kind)

    def rates(self) -> Rates:
        square, double = (SIDE, SIDE), np.dtype(np.float64)
        add, wide = Elementwise(np.add, (double,)), ArrayType((2 * SIDE, SIDE), double)
        task = self.seconds(add, [ArrayType((8,), double)] * 2, repeats=32)
        memory = self.seconds(add, [wide] * 2, repeats=8) / (3 * wide.nbytes)
        rates = {"task": task, "call": task / 2, "cache": memory, "memory": memory, "product packing": memory}
        for dtype, suffix in (("float64", ""), ("float32", " float32")):
            for kind in COMPILED_KINDS:
                rate = self.rate(Nest(chained_terms(_MIXES[kind], np.dtype(dtype))), dtype, square, square)
                rates[kind + suffix] = rates[f"numpy {kind}{suffix}"] = rate
            rates["product" + suffix] = self.rate(MatMul(), dtype, square, square)
        rates["sequential"] = self.rate(Accumulate(np.add, 1), "float64", square)
        rates["sort"] = self.rate(_along_rows(np.sort, "sort", "int64"), "int64", square, repeats=1)
        rates["fft"] = self.rate(_along_rows(np.fft.fft, "fft", "complex128"), "complex128", square)
        # A factorisation's arithmetic is in products. At this order it is nothing beside the wait for each column.
        matrix = ArrayType(square, double)
        rates["factor"] = 2 * rates["product"]
        columns = (Factor().work((matrix,))[0].amount / 8) ** (1 / 3)
        rates["factor latency"] = self.seconds(Factor(), [matrix], repeats=1) / columns
        return {kind: rounded(rate) for kind, rate in rates.items()}


def _along_rows(function: Callable[..., object], kind: str, dtype: str) -> Call:
    loops, result = ((0, WHOLE),), ArrayType((SIDE, SIDE), np.dtype(dtype))
    return Call(function, (("axis", 1),), loops, loops, (result,), Work(kind, SIDE * np.log2(SIDE)))
