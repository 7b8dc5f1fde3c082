"""What the planner decides, and when a plan is used again. The clusters are described, not measured."""

import json
import logging
import tracemalloc

import networkx
import numpy as np
import pytest
from threaded import described, ranks

from distexec import UsageError, jit, put, task
from distexec.engine.shortcut import Shortcut
from distexec.planning.saved import SavedPlans
from distexec.report.statistics import CallStatistics, RankStatistics
from distexec.tile.network import Network
from distexec.trace import cuts, tracer


@pytest.fixture
def short_segments(monkeypatch):
    monkeypatch.setattr(cuts, "SEGMENT_STEPS", 64)
    monkeypatch.setattr(tracer, "WATCHED_FROM", 32)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def each(step, figure):
    return [rank[figure] for rank in step.stats["ranks"]]


def chain(x):
    return np.tanh(x @ x) @ x


@pytest.mark.parametrize(("per_byte", "working"), [(1e-10, 3), (1e-6, 1)])
def test_a_chain_uses_every_rank_unless_the_link_is_too_slow(per_byte, working):
    with ranks(3, described(["a", "b", "c"], per_byte=per_byte)):
        step, x = jit(chain), noise(600, 600)
        np.testing.assert_allclose(step(x), chain(x), atol=1e-9)
    assert np.count_nonzero(each(step, "tasks")) == working


def test_independent_tasks_that_cannot_be_split_run_side_by_side():
    with ranks(2):
        step = jit(lambda a, b: (np.linalg.inv(a), np.linalg.inv(b)))
        step(noise(400, 400), noise(400, 400) + 1)
    assert all(each(step, "tasks"))


def heat(u, steps):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return u


@pytest.mark.parametrize("count", [2, 3, 5])
def test_a_long_stencil_has_one_plan_between_its_first_and_its_last(short_segments, count):
    u = noise(100, 50)
    with ranks(count):
        step = jit(heat, spread=True)
        np.testing.assert_array_equal(step(u, 100), heat(u, 100))
    assert step.stats["segments"] > 10
    assert step.stats["planned"] == 3


def test_a_stencil_sends_only_halos(short_segments):
    u = noise(100, 50)
    with ranks(2):
        step = jit(heat, spread=True)
        np.testing.assert_array_equal(step(u, 300), heat(u, 300))
    assert step.stats["segments"] > 20
    assert max(each(step, "sent_bytes")) <= u.nbytes / 2 + 301 * u[0].nbytes
    assert max(each(step, "peak_bytes")) <= 3 * u.nbytes


def test_a_stencil_that_is_tested_each_round_is_not_copied_to_fit_its_halo():
    def relax(u):
        for _ in range(20):
            u[1:-1] = (u[:-2] + u[2:]) / 2
            if u.max() < 0:
                break

    ours, theirs = noise(100, 50), noise(100, 50)
    with ranks(2):
        step = jit(relax, spread=True)
        step(ours), relax(theirs)
    np.testing.assert_array_equal(ours, theirs)
    assert each(step, "tasks")[1] <= 2 * 20 + 2


def test_a_jitted_method_has_statistics_and_a_graph():
    class Scaler:
        factor = 3

        @jit(spread=True)
        def scale(self, x):
            return x * self.factor

    with ranks(2):
        np.testing.assert_array_equal(Scaler().scale(np.ones(4)), [3] * 4)
    assert all(each(Scaler().scale, "tasks"))
    assert [op for _, op in Scaler().scale.graph(np.ones(4)).nodes("op")] == ["input", "multiply"]


def test_changing_offsets_and_scalars_are_parameters(short_segments):
    def filtered(data):
        out, state = np.empty_like(data), np.zeros(data.shape[1])
        for t in range(len(data)):
            state = state / (t + 1) + data[t]
            out[t] = state
        return out

    data = noise(1000, 8)
    with ranks(3):
        step = jit(filtered, spread=True)
        np.testing.assert_allclose(step(data), filtered(data))
    assert step.stats["segments"] > 30
    assert step.stats["planned"] <= 8


def test_a_plan_that_relied_on_a_scalar_is_not_used_for_another():
    x, planned = noise(50), []
    with ranks(2):
        step = jit(lambda x, a, b: np.sin(x * a) + np.sin(x * b) + x**a, spread=True)
        for a, b in [(1.0, 1.0), (3.0, 4.0), (4.0, 1.0), (1.0, 1.0)]:
            np.testing.assert_allclose(step(x, a, b), np.sin(x * a) + np.sin(x * b) + x**a)
            planned.append(step.stats["planned"])
    assert planned == [1, 1, 0, 0]


def test_a_loop_that_recurs_moves_its_matrix_once():
    def power_iteration(a, x):
        for _ in range(30):
            x = a @ x
            x = x / float(np.linalg.norm(x))
        return x

    a, x = noise(1500, 1500), noise(1500)
    with ranks(2):
        step = jit(power_iteration)
        np.testing.assert_allclose(step(a, x), power_iteration(a, x), atol=1e-9)
    assert a.nbytes / 3 < each(step, "sent_bytes")[0] < a.nbytes * 0.6
    assert each(step, "tasks")[1] > 20


def test_a_small_write_neither_copies_nor_moves_the_array():
    def touch(x):
        x[5, 5] += 1
        x[7] = x[8] * 2

    x = np.ones((2000, 1000))
    with ranks(2):
        step = jit(touch)
        step(np.ones((2, 2)).repeat(10, 0).repeat(10, 1))
        tracemalloc.start()
        step(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (x[5, 5], x[7, 0], x.sum()) == (2, 2, x.size + 1001)
    assert peak < x.nbytes / 10
    assert step.stats["segments"] == 1


def test_a_large_results_memory_is_used_again_only_once_it_is_dropped():
    x = np.ones(3_000_000)
    with ranks(1):
        step = jit(lambda x, a: x * a)
        view = step(x, 2.0)[5:]
        address = view.ctypes.data - 40
        assert step(x, 3.0).ctypes.data != address
        assert (view == 2).all()
        del view
        assert step(x, 4.0).ctypes.data == address


def test_ranks_forget_what_python_has_dropped():
    with ranks(3) as session:
        step = jit(lambda x: x * 2, spread=True, gather=False)
        state = put(noise(30, 4))
        for _ in range(5):
            state = step(state)
        assert sum(each(step, "sent_bytes")) == 0
        np.testing.assert_array_equal(np.asarray(state), noise(30, 4) * 32)
        assert session.cluster.everywhere(stored)[1:] == [1, 1]
        del state
        assert session.cluster.everywhere(stored) == [0, 0, 0]


def stored(worker):
    return len(worker.store)


def test_an_error_on_another_rank_reaches_the_caller_and_the_next_call_works():
    @task("(n)->()")
    def checked_sum(row):
        if row[0] < 0:
            raise KeyError("negative")
        return row.sum()

    x = np.ones((9, 2))
    with ranks(3):
        step = jit(lambda x: x / checked_sum(x).sum(), spread=True)
        with pytest.raises(KeyError, match="raised on rank 2"):
            step(np.vstack([x[1:], [-1, 0]]))
        np.testing.assert_allclose(step(x), x / 18)


def test_tiny_operations_are_left_to_numpy_and_that_is_said_once(caplog):
    def tiny_work(x):
        return (x + 1).sum()

    with ranks(2), caplog.at_level(logging.WARNING, "distexec"):
        step = jit(tiny_work)
        assert [step(np.ones(4)) for _ in range(3)] == [8, 8, 8]
        assert (step.stats["segments"], each(step, "tasks")) == (0, [0, 0])
        assert step(np.ones(1_000_000)) == 2_000_000
        assert step.stats["segments"] == 1
    assert ["plain NumPy" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(("plain_seconds", "stays_plain"), [(0.5, True), (1.5, False)])
def test_a_function_that_is_mostly_overhead_gets_one_trial_as_plain_numpy(plain_seconds, stays_plain):
    shortcut, call = Shortcut("f"), CallStatistics([RankStatistics("here", busy_seconds=0.2)], numpy_seconds=0.3)
    shortcut.after_traced("sizes", 0.4, 10_000, 0.0, call)
    assert not shortcut.applies("sizes")
    shortcut.after_traced("sizes", 1.0, 10_000, 0.0, call)
    assert shortcut.applies("sizes")
    shortcut.after_plain("sizes", plain_seconds)
    shortcut.after_traced("sizes", 1.0, 10_000, 0.0, call)
    assert shortcut.applies("sizes") == stays_plain


def test_graph_runs_nothing_and_names_the_line_that_needs_a_value():
    def function(x):
        x += np.exp(x) * np.exp(x)
        return x if x.sum() > 0 else np.log(x)

    x = np.ones(5)
    graph = jit(function).graph(x)
    assert [graph.nodes[n]["op"] for n in networkx.topological_sort(graph)][:4] == ["input", "exp", "multiply", "add"]
    assert graph.graph["stopped_at"].endswith(f"test_plans.py:{function.__code__.co_firstlineno + 2}")
    assert x.tolist() == [1] * 5


@pytest.mark.parametrize("device", ["CPU", "cpu ", "cuda"])
def test_a_saved_plan_with_an_unknown_device_is_refused_by_its_field(device, tmp_path):
    file = tmp_path / "plan.json"
    file.write_text(json.dumps({"format": 1, "ranks": [{"device": "cpu"}, {"device": device}], "segments": []}))
    with pytest.raises(UsageError, match=rf'ranks\[1\].device must be "cpu" or "gpu", not "{device}"'):
        SavedPlans().read(file, Network(described(["a", "b"])))
