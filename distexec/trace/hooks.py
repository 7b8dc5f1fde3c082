"""What instrumented code does at the boundary, so that lazy arrays stay within the user's own code.

Foreign code gets real arrays, as operands and from callbacks. Large arrays that come from it become lazy. Functions
that make arrays from nothing, for which NumPy has no protocol, go to the tracer.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, CodeType, FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from distexec.trace import compilers
from distexec.trace.active import Hook, current_tracer, recorded_by, this_thread
from distexec.trace.cell import Cell
from distexec.trace.exchange import (
    Export,
    adopt_fresh,
    contents,
    exported,
    is_worth_tracing,
    lazy_if_growing,
    with_exporting_iterators,
)
from distexec.trace.lazy import NUMPY_NUMBERS, LazyArray
from distexec.trace.origins import Origin, Trust, origin_of_callable, origin_of_class, origin_of_frame
from distexec.trace.patching import Patcher
from distexec.trace.registry import CREATORS
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer

if TYPE_CHECKING:
    from distexec.trace.splicing import Operator

_ATOMS = frozenset({int, float, complex, bool, str, type(None), *NUMPY_NUMBERS})
_USUAL = _ATOMS | {LazyArray, list, tuple, dict}
_MAY_HOLD_ARRAYS = (list, dict, tuple)
_CALL_THEIR_OPERANDS = frozenset({"concurrent", "functools", "itertools", "threading"})
_CONVERSIONS = frozenset(f"__{name}__" for name in ("array", "bool", "complex", "float", "index", "int", "len"))
"""Methods whose results go straight to compiled code."""

_frames_in_foreign_calls: set[int] = set()


def _applies() -> bool:
    """Not while a resumed run goes over segments that were traced without a boundary."""
    return (tracer := this_thread.tracer) is None or tracer.rules >= Rules.BOUNDARY


def _arrive(box: list[Any]) -> Any:
    """The result of any instruction."""
    kind = type(box[0])
    if kind is np.ndarray or (kind is not LazyArray and issubclass(kind, _MAY_HOLD_ARRAYS)):
        tracer = this_thread.tracer
        if tracer is not None and tracer.is_welcoming:
            adopt_fresh(tracer, box)
    return box[0]


class _ForeignCall:
    """Lies on the calling frame's stack, and so lasts as long as the call does, even if that raises."""

    __slots__ = ("_export", "_frame")

    def __init__(self, export: Export, frame: FrameType) -> None:
        self._export, self._frame = export, id(frame)
        _frames_in_foreign_calls.add(self._frame)

    def __call__(self, box: list[Any]) -> Any:
        box[0] = self._export.take_back(box[0])
        return _arrive(box)

    def __del__(self, frames: set[int] = _frames_in_foreign_calls) -> None:
        frames.discard(self._frame)


class _ExportingHook(Hook):
    __slots__ = ("_clean", "_operations")

    def __init__(self) -> None:
        super().__init__()
        self._clean: dict[int, int] = {}
        """Long containers that held no lazy array, as of so many `_operations`."""
        self._operations: object = None

    def export(self, operands: tuple[Any, ...], origin: Origin) -> tuple[Export, list[Any]]:
        """Also returns the objects among them that may be called back."""
        if (tracer := this_thread.tracer) is None or tracer.moment != self._operations:
            self._operations = tracer and tracer.moment
            self._clean.clear()
        lazies, others = contents(operands, self._clean)
        # Other libraries may take a lazy scalar for an object without a word, so no chance is taken with them.
        if not lazies and not others and (origin.package == "numpy" or origin.package in sys.stdlib_module_names):
            self.note_idle()
        operands = with_exporting_iterators(operands) if others else operands
        return Export(operands, lazies, f"{origin.package} needed it"), others


class _OperatorHook(_ExportingHook):
    __slots__ = ("_finish", "_receivers", "_stores")

    def __init__(self, operator: Operator) -> None:
        super().__init__()
        self._receivers, self._stores = operator.receivers, operator.stores
        self._finish = () if operator.stores else (_arrive,)

    def __call__(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        for place in self._receivers:
            if type(receiver := operands[place]) in _USUAL:
                continue
            if type(receiver) is np.ndarray:
                _protect_visitors([receiver])
                if not self._stores:  # NumPy's protocols bring it to the tracer
                    continue
            patcher.patch_class(type(receiver))
            if (origin := origin_of_class(type(receiver))).trust is Trust.FOREIGN and _applies():
                return self._cross(operands, origin)
        self.note_idle()
        if type(operands[0]) is np.ndarray is type(operands[1]) and self._receivers[1:] and this_thread.tracer:
            operands = lazy_if_growing(this_thread.tracer, operands)
        return operands[::-1] + self._finish

    def _cross(self, operands: tuple[Any, ...], origin: Origin) -> tuple[Any, ...]:
        # A foreign container may be large, and holds no lazy arrays.
        kept = {n: operands[n] for n in self._receivers if origin_of_class(type(operands[n])).trust is Trust.FOREIGN}
        export, _ = self.export(tuple([None if n in kept else x for n, x in enumerate(operands)]), origin)
        operands = tuple([kept.get(n, x) for n, x in enumerate(export.operands)])
        return operands[::-1] + (() if self._stores else (_ForeignCall(export, sys._getframe(2)),))


class _CallHook(_ExportingHook):
    __slots__ = ("_keywords",)

    def __init__(self, keywords: tuple[str, ...] | None) -> None:
        super().__init__()
        self._keywords = keywords

    def __call__(self, operands: tuple[Any, ...]) -> tuple[tuple[Any, ...], Callable[[list[Any]], Any]]:
        callee, given = operands[0], operands[1:]
        if id(callee) in CREATORS:
            return (*given[::-1], self._creator(callee)), _arrive
        arguments = given
        if self._keywords is None:
            given = (tuple(given[0]), *given[1:])
            arguments = (*given[0], *(given[1].values() if given[1:] else ()))
        trust, package = origin = origin_of_callable(callee)
        if package not in ("builtins", "numpy"):
            patcher.patch(callee)
        if trust is Trust.DUCK and _passes_on(callee, package, arguments):
            trust = Trust.FOREIGN
        _protect_visitors(arguments, callee)
        if trust is Trust.FOREIGN and _applies():
            export, callbacks = self.export(given, origin)
            if compilers.reads_bytecode(package, self._keywords_in(given)):
                compilers.prepare(patcher, [callee, *callbacks])
            else:
                _patch_all(callbacks, wholly=True)
            return (*export.operands[::-1], callee), _ForeignCall(export, sys._getframe(1))
        if trust is not Trust.USER and not _USUAL.issuperset(map(type, arguments)):
            _patch_all(filter(callable, arguments), wholly=False)
        if given and type(given[0]) is LazyArray and _asks_for_the_type(callee, given) and _applies():
            given = (given[0].specimen(), *given[1:])
        self.note_idle()
        if self._keywords == () and tuple(map(type, given)) == (np.ndarray, np.ndarray) and this_thread.tracer:
            is_outer = callee is np.outer or (type(callee) is BuiltinFunctionType and callee.__name__ == "outer")
            if is_outer or (type(callee) is np.ufunc and callee.nin == 2):
                given = lazy_if_growing(this_thread.tracer, given, is_outer)
        return (*given[::-1], callee), _arrive

    def _keywords_in(self, given: tuple[Any, ...]) -> dict[str, Any]:
        if self._keywords is None:
            return given[1] if given[1:] else {}
        return dict(zip(self._keywords[::-1], given[::-1]))

    def _creator(self, function: Callable[..., Any]) -> Callable[..., Any]:
        tracer = current_tracer()
        if tracer is None or (not _applies() and sys._getframe(2).f_code.co_filename in patcher.imported):
            if tracer is None and (this_thread.tracer is None or not this_thread.tracer.recording):
                self.note_idle()
            return functools.partial(function)
        return functools.partial(_create, tracer, function)


def _create(tracer: Tracer, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    return tracer.call(function, args, keywords)


def _passes_on(callee: Any, package: str, arguments: tuple[Any, ...]) -> bool:
    """Whether it is the like of `map` or `partial`, with a foreign function."""
    return (callee is map or package in _CALL_THEIR_OPERANDS) and any(
        callable(x) and id(x) not in CREATORS and origin_of_callable(x).trust is Trust.FOREIGN for x in arguments
    )


def _asks_for_the_type(callee: Any, arguments: tuple[Any, ...]) -> bool:
    return callee is isinstance or callee is hasattr or (callee is type and len(arguments) == 1)


def _patch_all(callbacks: Iterable[Any], wholly: bool) -> None:
    for callback in callbacks:
        patcher.patch(callback, wholly)


def _protect_visitors(operands: Iterable[Any], method: Any = None) -> None:
    if (tracer := this_thread.tracer) is not None and tracer.visitors:
        for x in (*operands, method.__self__ if type(method) is BuiltinFunctionType else None):
            if type(x) is np.ndarray:
                tracer.release_visitors_in(x)


def _is_called_back(frame: FrameType) -> bool:
    """Whether what the frame returns goes to foreign code."""
    outermost = this_thread.tracer and this_thread.tracer.outermost
    while (caller := frame.f_back) is not None and caller is not outermost:
        if (trust := origin_of_frame(frame := caller).trust) is not Trust.DUCK:
            return trust is Trust.FOREIGN or id(frame) in _frames_in_foreign_calls  # compiled code has no frames
    return False


class _Visit:
    """A callback's large arguments are the library's, and lazy only as long as its frame holds this."""

    def __init__(self, tracer: Tracer, cells: list[Cell]) -> None:
        self._tracer, self._cells = tracer, cells

    def __del__(self) -> None:
        self._tracer.end_visit(self._cells)


class _EntryHook(Hook):
    __slots__ = ()

    def __call__(self, parameters: tuple[Any, ...]) -> tuple[Any, ...]:
        if np.ndarray in map(type, parameters) and (tracer := this_thread.tracer) is not None and tracer.is_welcoming:
            large = {id(x): x for x in parameters if is_worth_tracing(tracer, x)}
            if large and _is_called_back(sys._getframe(1)):
                lazy = {key: tracer.visit(array) for key, array in large.items()}
                token = _Visit(tracer, [array.cell for array in lazy.values()])
                return (*[lazy.get(id(x), x) for x in parameters[::-1]], token)
        self.note_idle()
        return (*parameters[::-1], None)


class _ExitHook(Hook):
    __slots__ = ()

    def __call__(self, value: Any) -> Any:
        if type(value) not in _ATOMS and type(value) is not np.ndarray and _applies():
            frame = sys._getframe(1)
            outlives_the_call = not patcher.calls  # as a generator can
            if outlives_the_call or frame.f_code.co_name in _CONVERSIONS or _is_called_back(frame):
                return exported(value)
        self.note_idle()
        return value


class _Hooks:
    call, operator, entry, exit = _CallHook, _OperatorHook, _EntryHook, _ExitHook


def _instrument(code: CodeType) -> CodeType:
    from distexec.trace.splicing import spliced  # only a rank that traces needs the assembler

    return spliced(code, _Hooks())


patcher = Patcher(_instrument)


@contextmanager
def instrumenting(tracer: Tracer) -> Iterator[None]:
    with patcher.active(), recorded_by(tracer):
        yield


def call_across(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    """As instrumented code would make the call."""
    (keywords, args, function), finish = _CallHook(None)((function, args, keywords))
    return finish([function(*args, **keywords)])
