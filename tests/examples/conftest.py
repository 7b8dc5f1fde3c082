import sys
from pathlib import Path

import pytest
from tiny_bert import write_model

from distexec.kernels import kernel

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / "examples"), str(ROOT / "tests" / "launched")]


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """The folder of a small BERT with random weights. Compiling is left to the slow tests, on the real model."""
    monkeypatch.setattr(kernel, "SMALLEST_COMPILED", sys.maxsize)
    return write_model(tmp_path / "tiny")
