"""What test_hard_messages.py runs under `mpirun`. Each checks its results, and returns what it measured."""

import gc
import json
import os
import resource
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal

import distexec
from distexec.lower import blueprint
from distexec.lower.program import Send


class Recording(MPI.Intracomm):
    """Its duplicates are of this class too, so it sees all that distexec starts."""

    started, pending, stray = 0, (), 0

    def _record(self, request):
        Recording.started += 1
        Recording.pending = (*filter(None, Recording.pending), request)  # a completed request is null
        return request

    def Isend(self, *arguments):
        return self._record(super().Isend(*arguments))

    def Irecv(self, *arguments):
        return self._record(super().Irecv(*arguments))

    def Free(self):
        self.Barrier()
        Recording.stray += any(self.Iprobe() for _ in range(100))
        super().Free()


def sends_of_each_plan(session):
    found = []

    def observe(run):
        programs = enumerate(run.plan.lowered.programs)
        found.append([(rank, x) for rank, program in programs for x in program.instructions if type(x) is Send])

    session.engine.plan_runner.observers.append(observe)
    return found


def layouts(_):
    base = np.random.default_rng(0).random((18, 14)) * 100
    records = np.zeros(base.shape, [("flag", "u1"), ("value", "f8")])
    records["value"] = base
    arrays = [base, np.asfortranarray(base), base[::2, 1::3], base[::-1, ::-1], base.T[::-2], records["value"]]
    arrays += [np.broadcast_to(base[0], base.shape), base[:2], base[:1, :1], base[:0]]
    arrays += [base.astype(dtype, order) for dtype in (">f8", ">i4", ">c16", "f2", "?") for order in "CF"]
    step = distexec.jit(lambda x: (x * x, x[::-1] + x, np.cumsum(x.T, axis=1), (x > 50).sum(axis=0)), spread=True)
    fill = distexec.jit(lambda x, y: y.__setitem__(slice(None), x[::-1]), spread=True)
    busiest = 0
    for x in arrays:
        for found, expected in zip(step(x), step.__wrapped__(x), strict=True):
            assert_allclose(found, expected, rtol=1e-2 if x.dtype == "f2" else 1e-12, strict=True)
        busiest = max(busiest, sum(rank["tasks"] > 0 for rank in step.stats["ranks"]))
        assert_array_equal(np.asarray(distexec.put(x)), x)
        fill(x, y := np.zeros((2 * len(x), x.shape[1]), x.dtype, "F")[::2])
        assert_array_equal(y, x[::-1])
    return {"ranks_at_work": busiest}


def huge_message(session):
    """Rank 1's row is over 2 GiB. The rows share their memory, and only the marked pages are ever written."""
    length, sends = 2**31 + 12345, sends_of_each_plan(session)
    marks = [0, 2**30 - 1, 2**30, 2**31 - 1, 2**31, length - 1]
    rows = np.zeros((2, length), np.uint8)
    rows[:, marks] = expected = np.arange(1, 13).reshape(2, 6)
    sample = distexec.task("(n)->(6)")(lambda row: row[marks])
    assert_array_equal(distexec.jit(sample, spread=True)(rows), expected)
    return {"largest_message": max(send.window.nbytes for plan in sends for _, send in plan)}


def countless_messages(session):
    """With few tags, so that messages with the same tag and size are under way at once."""
    blueprint.TAGS, sends = 70, sends_of_each_plan(session)
    arrays = list(np.random.default_rng(0).random((200, 6, 2)))

    def model(arrays):
        total = arrays[0]
        for x in arrays:
            total = np.cumsum(x, axis=1) - total[::-1]
        return total, [np.cumsum(x[::-1], axis=1) for x in arrays]

    for found, expected in zip(distexec.jit(model, spread=True)(arrays), model(arrays)):
        assert_allclose(found, expected)
    uses = Counter((n, rank, send.peer, send.tag) for n, plan in enumerate(sends) for rank, send in plan)
    return {"most_uses_of_a_tag": max(uses.values())}


def many_calls(session):
    @distexec.task("(n),()->(n)")
    def fragile(row, victim):
        from mpi4py import MPI

        if MPI.COMM_WORLD.rank == victim:
            raise KeyError(int(victim))
        return row + 1

    step = distexec.jit(lambda x, victim: fragile(x, victim)[::-1] * 2 + x, spread=True)
    x, random, raised = np.random.default_rng(0).random((6, 9000)), np.random.default_rng(1), Counter()

    def call(times):
        for n in range(times):
            victim = -1 if n % 10 else random.integers(session.size)
            try:
                assert np.array_equal(step(x, np.full(6, victim)), (x + 1)[::-1] * 2 + x) and victim < 0
            except KeyError as error:
                assert error.args == (victim,) and f"raised on rank {victim}," in " ".join(error.__notes__)
                raised[victim] += 1

    call(200)
    raised.clear()
    before = session.cluster.everywhere(holdings)
    call(2000)
    after = session.cluster.everywhere(holdings)
    return [
        {"raised": raised[rank]} | {name: late[name] - early[name] for name in late}
        for rank, (early, late) in enumerate(zip(before, after))
    ]


def holdings(worker):
    gc.collect()
    return {
        "resident_bytes": int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize(),
        "objects": len(gc.get_objects()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "residents": len(worker.store),
        "requests": Recording.started,
    }


def main(program):
    with distexec.connect(Recording(MPI.COMM_WORLD) if program is many_calls else MPI.COMM_WORLD) as session:
        result = session and program(session)
    left = MPI.COMM_WORLD.gather(
        {"open_requests": sum(map(bool, Recording.pending)), "stray_messages": Recording.stray}
    )
    if session:
        print(json.dumps([a | b for a, b in zip(result, left)] if program is many_calls else result))


if __name__ == "__main__":
    main(globals()[sys.argv[1]])
