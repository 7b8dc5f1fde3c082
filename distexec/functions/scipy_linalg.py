"""`scipy.linalg`'s factorisations and solves.

Each waits for a few flags, which tell whether SciPy would raise or warn. If it might, SciPy gets the call, so those
messages are its own. Its results' dtypes and memory orders, and what it overwrites, differ between versions, and are
taken from a small trial.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from distexec.functions import large, tall
from distexec.functions.basics import TILED, assign, cast, copy, require_writable
from distexec.functions.calls import Result, call, is_plain, whole
from distexec.graph import Array, Work
from distexec.ops.linalg import Cholesky, FactorWithSwaps, OrderRows, SubstituteRows, lapack_routine
from distexec.trace.fallback import leaves
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Public, Untraceable, spells
from distexec.trace.tracer import Tracer

_REASON = "SciPy checks a matrix"
_MARGIN_OF_CONDITION = 16
"""SciPy warns if its estimate of the condition number is above 1 / eps. Ours may differ from that a little."""
_SHARE_OF_SIDES = 16
"""Right-hand sides are worth sharing out from this part of a large array's size."""
_GENERAL, _POSITIVE = ("gen", "general"), ("pos", "positive definite")
_TRANSPOSITIONS: dict[Any, str] = {0: "N", 1: "T", 2: "C"}

Record = Callable[..., Any]

_signature = cache(inspect.signature)


def _has_large_matrix(*args: Any, **keywords: Any) -> bool:
    arrays = [x for given in (*args, *keywords.values()) for x in (given if type(given) is tuple else [given])]
    return any(type(x) in (LazyArray, np.ndarray) and x.ndim == 2 and x.size >= large.FEWEST_ELEMENTS for x in arrays)


def _has_many_sides(factored: Any = None, b: Any = None, *_: Any, **keywords: Any) -> bool:
    """With few, there is nothing to share out, and a loop of such solves would only wait for each one's flags."""
    is_wide = type(b) in (LazyArray, np.ndarray) and b.ndim == 2 and b.size * _SHARE_OF_SIDES >= large.FEWEST_ELEMENTS
    return is_wide and _has_large_matrix(factored, b, **keywords)


def _spells(
    *names: str, operands: int = 1, when: Callable[..., bool] = _has_large_matrix
) -> Callable[[Record], Record]:
    """The spelling gets the function, its operands, and by name all its options, with this version's defaults."""

    def register(record: Record) -> Record:
        @spells(*(Public("scipy.linalg", name) for name in names), how=f"{TILED}, if large", when=when)
        def bind(t: Tracer, function: Any, /, *args: Any, **keywords: Any) -> Any:
            bound = _signature(function).bind(*args, **keywords)
            if not all(map(is_plain, list(bound.arguments.values())[operands:])):
                raise Untraceable
            bound.apply_defaults()
            given = [bound.arguments.pop(name) for name in list(bound.arguments)[:operands]]
            return record(t, function, *given, **bound.arguments)

        return record

    return register


def _checked(x: Any) -> Any:
    if type(x) not in (LazyArray, np.ndarray) or x.ndim not in (1, 2) or x.dtype.char not in "fdFDil" or not x.size:
        raise Untraceable
    return x


def _square(t: Tracer, a: Any, *sides: Any) -> Any:
    if any(_checked(a).shape != (len(_checked(x)),) * 2 for x in (a, *sides)) or len(a) == 1:
        raise Untraceable
    return t.lift(a)


def _trial(x: Any, rows: int = 2) -> Array:
    """Of the same build. A square one is positive definite, and has no zero."""
    small = (np.eye(rows, 2) + 1).astype(x.dtype, "F" if x.flags.f_contiguous else "C")
    return small if x.ndim == 2 else small[:, 0].copy()


def _require(t: Tracer, *conditions: Any, finite: tuple[Any, ...] = ()) -> None:
    flags: list[Any] = [
        *(np.all(condition) for condition in conditions),
        *(np.isfinite(t.lift(x)).all() for x in finite),
    ]
    if flags and not all(large.awaited(t, _REASON, *flags)):
        raise Untraceable


def _like(t: Tracer, result: Any, trial: Array) -> LazyArray:
    result = cast(t, result[:, 0] if trial.ndim < result.ndim else result, trial.dtype)
    return copy(t, result, "F" if trial.flags.f_contiguous else "C")


def _may_be_overwritten(x: Any, is_offered: Any) -> bool:
    return bool(is_offered and (x.flags.c_contiguous or x.flags.f_contiguous))


def _tried(t: Tracer, x: Any, is_offered: Any, attempt: Callable[[Array, bool], Any]) -> tuple[Any, ...]:
    """Whether SciPy takes the offer to overwrite `x`, and its results for a trial in the place of that."""
    first, *others = leaves(attempt(small := _trial(x), _may_be_overwritten(x, is_offered)))
    if first is small:
        require_writable(t, x)
    elif not np.array_equal(small, _trial(x)):
        raise Untraceable
    return first is small, first, *others


def _delivered(t: Tracer, result: Any, trial: Array, operand: Any, is_overwritten: bool) -> Any:
    if not is_overwritten:
        return _like(t, result, trial)
    assign(t, operand, _like(t, result, trial))
    return operand


def _for_lapack(t: Tracer, x: Any, dtype: Any) -> Any:
    """Its columns as rows. The copy is a step of its own, which threads share and kernels absorb."""
    x = t.lift(x)
    return copy(t, cast(t, x[None] if x.ndim == 1 else x.T, dtype), "C")


def _cholesky(t: Tracer, a: Any, dtype: Any, lower: bool, clears_the_rest: bool = False) -> Any:
    return t.apply(Cholesky(not lower, clears_the_rest), _for_lapack(t, a, dtype)).T


def _lu(t: Tracer, a: Any, dtype: Any) -> tuple[Any, Any]:
    factors, swaps = t.apply_all(FactorWithSwaps(), _for_lapack(t, a, dtype))
    return factors.T, swaps


def _transposed(a: Any, how: str) -> Any:
    return a if how == "N" else np.conjugate(a.T) if how == "C" and a.dtype.kind == "c" else a.T


def _substituted(t: Tracer, rows: Any, triangle: Any, lower: bool, how: str = "N", unit: bool = False) -> Any:
    triangle = _transposed(cast(t, triangle, rows.dtype), how)
    return t.apply(SubstituteRows(lower == (how == "N"), unit), rows, triangle)


def _solved_by_cholesky(t: Tracer, rows: Any, factor: Any, lower: bool) -> Any:
    for how in "NC" if lower else "CN":
        rows = _substituted(t, rows, factor, lower, how)
    return rows


def _solved_by_lu(t: Tracer, rows: Any, factors: Any, swaps: Any, how: str = "N") -> Any:
    order = t.apply(OrderRows(len(factors)), swaps)
    if how == "N":
        rows = _substituted(t, np.take(rows, order, 1, mode="clip"), factors, lower=True, unit=True)
        return _substituted(t, rows, factors, lower=False)
    rows = _substituted(t, _substituted(t, rows, factors, False, how), factors, True, how, unit=True)
    return np.take(rows, np.argsort(order, kind="stable"), 1, mode="clip")


@_spells("cholesky", "cho_factor")
def _cho_factor(t: Tracer, function: Any, a: Any, *, lower: Any, overwrite_a: Any, check_finite: Any) -> Any:
    matrix = _square(t, a)
    is_overwritten, trial, *flag = _tried(t, a, overwrite_a, lambda small, offer: function(small, lower, offer))
    factor = _cholesky(t, matrix, trial.dtype, _truth(lower), clears_the_rest=not trial.all())
    _require(t, np.isfinite(factor.diagonal()), finite=(matrix,) if check_finite else ())
    factor = _delivered(t, factor, trial, a, is_overwritten)
    return (factor, *flag) if flag else factor


def _truth(option: Any) -> bool:
    if option not in (False, True):
        raise Untraceable
    return bool(option)


@_spells("lu_factor")
def _lu_factor(t: Tracer, function: Any, a: Any, *, overwrite_a: Any, check_finite: Any) -> Any:
    matrix = _square(t, a)
    is_overwritten, trial, counts = _tried(t, a, overwrite_a, function)
    factors, swaps = _lu(t, matrix, trial.dtype)
    _require(t, factors.diagonal(), finite=(matrix,) if check_finite else ())
    return _delivered(t, factors, trial, a, is_overwritten), cast(t, swaps, counts.dtype)


@_spells("cho_solve", operands=2, when=_has_many_sides)
def _cho_solve(t: Tracer, function: Any, factored: Any, b: Any, *, overwrite_b: Any, check_finite: Any) -> Any:
    if type(factored) is not tuple:
        raise Untraceable
    factor, lower = factored
    if not is_plain(lower) and (type(lower) is not np.ndarray or lower.ndim):  # `cho_factor` may give an array
        raise Untraceable
    factor = _square(t, factor, b)
    is_overwritten, trial = _tried(t, b, overwrite_b, partial(function, (_trial(factor), lower)))
    _require(t, factor.diagonal(), finite=(factor, b) if check_finite else ())
    rows = _solved_by_cholesky(t, _for_lapack(t, b, trial.dtype), factor, _truth(lower))
    return _delivered(t, rows.T, trial, b, is_overwritten)


@_spells("lu_solve", operands=2, when=_has_many_sides)
def _lu_solve(t: Tracer, function: Any, factored: Any, b: Any, *, trans: Any, **options: Any) -> Any:
    if type(factored) is not tuple or trans not in _TRANSPOSITIONS:
        raise Untraceable
    factors, swaps = factored
    factors = _square(t, factors, b)
    swaps = _checked(t.lift(swaps))
    if swaps.shape != factors.shape[:1] or swaps.dtype.kind != "i":
        raise Untraceable
    solve = partial(function, (_trial(factors), np.arange(2)))
    is_overwritten, trial = _tried(t, b, options["overwrite_b"], lambda small, offer: solve(small, trans, offer))
    _require(t, factors.diagonal(), (swaps >= 0) & (swaps < len(swaps)), finite=(b,) if options["check_finite"] else ())
    rows = _solved_by_lu(t, _for_lapack(t, b, trial.dtype), factors, swaps, _TRANSPOSITIONS[trans])
    return _delivered(t, rows.T, trial, b, is_overwritten)


@_spells("solve_triangular", operands=2, when=_has_many_sides)
def _solve_triangular(t: Tracer, function: Any, a: Any, b: Any, *, trans: Any, lower: Any, **options: Any) -> Any:
    triangle, how, unit = _square(t, a, b), _TRANSPOSITIONS.get(trans, trans), _truth(options["unit_diagonal"])
    if how not in _TRANSPOSITIONS.values():
        raise Untraceable
    solve = partial(function, _trial(triangle), trans=trans, lower=lower)
    is_overwritten, trial = _tried(t, b, options["overwrite_b"], lambda small, offer: solve(small, overwrite_b=offer))
    _require(t, *[triangle.diagonal()] * (not unit), finite=(triangle, b) if options["check_finite"] else ())
    rows = _substituted(t, _for_lapack(t, b, trial.dtype), triangle, _truth(lower), how, unit)
    return _delivered(t, rows.T, trial, b, is_overwritten)


@_spells("solve", operands=2)
def _solve(t: Tracer, function: Any, a: Any, b: Any, *, assume_a: Any, lower: Any, **options: Any) -> Any:
    matrix = _square(t, a, b)
    if assume_a not in (None, *_GENERAL, *_POSITIVE) or (options["transposed"] and assume_a in _POSITIVE):
        raise Untraceable
    if _may_be_overwritten(a, options["overwrite_a"]) or _may_be_overwritten(b, options["overwrite_b"]):
        raise Untraceable  # what is left in them depends on the version
    trial = function(_trial(matrix), _trial(b), lower=lower, assume_a=assume_a, **options)
    matrix = cast(t, matrix.T if _truth(options["transposed"]) else matrix, trial.dtype)
    is_positive = _seems_hermitian(t, matrix) if assume_a is None else assume_a in _POSITIVE
    rows = _for_lapack(t, b, trial.dtype)
    if is_positive:
        factor = _cholesky(t, matrix, trial.dtype, _truth(lower))
        conditions = [np.isfinite(factor.diagonal()), _is_well_conditioned(t, matrix, factor, "L" if lower else "U")]
        conditions += [matrix == _transposed(matrix, "C")] if assume_a is None else []
        _require(t, *conditions, finite=(b,))
        return _like(t, _solved_by_cholesky(t, rows, factor, bool(lower)).T, trial)
    factors, swaps = _lu(t, matrix, trial.dtype)
    _require(t, _is_well_conditioned(t, matrix, factors), finite=(b,))
    return _like(t, _solved_by_lu(t, rows, factors, swaps).T, trial)


def _seems_hermitian(t: Tracer, a: Any) -> bool:
    """By its last row and column. Unless they show that it is neither banded nor triangular, SciPy may be quicker."""
    row, column = large.awaited(t, _REASON, a[-1].copy(), a[:, -1].copy())
    if not (row[:-2].any() and column[:-2].any()):
        raise Untraceable
    return np.array_equal(row, column.conj())


def _is_well_conditioned(t: Tracer, a: Any, factors: Any, triangle: str = "") -> Any:
    """Nor is it if it has an infinity or a NaN. `triangle` is where a Cholesky factor lies."""
    sizes = abs(a)
    norm = sizes.sum(0).max() + (sizes.sum(1).max() if triangle else 0)  # the other triangle may be empty
    operands, result = [(factors.T, whole(2)), (norm, ())], Result((), np.dtype(bool), ())
    return call(t, _has_moderate_condition, operands, [result], Work("sequential", a.size), {"triangle": triangle})[0]


def _has_moderate_condition(transposed: Array, norm: Array, *, triangle: str) -> bool:
    if not (np.isfinite(norm) and np.isfinite(diagonal := transposed.diagonal()).all() and diagonal.all()):
        return False
    estimate = lapack_routine("pocon" if triangle else "gecon", transposed.dtype)
    reciprocal, _ = estimate(transposed.T, float(norm), triangle or "1")
    return bool(reciprocal > _MARGIN_OF_CONDITION * np.finfo(norm.dtype).eps)


@_spells("qr", "svd", "svdvals")
def _factorise_tall(t: Tracer, function: Any, a: Any, **options: Any) -> Any:
    """Infinities and NaN show in the Gram matrix, so they need no check of their own."""
    name, matrix = function.__name__, t.lift(_checked(a))
    is_usual = options.get("mode", "economic") == "economic" and options.get("lapack_driver", "gesdd") == "gesdd"
    is_tuned = type(options.get("lwork")) is int  # the default differs between versions
    if not is_usual or options.get("pivoting") or is_tuned or matrix.ndim != 2:
        raise Untraceable
    if _may_be_overwritten(a, options["overwrite_a"]):
        raise Untraceable
    trials = leaves(function(_trial(matrix, rows=3), **options))
    if (factors := tall.factorise(t, name, matrix, options | {"mode": "reduced"})) is None:
        raise Untraceable
    found = tuple(_like(t, x, trial) for x, trial in zip(factors, trials, strict=True))
    return found if found[1:] else found[0]
