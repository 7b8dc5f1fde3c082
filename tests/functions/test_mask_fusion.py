"""Masked reads that are written back or reduced: NumPy's answer, with nothing compacted and one count for a mask."""

import random

import numpy as np
import pytest
from at_random import on_some_hosts, place_at_random
from case_tools import assert_same
from reference import traced
from scipy.special import gamma  # noqa: F401

from distexec import jit

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("as_if_large")]

FIXED_MASK = np.arange(300).reshape(20, 15) % 3 > 0

FUSED = [
    "y[m] = (1 - x[m]) / x[m]",
    "y[x > 0] = np.log(x[x > 0]) * y[x > 0].astype('f4')",
    "y[(x > 0) & (y < 1)] += np.where(x[(x > 0) & (y < 1)] > 1, 2, 3)",
    "k[m] = 7 // k[m] + x[m]",
    "y.T[m.T] = x.T[m.T] * x.sum()",
    "y[m[:, 0]] = x[m[:, 0]][:, ::-1] * x[3] + y[m[:, 0]][:, :1]",
    "y[FIXED_MASK] *= x[FIXED_MASK]",
    "out = x[m].mean(), x[m].std(), (x[m] * y[m]).sum(keepdims=True), x[m].min(), (-k[m]).max(), (x[m] > 0).all()",
    "out = x[m[:, 0]].sum(0), x[m[:, 0]].var()",
    "out = np.nanmax(np.sqrt(y[m])), (x[m] * -0.0).max(), (x[m] * 1j).sum()",
    "out = [x[m].mean() + x[m].max() for _ in range(5)]",
]
COMPACTED = [
    "y[m] = x[m][::-1]",
    "y[m] = x[m[::-1]]",
    "y[m] = x[m] + np.arange(m.sum())",
    "k[k > 0] = 2 ** k[k > 0]",
    "y[m] = gamma(x[m])",
    "y[x > 2] = np.exp(x[x > 2])",
    "old = x[x > 0]; x -= 1; x[x > 0] = old[: (x > 0).sum()]",
    "chosen = x[m]; m[...] = m[::-1]; y[m] = chosen",
    "out = x[m][1:].sum(), x[m[:, 0]].sum(1), x[m].prod(), (x[m][:, None] * x[m]).sum(), x[x == x.max()].sum()",
]


def program(text):
    source = f"def model(x, y, k):\n    m, out = x > 0, None\n    {text}\n    return x, y, k, out"
    exec(compile(source, __file__, "exec"), globals(), names := {})
    return names["model"]


def arguments():
    rng = np.random.default_rng(0)
    return *rng.normal(size=(2, 20, 15)), rng.integers(-3, 4, (20, 15))


@pytest.mark.parametrize("text", FUSED + COMPACTED)
def test_gives_numpys_answer(text, monkeypatch):
    model, chance = program(text), random.Random(text)
    got, graphs = traced(model, *arguments())
    assert_same(got, expected := model(*arguments()))
    names = [node.op.name for graph in graphs for node in graph.nodes]
    assert {"compact", "expand"}.isdisjoint(names) == (text in FUSED)
    assert names.count("countblocks") <= 1 or text in COMPACTED
    place_at_random(chance, monkeypatch)
    with on_some_hosts(chance):
        assert_same(jit(model, spread=True)(*arguments()), expected)
