"""Runs that are stopped after a save and resumed on other ranks, which are threads here."""

import errno
import itertools
import os
from contextlib import closing, suppress
from dataclasses import dataclass
from types import FunctionType

import numpy as np
import pytest
from case_tools import assert_same, noise
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_programs import programs
from threaded import ranks

from distexec import jit, load, save, task
from distexec.checkpoints import pace, runner, slabs
from distexec.checkpoints.runner import checkpointed
from distexec.errors import UsageError
from distexec.files.checkpoint import LOG, STATE, CheckpointFolder, Identity
from distexec.report.notices import say_once
from distexec.trace import cuts, tracer
from distexec.trace.rules import LATEST, Rules

IDENTITY = Identity("1", "model", {})


class Killed(BaseException):
    pass


class DoomedFolder(CheckpointFolder):
    """The run ends just before a save, and so leaves more in the log than the last save vouches for."""

    def __init__(self, path, saves):
        super().__init__(path)
        self.saves = saves

    def save(self, *arguments):
        if self.saves == 0:
            raise Killed
        self.saves -= 1
        super().save(*arguments)


def attempt(path, function, arguments, count=1, saves=-1, spread=True, **options):
    """The function's result, and how many segments the engine ran."""
    # As in a new process: Python specialises code that has run, which moves the places where loops are cut.
    fresh = FunctionType(
        function.__code__.replace(), function.__globals__, None, function.__defaults__, function.__closure__
    )
    step = jit(fresh, spread=spread, **options)
    with (
        ranks(count) as session,
        closing(DoomedFolder(path, saves)) as folder,
        checkpointed(session, folder, IDENTITY, 0),
    ):
        result = step(*arguments)
    return result, step.stats["segments"]


def kill(path, function, arguments, count=1, saves=2):
    with pytest.raises(Killed):
        attempt(path, function, arguments, count, saves)


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(cuts, "SEGMENT_STEPS", 16)
    monkeypatch.setattr(tracer, "WATCHED_FROM", 8)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    say_once.cache_clear()


def converging(u):
    rounds = 0
    while np.abs(u).max() > 0.2:
        u, rounds = 0.6 * np.roll(u, 1, 0), rounds + 1
    return u, rounds


def in_place_in_a_long_loop(u):
    for t in range(16):
        u[1:-1] += 0.25 * (u[:-2] - u[2:])
        u[t % 12] *= 0.5


def reading_what_happens_to_be_here(u):
    """On one rank `v` lies on rank 0 after the first `float`, and on three it does not."""
    seen = []
    for _ in range(3):
        v = u * 2
        seen.append(float(v.sum()))
        u = v - 1
        seen.append(v.tolist())
    return u, seen


def writing_through_real_arrays(u):
    for t in range(5):
        u *= 1.5
        u.__array__()[t] += 1
    return u[u > 0]


def drawing_with_a_seed(u):
    rng = np.random.default_rng(1)
    for _ in range(5):
        u = u + rng.normal(size=u.shape) * float(u.mean())
    return u


def keeping_a_history(u):
    history = [u]
    while len(history) < 6 and history[-1].std() > 0:
        history.append(np.sin(history[-1]).T.astype(np.float32))
    return history


def catching_errors(u):
    square, caught = u.T @ u - 40 * np.eye(6), []
    for _ in range(6):
        try:
            u[:6] += np.linalg.cholesky(square)
        except np.linalg.LinAlgError as error:
            caught.append(str(error))
        square = square + 12 * np.eye(6) + 0 * float(u.sum())
    assert 0 < len(caught) < 6
    return caught


class TooLarge(ArithmeticError):
    def __init__(self, value, *, limit):
        super().__init__("too large", value)
        self.limit = limit


@dataclass
class Limit:
    value: float

    def check(self, row):
        if row.max() > self.value:
            raise TooLarge(np.float32(self.value), limit=float("inf"))
        return np.sort(row)


def calling_tasks(u):
    caught = []
    for limit in map(Limit, (9.0, 0.5, 8.0, 7.0, 6.0)):
        try:
            u = task("(n)->(n)")(lambda row, limit=limit: limit.check(row))(u) + 0.1
        except TooLarge as error:
            caught.append((error.args, error.limit))
    return u, caught


def leaving_cycles(u):
    for _ in range(12):
        cycle = [u * 3]
        cycle.append(cycle)
        u = u + float(u.mean())
    return u


@pytest.mark.parametrize(
    "model",
    [
        *(converging, in_place_in_a_long_loop, reading_what_happens_to_be_here, writing_through_real_arrays),
        *(drawing_with_a_seed, keeping_a_history, catching_errors, calling_tasks, leaving_cycles),
    ],
)
def test_a_run_that_is_killed_again_and_again_gives_numpys_results(model, tmp_path):
    original = noise(12, 6)
    expected = model(original)
    for kills, count in enumerate(itertools.cycle((1, 3, 2))):
        assert kills < 20
        with suppress(Killed):
            argument = noise(12, 6)
            result, _ = attempt(tmp_path, model, [argument], count, saves=1 + kills // 3)
            break
    assert kills >= 2
    assert_same((result, argument), (expected, original), exact_python_floats=False)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck), max_examples=60)
@given(program=programs(), counts=st.permutations([1, 2, 3]), saves=st.integers(1, 4))
def test_random_programs_resume(tmp_path_factory, program, counts, saves):
    path = tmp_path_factory.mktemp("checkpoint")

    def interrupted(function):
        with suppress(Killed, ArithmeticError, LookupError, TypeError, ValueError):
            attempt(path, function, program.arguments(), counts[0], saves)
        return lambda *arguments: attempt(path, function, arguments, counts[1])[0]

    program.check(interrupted)


def test_saved_work_is_not_done_again(tmp_path):
    expected, all_segments = attempt(tmp_path / "whole", converging, [noise(12, 6)])
    kill(tmp_path, converging, [noise(12, 6)], saves=4)
    for segments in (all_segments - 4, 0):  # the second time, it has finished
        assert_same(attempt(tmp_path, converging, [noise(12, 6)]), (expected, segments))


def test_the_log_holds_only_what_python_read(tmp_path):
    (_, rounds), _ = attempt(tmp_path, converging, [u := noise(200, 50)])
    assert (tmp_path / LOG).stat().st_size < u.nbytes + 60 * (rounds + 2)
    assert (tmp_path / STATE).stat().st_size < 1000


def test_small_operations_are_not_left_to_numpy(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("distexec.trace.ledger._MOST_CREDIT", 0)
    for module in ("ledger", "tracer"):
        monkeypatch.setattr(f"distexec.trace.{module}.OPERATIONS_PER_REVIEW", 10)
    with pytest.raises(Killed):
        attempt(tmp_path, in_place_in_a_long_loop, [noise(12, 6)], saves=5, spread=False)
    assert "faster without --checkpoint" in caplog.text


def test_loaded_files_go_by_their_contents(tmp_path):
    def model(u):
        weights = load(tmp_path / "weights.npy")
        for _ in range(5):
            u = u @ weights / float(u.std())
        return u

    np.save(tmp_path / "weights.npy", noise(6, 6))
    expected = np.asarray(model(noise(12, 6)))
    kill(tmp_path, model, [noise(12, 6)], 2, saves=3)
    np.save(tmp_path / "weights.npy", noise(6, 6) + np.tri(6, k=-5))
    with pytest.raises(UsageError, match="computes on other numbers"):
        attempt(tmp_path, model, [noise(12, 6)])
    np.save(tmp_path / "weights.npy", noise(6, 6))
    assert_same(attempt(tmp_path, model, [noise(12, 6)], 3)[0], expected)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(300, 100), (2, 15_000)])
def test_arrays_that_no_rank_has_room_for(shape, tmp_path):
    def model():
        constant = np.sin(np.arange(shape[0])[:, None] + np.sqrt(np.arange(shape[1])))
        u = constant * float(constant.max())
        for _ in range(4):
            u = u * float(u.mean()) + constant
        return float((u * constant).sum())

    for count in (5, 6):
        with pytest.raises(Killed):
            attempt(tmp_path, model, [], count, saves=2, memory_limit=230_000)
    assert_same(attempt(tmp_path, model, [], 5, memory_limit=230_000)[0], model(), exact_python_floats=False)
    assert sorted(os.listdir(tmp_path)) == [LOG, STATE]


def test_an_array_that_the_ranks_read_back_looks_like_any_other(tmp_path, monkeypatch):
    def model():
        table = np.sqrt(np.arange(140_000.0))
        return [table[n : n + 20].tolist() for n in range(9)], float(table.sum())

    monkeypatch.setattr(slabs, "LARGEST_SLAB", 600_000)
    for saves in (2, 3):
        kill(tmp_path, model, [], 2, saves)
    assert_same(attempt(tmp_path, model, [])[0], model(), exact_python_floats=False)


def test_saved_files_are_whole_wherever_the_run_was_killed(tmp_path):
    def model(u):
        for t in range(3):
            u = u / float(u.max()) + t
            save(folder / f"{t}.npy", u)
        return u

    folder = tmp_path
    model(noise(12, 6))
    for saves in (1, 2, 3):
        kill(folder := tmp_path / str(saves), model, [noise(12, 6)], 2, saves)
        attempt(folder, model, [noise(12, 6)], 3)
        for t in range(3):
            assert_same(np.load(folder / f"{t}.npy"), np.load(tmp_path / f"{t}.npy"))
    (folder / "0.npy").unlink()
    with pytest.raises(UsageError, match="is gone"):
        attempt(folder, model, [noise(12, 6)])


@pytest.mark.slow
def test_what_is_kept_between_segments_does_not_depend_on_the_ranks(tmp_path):
    def model():
        u = np.sqrt(np.arange(100_000.0))  # worth keeping on three ranks, and not on one
        for _ in range(4):
            u = u / float(u.max()) + 1
        return float(u.sum())

    with pytest.raises(Killed):
        attempt(tmp_path, model, [], 3, saves=1, memory_limit=1_900_000)
    assert_same(attempt(tmp_path, model, [], memory_limit=1_900_000)[0], model(), exact_python_floats=False)


def drawing_an_array(u):
    for _ in range(5):
        with suppress(Exception):
            u = u + np.random.default_rng().normal(size=u.shape) * float(u.mean())
    return u


def drawing_a_scalar(u):
    return converging(u * np.random.default_rng().uniform(1, 2))


def drawing_for_a_task(u):
    limit = Limit(np.random.default_rng().uniform(10, 20))
    return converging(task("(n)->(n)")(limit.check)(u))


def drawing_into_a_large_array(u, large=np.zeros(200_000)):  # noqa: B008
    large[123_456] = np.random.default_rng().random()
    return converging(u + (u[0, 0] * large).max())


def drawing_an_offset(u, offsets=itertools.count()):  # noqa: B008
    return converging(u[next(offsets) :][:6])


@pytest.mark.parametrize(
    "model", [drawing_an_array, drawing_a_scalar, drawing_for_a_task, drawing_into_a_large_array, drawing_an_offset]
)
def test_a_model_that_does_not_repeat_itself_is_refused(model, tmp_path):
    kill(tmp_path, model, [noise(12, 6)])
    before = [(tmp_path / name).read_bytes() for name in (STATE, LOG)]
    how = "does other operations" if model is drawing_an_offset else "computes on other numbers"
    with pytest.raises(UsageError, match=rf"cannot be resumed: .*test_resuming.py:\d+, this run {how}.*seed"):
        attempt(tmp_path, model, [noise(12, 6)])
    assert [(tmp_path / name).read_bytes() for name in (STATE, LOG)] == before


def test_an_edited_task_is_refused(tmp_path):
    kill(tmp_path, lambda u: converging(task("()->()")(next(edits))(u)), [noise(12, 6)])
    with pytest.raises(UsageError, match="cannot be resumed"):
        attempt(tmp_path, lambda u: converging(task("()->()")(next(edits))(u)), [noise(12, 6)])


edits = itertools.cycle([lambda x: x + 1, lambda x: x - 1])


def test_an_error_that_ended_the_run_is_not_repeated(tmp_path):
    needed = tmp_path / "scale.txt"

    def model(u):
        u, _ = converging(u)
        try:
            return task("(n)->(n)")(lambda row: row * float(needed.read_text()))(u)
        finally:
            float((u + 1).sum())

    with pytest.raises(FileNotFoundError):
        attempt(tmp_path, model, [noise(12, 6)])
    needed.write_text("3")
    result, segments = attempt(tmp_path, model, [noise(12, 6)])
    assert_same(result, converging(noise(12, 6))[0] * 3)
    assert segments <= 3


def test_an_error_that_cannot_be_logged_ends_the_saving(tmp_path, caplog):
    def fail(row):
        raise ValueError(range(3))

    def model(u):
        u = u * float(u.std())
        try:
            task("(n)->(n)")(fail)(u)
        except ValueError as error:
            return converging(u), error.args

    expected = model(noise(12, 6))
    for _ in range(2):
        assert_same(attempt(tmp_path, model, [noise(12, 6)], saves=1)[0], expected)
    assert "no more checkpoints" in caplog.text


@pytest.mark.parametrize(
    "writer", ["numpy.lib.format.write_array_header_1_0", "distexec.files.segment_log.SegmentLog._write"]
)
def test_a_full_disk_harms_neither_the_run_nor_the_last_checkpoint(writer, tmp_path, monkeypatch, caplog):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = converging(noise(12, 6))
    kill(tmp_path, converging, [noise(12, 6)])
    with monkeypatch.context() as patch:
        patch.setattr(writer, full)
        assert_same(attempt(tmp_path, converging, [noise(12, 6)])[0], expected)
    assert "No space left" in caplog.text
    assert_same(attempt(tmp_path, converging, [noise(12, 6)])[0], expected)


def test_saves_grow_rarer_and_take_little_of_the_time(monkeypatch):
    now = 0.0
    monkeypatch.setattr(pace.time, "monotonic", lambda: now)

    def moments(cost, until):
        nonlocal now
        now, found = 0.0, []
        default = pace.Pace(None)
        while (now := now + 1) < until:
            if default.is_due():
                found.append(now)
                with default.saving():
                    now += cost
        return found

    quick = moments(0, 20_000)
    assert quick[:2] == [1, 2] and quick[-1] - quick[-2] == 600 and len(quick) < 100
    assert set(np.diff(moments(100, 20_000))) == {2100}


def drawing_large_arrays(u):
    rng = np.random.default_rng(1)
    for _ in range(6):
        u = u * float(np.tanh(rng.random(40_000)).mean() * u.max())
    return u


def test_each_segment_is_traced_again_by_the_rules_that_first_did(tmp_path, monkeypatch):
    u = np.full(9, 2.0)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(runner, "LATEST", Rules.FIRST)
        kill(tmp_path, drawing_large_arrays, [u], saves=2)
    kill(tmp_path, drawing_large_arrays, [u], saves=2)
    with closing(CheckpointFolder(tmp_path)) as folder:
        assert folder.read().rules == {1: 2, LATEST: 4}
    result, segments = attempt(tmp_path, drawing_large_arrays, [u], count=2)
    assert_same(result, drawing_large_arrays(u))
    assert segments < attempt(tmp_path / "afresh", drawing_large_arrays, [u], count=2)[1]


def test_rules_of_a_later_release_are_refused(tmp_path):
    with closing(CheckpointFolder(tmp_path)) as folder:
        folder.save(IDENTITY, {LATEST + 1: 0}, None, [])
    with pytest.raises(UsageError, match="was traced by rules that came with distexec 1"):
        attempt(tmp_path, converging, [noise(4)])
