import ctypes

import numpy as np
import pytest

from distexec.gpu.copying import copier


@pytest.mark.parametrize("nbytes", [1, 65_536, 65_537, 5_000_001])
def test_every_byte_is_copied_and_no_other(nbytes):
    source, target = np.random.default_rng(0).integers(1, 255, nbytes + 2, np.uint8), np.zeros(nbytes + 2, np.uint8)
    for _ in range(5):
        target[:] = 0
        copier()(target.ctypes.data + 1, source.ctypes.data + 1, nbytes)
        assert target[0] == target[-1] == 0 and np.array_equal(target[1:-1], source[1:-1])
    assert copier() is not ctypes.memmove
