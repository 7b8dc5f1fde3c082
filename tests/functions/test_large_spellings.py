"""The spellings for large arrays: untiled, under random distributions, and on threads, against the library itself."""

import random
import warnings

import numpy as np
import pytest
from at_random import on_some_hosts, place_at_random
from case_tools import assert_same
from large_cases import CASES, EXACT, case
from reference import traced
from scipy.linalg import LinAlgWarning
from test_spellings import check, left_to_numpy  # noqa: F401
from threaded import ranks

from distexec import jit
from distexec.functions import large
from distexec.rewrite import factorisations
from distexec.rewrite.builder import apply_rule
from distexec.trace.fallback import leaves

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("as_if_large")]


def is_one_task(graph, node):
    is_whole = not node.op.signature(types := graph.input_types(node)).extents
    return is_whole and any(type.size > 1500 for type in types)


@pytest.mark.parametrize("name", CASES)
def test_is_recorded_in_operations_that_can_be_cut(name, left_to_numpy):  # noqa: F811
    function, make_arguments = CASES[name]
    if "nonzero()" in name:  # NumPy's are columns of one matrix
        got, graphs = traced(function, *make_arguments())
        assert_same(got, function(*make_arguments()))
    else:
        graphs = check(function, make_arguments)
    assert left_to_numpy in ([], ["flatnonzero"])  # of a short mask
    assert graphs
    whole = {node.op.name for graph in graphs for node in graph.nodes if is_one_task(graph, node)}
    assert whole <= {"uniform_filter1d", "scatter", "add.accumulate"}  # an exchange, and a longer one's rows, are cut


def by_cost(name):
    """These wait for many summaries, and each segment needs a plan."""
    is_slow = any(word in name for word in ("la.", "unique_", "unique(x", "unique(wide", "unique(gaps", "isin"))
    return pytest.param(name, marks=[pytest.mark.slow] * is_slow)


@pytest.mark.parametrize("name", list(map(by_cost, CASES)))
def test_tiles_give_the_librarys_answer(name, monkeypatch):
    (function, make_arguments), rng = CASES[name], random.Random(name)
    place_at_random(rng, monkeypatch)
    with on_some_hosts(rng):
        got, expected = jit(function, spread=True)(*make_arguments()), function(*make_arguments())
    assert_same(got, expected)
    for ours, theirs in zip(leaves(got), leaves(expected)) if name in EXACT else ():
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "expression",
    [
        "written(x, x > 9, []), np.compress(v > 0, x), stack.T[stack[0, 0] > 0], x[np.zeros(len(x), bool)]",
        "np.median(np.round(x / 9)), np.percentile(x + np.inf, 3), np.quantile(ties, 1), np.nanmedian(gaps * np.nan)",
        "np.percentile(x, 20, method='lower'), np.percentile(x.astype('f4'), 20), np.percentile(x, np.arange(20))",
        "np.unique(x.round()), np.unique_inverse(gaps), np.unique(z), np.unique(grey, axis=0), np.unique_values(wide)",
        "np.argsort(ties), np.argsort(gaps), np.argsort(written(x, [1, 4000], [0.0, -0.0])), np.argpartition(x, 9)",
        "np.argsort(written(x, [1, 2], np.nan)), np.searchsorted(x, v, sorter=x.argsort()), np.partition(x, 9)",
        "np.interp(v, x, x, period=2), np.interp(v, rising, x * 1j), np.isin(wide.astype('u8'), wide), np.isin(z, x)",
        "la.solve(np.triu(definite), image), la.solve(square + square.T, image)",
        "la.solve(written(definite + definite.T, (0, 1), 5), image), la.cholesky(definite.astype('i1'), lower=True)",
        "overwriting(square, 'F', lambda a: la.solve(a, a.copy('F'), overwrite_a=True, overwrite_b=True))",
        "la.solve(square, image, assume_a='sym'), la.solve_triangular(definite[:1, :1], image[:1] * 2)",
        "la.cho_solve((definite, True), x[:37]), la.lu_solve([square, np.arange(37)], image), la.svd(tall)[1]",
        "la.cho_solve([definite, True], image), la.qr(tall, mode='r'), la.qr(tall, mode='economic', pivoting=True)",
        "np.linalg.qr(np.eye(301, 6) + tall * 0), np.linalg.qr(written(tall, 0, 0)), np.linalg.qr(tall * 1e200)",
        "np.linalg.svdvals(tall[:, [0, 1, 0]])[:2], np.linalg.lstsq(tall[:, [0, 1, 0]], x[:301])[:3]",
        "np.linalg.svd(tall)[1], np.linalg.qr(tall * 1e-200, 'r'), np.linalg.lstsq(skewed, x[:301], 1e-3)",
        "ndimage.sobel(image, output=image), image, ndimage.gaussian_filter(grey, 2, output=float)",
        "ndimage.gaussian_filter(image, 30), ndimage.gaussian_filter(m, 9, mode='wrap'), ndimage.uniform_filter(m, 1)",
        "ndimage.laplace(image, mode=['wrap', 'reflect']), ndimage.gaussian_filter(stack, (1, 2), axes=(2, 0))",
        "fft.fft(m, 1), fft.fftn(c, (-1, 3)), cdist(tall, tall, 'seuclidean')",
        "cdist(tall[:9], tall[:9], lambda a, b: a @ b), np.nonzero(ties)",
        "fft.dctn(i.T), np.correlate(v, x), np.convolve(x[:50], x[:40]), np.sort(x, kind='stable')",
    ],
)
def test_what_they_cannot_match_is_done_by_the_library(expression):
    check(*case(expression))


@pytest.mark.parametrize(
    "expression",
    [
        *("x[x[1:] > 0]", "tall[:, x > 0]", "written(x, x > 0, x)", "written(x, x > 0, x[x > 0][None])"),
        *("np.where(x, 1)", "np.linalg.lstsq(tall, x)", "np.linalg.svd(tall * np.nan, False)", "np.percentile(x, -1)"),
        *("ndimage.gaussian_filter(image, (1, 2, 3))", "ndimage.sobel(image, 2)", "ndimage.sobel(image, mode='x')"),
        *("ndimage.correlate(image, v)", "ndimage.median_filter(image)", "ndimage.correlate1d(x, v, origin=9)"),
        *("ndimage.sobel(h)", "ndimage.minimum_filter(image, footprint=p > 9)", "fft.rfft(z)", "fft.fft(m, axis=2)"),
        *("ndimage.binary_erosion(image, iterations=None)", "ndimage.grey_opening(image, 3, mode=None)"),
        *("np.ravel_multi_index((ties, ties), (True, 9), 'clip')", "np.ravel_multi_index((ties, ties), (9, 9))"),
        *("np.polyfit(x, tall, 1)", "np.histogram2d(gaps, x)", "np.lexsort((x, ties[1:]))"),
        *("fft.fft(m, workers=-9999)", "fft.fft(m, workers=0)"),
        *("fft.fft2(m, axes=(0, 0))", "fft.fft(m, norm='x')", "fft.fft(m, 3, n=3)", "cdist(tall, image)"),
        *("np.searchsorted(rising, v, 'x')", "np.interp(v, rising, x[1:])", "np.isin(x, x, kind='x')"),
    ],
)
def test_raises_as_the_library_does(expression):
    function, make_arguments = case(expression)
    with pytest.raises((ValueError, TypeError, IndexError, RuntimeError)) as expected:
        function(*make_arguments())
    with pytest.raises(expected.type):
        traced(function, *make_arguments())


def test_scipys_own_errors_and_warnings_are_given():
    expressions = [
        *("la.cholesky(written(definite, (9, 9), 0))", "la.cho_factor(written(definite, (5, 0), np.nan))"),
        *("la.cholesky(image)", "la.cho_solve((definite, True), image * np.inf)"),
        *("la.cho_solve((definite, 1), m)", "la.lu_factor(written(square, (..., 3), 0))"),
        *("la.lu_factor(square + np.inf)", "la.svdvals(tall * np.nan)"),
        *("la.lu_solve(la.lu_factor(square), image * np.nan)", "la.solve_triangular(np.triu(square, 1), image)"),
        "la.solve_triangular(written(definite, (5, 0), np.inf), image)",
        *("la.solve(square, image, assume_a='x')", "la.solve(written(square, 3, 0), image)"),
        *("la.solve(written(square, 3, square[3] * 1e-18), image)", "la.solve(-definite, image, assume_a='pos')"),
        "la.solve(written(square, (1, 2), np.nan), image)",
    ]
    warnings.simplefilter("error", LinAlgWarning)
    functions, arguments = zip(*[(function, make()) for function, make in map(case, expressions)])

    def errors(arguments):
        found = []
        for function, own in zip(functions, arguments):
            try:
                function(*own)
            except (ValueError, LinAlgWarning) as error:
                found.append(repr(error))
        return found

    assert len(expected := errors(arguments)) == len(expressions)
    assert traced(errors, arguments)[0] == expected


@pytest.mark.slow
def test_scipys_factorisations_go_in_panels(monkeypatch):
    monkeypatch.setattr(factorisations, "SMALLEST_IN_PANELS", 32)
    factors = "la.cho_factor(definite, True), la.cholesky(definite.astype('f4')), la.lu_factor(square)"
    function, make_arguments = case(factors)
    for graph in traced(function, *make_arguments())[1][:3]:
        graph = apply_rule(factorisations.blocked_lu(graph), factorisations.blocked_cholesky)
        assert sum(node.op.name in ("cholesky", "factor") for node in graph.nodes) == 10
    with ranks(2):
        assert_same(jit(function, spread=True)(*make_arguments()), function(*make_arguments()))
        with pytest.raises(np.linalg.LinAlgError, match="10-th leading minor"):
            jit(case("la.cholesky(written(definite, (9, 9), 0))")[0], spread=True)(make_arguments()[0])


@pytest.mark.parametrize(
    ("expression", "options"),
    [
        ("np.quantile(np.where(s > 0, np.inf, s), {})", ("1", "1.0")),
        ("ndimage.minimum_filter(abs(image), 3, mode='constant', cval={})", ("0.0", "-0.0")),
    ],
)
def test_options_that_only_compare_equal_are_told_apart(expression, options):
    with ranks(2):
        for function, make_arguments in (case(expression.format(option)) for option in options):
            step = jit(function, spread=True)
            for _ in range(4):
                assert_same(step(*make_arguments()), function(*make_arguments()))


def test_integers_are_sorted_packed_before_their_line_is_long_enough_for_a_sample_sort(monkeypatch):
    monkeypatch.setattr(large, "FEWEST_FOR_LIGHT_WORK", 1000)
    keys = np.arange(500) * 7 % 13 - 5
    got, graphs = traced(lambda x: x.argsort(stable=True), keys)
    np.testing.assert_array_equal(got, keys.argsort(stable=True), strict=True)
    assert "sort" in {node.op.name for node in graphs[-1].nodes}
