"""Programs that `jit` must run as NumPy does. `CASES` maps a name to (function, argument factory, exception)."""

import collections
import copy
import dataclasses
import operator
import pickle
from concurrent.futures import ThreadPoolExecutor

import boundary_cases  # noqa: F401  (adds its cases)
import numpy as np
import scipy.linalg
import scipy.ndimage
import scipy.sparse
import scipy.special
from case_tools import CASES, ONE, READABLE, WRITABLE, assert_same, case, check, frozen, noise

from distexec.functions.task import task

__all__ = ["CASES", "assert_same", "check"]

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.5, -2.0]

# Reductions


@case(**READABLE, two_rows=lambda: [noise(2, 3)], far_from_zero=lambda: [np.arange(72.0).reshape(12, 6) % 5 + 1e9])
def statistics(x):
    return x.sum(), x.mean(1), x.var(0, ddof=1), np.std(x), x.max(0), x * 0.5, x + np.float64(1), np.float32(2) * x


@case(ties=lambda: [np.arange(60).reshape(10, 6) % 4], nans=lambda: [np.where(np.tri(6) > 0, noise(6, 6), np.nan)])
def extremes(x):
    return x.argmax(), x.argmin(0), x.T.argmax(), x.min(1), np.nanargmin(x, 1), np.nanmean(x, 0)


@case(**READABLE)
def reductions_against_the_strides(x):
    y = np.sort(x, 0)
    return y[::-1].min(0), y[::-2, 0].min(), (-y)[::-1].max(0), np.subtract.reduce(y[::-1])


@case(float32=lambda: [np.full(3_000_000, 0.3, "f4")])
def long_sum(x):
    return (x + 1).sum()


# Indexing and layout


@case(**READABLE)
def slices(x):
    return x[::-5] + 1, x[-40:40:3, None, -1] * 2, x[4:2].sum(), x[..., 2][3], x[2, 3, ...], x.ravel("F") - 1, x[9:0:-4]


@case(**READABLE)
def integer_arrays(x):
    best = x.argmax(0)
    cube = x.reshape(4, 3, 6)
    return x[best], x[best, np.arange(6)], x[:, [5, -1, 0]], cube[[[0], [3]], :, [1, 2]], cube[1, :, best % 6]


@case(**WRITABLE)
def repeated_indices(x):
    at = x.argmin(1)
    totals = np.zeros((6, 6))
    np.add.at(totals, at, x)
    np.maximum.at(x, (at, 2), 0.5)
    x[at] += 1
    x[:, [1, 4, 1]] = x[:, :3] * 2
    return totals


@case(scalar=lambda: [np.array(2.5), np.float32(3)], empty=lambda: [np.empty((0, 3)), noise(3)])
def no_axes_or_no_elements(x, y):
    x += y
    return x, x * y, x[...], x[()], np.sum(x), x.T, np.isscalar(x + 1), isinstance(x, np.ndarray)


@case(
    matrix=lambda: [noise(4, 4).view(np.matrix), noise(4, 4)], masked=lambda: [np.ma.masked_less(noise(4), 0), noise(4)]
)
def subclasses(special, x):
    return special * (x + 1), (x + 1) * special, np.add(x, special), special.sum()


# Writes and views


@case(**WRITABLE)
def overlapping_operands(x):
    x[1:] -= x[:-1]
    x[:6] += x[:6].T
    x[...] = x[::-1]


@case(**WRITABLE)
def writes_through_views(x):
    snapshot, flat, row = x.copy(), x.reshape(-1), x.T[2]
    early = row + 1
    row *= 2
    flat[::5] = 9
    x.reshape(3, 4, 6)[1, :, ::2] -= 1
    return snapshot, early, flat, row


@case(**WRITABLE)
def copy_outlives_the_original(x):
    y = x.copy()
    x[...] = 1
    y[0] = 5
    float(y.sum())
    y[1] = 6
    return y


@case(**WRITABLE)
def out_and_where(x):
    spare = np.ones((12, 6), "f4")
    same = np.add(x, 1, out=spare, where=x > 0) is spare
    np.sqrt(x, out=x, where=x > 1)
    x[x < -1] = 0
    x[x[:, 0] > 0] = x[0, 0]
    return spare, same, np.modf(x, x, spare)


@case(**ONE)
def filled_in_a_loop(x):
    table, running = np.empty((12, 2)), x[0, 0] * 1
    for n, row in enumerate(x):
        first = running
        running += row.sum()
        table[n] = first, running
    return table


@case(
    same=lambda: [x := noise(6, 6), x],
    transposed=lambda: [x := noise(6, 6), x.T],
    shifted=lambda: [(x := noise(7, 6))[1:], x[:-1]],
    read_only=lambda: [x := noise(6, 6), frozen(x.view())],
    subclass=lambda: [x := noise(6, 6), x.view(np.recarray)],
)
def overlapping_arguments(a, b):
    before = a + b
    a[1:3] *= 2
    return before, b + 1, b[1, 1], a is b


@case(**ONE)
def changed_in_place_by_attribute(x):
    y = x * 2
    y.shape = 6, 12
    y.flat = 1, 2
    y.real = y + 1
    x.shape = 72
    return y


@case(ValueError, c=lambda: [noise(5), frozen(noise(5))])
def read_only_stays_so(x, y):
    x += 1
    y[1:] += x[1:]


# What rewrites must not change


@case(float64=lambda: [np.array(SPECIAL)], float32=lambda: [np.array(SPECIAL, "f4")])
def special_values(x):
    return x - x, x / x, 0 * x, x + 0.0, -x + 0, 1 / x, np.log(np.exp(x)), np.minimum(1, x), x**2, x == x


@case(int8=lambda: [np.arange(-90, 90, dtype="i1")], uint8=lambda: [np.arange(180, dtype="u1")])
def integer_arithmetic(x):
    return x * x, x // (x % 5 - 2), x % 7, x << 3, x.sum(), x / 4, x < 1000, (x > 9) ** 2, divmod(x, 7)


@case(small=lambda: [noise(3000)], large=lambda: [noise(200_000)])
def captured_arrays_change_later(x):
    weights = np.random.default_rng(0).random(x.shape)
    first = x * weights
    weights[1500] = 50
    second = x * weights
    weights[:] = 0
    return first - second


@case(**ONE)
def random_numbers(x):
    rng = np.random.default_rng(1)
    y = x + rng.random(6) - rng.random(6)
    rng.shuffle(y)
    rng.shuffle(x[0])
    return y, rng.normal(x), rng.permutation(x), rng.choice(x[0], 3)


def repeat(action, x):
    for _ in range(20):
        action(x)


@case(generator=lambda: [noise(40, 3), np.random.default_rng], legacy=lambda: [noise(40, 3), np.random.RandomState])
def shuffling(x, make):
    """In loops long enough for Python to specialise their instructions."""
    rng = make(1)
    for n in range(len(x)):
        rng.shuffle(x[n])
    for row in reversed(x):
        row += 1
    operator.itemgetter(3)(x)[...] = 0
    repeat(rng.shuffle, y := x[:4] + 1)
    return y


def refill(rng, buffer):
    rng.standard_normal(out=buffer)


@case(**ONE)
def generator_fills_an_array(x):
    refill(np.random.default_rng(1), x[0])


@case(**ONE)
def generator_shuffles_columns(x):
    np.random.default_rng(1).shuffle(x, axis=1)


# Python needs a value


@case(**READABLE)
def converges(x):
    root, rounds = abs(x) + 1.0, 0
    while abs(root * root - abs(x) - 1).max() > 1e-3:
        root -= (root - (abs(x) + 1) / root) / 2
        rounds += 1
    return root, rounds


@case(**READABLE)
def shapes_from_values(x):
    count = (x[:, 0] > 0).sum()
    return x[x > 0] * 2, x[:count] + 1, np.zeros(count), np.flatnonzero(x < 0), [0] * count, list(range(count))


@case(**ONE)
def conversions(x):
    top = (x + 1).max()
    text = f"{top:.3f} {x[0] * 2} {top!r}"
    return text, round(top), top.item(), {top: 1}, top in x + 1, pickle.loads(pickle.dumps(x * 2)), copy.deepcopy([x])


@case(**ONE)
def duck_typing(x):
    y, total = x + 1, x.sum()
    kinds = [(hasattr(z, "__len__"), np.iterable(z), np.isscalar(z), isinstance(z, float)) for z in (y, total)]
    y.setflags(write=False)
    return kinds, y.flags.writeable, y[:0].flags.writeable, bytes(y), np.from_dlpack(x * 2)


@case(**{name: lambda name=name: [noise(4, 4).astype(name)] for name in ("bool", "i4", "f4", "f8", "c16")})
def members(x):
    kinds = (np.ndarray, np.bool_, np.int32, np.float32, np.float64, np.complex128)
    names = sorted({name for kind in kinds for name in dir(kind) if not name.startswith("_")} | {"shpe"})
    return [[name for name in names if hasattr(z, name)] for z in (x.max(), x + x)]


@case(**{name: lambda name=name: [np.arange(1, 5).astype(name)] for name in ("bool", "u1", "i8", "f2", "f4", "c8")})
def numbers_of_every_type(x):
    numbers = [True, 3, 0.1, 0.1j, *(np.array(3.1).astype(code)[()] for code in "?bBhlLqefdgFD")]
    numbers += [np.uint64(2**64 - 1), np.int64(2**53 + 1)]
    return [(x + n, n * x[::-2], x < n, np.logical_and(x, n), x.max() / n) for n in numbers]


@case(**ONE)
def libraries_that_look_at_the_base(x):
    values = np.asarray(x[0] + 1)
    matrix = scipy.sparse.csr_array((x[0] * 2, np.arange(6), np.arange(7)))
    return (values if values.base is None else values.base).size, matrix @ values


@case(**WRITABLE)
def other_libraries(x):
    square = x.T @ x
    smooth = np.zeros((12, 6))
    scipy.ndimage.uniform_filter(x * 2, output=smooth)
    sparse = scipy.sparse.csr_array(square)
    return (
        scipy.linalg.cho_factor(square)[0].diagonal() + 1,
        smooth,
        scipy.special.expit(x),
        sparse @ (x[0] + 1),
        x @ sparse,
    )


@case(**WRITABLE)
def memory_handed_out(x):
    before = x + 1
    real = x.__array__()
    real[0] = 7
    during = x * 2
    x[1] = 8
    seen = real[1].copy()
    del real
    x[2] = 9
    return before, during, seen


@case(**ONE)
def callbacks_and_odd_containers(x):
    y = x + 1
    return np.apply_along_axis(lambda row: row @ y[0], 1, x), np.concatenate(collections.deque([x, y]))


@case(**ONE)
def threads(x):
    def scale(n):
        x[n] *= n
        return float(x[n].sum())

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(scale, range(12)))


@case(**ONE)
def long_loop(x):
    for step in range(400):
        x[step % 12] = 0.5 * x[(step + 5) % 12] + step


# Containers


@dataclasses.dataclass
class State:
    position: np.ndarray
    history: list


Pair = collections.namedtuple("Pair", "first second")


@case(c=lambda: [State(noise(8), []), {"speeds": (noise(8), noise(1))}])
def objects_and_containers(state, table):
    state.history.append(state.position)
    state.position = state.position + table["speeds"][0]
    table["speeds"][1][0] = 3
    table["top"] = state.position.max()
    return Pair(state, collections.deque([{"half": state.position / 2}]))


# Errors


@case(np.linalg.LinAlgError, c=lambda: [noise(6), np.ones((6, 6))])
def unused_failure_stops_later_writes(x, singular):
    x[0] = 1
    np.linalg.solve(singular * 2, x)
    x[1] = 2


@case(IndexError, c=lambda: [noise(6), np.array([1, 6])])
def later_try_does_not_catch(x, at):
    x[at] = 0
    try:
        return float(x.sum())
    except IndexError:
        return None


@case(c=lambda: [np.ones((5, 5)), np.array([2, -1])])
def caught_where_raised(a, at):
    caught = []
    attempts = (lambda: np.linalg.solve(a, a), lambda: np.linalg.cholesky(-a), lambda: a[at * 3], lambda: at**at)
    for attempt in attempts:
        try:
            attempt()
        except (np.linalg.LinAlgError, IndexError, ValueError) as error:
            caught.append(type(error))
        a += 1
    return caught


@case(KeyError, c=lambda: [noise(6), []])
def written_back_after_an_error(x, log):
    x *= 2
    log.append(x + 1)
    raise KeyError


@case(ValueError, **ONE)
def shapes_do_not_fit(x):
    x += 1
    return x @ x


@case(FloatingPointError, **ONE)
def errstate_raises(x):
    np.log(x)
    with np.errstate(divide="raise"):
        x += 1
        1 / (x * 0)
        x += 1


# Tasks


@task("(n),()->(),(n)", dtype=(int, float))
def rank_and_scale(row, factor):
    return np.count_nonzero(row > 0), np.sort(row) * factor


@case(**READABLE)
def tasks(x):
    results = [rank_and_scale(x, x[:, 0]), rank_and_scale(x[0], 2), rank_and_scale(x[:0], 2)]
    for shift in range(3):
        results.append(task("(n)->(2)")(lambda row: row[:2] + shift)(x))  # noqa: B023
    return results


@case(ZeroDivisionError, **ONE)
def task_fails(x):
    task("(n)->()")(lambda row: 1 / int(row.max() < 1))(x)
