"""Corners of single functions, where a value or the kind of a number changes what NumPy does."""

import itertools

import numpy as np
import pytest
from case_tools import assert_same
from function_cases import case
from reference import ReferenceRunner, call, traced
from test_spellings import check

from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

pytestmark = pytest.mark.filterwarnings("ignore")

STORES = [
    *("a[0, 0] = s", "a[0] = s", "a[...] = s", "a[0] = [s, 1]", "a[[0]] = s, s", "a[a == 0] = [s]", "a.fill(s)"),
    *("a = np.array([s], a.dtype)", "a = np.asarray([[1], [s]], a.dtype)", "np.fill_diagonal(a, [s, s])"),
    *("a = np.pad(a, 1, constant_values=s)", "a = a.max(initial=s)", "np.put(a, 0, s)"),
    # These cast, and so never raise.
    *("a[a == 0] = s", "a[[0], [0]] = s", "a[0] = np.asarray(s)", "np.fill_diagonal(a, s)", "a = np.array(s, a.dtype)"),
    *("a = np.full(2, s, a.dtype)", "np.copyto(a, s, 'unsafe')"),
]
SCALARS = [
    *(np.int64(n) for n in (127, 128, -128, -129)),
    *(np.float64(x) for x in (127.9, -128.9, 128, 2.0**63, np.inf, np.nan)),
    *(np.uint64(2**63), np.float16(np.nan), np.complex64(300 + 1j), np.True_),
]


def storing(statement):
    names = {"np": np}
    exec(f"def store(a, x):\n    s = x.max()\n    {statement}\n    return a", names)
    return names["store"]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (OverflowError, ValueError) as error:
        return repr(error)


@pytest.mark.parametrize("statement", STORES)
def test_a_computed_scalar_that_does_not_fit_raises_where_numpy_raises(statement):
    store = storing(statement)
    few = (np.int64(127), "i1"), (np.int64(128), "i1"), (np.float64(np.nan), "i8"), (np.int64(-1), "u1")
    for scalar, dtype in itertools.product(SCALARS, ("i1", "i8", "u1", "f4")) if statement == STORES[0] else few:
        ours, theirs, x = np.zeros((2, 2), dtype), np.zeros((2, 2), dtype), np.array([scalar])
        got, expected = outcome(lambda *given: traced(store, *given)[0], ours, x), outcome(store, theirs, x)
        assert_same((got, ours), (expected, theirs))


@pytest.mark.parametrize("statement", ["a[0, 0] = s", "a.fill(s)", "a = np.array([s, s], a.dtype)"])
def test_the_check_needs_no_value_and_is_left_out_where_all_fits(statement):
    for source, target, can_fail in [("i8", "i4", True), ("f8", "i8", True), ("i4", "i8", False), ("f8", "f4", False)]:
        (graph,) = traced(storing(statement), np.zeros((2, 2), target), np.ones(3, source))[1]
        assert any(node.op.can_raise for node in graph.nodes) == can_fail


def test_a_store_that_fails_inside_try_is_caught_there():
    def count(a, x):
        try:
            a[0] = x.sum()
        except OverflowError:
            a[1] = 1

    check(count, lambda: [np.zeros(2, "i1"), np.arange(100)])


@pytest.mark.parametrize("function", [np.shares_memory, np.may_share_memory])
def test_sharing_is_that_of_arrays_and_not_of_values(function):
    def pairs(x, view, pending):
        y = x + 1
        if pending:
            x += 1
        total = y.sum()
        arrays = [x, x.copy(), np.array(x), view, y, y.copy(), y[::2], y[1::2], y.reshape(-1), y.T.ravel(), total]
        return [function(a, b) for a in arrays for b in arrays], function(y, [1.0])

    for pending in (False, True):
        check(lambda x, view, pending=pending: pairs(x, view, pending), lambda: [x := np.ones((4, 3)), x[1:]])


@pytest.mark.parametrize(
    "expression",
    [
        "[np.concatenate([x, n], None) for x in (s, i, b, h, z) for n in (1, 1.5, 2j, True, 100, np.float64(1), [1])]",
        "np.concatenate([i, 3], None, dtype='i1', casting='safe'), np.concatenate((1, s.max()), None), np.append(s, 1)",
    ],
)
def test_python_numbers_are_weak_in_a_flat_concatenation(expression):
    function = eval(f"lambda s, i, b, h, z: ({expression})")
    check(function, case("s, i, b, h, z")[1])


@pytest.mark.parametrize("function", [np.nanpercentile, np.nanquantile])
@pytest.mark.parametrize("empty", [slice(0), slice(1), slice(1, 2), slice(None)])
def test_a_line_of_only_nan_decides_the_dtype_of_quantiles(function, empty):
    x = np.arange(12, dtype="f4").reshape(3, 4)
    x[empty] = np.nan
    levels = np.array([0.1, 0.9]), [0.1, 0.9], 0.1, np.float64(0.1)
    check(lambda x: [function(x, q, axis) for q in levels for axis in (0, 1, None)], lambda: [x.copy()])


def test_a_quantile_at_a_computed_level_is_still_recorded():
    graphs = check(*case("np.quantile(m, b.mean(), axis=1)"))
    assert "quantile" in [node.op.name for node in graphs[-1].nodes]


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("i.fill(k.max())", ["maximum.reduce", "cast", "cast"]),
        ("m ** w.max()", ["maximum.reduce", "power"]),
        ("np.unwrap(f)", ["unwrap"]),
        ("v.prod(initial=2)", ["multiply.reduce", "multiply"]),
        ("np.concatenate([s[0], 1.0], None)", ["cast", "concatenate"]),
    ],
)
def test_the_first_rules_record_what_checkpoints_of_their_time_hold(expression, names):
    function, make_arguments = case(expression)
    tracer = Tracer(runner := ReferenceRunner())
    tracer.rules = Rules.FIRST
    call(tracer, function, *make_arguments())
    assert [node.op.name for graph in runner.graphs for node in graph.nodes] == names
