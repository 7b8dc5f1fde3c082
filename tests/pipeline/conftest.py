import pytest

from distexec.kernels import kernel
from distexec.rewrite import chains


@pytest.fixture
def small_limits(monkeypatch):
    """Compile and block even the smallest arrays, so that small tests reach the code for large ones."""
    monkeypatch.setattr(kernel, "SMALLEST_COMPILED", 0)
    monkeypatch.setattr(chains, "SMALLEST_BLOCKED", 64)
