"""Products with SciPy's sparse matrices: SciPy's answer, little sent, and every change to the matrix seen."""

import copy
import pickle
import random

import numpy as np
import pytest
from at_random import on_some_hosts, place_at_random
from case_tools import assert_same
from reference import traced
from scipy import sparse
from threaded import ranks

from distexec import jit
from distexec.functions import sparse as spelling
from distexec.kernels import stencil
from distexec.kernels.compiler import compiler
from distexec.planning.tiers import Tier

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("as_if_large")]


def ring(n):
    return sparse.diags_array([0.5, -1, 2, -1, 0.25], offsets=[1 - n, -1, 0, 1, n - 1], shape=(n, n))


def untidy(rng, dtype):
    """With duplicates, stored zeros and empty rows."""
    places = rng.integers(40, 90, 300), rng.integers(0, 66, 300)
    return sparse.coo_array((rng.integers(0, 3, 300).astype(dtype), places), (120, 66))


def products(matrix, x, y):
    return matrix @ x, matrix.dot(x[:, 1]), y @ matrix, y[0] @ matrix, matrix.T @ y.T, matrix @ x[::-1, :1]


@pytest.mark.parametrize("seed", range(15))
def test_any_format_in_any_tiles_gives_scipys_answer(seed, monkeypatch):
    rng, chance = np.random.default_rng(seed), random.Random(seed)
    matrix = [ring(150), untidy(rng, chance.choice("?bfd")), untidy(rng, "D") * 1j][seed % 3]
    matrix = matrix.asformat(["csr", "csc", "coo", "bsr", "dia"][seed % 5])
    x, y = rng.normal(size=(matrix.shape[1], 3)), rng.normal(size=(2, matrix.shape[0])).astype("f4")
    x[5, 2] = np.inf  # which a stored zero makes NaN
    expected = products(matrix, x, y)
    got, graphs = traced(products, matrix, x, y)
    assert_same(got, expected)
    assert [node.op.name for graph in graphs for node in graph.nodes].count("sparse product") == 6
    place_at_random(chance, monkeypatch)
    with on_some_hosts(chance):
        assert_same(jit(products, spread=True)(matrix, x, y), expected)


def test_a_star_multiplies_as_the_class_does():
    def stars(old, new, x):
        return old * x, x * old, (new * x).toarray(), (x * new).toarray()

    arguments = sparse.csr_matrix(ring(50)), ring(50).tocsr(), np.arange(50.0)
    got, graphs = traced(stars, *arguments)
    assert_same(got, stars(*arguments))
    assert [node.op.name for graph in graphs for node in graph.nodes].count("sparse product") == 2


def test_a_mismatch_is_scipys_error():
    with pytest.raises(ValueError, match="dimension mismatch"):
        traced(lambda matrix, x: matrix @ x, ring(50).tocsr(), np.ones(49))


def scale(matrix, aliases):
    matrix.data *= 2


def assign(matrix, aliases):
    matrix[3, 3] += 1


def replace(matrix, aliases):
    matrix.data = -matrix.data


def move(matrix, aliases):
    vars(matrix)["indices"][7] += 1


def through_a_copy(matrix, aliases):
    copy.copy(matrix).data[5] += 1


def through_an_alias(matrix, aliases):
    aliases.append(aliases.pop() if aliases else matrix.data[2:])
    aliases[0] += 1


def through_the_transpose(matrix, aliases):
    aliases.append(aliases.pop() if aliases else matrix.T)
    aliases[0].data[4] += 1
    assert (aliases[0] @ np.ones(60)).any()  # so that it is watched too


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize(
    "change", [scale, assign, replace, move, through_a_copy, through_an_alias, through_the_transpose]
)
def test_a_change_to_the_matrix_is_seen(change, spread, monkeypatch):
    def model(matrix, x):
        results, aliases = [], []
        for _ in range(3):
            results += [matrix @ x, x @ matrix, matrix @ x]
            change(matrix, aliases)
        return results

    monkeypatch.setattr(spelling, "_PRODUCTS_BEFORE_COPY", 0)
    x = np.arange(60.0)
    with ranks(2):
        assert_same(jit(model, spread=spread)(ring(60).tocsr(), x), model(ring(60).tocsr(), x))


def test_the_matrix_travels_once_and_then_only_halos_do(monkeypatch):
    def model(matrix, transposed, x, rounds):
        for _ in range(rounds):
            x = transposed @ (matrix @ x)
            x /= float(abs(x).max())
        return x.sum()

    comparisons = []
    monkeypatch.setattr(spelling, "_are_same", lambda a, b: comparisons.append(1) or np.array_equal(a, b))
    matrix, x = ring(300_000).tocsr(), np.random.default_rng(0).random(300_000)
    transposed, sent = matrix.T, []
    with ranks(4):
        step = jit(model, spread=True)
        for rounds in (3, 4, 9):
            comparisons.clear()
            got = step(matrix, transposed, x, rounds)
            sent.append(sum(rank["sent_bytes"] for rank in step.stats["ranks"]))
        assert all(rank["tasks"] for rank in step.stats["ranks"])
    assert not comparisons
    assert got == pytest.approx(model(matrix, transposed, x, 9))
    assert sent[0] > matrix.data.nbytes > sent[1]
    assert (sent[2] - sent[1]) / 5 < x.nbytes / 20


def test_a_watched_matrix_is_pickled_as_any_other():
    matrix = ring(60).tocsr()
    traced(lambda matrix, x: matrix @ x, matrix, np.ones(60))
    assert b"distexec" not in pickle.dumps(matrix)
    assert (pickle.loads(pickle.dumps(matrix)) != copy.deepcopy(matrix)).nnz == 0


def laplacian(n):
    line = sparse.diags_array([-1, 2.5, -1.25], offsets=[-1, 0, 1], shape=(n, n))
    return sparse.kronsum(line, line, format="csr")


@pytest.mark.parametrize("has_kernel", [True, False])
def test_rows_that_repeat_are_stored_once_and_give_scipys_bits(has_kernel, monkeypatch):
    matrix, x = laplacian(70), np.random.default_rng(0).normal(size=4900)
    matrix.data[3000] = 7
    operands = [*stencil.runs_of([matrix.indptr, matrix.indices, matrix.data], 4900), x]
    assert len(operands[2]) < matrix.nnz / 20
    if not has_kernel:
        monkeypatch.setattr(compiler(), "function", lambda _: None)
    result = np.empty(4900)
    for start, stop in ((0, 1), (1, 1001), (1001, 4900)):
        stencil.StencilProduct(start, stop - start, 5).run(operands, [result[start:stop]])
    assert result.tobytes() == (matrix @ x).tobytes()
    matrix.data[:] = np.arange(matrix.nnz)
    monkeypatch.undo()
    assert stencil.runs_of([matrix.indptr, matrix.indices, matrix.data], 4900) is None


@pytest.mark.parametrize("change", [scale, assign, replace, move, through_a_copy, through_an_alias])
def test_a_change_to_a_stencil_is_seen(change, monkeypatch):
    def model(matrix, x):
        results, aliases = [], []
        for _ in range(3):
            results += [matrix @ x, matrix @ (x + 1)]
            change(matrix, aliases)
        return results

    run, runs = stencil.StencilProduct.run, []
    monkeypatch.setattr(stencil.StencilProduct, "run", lambda *arguments: runs.append(run(*arguments)))
    monkeypatch.setattr(spelling, "_PRODUCTS_BEFORE_COPY", 0)
    x = np.arange(4900.0)
    with ranks(1, lowest_tier=Tier.STEPWISE):
        assert_same(jit(model)(laplacian(70), x), model(laplacian(70), x))
    assert runs


def test_a_stencil_that_stays_as_it_is_is_looked_at_once(monkeypatch):
    runs_of, looks = stencil.runs_of, []
    monkeypatch.setattr(stencil, "runs_of", lambda *arguments: looks.append(1) or runs_of(*arguments))
    monkeypatch.setattr(spelling, "_PRODUCTS_BEFORE_COPY", 2)
    with ranks(1, lowest_tier=Tier.STEPWISE):
        jit(lambda matrix, x: [float((matrix @ x).sum()) for _ in range(8)])(laplacian(70), np.arange(4900.0))
    assert len(looks) == 1
