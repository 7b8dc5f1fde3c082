"""Programs that once gave wrong results, or errors that NumPy does not."""

import gc
import sys
import threading
import weakref
from contextlib import suppress

import numpy as np
import pytest
from threaded import ranks

from distexec import jit, put
from distexec.kernels import lone_functions
from distexec.kernels.compiler import compiler
from distexec.planning.tiers import Tier


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("shape", [(2, 600), (3, 7), (12, 12)])
def test_a_value_made_in_an_arguments_memory_survives_writes_to_the_argument(count, shape, small_limits):
    def function(a):
        a -= np.sort(a, 0)
        total = float(np.sort(a, 0).sum() + np.sort(a[0]).sum())  # rank 0 gets some columns, and a row
        saved = np.empty_like(a)
        saved[...] = a
        a[...] = 7
        np.asarray(a)[0] = 0
        return saved + total

    with ranks(count):
        np.testing.assert_allclose(jit(function, spread=True)(noise(*shape)), function(noise(*shape)), atol=1e-9)


@pytest.mark.parametrize("is_argument", [True, False])
def test_a_view_of_a_resident_array_sees_writes_to_it(is_argument):
    def function(a, view):
        a[1:] += view[:-1]
        return a * view

    x = noise(9, 9)
    with ranks(2):
        resident = put(x)
        if is_argument:
            got = jit(function, spread=True)(resident, resident[::-1])
        else:
            got = jit(lambda view: function(resident, view), spread=True)(resident[::-1])
        np.testing.assert_array_equal(got, function(x, x[::-1]))
        np.testing.assert_array_equal(np.asarray(resident), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - x.mean(0)).sum(0),
        lambda x: np.linalg.norm(x @ np.linalg.solve(x, x[0]) - x[0]),
        lambda x: (x.astype("f4") ** 3).sum(0).astype("f8"),
        lambda x: np.exp(x.astype("f4")) + x,
        lambda x: np.sqrt((x * x).sum(1)[:, None] + (x * x).sum(1) - 2 * x @ x.T),
    ],
    ids=["centred", "residual", "widened", "mixed", "root of rounding"],
)
def test_checking_allows_for_rounding(function, small_limits):
    with ranks(3):
        jit(function, spread=True, check_passes=True)(noise(70, 70))


def test_graph_leaves_a_methods_object_alone():
    class Model:
        def __init__(self):
            self.weights, self.lock = np.ones(5), threading.Lock()

        def step(self, x, log):
            self.weights = self.weights + x

    model = Model()
    weights = model.weights
    assert len(jit(model.step).graph(noise(5), sys.stdout)) == 3
    assert model.weights is weights


def test_an_array_that_graph_leaves_in_a_closure_can_be_used():
    kept = []
    jit(lambda x: kept.append(2 * x)).graph(noise(5))
    np.testing.assert_array_equal(np.asarray(kept[0]), 2 * noise(5))


@pytest.mark.parametrize("count", [1, 3])
def test_a_failed_call_frees_its_arrays_without_the_collector(count):
    def function(a, index):
        a += 1
        doubled = 2 * a
        float(doubled.sum())
        return doubled[index]

    with ranks(count) as session:
        x = noise(20, 4)
        reference = weakref.ref(x)
        gc.disable()
        try:
            with suppress(IndexError):
                jit(function, spread=True)(x, np.array([99]))
            del x
            assert reference() is None and not session.cluster.local.store
        finally:
            gc.enable()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_whole_powers_that_are_multiplied_out_step_by_step(dtype):
    def powers(x):
        results = [x**n for n in range(10)]
        x **= 7
        return results

    x = np.resize(np.array([0, -0.0, np.inf, -np.inf, np.nan, -1.7, 0.3, 2.1, -1], dtype), 300_000)
    ours, theirs = x.copy(), x.copy()
    with ranks(1, lowest_tier=Tier.STEPWISE):
        for got, expected in zip([*jit(powers)(ours), ours], [*powers(theirs), theirs], strict=True):
            np.testing.assert_allclose(got, expected, rtol=4 * np.finfo(dtype).eps, strict=True)
            assert np.array_equal(np.signbit(got[:4]), np.signbit(expected[:4]))


@pytest.mark.parametrize("tier", [Tier.STEPWISE, Tier.LOCAL])
@pytest.mark.parametrize("statement", ["x[:, i].sum()", "x[:, i] = 1", "np.add.at(x, (slice(None), i), 1)"])
def test_an_index_out_of_bounds_names_its_own_axis(statement, tier):
    scope = {"np": np}
    exec(f"def model(x, i):\n    {statement}", scope)
    with ranks(1, lowest_tier=tier), pytest.raises(IndexError, match="9 is out of bounds for axis 1 with size 4"):
        jit(scope["model"])(np.ones((50_000, 4)), np.array([1, 9]))


def test_functions_that_are_compiled_alone_give_numpys_answer(monkeypatch):
    def functions(x):
        results = [np.exp(x), np.tanh(x.T), np.log(x[1:]), np.sin(x[::-1]), np.cos(x * 2), np.sinc(x), np.rad2deg(x)]
        x[1:] = np.exp(x[:-1])
        return [*results, x]

    run, ran = lone_functions.LoneFunction.run, set()
    monkeypatch.setattr(lone_functions.LoneFunction, "run", lambda op, *arrays: ran.add(op.name) or run(op, *arrays))
    monkeypatch.setattr(compiler(), "if_ready", compiler().function)
    monkeypatch.setattr("distexec.engine.stepwise._EVALUATIONS_TO_COMPILE", 0)
    x = 30 * noise(300, 201)
    x[0, :6] = 0, -0.0, np.inf, -np.inf, np.nan, -1e9
    with ranks(1, lowest_tier=Tier.STEPWISE), np.errstate(all="ignore"):
        for got, expected in zip(jit(functions)(x.copy()), functions(x), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-15, atol=1e-300)
    assert ran >= {name for name in ("exp", "tanh", "log", "cos") if name in lone_functions.vector_functions()}


def test_a_reshaped_alias_of_the_target_is_still_one_when_the_call_recurs():
    def fill(arrays):
        for a in arrays:
            np.fill_diagonal(a, a.reshape(-1)[::5][::-1])
        return arrays

    with ranks(1, lowest_tier=Tier.STEPWISE):
        ours, theirs = (run([np.arange(16.0).reshape(4, 4).copy() for _ in range(6)]) for run in (jit(fill), fill))
    np.testing.assert_array_equal(ours, theirs)
