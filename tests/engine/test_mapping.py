"""`map`: results in order, batches in flight, weights resident, and errors in their turn."""

import itertools
import threading
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from threaded import described, ranks

from distexec import UsageError, jit, load, on, put, task

RNG = np.random.default_rng(0)
WEIGHTS = list(RNG.standard_normal((6, 200, 200)) / 14)
BATCHES = list(RNG.standard_normal((9, 64, 200)))


def network(weights, x):
    for w in weights:
        x = np.tanh(x @ w)
    return {"y": x, "norm": np.linalg.norm(x)}


def assert_results(got, expected):
    assert len(got) == len(expected)
    for ours, theirs in zip(got, expected):
        assert {name: type(x) for name, x in ours.items()} == {name: type(x) for name, x in theirs.items()}
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], atol=1e-12)


def each(step, figure):
    return [rank[figure] for rank in step.stats["ranks"]]


@pytest.fixture
def loaded(tmp_path):
    for n, w in enumerate(WEIGHTS):
        np.save(tmp_path / f"{n}.npy", w)
    return lambda: [load(tmp_path / f"{n}.npy") for n in range(len(WEIGHTS))]


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@pytest.mark.parametrize("limit", [None, "1.6MB", "600kB"])
def test_results_are_those_of_a_loop(count, limit, loaded):
    with ranks(count):
        step = jit(partial(network, loaded()), memory_limit=limit)
        assert_results(list(step.map(BATCHES)), [network(WEIGHTS, x) for x in BATCHES])


def test_it_replicates_weights_that_fit_and_pipelines_those_that_do_not(loaded):
    nbytes = sum(w.nbytes for w in WEIGHTS)
    for limit, share in (None, 1), (1_600_000, 1 / 2):
        with ranks(2) as session:
            step = jit(partial(network, loaded()), memory_limit=limit)
            list(step.map(BATCHES[:4]))
            list(step.map(BATCHES * 4))
            assert list(session.planner.held.values()) == [share * nbytes] * 2
        assert step.stats["segments"] == (18 if share == 1 else 37)
        assert step.stats["planned"] <= 2
        assert max(each(step, "peak_bytes")) <= (limit or 2 * nbytes)
        assert sum(each(step, "sent_bytes")) <= 36 * 2.01 * BATCHES[0].nbytes


def test_an_endless_iterator_that_refills_one_array_is_read_only_a_little_ahead():
    taken, buffer = [], np.empty_like(BATCHES[0])

    def refilled():
        for x in itertools.cycle(BATCHES):
            buffer[...] = x
            taken.append(x)
            yield buffer

    with ranks(3):
        results = jit(partial(network, list(map(put, WEIGHTS)))).map(refilled())
        got = list(itertools.islice(results, 7))
    assert 7 < len(taken) <= 10
    assert_results(got, [network(WEIGHTS, x) for x in taken[:7]])


@task("(n)->(n)")
def checked(row):
    if row[0] == 99:
        raise KeyError("bad row")
    return row


@pytest.mark.parametrize("fault", ["task", "shape", "iterator"])
@pytest.mark.parametrize("place", [0, 3, 4])
def test_an_error_comes_after_the_results_before_it(fault, place):
    def staged(x):
        with on(rank=1):
            x = checked(x)
        with on(rank=2):
            return {"y": x @ WEIGHTS[0]}

    def batches():
        yield from BATCHES[:place]
        if fault == "iterator":
            raise KeyError("no more")
        yield np.full((64, 200), 99.0) if fault == "task" else np.ones((64, 3))
        yield from BATCHES

    got = []
    with ranks(3):
        step = jit(staged)
        with pytest.raises(ValueError if fault == "shape" else KeyError):
            got += step.map(batches())
        assert_results(list(step.map(BATCHES[:2])), [staged(x) for x in BATCHES[:2]])
    assert_results(got, [staged(x) for x in BATCHES[:place]])


def test_effects_and_branches_are_those_of_a_loop():
    def run(wrap, keep):
        total, seen, batches = keep(np.zeros(200)), [], [x.copy() for x in BATCHES]

        def function(x, scale=1):
            if scale == 3:
                np.add(total, x.sum(0), out=total)
            if scale == 4:
                x *= 2
            if scale == 5:
                seen.append(x.sum(1))
            return {"y": (x + total if scale < 6 or x.sum() > 0 else x) * scale, "x": x}

        calls = [(x, n) if n % 2 else {"x": x, "scale": n} for n, x in enumerate(batches)]
        results = [list(wrap(function)([*calls[:2], call])) for call in calls[2:]]
        return [r for own in results for r in own], np.asarray(total), seen, batches

    with ranks(2):
        ours = run(lambda function: jit(function, spread=True).map, put)
    theirs = run(lambda f: lambda calls: (f(*x) if type(x) is tuple else f(**x) for x in calls), np.copy)
    assert_results(ours[0], theirs[0])
    for got, expected in zip(ours[1:], theirs[1:]):
        np.testing.assert_allclose(got, expected)


def test_batches_stay_on_rank_0_when_the_link_is_slower_than_the_work():
    with ranks(2, described(["a", "b"], per_byte=1e-6)):
        step = jit(lambda x: {"y": np.exp(x)})
        assert_results(list(step.map(BATCHES)), [{"y": np.exp(x)} for x in BATCHES])
    assert each(step, "tasks")[1] == 0


def test_a_method_maps_and_results_may_stay_on_the_ranks():
    class Scaler:
        factor = 3

        @jit(spread=True, gather=False)
        def scale(self, x):
            return x * self.factor

    with ranks(2):
        np.testing.assert_array_equal([np.asarray(y) for y in Scaler().scale.map(BATCHES)], np.multiply(BATCHES, 3))


@pytest.mark.parametrize("gather", [True, False])
def test_the_part_of_a_refilled_batch_that_is_returned_is_that_batchs(gather):
    buffer, names = np.empty_like(BATCHES[0]), np.empty(2, "U3")

    def refilled():
        for n, x in enumerate(BATCHES):
            buffer[...], names[...] = x, str(n)
            yield buffer, names

    def labelled(x, names):
        return {"y": x @ WEIGHTS[0], "x": x, "labels": x[:, -1], "flat": x.reshape(-1), "names": names}

    with ranks(3):
        step = jit(labelled, spread=True, gather=gather)
        for n, result in enumerate(step.map(refilled())):
            assert result.pop("names").tolist() == [str(n)] * 2
            for name, ours in result.items():
                np.testing.assert_allclose(np.asarray(ours), labelled(BATCHES[n], names)[name], atol=1e-12)
        assert step.stats["segments"] == 3
        assert all(result["x"] is x for result, x in zip(step.map((x, names) for x in BATCHES), BATCHES))


def test_a_batch_too_large_for_its_lane_is_tiled_as_in_a_call():
    def variance(x):
        return {"y": np.sort(x, 1).var(0)}

    def gram(x):
        return {"y": np.sort(x @ x.T, 1).sum(0)}

    batches = [*BATCHES[:4], np.vstack(BATCHES), *BATCHES[:2]]
    with ranks(3):
        for function in variance, gram:
            step = jit(function, memory_limit="2MB", spread=True)
            assert_results(list(step.map(batches)), list(map(function, batches)))


@pytest.mark.parametrize("complaint", ["memory limit", "pinned to rank 7"])
def test_a_refusal_comes_after_the_results_before_it(complaint):
    def gram(x):
        with on(rank=7) if len(x) > 64 and "rank" in complaint else nullcontext():
            return {"y": x @ x.T}

    got = []
    with ranks(3), pytest.raises(UsageError, match=complaint):
        got += jit(gram, memory_limit="2MB", spread=True).map([*BATCHES[:4], np.vstack(BATCHES), *BATCHES])
    assert_results(got, [gram(x) for x in BATCHES[:4]])


def test_a_map_that_has_begun_goes_on_inside_another_jitted_function():
    def weighted(results, x):
        x = x * 2
        return [{"y": result["y"] + x} for result in itertools.islice(results, 4)]

    def run(results, wrap):
        return [next(results), *wrap(partial(weighted, results))(BATCHES[0]), *results]

    got = []
    with ranks(3):
        results = jit(partial(network, WEIGHTS), spread=True).map(BATCHES)
        thread = threading.Thread(target=lambda: got.extend(run(results, partial(jit, spread=True))), daemon=True)
        thread.start()
        thread.join(60)
    assert_results(got, run((network(WEIGHTS, x) for x in BATCHES), lambda function: function))
