"""Whole programs on GPUs among CPU ranks: messages, values that stay, graphs, failures."""

import gc
from functools import partial
from itertools import cycle, product

import behaviour_cases
import function_cases
import large_cases
import numpy as np
import pytest
from case_tools import assert_same
from gpu_ranks import places_of, ranks_with
from hypothesis import given
from hypothesis import strategies as st
from random_programs import programs
from stand_in import StandIn
from test_tiled_programs import seeded

from distexec import jit, put, task
from distexec.lower.program import Run, Wait

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
spread = partial(jit, spread=True)
X = np.random.default_rng(0).standard_normal((60, 50))


def relax(u, steps=4):
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return u


def shuffled(u):
    v = relax(u)
    return v.T @ v[::-1], v[::-1, ::2].sum(0)


@pytest.mark.parametrize(
    ("cpus", "driver", "allows_threads"), [(1, 0, True), (3, 0, True), (3, 1, True), (3, 0, False)]
)
def test_tiles_pass_between_cpus_and_a_gpu(device, cpus, driver, allows_threads):
    with ranks_with(device, cpus=cpus, kind="auto", driver=driver) as session:
        session.cluster.transport.allows_threads = allows_threads
        for _ in range(3):
            got, names = places_of(session, lambda: spread(shuffled)(X))
            assert_same(got, shuffled(X))
            assert names["cpu"] and names["gpu"]


def test_tiles_pass_between_two_gpus():
    devices = StandIn(), StandIn()
    with ranks_with(*devices, cpus=2):
        assert_same(spread(shuffled)(X), shuffled(X))
    assert all(device.uploaded_bytes and device.downloaded_bytes for device in devices)


def test_a_row_of_small_kernels_is_replayed_with_fresh_scalars(device):
    def decay(u, rate):
        return relax(u * rate) * rate

    with ranks_with(device):
        step = spread(decay)
        for rate in (0.3, 0.7, 0.9, 1.1, 1.3, 1.7, 1.9, 2.3):
            np.testing.assert_array_equal(step(X, rate), decay(X, rate))
    assert getattr(device, "replays", 1)


def test_offsets_that_change_from_round_to_round(device):
    def filtered(data):
        out, state = np.zeros_like(data), data[0] * 0
        for t in range(len(data)):
            state = 0.5 * state + data[t]
            out[t] = state
            assert float(state[0]) == float(out[t, 0])
        return out

    with ranks_with(device) as session:
        got, names = places_of(session, lambda: spread(filtered)(X[:12]))
    np.testing.assert_array_equal(got, filtered(X[:12]))
    assert {"fetch", "store"} <= set(names["gpu"])


def test_resident_arrays_stay_on_the_gpu_until_they_are_dropped():
    device, large = StandIn(), np.tile(X, (10, 10))
    with ranks_with(device):
        step, u = jit(relax, gather=False), put(large)
        for _ in range(3):
            u = step(u)
        assert large.nbytes <= device.uploaded_bytes < 2 * large.nbytes and not device.downloaded_bytes
        np.testing.assert_array_equal(np.asarray(u), relax(large, 12))
        del u
        gc.collect()
        assert not device.held_bytes


def test_a_gpus_times_cover_each_task_and_wait(device):
    with ranks_with(device) as session:
        session.engine.plan_runner.observers.append((runs := []).append)
        spread(shuffled)(X)
    (run,) = runs
    outcome, program = run.outcomes[-1], run.plan.lowered.programs[-1]
    assert len(outcome.spans) == 2 * sum(type(x) in (Run, Wait) for x in program.instructions)
    assert run.started <= outcome.spans[0] <= outcome.spans[-1] <= run.ended
    assert 0 < outcome.busy_seconds <= run.ended - run.started


@task("(n)->(n)")
def refuse(row):
    raise KeyError("refused")


@pytest.mark.parametrize("driver", [0, 1])
@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: relax(refuse(relax(x))), KeyError),
        (lambda x: np.argsort(np.linalg.solve(relax(x)[:50] * 0, x.T)), np.linalg.LinAlgError),
    ],
)
def test_after_a_failure_on_either_side_the_next_call_works(device, function, error, driver):
    with ranks_with(device, cpus=3, driver=driver):
        with pytest.raises(error):
            spread(function)(X)
        assert_same(spread(shuffled)(X), shuffled(X))


def test_running_out_of_memory_is_a_clear_error():
    device = StandIn()
    with ranks_with(device, cpus=2):
        device.free_bytes = 1000  # as when another process has taken it since the plan was made
        with pytest.raises(MemoryError, match=r"the GPU \(stand-in\) is out of memory.*--devices cpu"):
            spread(shuffled)(X)
        device.free_bytes = 1 << 30
        assert_same(spread(shuffled)(X), shuffled(X))


def test_running_out_of_memory_in_put():
    with ranks_with(device := StandIn()):
        device.free_bytes = 1000
        with pytest.raises(MemoryError, match="out of memory"):
            put(np.tile(X, (10, 10)))


def test_a_plan_leaves_to_the_cpus_what_the_gpu_has_no_room_for():
    large = np.tile(X, (10, 10))
    with ranks_with(StandIn(free_bytes=large.nbytes // 2), cpus=2, kind="auto"):
        np.testing.assert_array_equal(jit(relax)(large, 30), relax(large, 30))


def test_a_real_gpu_that_is_full(gpu):
    with ranks_with(gpu), gpu.active():
        pool = gpu.xp.get_default_memory_pool()
        pool.free_all_blocks()
        pool.set_limit(pool.used_bytes() + 1000)
        try:
            with pytest.raises(MemoryError, match="is out of memory"):
                spread(shuffled)(np.tile(X, (30, 30)))
        finally:
            pool.set_limit(0)
        assert_same(spread(shuffled)(X), shuffled(X))


@pytest.mark.parametrize("size", [1, 4097, 3_000_001, 100_000_003])
def test_copies_of_any_size(gpu, size):
    x = np.random.default_rng(0).integers(0, 255, size, np.uint8)
    with ranks_with(gpu):
        np.testing.assert_array_equal(spread(np.invert)(x), ~x)


def with_settings(names):
    """Each case once, with the settings in turn."""
    pairs = zip(names, cycle(product((1, 2, 3), ("gpu", "auto"))))
    return [pytest.param(name, cpus, kind, id=f"{name}-{cpus} cpus-{kind}") for name, (cpus, kind) in pairs]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cpus", "kind"), with_settings(behaviour_cases.CASES))
def test_behaviour(gpu, name, cpus, kind):
    with ranks_with(gpu, cpus=cpus, kind=kind):
        behaviour_cases.check(name, spread)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cpus", "kind"), with_settings(function_cases.CASES))
def test_spelling(gpu, name, cpus, kind):
    function, make_arguments = function_cases.CASES[name]
    ours, theirs = make_arguments(), make_arguments()
    with ranks_with(gpu, cpus=cpus, kind=kind):
        assert_same((spread(function)(*ours), ours), (function(*theirs), theirs))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cpus", "kind"), with_settings(large_cases.CASES))
def test_large_spelling(gpu, as_if_large, name, cpus, kind):
    function, make_arguments = large_cases.CASES[name]
    with ranks_with(gpu, cpus=cpus, kind=kind):
        assert_same(spread(function)(*make_arguments()), function(*make_arguments()))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpu", "auto"])
def test_draws_are_made_on_cpus_and_used_on_the_gpu(device, as_if_large, kind):
    def draw(rng):
        return rng.normal(size=(300, 300)) * 2 + rng.random((300, 300)), rng.random()

    with ranks_with(device, cpus=2, kind=kind):
        np.testing.assert_equal(spread(draw)(np.random.default_rng(0)), draw(np.random.default_rng(0)))


@pytest.mark.slow
@seeded(max_examples=20)
@given(program=programs(), cpus=st.integers(1, 3), kind=st.sampled_from(["gpu", "auto"]))
def test_random_program(device, program, cpus, kind):
    with ranks_with(device, cpus=cpus, kind=kind):
        program.check(spread)
