"""The copies through pinned slots, on a bus that moves each chunk as late as it may."""

import ctypes
from ctypes import CFUNCTYPE, c_int, c_long, c_void_p

import numpy as np
import pytest

from distexec.gpu import staging


class LazyDriver:
    def __init__(self, status=0):
        self.queue = []
        self.cuMemcpyAsync = CFUNCTYPE(c_int, c_void_p, c_void_p, c_long, c_void_p)(
            lambda target, source, nbytes, _: self.queue.append((target, source, nbytes)) or status
        )
        self.cuEventRecord = CFUNCTYPE(c_int, c_void_p, c_void_p)(lambda event, _: self.queue.append(event) or 0)
        self.cuEventSynchronize = CFUNCTYPE(c_int, c_void_p)(lambda event: self.run_while(lambda: event in self.queue))

    def cuStreamSynchronize(self, stream):
        return self.run_while(lambda: self.queue)

    def run_while(self, condition):
        while condition():
            if type(step := self.queue.pop(0)) is tuple:
                ctypes.memmove(*step)
        return 0


@pytest.fixture
def pinned(monkeypatch):
    monkeypatch.setattr(staging, "SLOT_BYTES", 100_000)
    return np.empty(4 * staging.SLOT_BYTES, np.uint8)


@pytest.mark.parametrize("has_compiler", [True, False])
@pytest.mark.parametrize("nbytes", [1, 100_000, 100_001, 1_234_567])
def test_every_byte_goes_there_and_back_and_no_other(pinned, nbytes, has_compiler):
    copier = staging.Staging(LazyDriver(), pinned.ctypes.data, [1, 2, 3, 4])
    assert copier._function
    copier._function = copier._function if has_compiler else None
    for seed in range(3):
        sent = np.random.default_rng(seed).integers(1, 255, nbytes, np.uint8)
        (gpu, back), source = np.zeros((2, nbytes + 2), np.uint8), sent.copy()
        copier.copy(source, gpu.ctypes.data + 1, 0, is_upload=True)
        source[:] = 0
        copier.copy(back[1:-1], gpu.ctypes.data + 1, 0, is_upload=False)
        assert np.array_equal(gpu, np.pad(sent, 1)) and np.array_equal(back, gpu)


def test_the_drivers_errors_are_raised(pinned):
    copier = staging.Staging(LazyDriver(status=700), pinned.ctypes.data, [1, 2, 3, 4])
    with pytest.raises(RuntimeError, match="to the GPU failed with CUDA's error 700"):
        copier.copy(np.ones(9), 8, 0, is_upload=True)
