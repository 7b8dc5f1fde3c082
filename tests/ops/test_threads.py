"""Operations on a rank's threads, and how many threads a rank may have."""

import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

from distexec.graph import WHOLE, ArrayType, Region, View, Work
from distexec.ops import strips
from distexec.ops.blas_threads import blas_libraries
from distexec.ops.call import Call
from distexec.ops.cores import Allowance, Quota, cores_reached, cpu_quotas, own_allowance, shares_of_cores, usable_cores
from distexec.ops.elementwise import Cast, Elementwise, Iota
from distexec.ops.layout import Reshape
from distexec.ops.parallel import run_on_threads
from distexec.ops.product import Gemm, Gram, MatMul
from distexec.ops.reduction import Accumulate, ArgReduce, Reduce
from distexec.ops.threads import core_lent, share_out
from distexec.ops.update import Piece, Update

F8 = np.dtype(float)
X = np.random.default_rng(0).uniform(1, 2, (1201, 1003))
TYPE = ArrayType(X.shape, F8)
LOOPS = ((0, WHOLE),)


def rows(start, stop):
    return View.box(Region(((start, stop), (0, X.shape[1]))))


def along(function, dtype=F8, kind="sort"):
    return Call(function, (("axis", 1),), LOOPS, LOOPS, (ArrayType(X.shape, np.dtype(dtype)),), Work(kind, 1e4))


def run(op, *inputs, threads=3):
    outputs = [np.empty(*type) for type in op.result_types(tuple(ArrayType(x.shape, x.dtype) for x in inputs))]
    return run_on_threads(op, inputs, outputs, threads), outputs[0]


CASES = {
    "broadcast": (Elementwise(np.add, (F8,)), (X, np.broadcast_to(X[0], X.shape)), lambda: X + X[0]),
    "transposed copy": (Cast(F8), (X.T,), lambda: X.T),
    "reshape": (Reshape((1201, 17, 59)), (X,), lambda: X.reshape(1201, 17, 59)),
    "iota": (Iota(5, 2_000_000), (), lambda: np.arange(5, 2_000_000)),
    "sum": (Reduce(np.add, (0, 1)), (X,), X.sum),
    "largest of columns": (Reduce(np.maximum, (0,)), (X,), lambda: X.max(0)),
    "argmin": (ArgReduce(False, 1), (X,), lambda: X.argmin(1)),
    "cumsum": (Accumulate(np.add, 0), (X,), lambda: X.cumsum(0)),
    "product": (MatMul(), (X[:300], X.T[:, :200]), lambda: X[:300] @ X.T[:, :200]),
    "long product": (MatMul(), (X.reshape(17, -1), X.reshape(-1, 17)), lambda: X.reshape(17, -1) @ X.reshape(-1, 17)),
    "gram": (Gram(), (X[:, :200],), lambda: X[:, :200].T @ X[:, :200]),
    "gemm": (Gemm(False, True), (X[:, :50], X[:50], X), lambda: X[:, :50] @ X[:50] + X),
    "sort": (along(np.sort), (X,), lambda: np.sort(X)),
    "fft": (along(np.fft.fft, complex, "fft"), (X,), lambda: np.fft.fft(X)),
    "roll": (
        Update(TYPE, (Piece(rows(0, 1)), Piece(rows(1, 1201))), has_base=False),
        (X[-1:], X[:-1]),
        lambda: np.roll(X, 1, 0),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_operation_on_threads_gives_what_numpy_does(case):
    op, inputs, expected = CASES[case]
    used, result = run(op, *inputs)
    assert used == 3
    np.testing.assert_allclose(result, expected(), rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize("threads", [2, 3, 5])
def test_a_long_sort(threads):
    line = np.round(X.ravel()[::4], 3)
    line[::7], line[::11] = np.nan, -np.inf
    op = Call(np.sort, (("axis", 0),), ((WHOLE,),), ((WHOLE,),), (ArrayType(line.shape, F8),), Work("sort", 1e7))
    used, result = run(op, line, threads=threads)
    assert used == threads
    assert np.array_equal(result, np.sort(line), equal_nan=True)


def test_a_lent_core_leaves_the_bits_as_they_are():
    op, x = Reduce(np.add, (0,)), X - 1.5
    with core_lent():
        _, lending = run(op, x)
    assert all(run(op, x)[1].tobytes() == lending.tobytes() for _ in range(5))


def test_a_helper_stands_aside_while_its_core_is_lent_and_then_joins_the_job():
    loan, together, workers = core_lent(), threading.Barrier(2, timeout=20), []

    def do(part):
        if part == 0:
            time.sleep(0.05)
            assert not workers
            loan.__exit__(None, None, None)
        workers.append(threading.current_thread())
        together.wait()

    loan.__enter__()
    assert share_out(do, 2, 2) == len(set(workers)) == 2


def test_in_place():
    x = X.copy()
    assert run_on_threads(Elementwise(np.add, (F8,)), [x, x[:]], [x], 3) == 3
    assert run_on_threads(Update(TYPE, (Piece(rows(0, 1100)),)), [x, X[:1100]], [x], 3) == 3
    assert np.array_equal(x, np.concatenate([X[:1100], 2 * X[1100:]]))


def test_parts_never_read_what_others_write():
    x = X.copy()
    assert run_on_threads(Update(TYPE, (Piece(rows(1, 1201)),)), [x, x[:-1]], [x], 3) == 1
    assert np.array_equal(x[1:], X[:-1])


def test_small_operations_and_users_tasks_stay_whole_on_this_thread():
    calls = []

    def task(x, axis):
        calls.append((threading.current_thread(), x.shape))
        return x

    assert run(along(task, kind="task mine"), X)[0] == run(Cast(F8), X[:9])[0] == 1
    assert calls == [(threading.current_thread(), X.shape)]


def test_blas_has_one_thread_in_each_part_and_gets_its_own_back():
    seen, before = set(), [library.num_threads for library in blas_libraries()]

    def look(x, axis):
        seen.update(library.num_threads for library in blas_libraries())
        return x

    run(along(look, kind="factor"), X)
    assert seen == {1}
    assert [library.num_threads for library in blas_libraries()] == before


def test_helpers_have_the_callers_errstate_and_the_first_error_is_raised():
    together, seen = threading.Barrier(3, timeout=30), {}

    def do(part):
        together.wait()
        seen[threading.current_thread().name] = np.geterr()["over"]
        if part:
            raise ValueError(part)

    with np.errstate(over="raise"), pytest.raises(ValueError, match="1"):
        share_out(do, 3, 3)
    assert list(seen.values()) == ["raise"] * 3
    assert sum(name.startswith("distexec") for name in seen) == 2


def test_an_interrupt_waits_for_the_parts_in_hand_and_drops_the_rest():
    together, done = threading.Barrier(2, timeout=30), []

    def do(part):
        together.wait()
        if part == 0:
            raise KeyboardInterrupt
        time.sleep(0.05)
        done.append(part)

    with pytest.raises(KeyboardInterrupt):
        share_out(do, 8, 2)
    assert done == [4]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_both_sides_of_a_fork_have_threads():
    def meets():
        together = threading.Barrier(2, timeout=30)
        return share_out(lambda _: together.wait(), 2, 2) == 2

    assert meets()
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            os._exit(0 if meets() else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert meets()


EIGHT = frozenset(range(8))


@pytest.mark.parametrize(
    ("ranks", "shares", "reached"),
    [
        ([Allowance("a", EIGHT)] * 2 + [Allowance("b", EIGHT)], [4, 4, 8], 16),
        ([Allowance("a", frozenset({0, 1}))] * 3, [1, 1, 1], 2),
        ([Allowance("a", EIGHT, most_threads=1)] * 2, [1, 1], 2),
        ([Allowance("a", EIGHT, (Quota((0, 1), 4.5),))] * 2, [2, 2], 4),
        ([Allowance("a", EIGHT, (Quota((0, n), 3), Quota((0, 9), 8))) for n in (1, 2)], [3, 3], 6),
        ([Allowance("a", EIGHT, (Quota((0, 1), 0.5),))], [1], 0.5),
    ],
)
def test_ranks_divide_cores_and_quotas(ranks, shares, reached):
    assert (shares_of_cores(ranks), cores_reached(ranks)) == (shares, reached)


@pytest.mark.parametrize(("text", "most"), [("3", 3), (" 4,2", 4), ("0", None), ("many", None), ("", None)])
def test_omp_num_threads(monkeypatch, text, most):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert own_allowance("a").most_threads == most


V1 = {"cpu.cfs_quota_us": "300000", "cpu.cfs_period_us": "100000"}
V1_UNLIMITED = {"job/cpu.cfs_quota_us": "-1", "job/cpu.cfs_period_us": "100000"}
V2 = {"a/b/c/cpu.max": "max 100000", "a/b/cpu.max": "400000 100000", "a/cpu.max": "75000 50000"}


@pytest.mark.parametrize(
    ("groups", "root", "system", "files", "cores"),
    [
        ("0::/a/b/c", "/", "cgroup2 cgroup2 rw", V2, [4, 1.5]),
        ("3:cpuset:/x\n2:cpu,cpuacct:/box/job", "/box", "cgroup cgroup rw,cpu,cpuacct", V1 | V1_UNLIMITED, [3]),
        ("2:cpu:/", "/", "cgroup cgroup rw,cpuset", V1, []),
        ("nonsense", "/", "cgroup2 cgroup2 rw", V2, []),
    ],
)
def test_quotas_of_a_group_and_those_above_it(tmp_path, groups, root, system, files, cores):
    mounts = f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:3 {root} {tmp_path} rw shared:4 - {system}"
    for name, text in {"cgroup": groups, "mountinfo": mounts, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert [quota.cores for quota in cpu_quotas(tmp_path)] == cores


@pytest.mark.skipif(len(usable_cores()) < 2 or sys.platform != "linux", reason="needs two cores, and Linux")
def test_helpers_keep_off_one_core_and_the_caller_keeps_all():
    cores, meeting, allowed = usable_cores(), threading.Barrier(2, timeout=20), {}
    share_out(lambda part: (meeting.wait(), allowed.update({part: usable_cores()})), 2, 2)
    assert allowed[0] == cores and len(cores - allowed[1]) == 1


@pytest.mark.parametrize(("shape", "axis"), [((64, 640), 0), ((3, 128, 128), 1), ((130, 2, 64), 0), ((16, 128), 0)])
@pytest.mark.parametrize("function", [np.fft.fft, np.fft.ifft])
def test_transforms_by_strips(function, shape, axis):
    x = np.random.default_rng(0).random((*shape[:-1], 2 * shape[-1])).view(complex)
    strips.transform(function, x, out := np.empty_like(x), axis, norm="ortho")
    np.testing.assert_allclose(out, function(x, axis=axis, norm="ortho"), rtol=0, atol=1e-13)
