"""Gathers inside kernels, and scatters that kernels feed."""

import numpy as np
import pytest
from case_tools import assert_same
from gpu_ranks import places_of
from threaded import described, ranks

from distexec import jit
from distexec.graph.reference import check
from distexec.kernels import scatter
from distexec.kernels.compiler import Compiler
from distexec.planning.peek import peek
from distexec.rewrite import passes

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("small_limits")]
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(scatter, "BLOCK_BYTES", 200)


@pytest.fixture
def no_compiler(monkeypatch):
    monkeypatch.setattr(Compiler, "function", lambda self, source: None)
    monkeypatch.setattr(Compiler, "prepare", lambda self, sources: None)


@pytest.fixture(params=["numpy", pytest.param("c", marks=slow)])
def either_way(request):
    if request.param == "numpy":
        request.getfixturevalue("no_compiler")


def arrays():
    rng = np.random.default_rng(0)
    i, j = rng.integers(-9, 9, 150), rng.integers(0, 7, 150).astype("i1")
    return rng.standard_normal(9), rng.standard_normal((9, 7)), i, j, rng.standard_normal(150)


def model(statement):
    scope = {"np": np}
    exec(f"def model(t, m, i, j, x):\n    r = None\n    {statement}\n    return r, t, m", scope)
    return scope["model"]


def names(statement, cpus=1):
    with ranks(1):
        graph = peek(model(statement), arrays(), {}).graph
    graph = passes.optimise(graph, passes.usable(passes.USUAL, described(["here"] * cpus)))
    check(graph)
    return [node.op.name.removeprefix("update[").removesuffix("]") for node in graph.nodes]


GATHERS = [
    "x - t[i]",
    "((m[i] - m[j]) ** 2).sum(1)",
    "m[i, j] * (t > 0)[i]",
    "m[::-1, j].T + m[i[:, None], j[:9] - 7]",
    "m[i][::2, 3] + m[i][:7].diagonal().max() + m[:1][j * 0].sum()",
    "np.take(m, i * 5, 1, mode='wrap') + np.take(m, j.astype('u2') * 3, 1, mode='clip')",
    "(t * 1j + 1)[i[j]] + np.roll(x, 1)",
    "np.take(np.exp(m), i.reshape(10, 15), 0).argmax(1)",
]
SCATTERS = [
    "t[i] = x * x + 1",
    "np.add.at(t, i, x * 1e9 + 1)",
    "np.subtract.at(m, i, x[:, None] * m[j] + 1)",
    "np.maximum.at(m, (i, j), np.where(x > 2, np.nan, x))",
    "np.add.at(m.T, j.reshape(10, 15), 1)",
    "m[:, j] = t[:, None] * x",
    "np.add.at(t, j[:9], t[::-1])",
    "t = t * 1j; np.multiply.at(t, i, 1j)",
    "j = j * 0; np.add.at(j, i, x * 9)",
]


@pytest.mark.parametrize("cpus", [1, pytest.param(3, marks=slow)])
def test_gathers(cpus, either_way):
    function = model(f"r = [{', '.join(GATHERS)}]")
    with ranks(cpus):
        assert_same(jit(function, spread=cpus > 1)(*arrays()), function(*arrays()))


@pytest.mark.parametrize("statement", SCATTERS)
def test_scatters_keep_numpys_order_to_the_bit(statement, either_way):
    with ranks(1):
        np.testing.assert_equal(jit(model(statement))(*arrays()), model(statement)(*arrays()))


@pytest.mark.parametrize("cpus", [1, 3])
def test_weighted_counts(cpus, either_way):
    function = model("r = np.bincount(j, x * x + 1, 12)")
    with ranks(cpus) as session:
        got, ran = places_of(session, lambda: jit(function, spread=True)(*arrays()))
    assert_same(got, function(*arrays()))
    assert "bincount{kernel{multiply add}}" in ran["cpu"]


def test_neither_what_is_gathered_nor_what_is_scattered_is_stored():
    assert names("r = (t[i] - t[j]) ** 2 + t[::-1][i]") == ["check_index"] * 2 + ["kernel{pick subtract square add}"]
    assert names("np.add.at(t, i, x * x + 1)") == ["add.at{kernel{multiply add}}"]


def test_a_kernel_that_reads_the_target_stays_apart_so_that_the_target_is_not_copied():
    assert names("t[i] *= 2") == ["check_index", "kernel{pick multiply}", "scatter"]


def test_what_threads_or_ranks_would_do_better_stays_apart():
    assert names("np.add.at(t, i, np.sin(np.exp(x)))") == ["kernel{exp sin}", "add.at"]
    assert names("np.add.at(t, i, x + 1)", cpus=2) == ["kernel{add}", "add.at"]
    assert names("r = x[i[:9]] + 1", cpus=2) == ["gather", "kernel{add}"]
    assert names("r = t[i] + 1", cpus=2) == ["check_index", "kernel{pick add}"]


@pytest.mark.parametrize(
    ("wrong", "cpus"), [(9, 1), pytest.param(-(2**63), 1, marks=slow), pytest.param(-10, 2, marks=slow)]
)
@pytest.mark.parametrize(
    "statement", ["r = x - t[i]", "r = m[i, j] + 1", "r = np.take(m, i, 0) * 2", "t[i] = x * 2", "np.add.at(m, i, 1)"]
)
def test_an_index_out_of_range_leaves_numpys_error_and_state(statement, wrong, cpus, either_way):
    function, outcomes = model(f"x += 1; {statement}; x += 1; m[0] = 0"), []
    with ranks(cpus):
        for call in (function, jit(function, spread=cpus > 1)):
            operands = arrays()
            operands[2][[100, 140]] = wrong, 77
            with pytest.raises(IndexError) as raised:
                call(*operands)
            outcomes.append((str(raised.value), operands))
    np.testing.assert_equal(*outcomes)


def test_a_negative_bin_is_refused(either_way):
    with ranks(1), pytest.raises(ValueError, match="negative"):
        jit(model("r = np.bincount(i, x * 2)"))(*arrays())


def test_compiled_code_stays_within_its_table_whatever_the_index():
    t, _, i, _, x = arrays()
    with ranks(1):
        graph = peek(lambda t, i: t[i] + 1.0 * i, (t, i), {}).graph
    node = passes.optimise(graph, passes.usable(passes.select("fast_run"), described(["here"]))).nodes[-1]
    i[:4] = 9, -10, 2**62, -(2**63)
    given = {"b": np.array(True), "i": i, "f": t}
    operands = [
        view.apply(np.array(1.0) if not view.axes and type.dtype == float else given[type.dtype.kind])
        for (_, view), type in zip(node.inputs, node.op.chain.types)
    ]
    node.op.run(operands, [x])
    np.testing.assert_array_equal(x, t[np.where((i >= -9) & (i < 9), i, 0)] + i)
