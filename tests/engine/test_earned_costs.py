"""What a call pays for, and when: plans, kernels, searches, and tracing itself."""

import functools
import json
import threading

import numpy as np
import pytest
from case_tools import noise
from threaded import described, ranks

import distexec
from distexec import jit
from distexec.kernels import compiler as compiling
from distexec.kernels import team
from distexec.planning import tiers
from distexec.planning.estimate import Estimate, estimate
from distexec.planning.peek import peek
from distexec.planning.tiers import Budget, Kin, Means, Standing, Tier
from distexec.tile.search import Search
from distexec.trace.counted_loops import Rounds
from distexec.trace.tracer import Tracer

ONE_HOST, TWO_HOSTS = Means(2, 2, 2, lambda: True), Means(4, 2, 4, lambda: True)


@pytest.fixture
def session():
    with ranks(2, lowest_tier=Tier.STEPWISE) as session:
        yield session


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """With an empty cache. It notes the kernels that it is given, and builds none while `gate` is closed."""
    monkeypatch.setenv("DISTEXEC_CACHE", str(tmp_path))
    fresh = functools.cache(compiling.compiler.__wrapped__)
    for module in (
        "kernels.compiler",
        "kernels.kernel",
        "runtime.launches",
        "engine.planned",
        "planning.planner",
        "rewrite.passes",
    ):
        monkeypatch.setattr(f"distexec.{module}.compiler", fresh)
    compiler = fresh()
    build, compiler.given, compiler.gate = compiler._build, [], threading.Event()

    def gated(sources, as_drafts=False):
        compiler.given += [source for source in sources if source != team.SOURCE]
        assert compiler.gate.wait(60)
        build(sources, as_drafts)

    compiler._build, compiler._drafting._build = gated, lambda sources: gated(sources, as_drafts=True)
    yield compiler
    compiler.gate.set()
    compiler._drafting.pause()


def elementwise(seconds, steps=20):
    return Estimate(steps, seconds, fusible=seconds, threaded=seconds, nbytes=steps << 20)


def tiers_of_runs(estimate, means, runs, earlier_calls=0):
    standing, budget, found = Standing(estimate, Kin()), Budget(earlier_calls), []
    for _ in range(runs):
        standing.promote(means, budget)
        found.append(standing.tier)
        standing.note_run(estimate.seconds)
    return found


def test_a_plan_is_bought_when_it_would_have_paid_and_not_before():
    found = tiers_of_runs(elementwise(0.01), ONE_HOST, 1000)
    assert found[0] is Tier.STEPWISE and found[-1] is Tier.LOCAL and 5 < found.index(Tier.LOCAL) < 30
    assert tiers_of_runs(elementwise(2.0), ONE_HOST, 1) == [Tier.LOCAL]
    assert set(tiers_of_runs(elementwise(1e-4), ONE_HOST, 100_000)) == {Tier.STEPWISE}


def test_a_counted_loop_buys_at_once_the_plan_that_its_rounds_will_repay():
    def first_planned(total, rounds_a_run=1):
        standing, budget = Standing(elementwise(0.002), Kin()), Budget(0)
        for run in range(8):
            standing.look_ahead(1, [Rounds(0, int(run * rounds_a_run), int((run + 1) * rounds_a_run), total)])
            standing.promote(ONE_HOST, budget)
            if standing.tier is Tier.LOCAL:
                return run
            standing.note_run(0.002)

    assert first_planned(1000) == 2
    assert first_planned(8) is None
    assert first_planned(1000, rounds_a_run=0.2) is None, "the next round may have other shapes"


def test_a_search_is_bought_only_where_ranks_can_add_something():
    assert tiers_of_runs(elementwise(2.0), TWO_HOSTS, 1) == [Tier.SEARCHED]
    assert tiers_of_runs(elementwise(2.0), TWO_HOSTS._replace(is_calibrated=lambda: False), 9)[::8] == [1, 2]
    assert tiers_of_runs(elementwise(2.0), ONE_HOST, 100)[-1] is Tier.LOCAL
    assert tiers_of_runs(Estimate(8, 2.0, serial=2.0), ONE_HOST, 1) == [Tier.SEARCHED], "threads cannot cut these steps"
    assert tiers_of_runs(Estimate(8, 2.0, nbytes=4 << 30, serial=2.0), ONE_HOST, 1) != [Tier.SEARCHED], "nor copy these"


def test_only_much_work_waits_for_drafts_and_only_far_more_gets_final_code():
    standing, found = Standing(elementwise(0.01), Kin()), []
    for _ in range(500):
        found.append((standing.waits_for_drafts, standing.has_outgrown_drafts))
        standing.note_run(0.01)
    assert [found[n] for n in (5, 50, 499)] == [(False, False), (True, False), (True, True)]


def test_a_gpu_is_started_only_for_long_work_or_a_function_that_keeps_being_called():
    def earns(seconds, so_far=0.0, earlier_calls=0):
        (budget := Budget(earlier_calls)).earn(so_far)
        return Standing(elementwise(seconds), Kin(), threads=16).earns_gpus(budget)

    assert not earns(0.01, so_far=10) and not earns(20)
    assert earns(0.01, so_far=40) and earns(300) and earns(0.01, earlier_calls=2)


def test_a_second_call_risks_less_than_a_first_or_a_third():
    found = [tiers_of_runs(elementwise(0.01), ONE_HOST, 1000, calls).index(Tier.LOCAL) for calls in range(3)]
    assert found[2] < found[0] < found[1]


def test_a_short_call_neither_plans_nor_calibrates(session):
    step, x = jit(lambda x: np.tanh(x) * 2 + x), noise(300, 300)
    np.testing.assert_array_equal(step(x), np.tanh(x) * 2 + x)
    assert (step.stats["segments"], step.stats["planned"], step.stats["ranks"][0]["tasks"]) == (1, 0, 3)
    assert not session.planner.has_profile


@pytest.mark.parametrize(
    ("options", "prepare"), [({"spread": True}, np.asarray), ({"memory_limit": "1MB"}, np.asarray), ({}, distexec.put)]
)
def test_what_demands_a_plan_over_the_ranks_gets_one_at_once(session, options, prepare):
    step, x = jit(lambda x: np.abs(x[:, None] - x).sum(), **options), noise(1000)
    np.testing.assert_allclose(step(prepare(x)), np.abs(x[:, None] - x).sum())
    assert step._latest.searched == step.stats["planned"] == 1 and step.stats["ranks"][0]["peak_bytes"] <= 1e6


def test_a_loop_goes_over_to_its_kernel_when_that_is_ready(session, compiler, monkeypatch):
    monkeypatch.setattr(tiers, "_BUDGETS", [(10.0, 0.0)])
    monkeypatch.setattr(tiers, "_PLANNED_SEGMENT", 0)
    monkeypatch.setattr(Standing, "expected_seconds", 0.02)
    monkeypatch.setattr(Standing, "waits_for_drafts", False)
    monkeypatch.setattr(Standing, "note_run", lambda self, _: setattr(self, "seconds", self.seconds + 0.02))
    planned = []
    session.engine.plan_runner.observers.append(planned.append)

    def relax(u, between_rounds):
        for turn in range(30):
            u[1:-1] = 0.25 * (u[2:] + u[:-2]) + 0.5 * u[1:-1]
            between_rounds(turn, float(u.max()))
        return u

    def open_the_gate(turn, _):
        if turn == 20:
            assert compiler._drafting.queue and not planned
            compiler.gate.set()
            compiler._drafting._thread.join()

    u = noise(40_000)
    np.testing.assert_array_equal(jit(relax)(u.copy(), open_the_gate), relax(u, lambda *_: None))
    assert len(planned) == 9


def test_shapes_that_change_share_their_kernels(compiler):
    def softmax(x):
        e = np.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    compiler.gate.set()
    with ranks(1):
        step = jit(softmax)
        for n in range(300, 310):
            np.testing.assert_allclose(step(x := noise(n, n + 7)), softmax(x), rtol=1e-12)
    assert len(compiler.given) == 1


def test_results_own_their_memory_and_arguments_keep_theirs(session):
    def function(x, y):
        x += np.cos(y) * 2
        z = np.sin(y) + 1
        z[0] = 0
        return z, (z * 2 + 1).reshape(-1), np.where(y > 0, x, z)

    ours, theirs = (noise(200, 200), noise(200, 200) + 1), (noise(200, 200), noise(200, 200) + 1)
    got, expected = jit(function)(*ours), function(*theirs)
    np.testing.assert_equal((got, ours), (expected, theirs))
    assert got[0].flags.owndata and got[2].flags.owndata


def small_loop(c):
    for _ in range(3000):
        c = c * 0.5 + 1
    return c


def test_a_small_loop_is_left_to_numpy_and_the_large_work_around_it_is_not(session):
    def function(x):
        y = np.exp(x)
        for n in range(3000):
            y[n] = y[n - 1] / 2
        c = small_loop(np.zeros(3))
        y *= np.tanh(y + c[0])
        return y.sum()

    step, x, runs = jit(function), noise(1_000_000), []
    session.engine.lowest_tier = Tier.LOCAL
    session.engine.plan_runner.observers.append(runs.append)
    np.testing.assert_allclose(step(x), function(x))
    assert len(step._latest.plain_lines) == 2 and step.stats["ranks"][0]["tasks"] < 4000
    assert "tanh" in " ".join(node.op.name for node in runs[-1].plan.graph.nodes)


def test_a_loop_that_is_left_to_numpy_stops_adopting_its_results(session, monkeypatch):
    def function(x):
        for _ in range(1500):
            x = np.array([-x, x, x[::-1]])[1]
        return x

    adopted, adopt = [], Tracer.adopt_foreign
    monkeypatch.setattr(Tracer, "adopt_foreign", lambda *given: adopted.append(0) or adopt(*given))
    np.testing.assert_array_equal(jit(function)(x := noise(12_000)), x)
    assert len(adopted) < 500


def test_a_result_is_still_the_array_that_it_was_written_to_on_a_line_that_is_left_to_numpy(session):
    def program(a, b):
        return all(np.clip(a, 0, 1, b) is b and np.copyto(a, b) is None for _ in range(4000))

    assert jit(program)(np.ones(4), np.ones(4))


def test_short_rows_are_known_to_slow_numpy_down(session):
    long, short = (
        estimate(peek(lambda x: x.sum(1), (np.ones(n),), {}).structure.segment.steps) for n in [(3, 9999), (9999, 3)]
    )
    assert short.fusible > 3 * long.fusible


def test_a_line_that_was_left_to_numpy_is_traced_again_for_large_arrays(session):
    def function(x):
        small_loop(np.zeros(3))
        before = step._latest.segments
        return float(small_line(x).sum()), step._latest.segments - before

    def small_line(c, rounds=1):
        for _ in range(rounds):
            c = c * 0.5 + 1
        return c

    step = jit(lambda x: (small_line(np.zeros(3), 3000), function(x))[1])
    total, segments = step(x := noise(1_000_000))
    assert total == pytest.approx((x * 0.5 + 1).sum()) and segments == 1


def test_a_memory_limit_holds_after_a_small_loop(session):
    def function(x):
        return np.abs(x[:, None] - x + small_loop(np.zeros(1))).sum()

    step, x = jit(function, memory_limit="2MB"), noise(1500)
    np.testing.assert_allclose(step(x), function(x))
    assert 0 < max(rank["peak_bytes"] for rank in step.stats["ranks"]) <= 2e6


@pytest.mark.parametrize(
    ("bits", "segments"), [(np.random.Philox, 6), (np.random.PCG64, 1)], ids=["adopted", "recorded"]
)
def test_draws_in_a_loop_do_not_pile_up(session, bits, segments):
    def walk():
        rng, x = np.random.Generator(bits(0)), np.zeros(2_000_000)
        for _ in range(6):
            x += rng.random(len(x))
        return x

    np.testing.assert_array_equal((step := jit(walk))(), walk())
    assert step.stats["segments"] == segments
    assert step.stats["ranks"][0]["peak_bytes"] <= 3 * 16e6


class TestStoredPlans:
    @pytest.fixture(autouse=True)
    def searches(self, tmp_path, monkeypatch):
        monkeypatch.setenv("DISTEXEC_CACHE", str(tmp_path))
        monkeypatch.setattr("distexec.planning.planner.Planner.rehearse", lambda *_: None)
        monkeypatch.setattr("distexec.planning.planner.Planner.learn", lambda *_: None)
        self.folder, self.count, quickest = tmp_path / "plans", 0, Search.quickest
        monkeypatch.setattr(Search, "quickest", lambda search: (self.note(), quickest(search))[1])

    def note(self):
        self.count += 1

    def run(self, hosts=("a", "b")):
        """As a new process would."""
        with ranks(2, described(list(hosts))) as session:
            session.planner.corrects_profile = True
            step, x = jit(lambda x: np.sin(x).sum(0), spread=True), noise(40, 30)
            np.testing.assert_allclose(step(x), np.sin(x).sum(0))
            assert all(rank["tasks"] for rank in step.stats["ranks"])
        return self.count

    def test_a_search_is_made_once_for_the_same_ranks(self):
        assert [self.run(), self.run(), self.run("aa")] == [1, 1, 2]

    @pytest.mark.parametrize(
        "damage",
        [
            lambda text: text[: len(text) // 2],
            lambda text: "\0\udcff" * 9,
            lambda text: "[]",
            lambda text: json.dumps(json.loads(text) | {"order": [1, 0]}),
            lambda text: json.dumps(json.loads(text) | {"tiling": [{"ranks": [7]}]}),
        ],
    )
    def test_a_damaged_entry_is_made_again(self, damage):
        self.run()
        (entry,) = self.folder.iterdir()
        entry.write_text(damage(entry.read_text()), errors="surrogateescape")
        assert [self.run(), self.run()] == [2, 2]

    def test_the_folder_is_bounded(self, monkeypatch):
        monkeypatch.setattr("distexec.planning.stored._CACHE_BYTES", 5000)
        self.run(), self.run("aa")
        assert len(list(self.folder.iterdir())) == 1


def test_reproducible_choices_depend_on_no_timing_and_no_cache(session, compiler, monkeypatch):
    def function(x):
        sums = []
        for _ in range(40):
            x = np.exp(-x * x) + x / 3
            sums.append(float((x * x).sum()))
        return sums

    def outcome(step):
        return step(noise(300_000)), step.stats["segments"], step.stats["ranks"][0]["tasks"]

    compiler.gate.set()
    first, clock = outcome(step := jit(function, reproducible=True)), iter(range(10**9))
    assert step.stats["planned"] > 0 and not session.planner.has_profile
    assert [outcome(step) for _ in range(3)] == [first] * 3 and step.stats["planned"] == 0
    monkeypatch.setattr("time.perf_counter", lambda: 100.0 * next(clock))
    assert outcome(jit(function, reproducible=True)) == first
    np.testing.assert_allclose(first[0], function(noise(300_000)))
