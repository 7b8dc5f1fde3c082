"""How cases are declared, and how their outcomes are held against NumPy's."""

import collections
import dataclasses
import warnings

import numpy as np

CASES = {}


def assert_same(got, expected, signed_zeros=True, exact_python_floats=True):
    """The same containers, types, shapes and dtypes; integers exactly, and NumPy's floats but for the order of sums."""
    assert type(got) is type(expected), f"{type(got)} for {type(expected)}"
    if dataclasses.is_dataclass(expected):
        got, expected = vars(got), vars(expected)
    if isinstance(expected, dict):
        got, expected = list(got.items()), list(expected.items())
    if isinstance(expected, (tuple, list, collections.deque)):
        for place, pair in enumerate(zip(got, expected, strict=True)):
            try:
                assert_same(*pair, signed_zeros, exact_python_floats)
            except AssertionError as error:
                error.add_note(f"in item {place}")
                raise
    elif isinstance(expected, (np.ndarray, np.generic, float, complex)):
        _assert_same_numbers(np.asarray(got), np.asarray(expected), signed_zeros)
        if exact_python_floats and type(expected) in (float, complex):
            assert got == expected, f"{got!r} for {expected!r}"
    else:
        assert got == expected, f"{got!r} for {expected!r}"


def _assert_same_numbers(got, expected, signed_zeros):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), f"{got!r} for {expected!r}"
    if got.tobytes() == expected.tobytes():
        return
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected)
        return
    tolerance = np.finfo(expected.dtype).eps ** 0.6
    sizes = abs(expected[np.isfinite(expected)])
    np.testing.assert_allclose(got, expected, tolerance, tolerance * min(np.median(sizes), 1) if sizes.size else 0)
    if signed_zeros:
        assert (np.signbit(got.real) == np.signbit(expected.real))[expected == 0].all(), "a zero has the other sign"


def check(name, wrap):
    """Assert that `wrap(function)` does twice what the function does, to its arguments too."""
    function, arguments, exception = CASES[name]
    wrapped, expected = wrap(function), exception or ()

    def outcome(callee):
        given = arguments()
        try:
            result = callee(*given)
        except expected:
            return None, given
        assert exception is None, f"{exception.__name__} was not raised"
        return result, given

    with warnings.catch_warnings(action="ignore"):
        for _ in range(2):
            assert_same(outcome(wrapped), outcome(function), exact_python_floats=False)


def case(raises=None, **variants):
    """A family: the function, on the arguments that each of the variants makes."""

    def register(function):
        CASES.update({f"{function.__name__}-{name}": (function, make, raises) for name, make in variants.items()})
        return function

    return register


def noise(*shape):
    return np.random.default_rng([7, *shape]).normal(size=shape)


def frozen(x):
    x.flags.writeable = False
    return x


WRITABLE = {
    "c": lambda: [noise(12, 6)],
    "fortran": lambda: [np.asfortranarray(noise(12, 6))],
    "strided": lambda: [noise(24, 18)[::-2, ::3]],
    "float32": lambda: [noise(12, 6).astype("f4")],
    "big_endian": lambda: [noise(12, 6).astype(">f8")],
}
READABLE = {
    **WRITABLE,
    "read_only": lambda: [frozen(noise(12, 6))],
    "broadcast": lambda: [np.broadcast_to(noise(6), (12, 6))],
    "integers": lambda: [(noise(12, 6) * 9).astype("i2")],
}
ONE = {"c": WRITABLE["c"]}
