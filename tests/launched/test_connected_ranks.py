"""The Python API inside an MPI program. Plain pytest skips these, and starts them from test_starting_ranks.py."""

import functools
import os
import runpy

import numpy as np
import pytest
from launching import EXAMPLES
from numpy.testing import assert_allclose, assert_array_equal

import distexec
from distexec.runtime import mpi

pytestmark = pytest.mark.mpi(min_size=3)
spread = functools.partial(distexec.jit, spread=True)
MATRIX = np.random.default_rng(0).random((120, 120))


@pytest.fixture
def world():
    from mpi4py import MPI  # importing it starts MPI, which plain pytest must not

    return MPI.COMM_WORLD


def on_rank_0(test):
    """Runs the test on rank 0, while the others serve."""

    def connected(world):
        with distexec.connect(world) as cluster:
            if cluster:
                test()

    return connected


def sent_bytes(step):
    return sum(rank["sent_bytes"] for rank in step.stats["ranks"])


def failing_elsewhere():
    home = os.getpid()

    @distexec.task("(n)->(n)")
    def homesick(row):
        if os.getpid() != home:
            raise KeyError("far from home")
        return row

    return spread(lambda x: homesick(x).T @ x)


@on_rank_0
def test_what_is_put_is_a_copy_and_is_not_sent_again():
    original = MATRIX.copy()
    resident, step = distexec.put(original), spread(lambda x: np.exp(x).sum())
    original[:] = 0
    assert_allclose(step(MATRIX), np.exp(MATRIX).sum())
    assert sent_bytes(step) > MATRIX.nbytes / 2
    for _ in range(2):
        assert_allclose(step(resident), np.exp(MATRIX).sum())
    assert sent_bytes(step) < 100
    assert_array_equal(np.asarray(resident), MATRIX)


@on_rank_0
def test_results_stay_on_the_ranks_unless_gathered():
    step, x, expected = spread(np.cos, gather=False), MATRIX, MATRIX
    for _ in range(3):
        x, expected = step(x), np.cos(expected)
    assert sent_bytes(step) == 0 and all(rank["tasks"] for rank in step.stats["ranks"])
    gathering = spread(np.cos)
    assert_allclose(gathering(x), np.cos(expected))
    assert sent_bytes(gathering) > MATRIX.nbytes / 2


@on_rank_0
def test_a_convergence_loop_moves_only_scalars():
    def halve(x, limit):
        while np.abs(x).max() > limit:
            x = x / 2
        return x

    step, sent = spread(halve), {}
    for rounds in (5, 25):
        assert_array_equal(step(MATRIX, 2.0**-rounds), MATRIX / 2**rounds)
        assert step.stats["segments"] > rounds
        sent[rounds] = sent_bytes(step)
    assert 0 < sent[25] - sent[5] <= 20 * 100


@on_rank_0
def test_the_next_call_works_after_a_task_fails_on_another_rank():
    resident = distexec.put(MATRIX)
    for _ in range(2):
        with pytest.raises(KeyError, match="far from home"):
            failing_elsewhere()(resident)
        assert_allclose(spread(lambda x: x.T @ x)(resident), MATRIX.T @ MATRIX)


@on_rank_0
def test_an_error_that_pickle_would_garble_keeps_its_type():
    home = os.getpid()

    class Diverged(ArithmeticError):
        def __init__(self, step, size):
            super().__init__(f"{size} at step {step}")
            self.step = step

    @distexec.task("(n)->(n)")
    def diverge(row):
        if os.getpid() != home:
            raise Diverged(7, 1e9)
        return row

    with pytest.raises(Diverged, match=r"^1000000000\.0 at step 7\n") as raised:
        spread(diverge)(MATRIX)
    assert raised.value.step == 7


@on_rank_0
def test_the_kalman_series_gives_numpys_estimate():
    example = runpy.run_path(str(EXAMPLES / "kalman_series.py"))
    system, readings, _ = example["simulate"](30, 4)
    state = np.zeros(30), np.eye(30)
    for reading in readings:
        state = example["advance"](*state, *system, reading)
    step = spread(example["advance"], gather=False)
    assert_allclose(example["track"](step, system, readings), state[0])
    assert all(rank["tasks"] for rank in step.stats["ranks"])


def test_large_messages_travel_in_parts(world, monkeypatch):
    step = spread(lambda x: x.T @ np.sin(x))
    with distexec.connect(world) as cluster:  # the sweep, if it is still to come, sends too much for tiny parts
        if cluster:
            step(MATRIX)
    monkeypatch.setattr(mpi, "LARGEST_MESSAGE", 1001)  # parts that end within an element
    with distexec.connect(world) as cluster:
        if cluster:
            with pytest.raises(KeyError):
                failing_elsewhere()(MATRIX)  # its empty messages must match part for part
            assert_allclose(step(MATRIX), MATRIX.T @ np.sin(MATRIX))
            assert sent_bytes(step) > 50 * mpi.LARGEST_MESSAGE


def test_connect_uses_only_its_communicator_and_leaves_the_users_messages_alone(world):
    pids = world.allgather(os.getpid())
    group = world.Split(color=int(world.rank > 0), key=-world.rank)
    greeting = group.isend("hello", (group.rank + 1) % group.size, tag=0)
    with distexec.connect(group) as cluster:
        assert (cluster is None) == (group.rank > 0)
        if cluster:
            workers = spread(distexec.task("()->()")(lambda _: os.getpid()))(np.arange(30))
            assert set(workers) == set(pids[1:] if world.rank else pids[:1])
    assert group.recv(tag=0) == "hello"
    greeting.wait()
    group.Free()
