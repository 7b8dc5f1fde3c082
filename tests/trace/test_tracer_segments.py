"""Where segments end, what they keep, and what is left when a call is over."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from reference import ReferenceRunner, call, traced

from distexec.trace import cuts, invocation, prelude
from distexec.trace.lazy import LazyArray
from distexec.trace.segment import Savings
from distexec.trace.tracer import Tracer
from distexec.trace.values import Value

left_behind = {}
also_an_argument = np.zeros(4)


@pytest.fixture
def runner():
    return ReferenceRunner()


@pytest.fixture
def tracer(runner):
    return Tracer(runner)


def names(graphs):
    return [[node.op.name for node in graph.nodes] for graph in graphs]


def test_indexing_and_writes_need_no_value():
    def program(x, at):
        x[x < 0] = 0
        x[at] = x[at[::-1]]
        np.add.at(x, at, 1)
        return x[:, [0, 2]]

    _, graphs = traced(program, np.ones((5, 3)), np.array([1, 4]))
    assert names(graphs) == [["less", "where", "gather", "scatter", "add.at", "gather"]]
    assert [node.op.can_raise for node in graphs[0].nodes[2:]] == [True, True, True, False]


def test_a_mask_along_any_axes_is_filled_without_being_counted():
    def program(x):
        x[1:, x[0] > 0] = 7
        x[..., x[0, 0] > 0] = -1
        x.T[::-2, x[0, :, 0] > 0, :2] = x[0, 0, 3]
        x[x[:, 0, 0] > 0, ...] = 2
        return x

    x = np.random.default_rng(0).standard_normal((4, 5, 6))
    result, graphs = traced(program, x.copy())
    np.testing.assert_array_equal(result, program(x))
    assert len(graphs) == 1 and names(graphs)[0].count("where") == 4


def test_large_arguments_do_not_cut_the_segment():
    _, graphs = traced(lambda x: [(x := x[:2] + 1) for _ in range(50)], np.zeros(1 << 31, "i1"))
    assert len(graphs) == 1


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("key", [2, [2, 3]])
def test_a_small_write_is_made_in_the_arguments_memory(tracer, runner, order, key):
    x, expected = np.zeros((9, 4), order=order), np.zeros((9, 4))
    expected[key] = 1
    call(tracer, lambda x: x.__setitem__(key, 1), x)
    assert runner.overwritten == 1
    np.testing.assert_array_equal(x, expected)


def test_a_reshape_is_not_stored_beside_its_source():
    def program(x):
        flat = (x + 1).reshape(-1)
        return float(flat.sum())

    _, (graph,) = traced(program, np.ones((9, 4)))
    assert sorted(graph.type_of(output).shape for output in graph.outputs) == [(), (9, 4)]


def relax(x, data, rounds):
    for step in range(rounds):
        for _ in range(3):
            x[1:-1] = 0.5 * (x[2:] + x[:-2])
        x += data[step % len(data)] / (step + 1)


def test_a_long_loop_repeats_its_segments(tracer, runner):
    x, expected, data = np.zeros(50), np.zeros(50), np.random.default_rng(0).random((7, 50))
    call(tracer, relax, x, data, 800)
    relax(expected, data, 800)
    np.testing.assert_allclose(x, expected)
    assert len(runner.keys) > 7
    assert len(set(runner.keys[1:-1])) == 1


def test_a_long_loop_takes_constant_memory(tracer, runner, monkeypatch):
    monkeypatch.setattr(cuts, "SEGMENT_STEPS", 64)
    monkeypatch.setattr("distexec.trace.tracer.WATCHED_FROM", 32)
    in_use = []

    def program(x):
        for step in range(1201):
            x = x * 0.5 + np.random.default_rng(step).random(x.shape)
            if step % 400 == 0:
                runner.graphs.clear()
                in_use.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        call(tracer, program, np.zeros(2000))
    finally:
        tracemalloc.stop()
    assert max(in_use) - in_use[0] < 100 * 16_000


def test_trivial_work_goes_over_to_numpy(tracer, runner):
    def program(a, b):
        total, alias = np.zeros(3), a[1]
        for step in range(10_000):
            a[step % 3, step % 2] += b[step % 3] / 2
            total += a[:, 0]
        return total, alias

    runner.savings = lambda pending: Savings(0.0, 0.0)
    ours, theirs = ([np.zeros((3, 2)), np.arange(3.0)] for _ in range(2))
    run = invocation.Invocation(tracer, program, ours, {})
    total, alias = run.run()
    assert len(run.ledger.plain_below) == 2
    assert sum(len(graph.nodes) for graph in runner.graphs) < 10_000
    np.testing.assert_array_equal(total, program(*theirs)[0])
    np.testing.assert_array_equal(ours[0], theirs[0])
    assert type(alias) is np.ndarray and np.shares_memory(alias, ours[0])


@pytest.mark.parametrize("fails", [False, True])
def test_an_ordinary_call_leaves_no_garbage(tracer, monkeypatch, fails):
    def program(x, table):
        y = np.zeros((4, 4)) + x.reshape(4, 4)
        y[0] = np.unique(y[1])
        try:
            y[1] = np.linalg.solve(np.eye(4) * (not fails), y[2])
        except np.linalg.LinAlgError:
            y[1] = 0
        table["y"] = y
        return y.T, y.sum()

    monkeypatch.setattr(invocation, "replace_escaped", lambda *_: pytest.fail("the heap was searched"))
    x, table = np.arange(16.0), {}
    gc.disable()
    try:
        result = call(tracer, program, x, table)
        arrays = [weakref.ref(array) for array in (x, table["y"], result[0])]
        del x, table, result
        assert [array() for array in arrays] == [None] * 3
    finally:
        gc.enable()


def test_arrays_left_in_globals_and_closures_become_real():
    kept = None

    def program(x):
        nonlocal kept
        kept = (x + 1).reshape(2, 2)
        left_behind.update(argument=x, nested=[(kept[0], x.sum())])

    x = np.arange(4.0)
    traced(program, x)
    ((row, total),) = left_behind["nested"]
    assert left_behind["argument"] is x
    assert (type(kept), type(row), type(total), total) == (np.ndarray, np.ndarray, np.float64, 6)
    assert np.shares_memory(row, kept)


def test_an_argument_that_is_also_a_global():
    def touch():
        also_an_argument[1] = also_an_argument[0] + 1

    def program(x):
        before = x + 0
        x[0] = 5
        touch()
        return before, x + 0

    (before, after), _ = traced(program, also_an_argument)
    assert (before.tolist(), after.tolist()) == ([0, 0, 0, 0], [5, 6, 0, 0])


def test_resident_arrays_last_across_calls(tracer):
    state = tracer.fresh(Value.of(np.zeros(20)))
    doubled = call(tracer, lambda x: x.__iadd__(1) * 2, state, gather=False)
    assert type(doubled) is LazyArray
    np.asarray(doubled)[:] = -1
    doubled[0] = 10
    assert call(tracer, lambda x, y: (x + y)[:2], state, doubled).tolist() == [11, 3]
    assert np.asarray(state).tolist() == [1] * 20


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_runner_that_breaks_spoils_only_its_call(tracer, runner, error):
    def broken(segment):
        raise error

    def program(x):
        x[0] = 1
        return float(x.sum())

    x, runner.run = np.zeros(3), broken
    with pytest.raises(error) as kept_traceback:
        call(tracer, program, x)
    del runner.run
    assert call(tracer, program, np.ones(3)) == 3
    assert x.tolist() == [0, 0, 0] and kept_traceback


def writes_and_then_picks(x, y, at):
    x[1:] += 1
    y *= 2
    picked = x[at + 0]
    y[0] = -1
    return picked


def test_what_comes_before_a_step_that_can_raise_may_overwrite_a_large_input(runner, tracer, monkeypatch):
    monkeypatch.setattr(prelude, "SMALLEST_SPARED", 800)
    x, y = np.zeros(100), np.ones(5)
    assert call(tracer, writes_and_then_picks, x, y, np.array([0, 7])).tolist() == [0, 1]
    assert runner.overwritten == 1
    assert names(runner.graphs) == [["add", "update", "multiply", "add"], ["gather", "update"]]


def test_an_error_after_such_a_prelude_leaves_the_arguments_as_numpy_does(tracer, monkeypatch):
    monkeypatch.setattr(prelude, "SMALLEST_SPARED", 800)
    x, y = np.zeros(100), np.ones(5)
    with pytest.raises(IndexError, match="index 100"):
        call(tracer, writes_and_then_picks, x, y, np.array([0, 100]))
    assert (x.sum(), y.tolist()) == (99, [2] * 5)


def test_a_late_error_comes_before_a_write_to_arguments_that_overlap(tracer):
    def program(x, backwards, table, at):
        x[0] = 1
        picked = table[at + 0]
        backwards[:] = 7
        return picked

    x = np.zeros(3)
    with pytest.raises(IndexError, match="index 9"):
        call(tracer, program, x, x[::-1], np.ones(3), np.array([9]))
    assert x.tolist() == [1, 0, 0]
