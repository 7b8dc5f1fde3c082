"""One GPU, through CuPy. Only this file imports it."""

import ctypes
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import runtime
from cupy_backends.cuda.libs import cublas, cusolver, nvrtc

from distexec.files.cache import cache_folder
from distexec.gpu.commands import WORKSPACE_BYTES
from distexec.gpu.staging import SLOT_BYTES, SLOTS, Staging
from distexec.graph import Array
from distexec.kernels.cuda_expressions import OPTIONS
from distexec.kernels.cuda_threads import THREADS
from distexec.kernels.library import fetch, store
from distexec.lower.program import Window
from distexec.ops.blas import PREFIXES
from distexec.ops.cores import usable_cores


def identify_gpus() -> list[tuple[str, bytes]]:
    """Alike in all of a host's processes, however those number them. The parts of one card differ in their UUID."""
    indices = range(runtime.getDeviceCount())
    return [(runtime.deviceGetPCIBusId(n), runtime.getDeviceProperties(n)["uuid"][:16]) for n in indices]


class Device:
    """All but `prepare` are to be called within `active`. Kernels run in order, and copies on streams of their own."""

    xp = cupy

    def __init__(self, index: int) -> None:
        self._index = index
        with cupy.cuda.Device(index) as device:
            self.name: str = runtime.getDeviceProperties(index)["name"].decode()
            self.identity = repr((self.name, device.compute_capability, nvrtc.getVersion(), cupy.__version__))
            self._stream, self._up, self._down = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))
            self._uploaded, *self._vacated = (cupy.cuda.Event(disable_timing=True) for _ in range(1 + SLOTS))
            self._pinned = cupy.cuda.PinnedMemory(SLOTS * SLOT_BYTES)
            self._staging = Staging(ctypes.CDLL("libcuda.so.1"), self._pinned.ptr, [x.ptr for x in self._vacated])
            self._workspace = cupy.cuda.Memory(WORKSPACE_BYTES)
            self.workspace: int = self._workspace.ptr
            self.free_bytes, _ = runtime.memGetInfo()
        self._kernels: dict[str, Any] = {}
        self._events: list[Any] = []

    @contextmanager
    def active(self) -> Iterator[None]:
        with cupy.cuda.Device(self._index), self._stream:
            yield

    def prepare(self, sources: Iterable[str]) -> None:
        """Compile these side by side."""
        if missing := [source for source in sources if source not in self._kernels]:
            with ThreadPoolExecutor(min(len(missing), len(usable_cores()))) as pool:
                self._kernels.update(zip(missing, pool.map(self._kernel, missing)))

    def _kernel(self, source: str) -> Any:
        """Not by CuPy's own cache, whose kernels all flush subnormal numbers to zero."""
        name = hashlib.sha256(repr((self.identity, OPTIONS, source)).encode()).hexdigest()[:32] + ".cubin"
        path = cache_folder("kernels") / name
        with cupy.cuda.Device(self._index):
            runtime.free(0)  # gives this thread the GPU's context
            try:
                code = fetch(path)
            except OSError:
                code, _ = cupy.cuda.compiler.compile_using_nvrtc(source, OPTIONS, cache_in_memory=True)
                with suppress(OSError):  # the cache may be full
                    store(path, code)
            module = cupy.cuda.Module()
            module.load(code)
            return module.get_function("kernel")

    def allocate(self, nbytes: int) -> tuple[Any, int]:
        """What owns the memory, and its address. Work that is already queued may use it after the owner is gone."""
        memory = cupy.cuda.alloc(nbytes)
        return memory, memory.ptr

    def launch(self, source: str, grid: tuple[int, int], arguments: Sequence[np.int64]) -> None:
        self._kernels[source](grid, (THREADS,), tuple(arguments))

    def captured(self, launch_all: Callable[[], None]) -> Callable[[], None]:
        """What replays those launches as a CUDA graph. They have not yet run."""
        self._stream.begin_capture()
        try:
            launch_all()
        finally:
            graph = self._stream.end_capture()
        return lambda: graph.launch(self._stream)

    def blas(self, routine: str, dtype: np.dtype[Any], arguments: Sequence[int]) -> None:
        getattr(cublas, PREFIXES[dtype] + routine)(cupy.cuda.device.get_cublas_handle(), *arguments)

    def getrf(self, transposed: Any) -> tuple[Array, int]:
        """LAPACK's, in place: the swaps, which count from 1, and the status."""
        (columns, rows), prefix = transposed.shape, PREFIXES[transposed.dtype]
        matrix = cupy.cuda.device.get_cusolver_handle(), rows, columns, transposed.data.ptr, rows
        work = cupy.empty(getattr(cusolver, f"{prefix}getrf_bufferSize")(*matrix), transposed.dtype)
        found = cupy.empty(columns + 1, np.int32)
        getattr(cusolver, f"{prefix}getrf")(*matrix, work.data.ptr, found.data.ptr, found[-1:].data.ptr)
        found = found.get()
        return found[:-1], int(found[-1])

    def array(self, address: int, window: Window) -> Any:
        memory = cupy.cuda.UnownedMemory(address, window.nbytes, None, self._index)
        return cupy.ndarray(window.shape, window.dtype, cupy.cuda.MemoryPointer(memory, 0))

    def fetched(self, array: Any) -> Any:
        return array.get()

    def raising_errors(self) -> Any:
        return cupyx.errstate(linalg="raise")

    def write(self, data: bytes, address: int) -> None:
        """A few bytes, in order with the kernels."""
        array = np.frombuffer(data, np.uint8)
        runtime.memcpyAsync(address, array.ctypes.data, len(data), runtime.memcpyHostToDevice, self._stream.ptr)

    def upload(self, array: Array, address: int, after: Any) -> None:
        """Beside whatever was queued since the mark `after`, and before whatever is queued next."""
        self._up.wait_event(after)
        self._staging.copy(array, address, self._up.ptr, is_upload=True)
        self._uploaded.record(self._up)
        self._stream.wait_event(self._uploaded)

    def download(self, address: int, array: Array) -> None:
        """At once, of memory whose kernels have ended."""
        self._staging.copy(array, address, self._down.ptr, is_upload=False)

    def mark(self) -> Any:
        """Of the end of what is queued. Its `done` tells whether the GPU has got there."""
        event = self._events.pop() if self._events else cupy.cuda.Event()
        event.record(self._stream)
        return event

    def seconds_between(self, first: Any, second: Any) -> float:
        return float(cupy.cuda.get_elapsed_time(first, second)) / 1000

    def recycle(self, marks: Iterable[Any]) -> None:
        self._events += marks

    def settle(self) -> None:
        """Wait for all that is queued, after a run was cut short."""
        with suppress(runtime.CUDARuntimeError):
            self._up.synchronize()
            self._stream.synchronize()
