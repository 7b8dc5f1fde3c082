"""Programs in which NumPy meets the rest of Python. They join `CASES`."""

import argparse
import collections.abc
import contextlib
import ctypes
import dataclasses
import functools
import io
import json
import operator
import pickle
import statistics
import struct
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import scipy.integrate
import scipy.ndimage
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats
from case_tools import ONE, WRITABLE, case, noise

LARGE = 40_000


def described(frame):
    """With its dtypes, in which pandas shows what it took the values for."""
    frame = pd.DataFrame(frame)
    return list(map(str, frame.dtypes)), list(map(str, [*frame.index, *frame.columns])), frame.to_numpy(float)


# Computed scalars, on each way into a library


@dataclasses.dataclass
class Row:
    mean: float
    top: int


def means_of(x):
    for row in x:
        yield row.mean()


class Means:
    def __init__(self, x):
        self.values = list(means_of(x))

    def __iter__(self):
        return iter(self.values)


def each_variant(**functions):
    return {name: lambda function=function: [function, with_nan()] for name, function in functions.items()}


def with_nan():
    return np.where(np.eye(5, 3) * [0, 1, 0], np.nan, noise(5, 3))


@case(
    **each_variant(
        list=lambda x: [row.mean() for row in x],
        tuples=lambda x: [(row.mean(), row.argmax()) for row in x],
        dicts=lambda x: [{"mean": row.mean(), "any": (row > 0).any()} for row in x],
        columns=lambda x: {"mean": [row.mean() for row in x], "first": x[:, 0] * 2},
        dataclasses=lambda x: [Row(row.mean(), row.argmax()) for row in x],
        deque=lambda x: {"mean": collections.deque(row.mean() for row in x)},
        generator=means_of,
        delegated=lambda x: (yield from means_of(x)),
        yielded_from=lambda x: (yield from [x[0].mean(), x[1].mean()]),
        threads=lambda x: ThreadPoolExecutor(1).map(np.mean, x),
        nested_iterator=lambda x: {"mean": reversed([row.mean() for row in x])},
        user_list=lambda x: {"mean": collections.UserList(means_of(x))},
        sequence=lambda x: {"mean": pd.Series(Means(x))},
        evaluated=lambda x: eval(" pd.Series(list(means_of(x)))"),
        expression=lambda x: (row.mean() for row in x),
        zip=lambda x: zip(range(2), (x[0].mean(), x[1].mean())),
        map=lambda x: map(np.mean, x),
        values=lambda x: {n: row.mean() for n, row in enumerate(x)}.values(),
    )
)
def table_from(make, x):
    return described(pd.DataFrame(make(x)))


@case(**ONE)
def table_filled_and_indexed(x):
    frame, best = pd.DataFrame({"a": x[:, 0]}, index=np.arange(12) + 0), x[:, 1].argmax()
    frame["b"], frame["c"] = x[:, 1] * 2, x.sum()
    frame.loc[best, "a"] = x.max()
    frame.columns = np.arange(3) * 2
    scaled = frame * (x[:, :3] + 1) - x.mean()
    found = best in frame.index, frame.iloc[:best].shape, frame.at[best, 0], frame[2].get(best)
    return described(scaled), found, described(frame[x[:, 2] > 0]), pd.cut(x[0], 3).codes


@case(**ONE)
def table_that_looks_at_its_caller(x):
    limit, frame = float(x.mean()), pd.DataFrame({"a": x[:, 0]})  # noqa: F841
    return described(frame.query("a > @limit"))


@case(**ONE)
def table_from_callbacks(x):
    frame = pd.DataFrame({"key": [0, 1, 0], "a": [1.0, 2.0, 3.0]})
    by_key = frame.groupby("key")["a"].apply(lambda part: (x * len(part)).sum())
    return described(by_key), described(frame["a"].map(lambda a: x.max() * a))


@case(**ONE)
def questions_about_types(x):
    kinds = collections.abc.Iterable, collections.abc.Sized, collections.abc.Hashable, float, np.ndarray
    return [
        (type(y).__name__, [isinstance(y, kind) for kind in kinds], hasattr(y, "__iter__"), type(y) is np.ndarray)
        for y in (x + 1, x.sum(), x.argmax())
    ]


@case(c=lambda: [noise(6).astype("f4"), noise(5)])
def python_complex_takes_a_float_for_its_own(x, y):
    return x * (1j * y.max()), x * (y.max() * 1j), 1j / y.max(), 1j * x.max(), 1j + y.argmax()


# Compiled code that takes only a true array or number


@case(**WRITABLE)
def standard_library(x):
    y, file = np.ascontiguousarray(x + 1, float), io.BytesIO()
    file.write(y)
    text = json.dumps({"top": [y.max()], "low": (y.min(),)})
    numbers = struct.pack("dq", y.max(), y.argmax()), statistics.fmean(row.max() for row in y)
    return file.getvalue(), text, numbers, memoryview(y).shape, pickle.loads(pickle.dumps({"y": y}))


@case(**ONE)
def numpys_own_corners(x):
    out, draws = np.empty(6), np.random.default_rng(x.argmax()).random(6)
    same = draws.cumsum(out=out) is out
    np.random.default_rng(0).random(out=x[0])
    list(map(np.random.default_rng(1).shuffle, x))
    objects = np.empty(2, object)
    objects[0], objects[1] = x + 1, x.max()
    return out, same, np.ma.sqrt(x).filled(0), list(objects), np.vectorize(lambda a: a * x.max())(x[1])


@case(**ONE)
def scipys_compiled_code(x):
    labels, square = np.zeros((12, 6), int), x[:6] + 6 * np.eye(6)
    scipy.ndimage.label(x > 0, output=labels)
    sparse = scipy.sparse.csc_array(square)
    sparse.data = sparse.data * x.max()
    return labels, scipy.sparse.linalg.splu(sparse).solve(x[0] + 1), sparse @ x.T, x @ sparse


@case(**ONE)
def hdf5(x):
    with h5py.File(io.BytesIO(), "w") as file:
        file["x"], file.attrs["top"] = x * 2, x.max()
        file["x"][x[:, 0].argmax()] = x[0]
        file["x"].read_direct(target := np.zeros((12, 6)))
        return target + 1, file.attrs["top"], file["x"][np.arange(3) * 2]


class Wrapped:
    def __init__(self, x):
        self.x = x * 2

    def __array__(self, dtype=None, copy=None):
        return self.x

    def __float__(self):
        return self.x.sum()

    def __len__(self):
        return (self.x > 0).sum()

    def __neg__(self):
        return json.dumps(self.x.max())

    @property
    def text(self):
        return json.dumps(self.x.min())


@case(**ONE)
def methods_that_python_calls(x):
    wrapped = Wrapped(x)
    return np.asarray(wrapped) + 1, float(wrapped), len(wrapped), -wrapped, wrapped.text


@case(**ONE)
def functions_that_call_for_the_user(x):
    top = x.max()
    return functools.partial(json.dumps, indent=1)([top]), list(map(json.dumps, [top])), json.dumps(*[top], **{})


@case(**ONE)
def address_outlives_the_array_that_gave_it(x):
    first, second, seen = np.zeros(6), np.zeros(6), np.empty((2, 6))
    addresses = first.ctypes.data, second.__array_interface__["data"][0]
    first += x[0]
    second += x[1]
    for row, address in zip(seen, addresses):
        ctypes.memmove(row.ctypes.data, address, 48)
    return seen


@case(**ONE)
def hot_loop_and_then_a_lazy_scalar(x):
    """Hooks that had nothing to do for long are off, until an operation is traced."""

    def apply(function, value):
        return function(value)

    for n in range(300):
        apply(abs, n)
    return apply(json.dumps, x.max()), [pd.api.types.is_float(v) for v in [*[0.0] * 300, x.min()]]


@case(**ONE)
def many_plain_values_and_then_an_old_lazy_one(x):
    top = x.max()
    mapped = pd.Series(range(200)).map(lambda n: top if n > 150 else 0.0)
    values, objects = [*[0.0] * 100, top], np.empty(101, object)
    for n, value in enumerate(values):
        objects[n] = value
    return described(mapped), [json.dumps(v) for v in values], [type(v) for v in values], list(objects)


@case(**ONE)
def library_keeps_a_container(x):
    options = argparse.Namespace(grid={"alpha": np.arange(3.0) * x.max()})
    setattr(options, "top", x.max())  # noqa: B010
    operator.setitem(frame := pd.DataFrame({"a": [1.0]}), "b", x.min())
    return json.dumps([options], default=plain_parts), described(frame)


def plain_parts(x):
    return x.tolist() if isinstance(x, np.ndarray) else vars(x)


class Worker(threading.Thread):
    def run(self):
        self.text = json.dumps(self.x.max())


@case(**WRITABLE)
def objects_that_libraries_use(x):
    (worker := Worker()).x = x.astype(float)
    worker.start()
    worker.join()
    copy = pickle.loads(pickle.dumps(Holder(x=x * 2)))
    return worker.text, copy.x.flags.f_contiguous, json.dumps(Holder(top=worker.x.max()), default=vars)


@case(**ONE)
def long_list_gains_a_lazy_scalar(x):
    values, kinds, top = [0.0] * 300, [], x.max()
    for n in range(4):
        kinds.append(str(pd.Series(values).dtype))
        values[n] = top if n > 1 else 1.0
    return kinds


# Callbacks


@case(**ONE)
def optimisers_and_integrators(x):
    target = x[0] * 2

    def loss(p):
        return ((p - target) ** 2).sum(), 2 * (p - target)

    bound = {"type": "ineq", "fun": lambda p: target.max() - p.sum()}
    best = scipy.optimize.minimize(loss, np.zeros(6), jac=True, method="L-BFGS-B").x
    bounded = scipy.optimize.minimize(loss, np.zeros(6), jac=True, method="SLSQP", constraints=[bound]).x
    path = scipy.integrate.solve_ivp(lambda t, y: target - y, (0, 1), np.ones(6)).y
    return best.round(5), bounded.round(5), path[:, -1]


@case(**WRITABLE)
def callback_that_writes_runs_once(x):
    rng = np.random.default_rng(0)

    def jitter(row):
        row += rng.normal()
        return row.max()

    return np.apply_along_axis(jitter, 1, x)


@case(large=lambda: [noise(LARGE)])
def callback_with_large_arguments(x):
    """The library goes on to change what it passed, also after an error, and sees what the callback wrote."""
    kept, own = [], np.random.default_rng(0).random(LARGE)
    series = pd.Series(own, copy=False)

    def read(y):
        kept.append(y * 2)
        own[:5] += 1
        kept.append(y - 1)
        whole = own
        whole *= 2
        kept.append(y + x)
        y[5:9] = 7
        return y.sum()

    def fail(y):
        kept.append(y * 3)
        raise KeyError

    def change_through_the_owner(y):
        doubled = y * 2
        series.iloc[:3] = 0
        kept.append(doubled)

    series.pipe((lambda s, y: change_through_the_owner(y), "s"), y=own)
    totals = [series.pipe((lambda s, y: read(y), "s"), y=own) for _ in range(2)]
    with contextlib.suppress(KeyError):
        series.pipe((lambda s, y: fail(y), "s"), y=own)
    own[:] = 0
    return totals, kept


@case(**ONE)
def cached_results(x):
    @functools.lru_cache(maxsize=2)
    def table(n):
        return np.arange(n) * 2.0

    table(6)[0] += 1
    return x * table(6), table(x.shape[1] + (x > 99).sum()), table.cache_info().hits


# Large arrays that come from libraries


@case(large=lambda: [noise(LARGE)])
def arrays_that_the_library_still_has(x):
    rng = np.random.default_rng(0)
    matrix, frame = scipy.sparse.diags_array(rng.random(LARGE)).tocsr(), pd.DataFrame({"a": rng.random(LARGE)})
    data, column, fresh = getattr(matrix, "data"), frame["a"].to_numpy(), rng.random((2, LARGE))[0]  # noqa: B009
    watched = weakref.ref(drawn := rng.random(LARGE))
    before = data + column
    data *= 2
    drawn += x
    frame.iloc[0, 0] = 5.0
    return before, matrix @ x, fresh + 1, watched() + 0


@case(**ONE)
def small_real_arrays_that_broadcast(x):
    points = np.random.default_rng(0).random(300)
    gaps, products = points[:, None] - points, np.multiply.outer(points, points)
    points[0] = 9
    return gaps * x.max(), products, np.hypot(points[:, None], points), points[:, None] == points


# An argument's memory under another name


class Holder:
    """The comparison of arguments is not to look inside."""

    def __init__(self, **members):
        vars(self).update(members)

    def __eq__(self, other):
        return True


REGISTRY = {}


class Registry:
    field = None


def registered(x):
    REGISTRY["deep"] = [{"x": x}]
    return lambda: REGISTRY["deep"][0]["x"]


def on_a_class(x):
    Registry.field = x
    return lambda: Registry.field


def by_text(x):
    globals()["named_by_text"] = x
    return lambda: globals()["named_by_text"]


def in_a_generator(x):
    return functools.partial(next, (x for _ in range(9)))


def in_objects(x):
    objects = np.empty(1, object)
    objects[0] = x
    return lambda: objects[0]


NAMINGS = {
    "closure": lambda x: lambda: x,
    "default": lambda x: lambda y=x: y,
    "global": registered,
    "class": on_a_class,
    "text": by_text,
    "view": lambda x: x[::-1].view,
    "weak": weakref.ref,
    "ctypes": lambda x: functools.partial(np.ctypeslib.as_array, np.ctypeslib.as_ctypes(x)),
    "proxy": lambda x: functools.partial(operator.getitem, weakref.proxy(x), ...),
    "partial": lambda x: functools.partial(np.asarray, x),
    "generator": in_a_generator,
    "objects": in_objects,
    "masked": lambda x: functools.partial(np.ma.getdata, np.ma.array(x)),
    "buffer": lambda x: functools.partial(np.asarray, memoryview(x)),
    "sparse": lambda x: functools.partial(getattr, scipy.sparse.dia_array((x[None], [0]), (len(x),) * 2), "data"),
    "series": lambda x: functools.partial(lambda s: s.array._ndarray, pd.Series(x, copy=False)),
}


@case(
    **{
        f"{name}_{size}": lambda naming=naming, size=size: [x := noise(size), Holder(get=naming(x))]
        for name, naming in NAMINGS.items()
        for size in ((9, LARGE) if name in ("closure", "global", "class") else (9,))
    }
)
def second_name(x, other):
    before = x * 2
    other.get()[..., :3] = 5
    x += 1
    return before, other.get().sum(), x + 0


# Arguments that are changed on the way in


class AppendOnly(list):
    def __setitem__(self, key, value):
        raise TypeError("append only")


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: np.ndarray


@case(
    c=lambda: [AppendOnly([noise(3)]), Frozen(noise(3)), Holder(test=scipy.stats.ttest_ind(noise(9, 3), noise(8, 3)))]
)
def containers_with_rules(history, frozen, given):
    return history[0] + frozen.x, given.test.statistic * given.test.df


@case(c=lambda: [list(noise(4, 300).T), Frozen(noise(4))])
def many_views_of_one_array(columns, state):
    first = columns[0] + columns[-1]
    columns[7] += state.x
    return first
