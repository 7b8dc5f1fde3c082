"""Each rewrite fires where it should, and only there."""

import numpy as np
import pytest
from case_tools import assert_same
from threaded import described, ranks

from distexec import UsageError, jit, register_rewrite
from distexec.errors import InternalError
from distexec.graph.reference import check
from distexec.kernels.kernel import kernels_in
from distexec.ops import blas
from distexec.planning.peek import peek
from distexec.planning.settings import users_rewrites
from distexec.rewrite import factorisations, passes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def one_rank(monkeypatch):
    monkeypatch.setattr(blas, "SMALLEST_THREADED", 0)
    before = list(passes.PASSES)
    with ranks(1):
        yield
    passes.PASSES[:] = before
    users_rewrites.clear()


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def optimised(function, *args, mode="fast_run"):
    graph = passes.optimise(peek(function, args, {}).graph, passes.select(mode))
    check(graph)
    return graph


def names(function, *args, mode="fast_run,-fuse"):
    return [node.op.name for node in optimised(function, *args, mode=mode).nodes]


SQUARE, TALL = noise(40, 40), noise(400, 80)
EXPECTED = {
    "np.exp(x * 2) + np.exp(x * 2)": "multiply exp add",
    "(np.sin(x), np.cos(x))[1]": "cos",
    "(np.linalg.inv(x), np.cos(x))[1]": "inv cos",
    "np.sin(-(-(x * 1 / 1 - 0)))": "sin",
    "x * 0 + 0": "multiply add",
    "x * np.sqrt(np.full((40, 40), 4.0))": "multiply",
    "x / 8": "multiply",
    "x / 3": "divide",
    "x**3": "square multiply",
    "np.log(1 + x * x)": "multiply add log",
    "np.linalg.solve(x, x[0]) + np.linalg.solve(x, x.T)": "factor substitute substitute add",
    "t.T @ t": "gram",
    "x - 2.5 * (x.T @ (x + 1))": "add gemm",
    "np.tanh(x @ x + 1)": "matmul add tanh",
    "t @ t[0]": "multiply add.reduce",
}


@pytest.mark.parametrize("expression", EXPECTED)
def test_fast_run(expression):
    function = eval(f"lambda x, t: {expression}", {"np": np})
    assert names(function, SQUARE, TALL) == EXPECTED[expression].split()
    got = jit(function, spread=True, check_passes=True)(SQUARE, TALL)
    np.testing.assert_allclose(got, function(SQUARE, TALL), rtol=1e-9, atol=1e-11)


def test_slices_that_move_within_an_array_are_copied_in_one_pass():
    def stream(f):
        for k in range(3):
            f[..., k] = np.roll(np.roll(f[..., k], 1, 0), k + 1, 1)
        return f

    f = noise(200, 100, 3)
    graph = passes.optimise(peek(stream, (f,), {}).graph, passes.usable(passes.USUAL, described(["here"])))
    assert len(graph.nodes) == 1
    np.testing.assert_array_equal(jit(stream, check_passes=True)(f.copy()), stream(f))


def test_a_small_operand_does_not_make_its_reader_walk_in_strips():
    graph = optimised(lambda u, v: ((q := u + 0.9 * v[:, None]), q.max(2)), noise(20, 100, 300), noise(20, 300))
    assert [node.op.chain.extents for node in graph.nodes] == [(20,)]


def test_the_edges_of_a_rolled_array_take_the_kernel_of_its_interior():
    def laplacian(u):
        return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u

    (node,) = optimised(laplacian, u := noise(500, 400)).nodes
    assert len(node.op.pieces) == 9 and len(set(node.op.parts)) == 1
    np.testing.assert_array_equal(jit(laplacian, check_passes=True)(u), laplacian(u))


@pytest.mark.parametrize("count", [1, 3])
def test_rolls_along_one_axis_share_a_copy(count):
    def sums(u):
        across = sum(n * np.roll(u, n, 1) for n in (1, -2, 3))
        down = np.roll(u, -1, 0) * np.roll(u, -2, 0) * np.roll(np.roll(u, 1, 1), 1, 0) * np.roll(np.roll(u, 1, 1), 2, 0)
        return (across * down).max(0), np.roll(u, 2, 1), (np.roll(u, 15, 1) * np.roll(u[::-1], 1, 1)).max()

    u = noise(24, 30)
    graph = passes.optimise(peek(sums, (u,), {}).graph, passes.usable(passes.USUAL, described(["here"])))
    assert {(24, 35), (26, 30)} <= {graph.types[node.outputs[0]].shape for node in graph.nodes}
    with ranks(count):
        assert_same(jit(sums, spread=True, check_passes=True)(u), sums(u))


def test_a_kernel_makes_the_copy_for_a_repeat():
    def doubled(x):
        return np.repeat(x + 1, 2, axis=1)

    x = noise(300, 100)
    graph = passes.optimise(peek(doubled, (x,), {}).graph, passes.usable(passes.USUAL, described(["here"])))
    assert graph.nodes[-1].inputs[0] == graph.whole(graph.nodes[-2].outputs[0])
    np.testing.assert_array_equal(jit(doubled, check_passes=True)(x), doubled(x))


def test_a_chain_of_products_is_reordered():
    graph = optimised(lambda a, b, v: a @ b @ v, SQUARE, SQUARE.T.copy(), noise(40, 6))
    assert [graph.types[node.outputs[0]].shape for node in graph.nodes] == [(40, 6), (40, 6)]


@pytest.mark.parametrize(
    ("order", "dtype"),
    [(40, "f8"), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(403, "f8"), (50, "f4"), (33, "c16")])],
)
def test_blocked_factorisations(order, dtype, monkeypatch):
    def solve_and_factor(a, b):
        return (
            np.linalg.solve(a, b),
            np.linalg.solve(a, b[:, 0]),
            np.linalg.cholesky(a @ a.conj().T + order * np.eye(order, dtype=dtype)),
        )

    monkeypatch.setattr(factorisations, "SMALLEST_IN_PANELS", 32)
    a, b = (noise(order, order) * (1 + 2j if dtype == "c16" else 1)).astype(dtype), noise(order, 7).astype(dtype)
    used = names(solve_and_factor, a, b)
    assert used.count("factor") == used.count("cholesky") > 2 or dtype == "c16"
    with ranks(3):
        step = jit(solve_and_factor, spread=True)
        for got, expected in zip(step(a, b), solve_and_factor(a, b), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-5 if dtype == "f4" else 1e-9, strict=True)
        a[:, -1] = 0
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            step(a, b)
        with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
            jit(np.linalg.cholesky, spread=True)(np.diag([1.0] * 39 + [-1.0]))


def test_narrow_products_of_one_matrix_are_joined():
    def heads(x, weights):
        return [np.tanh(x @ w) for w in weights] + [x @ weights[0, :, :9]]

    x, weights = noise(600, 130), noise(3, 130, 20)
    assert names(heads, x, weights).count("matmul") == 1
    for got, expected in zip(jit(heads)(x, weights), heads(x, weights), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-12, strict=True)


def test_a_zero_scale_still_spreads_nan():
    x = SQUARE.copy()
    x[0, 0] = np.nan
    np.testing.assert_array_equal(jit(lambda x, s: s * (x @ x) + x, spread=True)(x, 0.0), 0.0 * (x @ x) + x)


@pytest.mark.parametrize(
    ("expression", "x", "exact"),
    [
        ("np.log(1 + x)", 1e-20, 1e-20),
        ("np.exp(x) - 1", 1e-20, 1e-20),
        ("np.log(np.exp(x) + 1)", 800.0, 800.0),
        ("np.log(np.exp(x).sum(axis=1, keepdims=True))", 800.0, 800 + np.log(3)),
    ],
)
def test_only_stabilize_improves_on_numpy(expression, x, exact):
    function, x = eval(f"lambda x: {expression}", {"np": np}), np.full((2, 3), x)
    np.testing.assert_array_equal(jit(function, spread=True)(x), function(x))
    np.testing.assert_allclose(jit(function, spread=True, mode="stabilize")(x), exact, rtol=1e-15)
    assert not np.allclose(function(x), exact, rtol=1e-3, atol=0)


def test_modes_and_names_select_passes():
    def function(x):
        return np.log(1 + x) * np.log(1 + x) * 1

    assert names(function, SQUARE, mode="none") == ["add", "log", "add", "log", "multiply", "multiply"]
    assert names(function, SQUARE, mode="fast_compile") == ["add", "log", "multiply", "multiply"]
    assert names(function, SQUARE, mode="fast_run,+log1p,-fuse") == ["log1p", "multiply"]
    assert names(function, SQUARE, mode="fast_run") == ["kernel{add log multiply}"]
    for mode in ("quick", "fast_run,-nothing", "fast_run,fuse"):
        with pytest.raises(UsageError):
            jit(function, mode=mode)


def test_a_users_rewrite_applies_and_is_checked():
    def function(x):
        y = x + 1
        y = np.exp(y) * np.exp(x)
        return y - 3

    register_rewrite("exponents", lambda a, b: np.exp(a) * np.exp(b), lambda a, b: np.exp(a + b))
    assert names(function, SQUARE) == ["add", "add", "exp", "subtract"]
    np.testing.assert_allclose(jit(function, spread=True, check_passes=True)(SQUARE), function(SQUARE))
    register_rewrite("exponents", lambda a, b: np.exp(a) * np.exp(b), lambda a, b: np.exp(a * b))
    line = function.__code__.co_firstlineno + 2
    with pytest.raises(InternalError, match=f"pass exponents changed the result of .*test_rewrites.py:{line}"):
        jit(function, spread=True, check_passes=True)(SQUARE)
    with pytest.raises(UsageError):
        register_rewrite("merge", np.exp, np.exp)


def softmax(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def stencil(u):
    for _ in range(40):
        u[1:-1] += 0.1 * (u[2:] + u[:-2])


def rows(u):
    for n in range(8):
        u[n * 50 : n * 50 + 50] *= n + 2


@pytest.mark.parametrize(
    ("function", "nodes", "kernels"),
    [
        (softmax, 1, 1),
        (lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), 1, 1),
        (lambda x: (np.exp(x) + 1, np.exp(x) * x), 1, 1),
        (lambda x: x.T @ np.tanh(x @ x[0]), 1, 1),
        (lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1) - x, 1, 1),
        (stencil, 40, 1),
        (rows, 1, 1),
    ],
)
def test_fusion(function, nodes, kernels):
    graph = optimised(function, noise(400, 400))
    assert len(graph.nodes) == nodes
    assert len({kernel.source for kernel in kernels_in(node.op for node in graph.nodes)}) == kernels


def test_products_and_their_consumers_run_in_blocks():
    (node,) = optimised(lambda q, k: softmax(q @ k.T) @ k, noise(1024, 16), noise(1000, 16)).nodes
    assert [op.name.partition("{")[0] for op in node.op.parts] == ["matmul", "kernel", "matmul"]
    assert node.op.block[0] <= 256
