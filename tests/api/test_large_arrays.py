"""`load`, `save` and memory limits."""

import json
import random
import tracemalloc

import numpy as np
import pytest
from threaded import described, ranks

from distexec import UsageError, jit, load, put, save
from distexec.files import stored
from distexec.files.npy import locate_npy
from distexec.files.sizes import parse_size
from distexec.files.stored import write_part
from distexec.planning.forecast import forecast
from distexec.planning.settings import Settings

X = np.random.default_rng(0).standard_normal((20_000, 50))


@pytest.fixture
def file(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return tmp_path / "x.npy"


def each(step, figure):
    return [rank[figure] for rank in step.stats["ranks"]]


def statistics(x):
    z = (x - x.mean(0)) / x.std(0)
    return z.T @ z, x.T @ x, np.abs(z).max(0), np.diff(z, axis=0).var(), (z @ x[:50]).argmax(1)


@pytest.mark.parametrize("count", [1, 3])
def test_a_file_larger_than_the_limit_is_read_a_tile_at_a_time(count, file):
    limit = X.nbytes // 8
    with ranks(count):
        step, x = jit(statistics, memory_limit=limit), load(file)
        step(x)
        tracemalloc.start()
        results = step(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    for ours, theirs in zip(results, statistics(X)):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
    assert max(each(step, "peak_bytes")) <= limit
    assert peak <= count * limit + 1_000_000
    assert all(each(step, "tasks"))


def test_each_rank_reads_its_own_part_once_if_that_fits(file, monkeypatch):
    read, original = [], stored.StoredArray.read
    monkeypatch.setattr(stored.StoredArray, "read", lambda *call: (read.append(call[2].nbytes), original(*call)))
    with ranks(4):
        step, x = jit(lambda x: np.exp(x).sum(0)), load(file)
        for _ in range(3):
            np.testing.assert_allclose(step(x), np.exp(X).sum(0))
    assert read == [X.nbytes / 4] * 4
    assert sum(each(step, "sent_bytes")) < 10_000


def test_kept_files_make_way_for_a_plan_that_needs_the_room(file):
    with ranks(1):
        x = load(file)
        jit(np.sum, memory_limit=X.nbytes + 1000)(x)
        np.testing.assert_array_equal(jit(lambda y: y * 2, memory_limit=X.nbytes + 1000)(X), X * 2)
        np.testing.assert_array_equal(np.asarray(x), X)


def test_a_result_too_large_for_the_ranks_is_saved_without_being_held(file, tmp_path):
    def scaled(x):
        z = x / np.abs(x).max(0)
        assert float(z.max()) <= 1
        save(tmp_path / "inside", z.T)
        return z + 1

    with ranks(3):
        step = jit(scaled, memory_limit="1MB", gather=False)
        save(tmp_path / "after.npy", step(load(file)))
    np.testing.assert_array_equal(np.load(tmp_path / "inside.npy"), (X / np.abs(X).max(0)).T)
    np.testing.assert_array_equal(np.load(tmp_path / "after.npy"), X / np.abs(X).max(0) + 1)
    assert max(each(step, "peak_bytes")) <= 1e6
    assert sorted(path.name for path in tmp_path.iterdir()) == ["after.npy", "inside.npy", "x.npy"]


def test_arrays_that_the_model_creates_are_made_where_they_are_used():
    def grid(n):
        t = np.linspace(0, 1, n)
        return np.sort(np.sin(t[:, None] * t + np.eye(n)), axis=1).sum()

    with ranks(3):
        step = jit(grid, memory_limit="1MB")
        assert step(1000) == pytest.approx(grid(1000))
    assert all(each(step, "tasks"))
    assert sum(each(step, "sent_bytes")) < 20_000


def test_a_plan_that_cannot_fit_is_refused_with_its_line_and_size():
    def function(x):
        return np.linalg.inv(x @ x.T).sum()

    x, line = np.ones((500, 5)), function.__code__.co_firstlineno + 1
    with ranks(2):
        with pytest.raises(UsageError, match=rf"arrays.py:{line} needs 4 MB on rank \d, .* limit is 1 MB"):
            jit(function, memory_limit="1MB")(x)
        assert jit(np.sum)(put(X)) == pytest.approx(X.sum())


def test_a_few_rows_are_read_without_the_rest(file):
    def peeking(x):
        return x[:2].tolist(), str((x * 2)[5, :3]), (x + 1)[-3:]

    with ranks(2):
        x = load(file)
        np.testing.assert_equal(jit(peeking, memory_limit="1MB")(x), peeking(X))
        np.testing.assert_array_equal(np.asarray(x.T[3:5, :9]), X.T[3:5, :9])
        assert (type(x[5, 5]), x[5, 5], x[np.int64(7)].sum()) == (np.float64, X[5, 5], X[7].sum())
        assert "(20000, 50)" in repr(x)
        assert x.cell.value.host is None


def test_an_array_loaded_before_the_ranks_started_is_still_read_by_them(file):
    x = load(file)
    step = jit(lambda: np.exp(x).sum(), memory_limit="1MB")
    assert len(step.graph()) == 3
    with ranks(2):
        assert step() == pytest.approx(np.exp(X).sum())
    assert all(each(step, "tasks"))


def test_a_failed_save_leaves_the_earlier_file(file, tmp_path):
    with ranks(2), pytest.raises(np.linalg.LinAlgError):
        jit(lambda a: save(file, np.linalg.inv(a)), spread=True)(np.zeros((4, 4)))
    np.testing.assert_array_equal(np.load(file), X)
    assert list(tmp_path.iterdir()) == [file]


def test_a_file_that_changed_or_went_is_an_error(file):
    with ranks(2):
        x = load(file)
        save(file, jit(lambda x: x[1:] + 1, gather=False, memory_limit="1MB")(x))
        with pytest.raises(OSError, match="changed since it was loaded"):
            jit(np.sum)(x)
        y = load(file)
        np.testing.assert_array_equal(jit(lambda y: y[:2] * 1)(y), X[1:3] + 1)
        file.unlink()
        with pytest.raises(FileNotFoundError, match="not on every host"):
            np.asarray(y)


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "?", ">c16", "<i2", "<M8[s]"])
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (5, 6, 7)])
@pytest.mark.parametrize("order", "CF")
def test_any_layout_loads_changes_and_saves(dtype, shape, order, tmp_path):
    array = np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype), order=order)
    np.save(tmp_path / "x.npy", array)

    def reverse(x):
        x[...] = x[::-1].copy() if x.ndim else x
        save(tmp_path / "y.npy", x)

    with ranks(2):
        jit(reverse, spread=True)(load(tmp_path / "x.npy"))
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), array[::-1] if shape else array)
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), array)


def test_safetensors_load_as_a_dict(tmp_path):
    header = {
        "w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "b": {"dtype": "BF16", "shape": [3], "data_offsets": [24, 30]},
    }
    w, b, text = np.arange(6, dtype="<f4"), np.array([1.5, -2, 0.25], "<f4"), json.dumps(header).encode()
    data = w.tobytes() + b.view("<u2")[1::2].tobytes()
    (tmp_path / "m.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    tensors = load(tmp_path / "m.safetensors")
    with ranks(2, described(["a", "b"])):
        np.testing.assert_array_equal(jit(lambda t: t["w"] + t["b"], spread=True)(tensors), w.reshape(2, 3) + b)


@pytest.mark.parametrize("seed", range(20))
def test_any_region_is_read_and_written(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(stored, "_CHUNK_BYTES", rng.choice([8, 100, 1000]))
    monkeypatch.setattr(stored, "_LONG_RUN_BYTES", rng.choice([8, 64, 1000]))
    shape = [rng.randint(1, 9) for _ in range(rng.randint(1, 4))]
    np.save(tmp_path / "x.npy", array := np.random.default_rng(seed).standard_normal(shape))
    key = tuple(slice(*sorted(rng.sample(range(n + 1), 2))) for n in shape)
    starts, (found, _) = tuple(span.start for span in key), locate_npy(tmp_path / "x.npy")
    found.read(starts, part := np.empty_like(array)[key])
    np.testing.assert_array_equal(part, array[key])
    write_part(found.path, found.layout, starts, np.asfortranarray(-part))
    array[key] *= -1
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), array)


def test_unusable_files_and_sizes_are_refused(file, tmp_path):
    file.write_bytes(file.read_bytes()[:-1])
    for path, complaint in (file, "truncated"), (tmp_path / "no.npy", "cannot read"), (tmp_path / "x.csv", "takes"):
        with pytest.raises(UsageError, match=complaint):
            load(path)
    with pytest.raises(UsageError, match="no folder"):
        save(tmp_path / "no" / "y.npy", X)
    assert list(map(parse_size, ["2GB", "512MiB", "1.5 kb", "2G", 600e6, "77"])) == [2e9, 2**29, 1500, 2**31, 6e8, 77]
    for size in "", "GB", "-1MB", "2 bananas", 0, float("nan"), True:
        with pytest.raises(UsageError, match="such as 2GB"):
            parse_size(size)


def test_save_refuses_a_folder_and_a_mask(tmp_path, monkeypatch):
    (tmp_path / "results").mkdir()
    monkeypatch.chdir(tmp_path / "results")
    for path in "", ".", "..", "/", f"{tmp_path}/results/":
        with pytest.raises(UsageError, match="name of a file"):
            save(path, X)
    with pytest.raises(UsageError, match="cannot hold a mask"):
        save("y.npy", np.ma.masked_less(X, 0))
    assert [path.name for path in tmp_path.rglob("*")] == ["results"]


@pytest.mark.parametrize("name", ["x.npy", "on/the/cluster.npy"])
@pytest.mark.parametrize("saved", [np.exp, np.sum, lambda x: x[0, 0], lambda x: x[:0], lambda x: [1, 2], np.asarray])
def test_planning_stops_at_a_save_and_touches_no_file(name, saved, file, tmp_path):
    def function(x):
        save(tmp_path / name, saved(x))

    line = f"arrays.py:{function.__code__.co_firstlineno + 1}"
    assert jit(function).graph(X[:9]).graph["stopped_at"].endswith(line)
    assert str(forecast(function, {"x": load(file)}, described(["a", "b"]), Settings(())).stopped_at).endswith(line)
    np.testing.assert_array_equal(np.load(file), X)
    assert list(tmp_path.iterdir()) == [file]


def test_a_later_save_keeps_to_the_limit_of_the_call_that_made_its_array(file, tmp_path):
    with ranks(2) as session:
        y = jit(np.exp, memory_limit="1MB", gather=False)(load(file))
        jit(lambda: None, memory_limit="2MB")()
        peaks = []
        session.engine.plan_runner.observers.append(lambda run: peaks.extend(peak for *_, peak in run.plan.loads))
        save(tmp_path / "y.npy", y)
        assert 0 < max(peaks) <= 1e6
        jit(np.sum)(X)  # which has the room to store y
        save(tmp_path / "y.npy", y)
    with ranks(2):
        jit(np.sum, memory_limit="10kB")(np.ones(3))
        save(tmp_path / "z.npy", put(X).T)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.exp(X))
    np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), X.T)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("order", ["write first", "write last"])
def test_a_refusal_leaves_resident_arrays_as_they_were(count, order):
    def model(x, y):
        if order == "write first":
            x += 1
        inverse = np.linalg.inv(x[:2000] @ x[:2000].T)
        x[:5] = 0
        y[...] = inverse[:10, :50]

    with ranks(count):
        x, y = put(X[:6000]), put(X[:10])
        with pytest.raises(UsageError, match="memory limit"):
            jit(model, memory_limit="10MB")(x, y)
        np.testing.assert_array_equal(np.asarray(x), X[:6000])
        np.testing.assert_array_equal(jit(lambda y: y + 1)(y), X[:10] + 1)


def test_an_array_that_lies_in_columns_is_saved_without_crossing_them(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X[:6000]))
    with ranks(12):
        jit(lambda x: save(tmp_path / "y.npy", x - x.mean(0)), memory_limit="600kB")(load(tmp_path / "x.npy"))
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), X[:6000] - X[:6000].mean(0), atol=1e-12)
