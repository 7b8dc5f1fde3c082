"""C in place of NumPy's scans, and of its calls on stacks of small matrices."""

import itertools

import numpy as np
import pytest
from case_tools import assert_same
from threaded import described, ranks

from distexec import jit
from distexec.engine import stepwise
from distexec.graph import ArrayType
from distexec.kernels.compiler import compiler
from distexec.kernels.substitutes import Substitute, compiled_substitute
from distexec.ops.linalg import Solve
from distexec.ops.product import MatMul
from distexec.ops.reduction import Accumulate
from distexec.ops.splitting import cut_for_threads
from distexec.planning.peek import peek
from distexec.planning.tiers import Tier
from distexec.rewrite import passes

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("small_limits")]


@pytest.fixture(autouse=True)
def at_the_present_limits():
    compiled_substitute.cache_clear()
    yield
    compiled_substitute.cache_clear()


def noise(*shape, dtype="f8"):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imaginary if dtype[0] == "c" else real).astype(dtype)


def run_in_c(cases):
    """Each is an operation and its operands. The results are in Fortran's order, and the originals cannot help."""
    types = [tuple(ArrayType(x.shape, x.dtype) for x in inputs) for _, *inputs in cases]
    sources = [compiled_substitute(op, own).source for (op, *_), own in zip(cases, types)]
    compiler().prepare(sources)
    for (op, *inputs), own, source in zip(cases, types, sources):
        Substitute(None, source).run(inputs, [result := np.empty(*op.result_types(own)[0], order="F")])
        yield result


def test_scans_have_numpys_bits():
    values = np.random.default_rng(0).uniform(-9, 120, (5, 14, 19))
    values[1, 4, 7], values[3, 2] = np.nan, 0
    kinds = [*itertools.product([np.add, np.multiply, np.maximum, np.minimum], ["f8", "f4", "i1", "u8", "?"])]
    cases = []
    for (ufunc, dtype), axis in zip([*kinds, (np.logical_and, "?"), (np.logical_or, "?")], itertools.cycle(range(3))):
        x = (values if dtype[0] == "f" else np.nan_to_num(values).astype(int)).astype(dtype)
        cases.append((Accumulate(ufunc, axis), x[::-1, ::2]))
    for (op, x), got in zip(cases, run_in_c(cases), strict=True):
        np.testing.assert_array_equal(got, op.ufunc.accumulate(x, op.axis, x.dtype), op.name)


def test_products():
    cases = [
        (MatMul(), noise(9, 2, 2, dtype="c16"), noise(9, 2, 2, dtype="c16").mT),
        (MatMul(), noise(3, 5, 8, 3, dtype="f4"), np.broadcast_to(noise(5, 3, 7, dtype="f4"), (3, 5, 3, 7))),
        (MatMul(), noise(6, 70, 4).mT, noise(6, 70, 4)[::-1]),
    ]
    cases[2][1][0, 0, 0] = np.inf
    for (_, a, b), got in zip(cases, run_in_c(cases), strict=True):
        np.testing.assert_allclose(got, a @ b, atol=50 * np.finfo(a.dtype).eps, strict=True)


def test_solves_pivot():
    cases = [(Solve(), noise(40, order, order), noise(40, order, sides)) for order, sides in [(1, 1), (3, 8), (8, 2)]]
    cases[1][1][:, 0, 0], cases[2][1][0] = 0, np.eye(8)[::-1] * 1e-200
    for (_, a, b), got in zip(cases, run_in_c(cases), strict=True):
        np.testing.assert_allclose(got, np.linalg.solve(a, b), 1e-9, strict=True)


def model(x, stack):
    level = (x + 1).cumsum(0)
    scans = np.maximum.accumulate(level, 1) - level, np.subtract.accumulate(x), (x * 1j).cumsum(1)
    return *scans, np.linalg.inv(stack @ stack.mT + np.eye(8)), np.linalg.solve(stack, x[:8, :2]), np.linalg.det(stack)


@pytest.mark.parametrize("count", [1, 3])
def test_in_a_plan(count):
    x, stack = noise(30, 20), noise(50, 8, 8)
    with ranks(count):
        graph = passes.optimise(peek(model, (x, stack), {}).graph, passes.usable(passes.USUAL, described(["here"])))
        assert_same(jit(model, spread=True)(x, stack), model(x, stack))
    names = {op.name for node in graph.nodes for op in (node.op, *node.op.parts) if type(op) is Substitute}
    assert names == {"add.accumulate", "maximum.accumulate", "matmul", "inv", "solve", "det"}


@pytest.mark.parametrize("tier", [Tier.STEPWISE, Tier.SEARCHED])
def test_lapack_has_the_last_word_on_a_doubtful_matrix(tier, monkeypatch):
    monkeypatch.setattr(stepwise, "_EVALUATIONS_TO_COMPILE", 0)
    stack, invert = noise(50, 3, 3), jit(lambda stack: np.linalg.inv(stack), spread=tier is Tier.SEARCHED)
    with ranks(1, lowest_tier=tier):
        graph = peek(lambda stack: np.linalg.inv(stack), (stack,), {}).graph
        compiler().prepare([compiled_substitute(graph.nodes[0].op, graph.types[:1]).source])
        np.testing.assert_allclose(got := invert(stack), np.linalg.inv(stack), 1e-9)
        assert not np.array_equal(got, np.linalg.inv(stack))
        for doubtful in (np.diag([1, 1, 1e-13]), np.diag([1, np.nan, 1]), np.diag([1, np.inf, 1])):
            stack[7] = doubtful
            np.testing.assert_array_equal(invert(stack), np.linalg.inv(stack))
        stack[7] = 1
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            invert(stack)


@pytest.mark.parametrize(("order", "threads"), [(3, 1), (12, 2)])
def test_threads_do_not_queue_for_blas(order, threads):
    layout = (stack := np.empty((50_000, order, order))).shape, stack.strides, stack.dtype
    assert cut_for_threads(MatMul(), (layout,) * 3, 2, False, 2).threads == threads
