"""What is traced, what is left behind, and that the user's code is its own again afterwards."""

import contextlib
import functools
import importlib
import io
import pickle
import sys
import types
import warnings

import cloudpickle
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.linalg
import scipy.sparse
from reference import ReferenceRunner, call, traced

from distexec.trace import hooks
from distexec.trace.containers import lazy_arrays_in
from distexec.trace.origins import Trust, origin_of_callable
from distexec.trace.tracer import Tracer

N = 200


def operations(graphs):
    return [node.op.name for graph in graphs for node in graph.nodes]


def from_hdf5():
    with h5py.File(io.BytesIO(), "w") as file:
        file["x"] = np.random.default_rng(0).random((N, N))
        return np.tanh(file["x"][...])


def from_npz():
    np.savez(file := io.BytesIO(), x=np.random.default_rng(0).random((N, N)))
    return np.tanh(np.load(io.BytesIO(file.getvalue()))["x"])


def in_a_callback():
    start = np.random.default_rng(0).random(N * N)
    return scipy.integrate.solve_ivp(lambda t, y: np.tanh(y), (0, 0.1), start).y


def broadcast():
    points = np.random.default_rng(0).random(N)
    return np.tanh(points[:, None] - points)


WEIGHTS, SETTINGS = np.ones((N, N)), {"weights": (np.ones((N, N)),)}
SOURCES = {
    "generator": lambda: np.tanh(np.random.default_rng(0).normal(size=(N, N))),
    "legacy": lambda: np.tanh(np.random.RandomState(0).randn(N, N)),
    "scipy": lambda: np.tanh(scipy.linalg.hilbert(N)),
    "tuple": lambda: np.tanh(scipy.linalg.qr(scipy.linalg.hilbert(N) + np.eye(N))[0]),
    "operator": lambda: np.tanh(scipy.sparse.eye_array(N * N) @ np.ones(N * N)),
    "global": lambda: np.tanh(WEIGHTS),
    "in_a_global": lambda: np.tanh(SETTINGS["weights"][0]),
    **{function.__name__: function for function in (from_hdf5, from_npz, in_a_callback, broadcast)},
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_large_array_is_traced_whatever_made_it(name):
    weights = WEIGHTS
    result, graphs = traced(SOURCES[name])
    np.testing.assert_allclose(result, SOURCES[name]())
    assert "tanh" in operations(graphs)
    assert WEIGHTS is weights and not lazy_arrays_in(SETTINGS)


TABLE = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("look_up", [lambda i: TABLE[i], lambda i: TABLE.T[1:, i], lambda i: np.take(TABLE, i)])
def test_a_small_real_table_is_looked_up_lazily(look_up):
    def program(i):
        found = look_up(i % 3)
        TABLE[...] = -TABLE
        return np.tanh(found)

    expected = np.tanh(look_up((i := np.arange(N * N)) % 3))
    result, graphs = traced(program, i)
    TABLE[...] = -TABLE
    np.testing.assert_array_equal(result, expected, strict=True)
    assert {"gather", "take"} & set(operations(graphs))


@pytest.mark.parametrize("look_up", [lambda i: TABLE[i], lambda i: TABLE[0, i - 1], lambda i: np.take(TABLE, -i)])
def test_nothing_runs_after_a_lookup_that_fails(look_up):
    reached = []
    with pytest.raises(IndexError):
        traced(lambda i: (look_up(i), reached.append(True)), np.arange(N * N))
    assert not reached


def test_real_views_that_repeat_their_elements_are_not_copied():
    line = np.random.default_rng(0).random(1000)
    windows, rows = np.lib.stride_tricks.sliding_window_view(line, 500), np.broadcast_to(line[:500], (501, 500))
    result, graphs = traced(lambda x: np.tanh(windows * x) + rows, taper := np.hanning(500))
    np.testing.assert_array_equal(result, np.tanh(windows * taper) + rows)
    assert operations(graphs) == ["tanh", "add"]
    assert sorted(graphs[0].types[value].size for value in graphs[0].inputs) == [500, 501 * 500]


def test_results_that_numpy_made_do_not_pile_up():
    def program(x):
        return sum(np.tanh(windows * x).sum() for _ in range(5))

    windows = np.lib.stride_tricks.sliding_window_view(np.ones(4500), 500)
    _, graphs = traced(program, np.ones(500))
    assert max(operations([graph]).count("tanh") for graph in graphs) <= 2


def test_a_small_one_is_not():
    assert traced(lambda: np.tanh(np.random.default_rng(0).random(N)))[1] == []


def test_a_log_of_scalars_costs_one_segment():
    _, graphs = traced(lambda x: pd.DataFrame([{"total": (x * n).sum()} for n in range(50)]), np.ones(9))
    assert len(graphs) == 1


def test_arrays_are_traced_again_once_a_library_lets_go():
    def program(state):
        pickle.dumps(state)
        state["x"] += 1
        return state["x"] * 2

    _, graphs = traced(program, {"x": np.ones(9)})
    assert operations(graphs[-1:]) == ["add", "multiply"]


@pytest.mark.parametrize("place", ["top", "function", "method"])
def test_a_module_imported_within_the_call_is_traced(place, tmp_path, monkeypatch):
    text = """
import json
import numpy as np
TABLE = np.cos(np.ones(9))
TEXT = json.dumps(TABLE.sum())
def function(): return np.sin(np.ones(9))
class Grid:
    def __init__(self): self.x = np.tan(np.ones(9))
"""
    (tmp_path / f"late_{place}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)

    def program():
        late = importlib.import_module(f"late_{place}")
        return {"top": lambda: late.TABLE, "function": late.function, "method": lambda: late.Grid().x}[place]()

    _, graphs = traced(program)
    assert {"top": "cos", "function": "sin", "method": "tan"}[place] in operations(graphs)
    late = sys.modules.pop(f"late_{place}")
    assert type(late.TABLE) is np.ndarray and type(late.__loader__).__name__ == "SourceFileLoader"


def test_a_module_imported_within_the_call_sees_what_was_written(tmp_path, monkeypatch):
    (tmp_path / "late_state.py").write_text("import numpy as np\nX = np.zeros(3)")
    (tmp_path / "late_reader.py").write_text("import late_state\nFIRST = late_state.X[0]")
    monkeypatch.syspath_prepend(tmp_path)

    def program(x):
        x[0] = 5
        import late_reader

        return late_reader.FIRST

    assert traced(program, importlib.import_module("late_state").X)[0] == 5
    del sys.modules["late_state"], sys.modules["late_reader"]


def test_a_write_to_a_mapped_argument_is_in_its_file_at_once(tmp_path):
    def program(x):
        x[0] = 5
        return np.fromfile(tmp_path / "x")[0]

    assert traced(program, np.asarray(np.memmap(tmp_path / "x", float, "w+", shape=3)))[0] == 5


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package that pip has installed."""
    (folder := tmp_path / "site-packages").mkdir()
    text = """
import numpy as np
def model(): return np.sin(np.ones(9))
def look_inside(holder): return isinstance(holder.x, np.ndarray), type(holder.x + 1), type(np.sum(holder.x))
"""
    (folder / "installed_package.py").write_text(text)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("installed_package")
    del sys.modules["installed_package"]


def test_the_package_of_the_traced_function_is_the_users(installed):
    assert "sin" in operations(traced(installed.model)[1])
    assert traced(lambda: installed.model())[1] == []


def test_a_library_that_finds_a_lazy_array_by_itself_gets_real_results(installed):
    class Holder:
        def __init__(self, x):
            self.x = x * 2

    assert traced(lambda x: installed.look_inside(Holder(x)), np.ones(3))[0] == (False, np.ndarray, np.float64)


@pytest.mark.parametrize(
    ("callee", "trust"),
    [
        *((x, Trust.USER) for x in (operations, functools.partial(operations))),
        *((x, Trust.DUCK) for x in (len, [].append, dict, np.sin, np.add.reduce, np.sum, contextlib.suppress)),
        *((x, Trust.FOREIGN) for x in (memoryview, np.ones(1).dot, np.ma.sqrt, np.random.rand, pd.Series, pd.cut)),
        *((x, Trust.FOREIGN) for x in (scipy.linalg.blas.dgemm, io.BytesIO().write, type("S", (pd.Series,), {}))),
    ],
)
def test_whose_code_it_is(callee, trust):
    assert origin_of_callable(callee).trust is trust


def keepers():
    """Each keeps an array somewhere, and returns the way to get it back."""
    Derived = type("Derived", (Base := type("Base", (), {"table": None}),), {"__slots__": ("slot",)})
    module, instance, cached = types.ModuleType("kept"), Derived(), functools.lru_cache(maxsize=2)

    def attribute(owner, name, through=None):
        return lambda x: (setattr(owner, name, x), lambda: getattr(through or owner, name))[1]

    def in_a_class_body(x):
        class Local:
            table = x

        return lambda: Local.table

    def in_a_cache(x):
        (get := cached(lambda: x * 1))()
        return get

    def in_a_generator(x):
        return functools.partial(next, (x for _ in range(99)))

    return {
        "class": attribute(Base, "table", Derived),
        "class_body": in_a_class_body,
        "slot": attribute(instance, "slot"),
        "instance": attribute(instance, "other"),
        "module": attribute(module, "table"),
        "function": attribute(lambda: None, "table"),
        "default": lambda x: lambda y=x: y,
        "partial": lambda x: functools.partial(lambda y: y, x),
        "cache": in_a_cache,
        "error": lambda x: functools.partial(lambda error: error.args[0], KeyError(x)),
        "generator": in_a_generator,
        "series": lambda x: functools.partial(pd.Series([x, None]).get, 0),
    }


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("make", [lambda x: x + 1, lambda x: x.sum() - 1], ids=["array", "scalar"])
@pytest.mark.parametrize("place", keepers())
def test_no_lazy_array_outlives_the_call(place, make, fails):
    keep, getters = keepers()[place], []

    def program(x):
        getters.append(get := keep(make(x)))
        for _ in range(20):  # until Python has cached the lookup
            get()
        if fails:
            raise KeyError

    with pytest.raises(KeyError) if fails else contextlib.nullcontext():
        traced(program, np.ones(3))
    expected = make(np.ones(3))
    assert type(getters[0]()) is type(expected)
    np.testing.assert_array_equal(getters[0](), expected)


def test_an_error_does_not_fetch_what_only_its_frames_name():
    def program(x):
        unused = x[:, None] * x  # noqa: F841
        raise KeyError

    with pytest.raises(KeyError):
        call(Tracer(runner := ReferenceRunner()), program, np.ones(1000))
    assert runner.graphs == []


def test_functions_get_their_own_code_back():
    def helper(x):
        return x + 1

    def program(x):
        return helper(x), pickle.loads(cloudpickle.dumps(helper))(2)

    codes, finders = (helper.__code__, program.__code__), list(sys.meta_path)
    assert traced(program, np.ones(1))[0] == (2, 3)
    assert helper.__code__ is codes[0] and program.__code__ is codes[1] and sys.meta_path == finders


def test_warnings_and_tracebacks_name_the_users_line():
    def program():
        np.ma.array([1.0]).__array__() / 0
        return scipy.linalg.inv(np.zeros(3))

    with warnings.catch_warnings(record=True, action="always") as caught, pytest.raises(ValueError) as raised:
        traced(program)
    assert (caught[0].filename, caught[0].lineno) == (__file__, program.__code__.co_firstlineno + 1)
    names = [entry.name for entry in raised.traceback]
    assert "scipy" in str(raised.traceback[names.index("program") + 1].path)


def test_plain_loops_switch_their_hooks_off(monkeypatch):
    def program():
        return sum(abs(n) + n for n in range(5000))

    calls, call = [], hooks._CallHook.__call__
    monkeypatch.setattr(hooks._CallHook, "__call__", lambda *args: (calls.append(1), call(*args))[1])
    assert traced(program)[0] == program()
    assert 0 < len(calls) < 100


def test_code_that_cannot_be_instrumented_still_runs(monkeypatch, caplog):
    monkeypatch.setattr(hooks.patcher, "_instrument", lambda code: 1 / 0)
    result, graphs = traced(lambda x: pd.Series(x * 2).sum(), np.ones(3))
    assert (result, operations(graphs)) == (6, ["multiply"])
    assert "cannot instrument" in caplog.text


@pytest.mark.slow
def test_numba_compiles_the_users_own_code():
    numba = pytest.importorskip("numba")

    def program(x):
        weights = np.arange(4.0)

        def total(y):
            y[0] = weights[1]
            return (y * weights).sum()

        plain = total(x * 2)
        rolled = pd.Series(x).rolling(2).apply(lambda y: y.max() - y.min(), raw=True, engine="numba")
        return plain, numba.njit(total)(x), rolled.tolist()[1:], np.tanh(x).tolist()

    result, graphs = traced(program, np.arange(4.0))
    assert result == program(np.arange(4.0)) and "tanh" in operations(graphs)
