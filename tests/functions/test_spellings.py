"""Each spelling against NumPy, through the reference interpreter."""

import large_cases
import numpy as np
import pytest
from case_tools import assert_same
from function_cases import CASES, case
from reference import traced

from distexec.trace import registry, tracer
from distexec.trace.fallback import leaves

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TESTED_ELSEWHERE = (
    "distexec.functions.ufuncs",
    "distexec.functions.indexing",
    "distexec.functions.task",
    "distexec.functions.draws",
    "distexec.api.files",
)


def memory_of(results, arguments):
    """For each array: the arguments that it views, whether it may be written, and whether a reshape would view it."""
    arrays = [x for x in leaves(results) if type(x) is np.ndarray]
    return [([np.shares_memory(x, a) for a in arguments], x.flags.writeable, x.flags.c_contiguous) for x in arrays]


def check(function, make_arguments):
    ours, theirs = make_arguments(), make_arguments()
    (got, graphs), expected = traced(function, *ours), function(*theirs)
    assert_same(got, expected)
    assert_same(ours, theirs)
    assert memory_of(got, ours) == memory_of(expected, theirs)
    return graphs


@pytest.fixture
def left_to_numpy(monkeypatch):
    """The names of the functions that were called on real arrays."""
    names, call_on_real = [], tracer.call_on_real

    def spy(t, function, args, keywords):
        names.append(function.__name__)
        return call_on_real(t, function, args, keywords)

    monkeypatch.setattr(tracer, "call_on_real", spy)
    return names


@pytest.mark.parametrize("name", CASES)
def test_is_recorded_and_agrees_with_numpy(name, left_to_numpy):
    graphs = check(*CASES[name])
    assert left_to_numpy == []
    assert len(graphs) <= 1 or any(word in name for word in ("bincount", "allclose", "count_nonzero"))


def test_distexec_cannot_spell_a_function_twice(monkeypatch):
    monkeypatch.setattr(registry, "SPELLINGS", dict(before := registry.SPELLINGS))
    with pytest.raises(ValueError, match=r"unwrap.* is spelt already, in distexec\.functions\.opaque"):
        registry.spells(".new", np.unwrap, how="again")(before[np.dot].record)
    assert before == registry.SPELLINGS


def test_a_users_spelling_replaces_any_earlier_one(monkeypatch):
    monkeypatch.setattr(registry, "SPELLINGS", dict(registry.SPELLINGS))
    for factor in (2, 3):  # as when a notebook's cell is run again
        registry.spells(np.unwrap, how="scaled")(lambda t, p, factor=factor: p * factor)
        assert_same(traced(lambda p: np.unwrap(p), np.ones(3))[0], np.full(3, float(factor)))


def test_every_spelling_has_a_case(monkeypatch, request):
    unreached = {key for key, x in registry.SPELLINGS.items() if x.record.__module__ not in TESTED_ELSEWHERE}

    def watched(key, spelling):
        def record(*args, **keywords):
            result = spelling.record(*args, **keywords)
            unreached.discard(key)
            return result

        return spelling._replace(record=record)

    for key in unreached:
        monkeypatch.setitem(registry.SPELLINGS, key, watched(key, registry.SPELLINGS[key]))
    for function, make_arguments in CASES.values():
        traced(function, *make_arguments())
    request.getfixturevalue("as_if_large")
    for function, make_arguments in large_cases.CASES.values():
        traced(function, *make_arguments())
    assert unreached == set()


@pytest.mark.parametrize(
    "expression",
    [
        "np.arange(5), np.linspace(0, 1, 4), np.hanning(1), np.eye(0), np.zeros_like(v[:0]), np.array([v[:0], v[:0]])",
        "np.diff(v[:1]), np.diff(v, 0), np.repeat(v, k), np.tile(v, 0), np.take(v, []), np.trace(m, 20), np.triu(v)",
        "np.pad(v, 30, 'reflect'), np.pad(v, 2, 'mean'), np.pad(v, 12, 'wrap'), np.gradient(v, np.cumsum(w))",
        "np.dot(edgy, 0.0), np.round(i, -1), np.clip(i, -1000, 1000), np.var(v, ddof=11), h.var(), np.corrcoef(v)",
        "np.histogram(v, 'auto'), np.partition(k, [1, 5])[5], np.average(m, returned=True), np.gradient(v[:2])",
        "np.fill_diagonal(m, [1, 2]), np.nan_to_num(edgy, copy=False), np.linalg.matrix_power(spd, 0)",
        "np.linalg.multi_dot([h[0], h.T, h[:, 0]]), np.clip(edgy.astype('f2'), 0, 1), np.diagonal(m, 20)",
    ],
)
def test_what_a_spelling_rejects_is_done_by_numpy(expression):
    check(*case(expression))


@pytest.mark.parametrize(
    "expression",
    [
        *("m.max(where=b)", "m.sum(where=i)", "m.sum(2)", "np.ptp(b)", "np.nanargmax(nans * np.nan, 0)"),
        *("np.average(v, weights=w * 0)", "np.histogram(nans)", "np.histogram(v, w)", "np.bincount(k - 3)"),
        *("np.bincount(v)", "np.percentile(v, 101)", "np.partition(v, 11)", "np.take(v, k + 9)", "np.take(v, w)"),
        *("np.linalg.inv(spd * 0)", "np.linalg.cholesky(-spd)", "np.linalg.det(m)", "np.linalg.norm(v, 'fro')"),
        *("np.einsum('ij,ij', m, p)", "np.einsum('ii', m[:1])", "np.einsum('i->j', v)", "np.tensordot(m, m[:1])"),
        *("np.inner(v, v[:1])", "np.vecdot(v, v[:1])", "np.linalg.multi_dot([m, v, m])", "np.stack([v, m])"),
        *("np.array([v, p[0]])", "np.array([k.max(), 300], 'i1')", "np.asarray(m, 'f4', copy=False)", "np.clip(v, 0)"),
        *("np.copyto(k, v)", "np.copyto(k, 1.5)", "np.full(3, 300, 'i1')", "np.pad(v, -1)", "np.fft.rfft(z)"),
        *("np.copyto(m.imag, 1)", "np.digitize(v, w)", "np.diag(c)", "np.fft.fft(v, 0)", "np.roll(v, 1, 1)"),
    ],
)
def test_raises_as_numpy_does(expression):
    function, make_arguments = case(expression)
    with pytest.raises((ValueError, TypeError, IndexError, ArithmeticError)) as expected:
        function(*make_arguments())
    with pytest.raises(expected.type):
        traced(function, *make_arguments())


def test_conversion_leaves_memory_that_others_own_to_them():
    buffer, real = bytearray(16), np.zeros(2)

    def write_through(x):
        np.asarray(memoryview(buffer).cast("d"))[:] = x
        np.asarray(real)[:] = x
        return np.frombuffer(buffer).tolist(), real.tolist()

    assert traced(write_through, np.ones(2))[0] == ([1, 1], [1, 1])


def test_an_array_made_read_only_refuses_writes():
    def write(x):
        y = x + 1
        y.flags.writeable = False
        y[0] = 0

    with pytest.raises(ValueError, match="read-only"):
        traced(write, np.ones(3))


@pytest.mark.parametrize("expression", ["long.argmax()", "long.cumsum()"])
def test_a_long_vector_is_passed_in_rows_that_can_be_cut(expression):
    (graph,) = check(*case(expression))
    heavy = [node for node in graph.nodes if any(t.size > 60_000 for t in graph.input_types(node))]
    assert heavy
    assert all(node.op.signature(graph.input_types(node)).extents for node in heavy)
