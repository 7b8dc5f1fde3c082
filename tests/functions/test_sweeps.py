"""Every call of the cases again: on other memory orders, and with traced values for its options."""

import ast
import functools
import inspect

import numpy as np
import pytest
from case_tools import assert_same
from function_cases import ARRAYS, CASES
from reference import traced

from distexec.trace.fallback import leaves, nested_map
from distexec.trace.registry import CREATORS
from distexec.trace.tracer import current_tracer

pytestmark = pytest.mark.filterwarnings("ignore")

MORE = """
m.round(2), np.sinc(m), np.i0(m), np.unwrap(m), np.isin(k, k), np.searchsorted(v * 0, v)
np.nanpercentile(m, [10, 20], 1), np.partition(m, 3), np.argpartition(m, 2, 0), np.take(v, i % 7), np.isin(m, v)
v.__getitem__(i % 7), m.__getitem__(i % 7), c.__getitem__(k % 5), c.__getitem__((..., k)), m.__getitem__((i % 7, k))
c.__getitem__((slice(None), k)), np.interp(m, v, w, period=2), np.linalg.solve(spd, spd), np.matmul(c, c.mT)
np.quantile(m, 0.5, method="inverted_cdf"), np.percentile(m, 50, 0), np.nanmedian(m, 0), np.kron(m, m), np.kron(f, 2)
np.einsum("ij,jk->ki", m, f.T), np.einsum("ij,kj", m, f, optimize=True), np.nanmedian(np.tile(c, 60), 2)
np.median(c, 1, keepdims=True), np.percentile(c, [5, 50], 1), np.linalg.qr(m, "raw"), np.linalg.svd(c, compute_uv=False)
np.copy(m), m.copy(), m.astype("f4"), np.where(b, m, 0), np.add(m, 1), np.add.reduce(m), np.sort_complex(m)
"""
OPTIONS = {
    **dict.fromkeys(("axis", "axis1", "offset", "k", "ddof", "decimals", "n", "N", "edge_order", "ndmin"), 1),
    **dict.fromkeys(("keepdims", "endpoint", "right", "invert", "increasing", "density", "hermitian"), 1),
    **dict.fromkeys(("initial", "left", "period", "discont", "nan", "posinf", "rtol", "atol", "rcond", "tol"), 0.5),
    **dict.fromkeys(("to_end", "to_begin", "prepend", "append", "constant_values", "default", "dx", "max"), 2.0),
    **dict.fromkeys(("ord", "p", "minlength", "bins", "num", "base", "correction", "M"), 2),
    **dict.fromkeys(("weights", "mean", "x", "y"), lambda a: np.ones(a.shape, int)),
    **dict.fromkeys(("fweights", "aweights"), lambda a: np.arange(a.shape[-1])),
    **{"where": lambda a: a != 1, "sorter": np.argsort, "range": (-1.0, 1.0), "axes": (1, 0)},
}
"""For the options that a call leaves out: a value, or a function that makes one of the first argument."""


@functools.cache
def calls():
    """Each outermost call of a spelt function: its text, the function, and its arguments."""
    found = []
    for line in [*CASES, *MORE.strip().splitlines()]:
        tree = ast.parse(line, mode="eval").body
        for node in tree.elts if isinstance(tree, ast.Tuple) else [tree]:
            if not isinstance(node, ast.Call):
                continue
            names = {"np": np, **{x.id: ARRAYS[x.id]() for x in ast.walk(node) if getattr(x, "id", "") in ARRAYS}}
            function, *args = (eval(ast.unparse(x), names) for x in (node.func, *node.args))
            keywords = {x.arg: eval(ast.unparse(x.value), names) for x in node.keywords}
            if isinstance(owner := getattr(function, "__self__", None), (np.ndarray, np.generic)):
                function, args = method(function.__name__), [owner, *args]
            if "long" not in names:
                found.append((ast.unparse(node), function, args, keywords))
    return found


@functools.cache
def method(name):
    def call(a, *args, **keywords):
        return getattr(a, name)(*args, **keywords)

    call.__name__ = name
    return call


def outcome(function, args, keywords, is_traced):
    """The result, or the kind of error."""

    def call(args, keywords):
        args, keywords = nested_map(computed, (args, keywords))
        tracer = current_tracer()
        return tracer.call(function, args, keywords) if tracer and function in CREATORS else function(*args, **keywords)

    args, keywords = nested_map(lambda x: x.copy("K") if type(x) is np.ndarray else x, (tuple(args), keywords))
    try:
        return traced(call, args, keywords)[0] if is_traced else call(args, keywords)
    except (ValueError, TypeError, IndexError, ArithmeticError, AttributeError, RuntimeError) as error:
        return type(error).__name__


class Computed:
    """Stands for a scalar or an array that the traced function has computed."""

    def __init__(self, value):
        self.value = np.array([value])


def computed(x):
    if type(x) is not Computed:
        return x
    return (tracer.lift(x.value) if (tracer := current_tracer()) else x.value).max(0)


def disagreements(variants, compare):
    found = []
    for text, *call in variants:
        try:
            got, expected = outcome(*call, is_traced=True), outcome(*call, is_traced=False)
            assert (type(got) is str) == (type(expected) is str), f"{got!r:.30} for {expected!r:.30}"
            compare(got, expected)
        except AssertionError as error:
            found.append(f"{text}: {' '.join(str(error).split())[:100]}")
    return found


def with_computed_options():
    seen = set()
    for text, function, args, keywords in calls():
        for place, x in [*enumerate(args), *keywords.items()]:
            if {type(n) for n in leaves(x)} in ({int}, {float}, {int, float}):
                for value in [nested_map(Computed, x), *[Computed(x)] * (type(x) is list)]:
                    if type(place) is int:
                        yield f"{text} at {place}", function, [*args[:place], value, *args[place + 1 :]], keywords
                    else:
                        yield f"{text} at {place}", function, args, keywords | {place: value}
        for name in omitted(function, args, keywords):
            if (key := (function, name, keywords.get("method"))) not in seen:
                seen.add(key)
                value = OPTIONS[name](np.asarray(args[0])) if callable(OPTIONS[name]) else OPTIONS[name]
                yield f"{text} with {name}", function, args, keywords | {name: Computed(value)}


def omitted(function, args, keywords):
    is_method = function is method(function.__name__)
    try:
        signature = inspect.signature(getattr(np, function.__name__, function) if is_method else function)
        given = signature.bind_partial(*args, **keywords).arguments
    except (ValueError, TypeError):  # older NumPy has no signatures for its C functions
        return []
    return [name for name in signature.parameters if name in OPTIONS and name not in given]


def test_any_option_may_be_a_traced_value():
    variants = list(with_computed_options())
    assert len(variants) > 500
    assert disagreements(variants, assert_same) == []


def stored_as(x, order):
    """With these axes from the outermost to the innermost. A matrix first becomes a stack, if there are three."""
    if type(x) is not np.ndarray or x.ndim < 2:
        return x
    x = np.stack([x, x[::-1], x]) if x.ndim < len(order) else x
    order = order if x.ndim == len(order) else range(x.ndim)[::-1]
    return x.transpose(order).copy().transpose(np.argsort(order))


def in_another_order(order):
    for text, function, args, keywords in calls():
        if any(np.ndim(x) > 1 for x in leaves(args)):
            moved = nested_map(functools.partial(stored_as, order=order), (args, keywords))
            yield f"{text} stored as {order}", function, *moved


def assert_same_order(got, expected):
    def orders(results):
        arrays = [x.squeeze() for x in leaves(results) if type(x) is np.ndarray]
        return [(np.argsort(np.abs(x.strides)).tolist(), x.flags.forc) for x in arrays]

    assert_same(got, expected)
    assert orders(got) == orders(expected), f"{orders(got)} for {orders(expected)}"


@pytest.mark.parametrize("order", [(2, 0, 1), *(pytest.param(x, marks=pytest.mark.slow) for x in ((1, 0), (1, 0, 2)))])
def test_results_have_numpys_memory_order(order):
    variants = list(in_another_order(order))
    assert len(variants) > 300
    assert disagreements(variants, assert_same_order) == []
