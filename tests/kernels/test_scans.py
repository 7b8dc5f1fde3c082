"""Running reductions in C have NumPy's bits."""

import itertools

import numpy as np
import pytest
from threaded import described, ranks

from distexec import jit
from distexec.graph import ArrayType
from distexec.kernels.compiler import compiler
from distexec.kernels.scan import Scan
from distexec.ops.reduction import Accumulate
from distexec.planning.peek import peek
from distexec.rewrite import passes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CASES = [
    *itertools.product([np.add, np.multiply, np.maximum, np.minimum], ["f8", "f4", "i1", "u8", "?"]),
    *itertools.product([np.logical_and, np.logical_or], ["?"]),
]


def test_each_ufunc_along_each_axis_of_a_strided_array():
    values = np.random.default_rng(0).uniform(-9, 120, (5, 14, 19))
    values[1, 4, 7], values[3, 2] = np.nan, 0
    runs = []
    for (ufunc, dtype), axis in zip(CASES, itertools.cycle(range(3))):
        x = (values if dtype[0] == "f" else np.nan_to_num(values).astype(int)).astype(dtype)[::-1, ::2]
        runs.append((Scan.of(Accumulate(ufunc, axis), ArrayType(x.shape, x.dtype)), x))
    compiler().prepare(scan.source for scan, _ in runs)
    for scan, x in runs:
        assert compiler().loaded(scan.source)
        scan.run([x], [got := np.empty(x.shape[::-1], x.dtype).T])
        np.testing.assert_array_equal(got, scan.ufunc.accumulate(x, scan.axis, x.dtype), scan.name)


@pytest.mark.parametrize("count", [1, 3])
def test_in_a_plan(count, small_limits):
    def drawdown(x):
        level = (x + 1).cumsum(0)
        return np.maximum.accumulate(level, 1) - level, np.subtract.accumulate(x), (x * 1j).cumsum(1)

    x = np.random.default_rng(1).integers(-5, 5, (30, 20)).astype(float)
    with ranks(count):
        graph = passes.optimise(peek(drawdown, (x,), {}).graph, passes.usable(passes.USUAL, described(["here"])))
        for got, expected in zip(jit(drawdown, spread=True)(x), drawdown(x), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)
    ops = [op for node in graph.nodes for op in (node.op, *node.op.parts)]
    assert [op.name for op in ops if type(op) is Scan] == ["add.accumulate", "maximum.accumulate"]
