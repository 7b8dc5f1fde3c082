"""Calls of scikit-learn that keep large arrays lazy, where it has been told to go by the Array API standard.

It mixes no kinds of arrays. So for one such call all are lazy, the estimator's own too, and afterwards those are real.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from distexec.errors import UsageError
from distexec.graph import Array
from distexec.trace.cell import Cell
from distexec.trace.containers import Substitution, Survey, is_lazy, is_users_class
from distexec.trace.export import Export
from distexec.trace.frames import guests
from distexec.trace.lazy import LazyArray, is_shared, is_traceable
from distexec.trace.ledger import OPERATIONS_PER_REVIEW, Ledger
from distexec.trace.origins import by_class, origin_of_class
from distexec.trace.tracer import Tracer, current_tracer

PACKAGE = "sklearn"
_GUESTS = (PACKAGE, "scipy", "joblib")
"""It passes its arrays on to SciPy, which then goes by the standard too, and to itself through joblib."""
_ASK_FOR_A_NAMESPACE = frozenset({"get_namespace", "get_namespace_and_device"})
_SIMPLE = (LazyArray, np.generic, int, float, str, type(None))


def on_lazy_arrays(callee: Any, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
    """What to call in its place, or `None` if it is to get real arrays."""
    if not any(map(is_shared, arguments)) or (tracer := current_tracer()) is None:
        return None
    settings = sys.modules[PACKAGE].get_config()
    if not settings.get("array_api_dispatch") or settings["transform_output"] != "default":
        return None
    if not all(issubclass(type(x), _SIMPLE) or _can_be_lazy(x) for x in arguments):
        return None
    if type(callee) is MethodType and _supports_the_standard(callee.__self__):
        return functools.partial(_call, tracer, callee, callee.__self__)
    if type(callee) is FunctionType and _asks_for_a_namespace(callee):
        return functools.partial(_call, tracer, callee, None)
    return None


def _can_be_lazy(x: Any) -> bool:
    return is_traceable(x) and not any(stride % x.itemsize for stride in x.strides)


@by_class
def _is_its_own(kind: type) -> bool:
    return origin_of_class(kind).package == PACKAGE and not is_users_class(kind)


def _is_unforeseeable(kind: type) -> bool:
    return kind is FunctionType or kind is np.random.RandomState or is_users_class(kind)


def _supports_the_standard(estimator: Any) -> bool:
    """By its own word, and with nothing inside that runs the user's code or makes data frames."""
    survey = Survey(estimator, _is_its_own)
    if survey.find(_is_unforeseeable) or any(hasattr(x, "_sklearn_output_config") for x in survey.find(_is_its_own)):
        return False
    parts = [step for _, step in getattr(estimator, "steps", ())] or [estimator]  # a pipeline does not say
    return all(
        _is_its_own(type(x)) and hasattr(x, "__sklearn_tags__") and x.__sklearn_tags__().array_api_support
        for x in parts
    )


@functools.cache
def _asks_for_a_namespace(function: FunctionType) -> bool:
    """Itself, or through others of its module. Functions have no tags to say so."""
    for member in (found := [inspect.unwrap(function)]):
        if not _ASK_FOR_A_NAMESPACE.isdisjoint(names := member.__code__.co_names):
            return True
        called = [inspect.unwrap(x) for x in map(member.__globals__.get, names) if type(x) is FunctionType]
        found += [x for x in called if x.__module__ == function.__module__ and x not in found]
    return False


def _call(tracer: Tracer, callee: Any, estimator: Any, /, *args: Any, **keywords: Any) -> Any:
    """Some options are refused for other arrays than NumPy's, whatever the tags say. It then starts again on those."""
    states = [(part, dict(vars(part))) for part in Survey(estimator, _is_its_own).find(_has_a_state)]
    draws = np.random.get_state(legacy=False)
    with _all_lazy(tracer, (estimator, args, keywords)) as (lazy_args, lazy_keywords, cells):
        before = [_Snapshot(tracer, cell) for cell in cells]
        try:
            with _as_guest(tracer):
                return callee(*lazy_args, **lazy_keywords)
        except Exception as error:
            if tracer.sticky_error or isinstance(error, UsageError) or not all(x.holds() for x in before):
                raise
        finally:
            del before  # or each real array would be copied as it is given back
    for part, state in states:
        vars(part).clear()
        vars(part).update(state)
    np.random.set_state(draws)
    export = Export((args, keywords), f"{PACKAGE} needed it")
    return export.take_back(callee(*export.operands[0], **export.operands[1]), estimator)


class _Snapshot:
    """Of a cell, whose value it shares."""

    def __init__(self, tracer: Tracer, cell: Cell) -> None:
        self._copy: Any = None if (value := cell.read()) is None else tracer.fresh(value)
        self._cell, self._version = cell, cell.version

    def holds(self) -> bool:
        """A cell's version also changes when it is only lent."""
        if self._copy is None or self._cell.version == self._version:
            return self._copy is not None
        now: Any = LazyArray(self._cell, self._copy.selection)
        return bool(np.array_equal(self._copy, now, equal_nan=True))


def _has_a_state(kind: type) -> bool:
    return _is_its_own(kind) and bool(kind.__dictoffset__)


@contextmanager
def _all_lazy(tracer: Tracer, operands: tuple[Any, tuple[Any, ...], dict[str, Any]]) -> Iterator[tuple[Any, ...]]:
    """Yields the arguments, and the cells of all arrays. Afterwards the estimator holds only real ones."""
    estimator, args, keywords = operands
    originals: dict[int, tuple[LazyArray, Array]] = {}

    def make_lazy(x: Any) -> Any:
        if type(x) is not LazyArray and _can_be_lazy(real := x):
            x = tracer.adopt_foreign(real)
            originals[id(x)] = x, real
        return x

    def make_real(x: LazyArray) -> Any:
        return originals[id(x)][1] if id(x) in originals else tracer.hand_out(x, to_write=True)

    survey = Survey(operands := (estimator, args, dict(keywords)), _is_its_own)
    operands = Substitution(make_lazy).replace(operands, survey, survey.find(lambda kind: kind is np.ndarray))
    try:
        yield *operands[1:], [x.cell.root for x in Survey(operands, _is_its_own).find(is_lazy)]
    finally:
        survey = Survey(estimator, _is_its_own)
        tracer.gather_for_export(kept := survey.find(is_lazy), "an estimator kept it")
        with tracer.lock:
            tracer.release([lazy.cell for lazy, _ in originals.values()])
        Substitution(make_real).replace(estimator, survey, kept)


class _Lenient(Ledger):
    """Leaves no line to NumPy, whose results would be of another kind."""

    def review(self, effort: int, runner: Any, pending: Any) -> int:
        return OPERATIONS_PER_REVIEW


@contextmanager
def _as_guest(tracer: Tracer) -> Iterator[None]:
    ledger, tracer.ledger = tracer.ledger, _Lenient()
    guests.extend(_GUESTS)
    try:
        yield
    finally:
        del guests[-len(_GUESTS) :]
        tracer.ledger = ledger
