"""The namespace of lazy arrays, against NumPy's."""

import numpy as np
import pytest
from case_tools import assert_same
from reference import traced

from distexec.trace import tracer
from distexec.trace.lazy import LazyArray

X = np.random.default_rng(0).integers(1, 9, (6, 5)) / 2

EXPRESSIONS = """
xp.asarray(x, dtype=xp.float32, device=x.device), xp.asarray([x[0], x[1]]), xp.from_dlpack(x), x.to_device("cpu").mT
xp.zeros((2, 3), device="cpu"), xp.ones_like(x), xp.full(3, 2.5), xp.eye(3, k=1), xp.arange(5000)
xp.astype(x, xp.int8), xp.concat([x, x]), xp.permute_dims(x, (1, 0)), xp.acos(x / 9), xp.where(x > 2, x, 0)
xp.std(x, correction=1), xp.var(x, axis=0, correction=1), xp.sort(x, axis=0), xp.argsort(x, stable=True)
xp.cumulative_sum(x, axis=0), xp.cumulative_prod(x, axis=1, include_initial=True), xp.broadcast_arrays(x, x[0])[1] + 0
xp.linalg.vector_norm(x), xp.linalg.vector_norm(x, axis=1, ord=1, keepdims=True), xp.linalg.matrix_norm(x)
xp.linalg.diagonal(x, offset=1), xp.linalg.trace(x), xp.linalg.outer(x[0], x[1]), xp.linalg.matrix_transpose(x)
xp.linalg.tensordot(x, x), xp.linalg.solve(x[:5], x[5]), xp.fft.rfft(x, axis=0)
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_functions_are_recorded_and_give_numpys_answer(expression, monkeypatch):
    def function(x):
        results = compute(x.__array_namespace__(), x)
        kinds.update(map(type, results))
        return results

    compute, kinds = eval(f"lambda xp, x: ({expression})"), set()
    monkeypatch.setattr(tracer, "call_on_real", None)
    got, graphs = traced(function, X.copy())
    assert kinds == {LazyArray} and len(graphs) == 1
    assert_same(got, compute(np, X.copy()))


def test_descending_order_keeps_ties_and_unique_values_are_sorted():
    def function(x):
        xp = x.__array_namespace__()
        return xp.sort(x, descending=True), xp.argsort(x, axis=0, descending=True), xp.unique_values(x.astype(int))

    expected = -np.sort(-X), np.argsort(-X, 0, stable=True), np.unique(X.astype(int))
    assert all(map(np.array_equal, traced(function, X)[0], expected))


def test_inspection_needs_no_value():
    def function(x):
        y = x + 1
        xp = y.__array_namespace__(api_version="2023.12")
        info = xp.__array_namespace_info__()
        return xp.__array_api_version__, info.default_device() == y.device, y.to_device("cpu") is y, xp.finfo(y).bits

    assert traced(function, X) == ((np.__array_api_version__, True, True, 64), [])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.__array_namespace__(api_version="2020.01"),
        lambda x: x.to_device("gpu"),
        lambda x: x.__array_namespace__().zeros(3, device="gpu"),
        lambda x: x.__array_namespace__().linalg.outer(x, x),
    ],
)
def test_refuses_what_numpy_does(call):
    with pytest.raises(ValueError) as numpys:
        call(X)
    with pytest.raises(ValueError) as ours:
        traced(call, X)
    assert str(ours.value) == str(numpys.value)
