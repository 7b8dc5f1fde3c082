"""Copies between ordinary memory and a GPU. They pass through pinned buffers: one is filled while another is sent.

The bus takes pinned memory several times faster than the driver copies any other, and pinning the user's own array
would cost more than copying it.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

import cupy
from cupy.cuda import runtime

from distexec.gpu.copying import copier
from distexec.graph import Array

SLOT_BYTES, SLOTS = 4 << 20, 8


class Staging:
    """Each direction has a stream of its own, so that copies go on beside kernels."""

    def __init__(self) -> None:
        self.up, self.down = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        self._memory, self._copy = cupy.cuda.PinnedMemory(SLOTS * SLOT_BYTES), copier()
        slots = [(self._memory.ptr + n * SLOT_BYTES, cupy.cuda.Event(disable_timing=True)) for n in range(SLOTS)]
        self._slots = itertools.cycle(slots)

    def _chunks(self, array: Array, address: int) -> Iterator[tuple[int, int, int, int, Any]]:
        """The address of each on the host and on the GPU, its length, and a vacant slot with its event."""
        host, nbytes = array.ctypes.data, array.nbytes
        for start, (slot, event) in zip(range(0, nbytes, SLOT_BYTES), self._slots):
            event.synchronize()
            yield host + start, address + start, min(SLOT_BYTES, nbytes - start), slot, event

    def upload(self, array: Array, address: int) -> Any:
        """Returns once the array has been read, with the event of its arrival."""
        for host, device, nbytes, slot, event in self._chunks(array, address):
            self._copy(slot, host, nbytes)
            runtime.memcpyAsync(device, slot, nbytes, runtime.memcpyHostToDevice, self.up.ptr)
            event.record(self.up)
        return event

    def download(self, address: int, array: Array) -> None:
        under_way: deque[tuple[int, int, int, Any]] = deque()

        def land() -> None:
            host, slot, nbytes, event = under_way.popleft()
            event.synchronize()
            self._copy(host, slot, nbytes)

        for host, device, nbytes, slot, event in self._chunks(array, address):
            runtime.memcpyAsync(slot, device, nbytes, runtime.memcpyDeviceToHost, self.down.ptr)
            event.record(self.down)
            under_way.append((host, slot, nbytes, event))
            if len(under_way) == SLOTS // 2:
                land()
        while under_way:
            land()
