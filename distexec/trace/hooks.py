"""What instrumented code does at the boundary, so that lazy arrays stay within the user's own code.

Foreign code gets real arrays, as operands and from callbacks. Large arrays that come from it become lazy. Functions
that make arrays from nothing, for which NumPy has no protocol, go to the tracer.
"""

from __future__ import annotations
import __future__

import functools
import importlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from distexec.trace import compilers, estimators
from distexec.trace.adoption import adopt_fresh, is_worth_tracing, lazy_if_growing, lazy_if_looked_up
from distexec.trace.arming import Hook, arm_hooks
from distexec.trace.containers import lazy_arrays_in
from distexec.trace.export import CleanContainers, Export, exported
from distexec.trace.frames import XARRAY, is_delegating, is_users_file
from distexec.trace.lazy import NUMPY_NUMBERS, LazyArray
from distexec.trace.members import BoundMember
from distexec.trace.origins import Origin, Trust, origin_of_callable, origin_of_class, origin_of_frame
from distexec.trace.patching import Patcher
from distexec.trace.reach import Reach
from distexec.trace.registry import CREATORS, of_a_library, substitute_for
from distexec.trace.rules import Rules
from distexec.trace.tracer import Tracer, current_tracer, this_thread

if TYPE_CHECKING:
    from distexec.trace.splicing import Operator

_ATOMS = frozenset({int, float, complex, bool, str, type(None), *NUMPY_NUMBERS})
_PLAIN = _ATOMS | {np.ndarray}
_USUAL = _ATOMS | {LazyArray, list, tuple, dict}
_DISPATCHERS = frozenset({np.ufunc, BoundMember})
_CONVERT_THEIR_OPERANDS = frozenset({"numpy", "math", "cmath", "time"})
"""Foreign packages that are called in hot loops, and either convert a lazy number or refuse it aloud."""
_SPELT = frozenset({"numpy", "scipy", "uarray"})
"""Foreign packages some of whose functions are recorded. Those of `scipy.fft` claim the last."""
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
    may_hold_arrays = kind is np.ndarray or (kind is not LazyArray and issubclass(kind, (list, dict, tuple)))
    if may_hold_arrays and (tracer := this_thread.tracer) is not None and tracer.is_adopting:
        adopt_fresh(tracer, box)
    return box[0]


class _ForeignCall:
    """Lies on the calling frame's stack, and so lasts as long as the call does, even if that raises."""

    __slots__ = ("_export", "_frame", "_owner")

    def __init__(self, export: Export | None, owner: Any, frame: FrameType) -> None:
        self._export, self._owner, self._frame = export, owner, id(frame)
        _frames_in_foreign_calls.add(self._frame)

    def __call__(self, box: list[Any]) -> Any:
        if self._export is not None:
            box[0] = self._export.take_back(box[0], self._owner)
        return _arrive(box)

    def __del__(self, frames: set[int] = _frames_in_foreign_calls) -> None:
        frames.discard(self._frame)


class _ExportingHook(Hook):
    __slots__ = ("_clean",)

    def __init__(self) -> None:
        super().__init__()
        self._clean = CleanContainers()

    def export(self, operands: tuple[Any, ...], origin: Origin, may_disarm: bool) -> Export | None:
        """`None` if the operands are only numbers, text and real arrays."""
        tracer = this_thread.tracer
        if tracer is not None and tracer.callback_arguments and not may_disarm:
            tracer.callback_arguments.release(tracer.callback_arguments)  # the library may hold their memory
        export = None
        if not _PLAIN.issuperset(map(type, operands)):
            self._clean.begin(tracer and tracer.moment)
            export = Export(operands, f"{origin.package} needed it", self._clean, origin.package)
            self._clean.end(not export.had_lazies)
        if not may_disarm:
            self.stay_armed()
        elif export is None or not export.had_lazies:
            self.note_idle()
        return export

    def recorder(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[..., Any] | None:
        """What to call in place of a library's function, if this call of it is to be recorded."""
        if (spelling := of_a_library(function)) is None or (tracer := current_tracer()) is None or not _applies():
            return None
        if any(callable(x) and not isinstance(x, type) for x in (*args, *keywords.values())):
            return None  # a callback, which must cross the boundary
        owner = (function.__self__,) if spelling.is_method else ()
        if not spelling.is_worthwhile or not spelling.is_worthwhile(*owner, *args, **keywords):
            return None
        self.stay_armed()
        return lambda *args, **keywords: tracer.call(function, args, keywords)


class _Multiplier(functools.partial[Any]):
    """Stands on the left of a product, and is called with what stands on the right."""

    __mul__ = __matmul__ = functools.partial.__call__


class _OperatorHook(_ExportingHook):
    __slots__ = ("_finish", "_methods", "_receivers", "_stores", "_subscripts")

    def __init__(self, operator: Operator) -> None:
        super().__init__()
        self._receivers, self._stores, self._methods = operator.receivers, operator.stores, operator.methods
        self._finish = () if operator.stores else (_arrive,)
        self._subscripts = operator.operands == 2 and operator.receivers == (0,) and not operator.stores

    def __call__(self, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(operands) == 2 and not self._stores:
            left, right = operands
            if type(left) in _USUAL and type(right) in _USUAL:
                self.note_idle()
                return right, left, _arrive
        for place in self._receivers:
            if (kind := type(receiver := operands[place])) in _USUAL:
                continue
            if kind is np.ndarray:
                _protect_callback_arguments([receiver])
                if not self._stores:  # NumPy's protocols bring it to the tracer
                    continue
            patcher.patch_class(kind)
            if (origin := origin_of_class(kind)).trust is Trust.FOREIGN and _applies():
                if self._methods and origin.package in _SPELT:
                    method, other = getattr(receiver, self._methods[place], None), operands[1 - place]
                    if recorder := self.recorder(method, (other,), {}):
                        return other, _Multiplier(recorder), _arrive
                return self._cross(operands, receiver, origin)
        first, tracer = type(operands[0]), this_thread.tracer
        if first is LazyArray and self._stores and tracer:
            tracer.assignments += 1
        else:
            self.note_idle()
        if first is np.ndarray is type(operands[1]) and self._receivers[1:] and tracer:
            operands = lazy_if_growing(tracer, operands)
        elif first is np.ndarray and self._subscripts and tracer and type(operands[1]) in (LazyArray, tuple):
            operands = lazy_if_looked_up(tracer, *operands), operands[1]
        return operands[::-1] + self._finish

    def _cross(self, operands: tuple[Any, ...], receiver: Any, origin: Origin) -> tuple[Any, ...]:
        others = tuple([None if x is receiver else x for x in operands])  # it may be large, and holds nothing lazy
        is_numeric = type(receiver) is np.ndarray and not receiver.dtype.hasobject
        if (export := self.export(others, origin, may_disarm=is_numeric)) is None:
            return operands[::-1] + self._finish
        patcher.patch(*export.callbacks, wholly=True)
        operands = tuple([x if x is receiver else real for x, real in zip(operands, export.operands)])
        return operands[::-1] + (() if self._stores else (_ForeignCall(export, receiver, sys._getframe(2)),))


class _CallHook(_ExportingHook):
    __slots__ = ("_keywords",)

    def __init__(self, keywords: tuple[str, ...] | None) -> None:
        super().__init__()
        self._keywords = keywords

    def __call__(self, operands: tuple[Any, ...]) -> tuple[tuple[Any, ...], Callable[[list[Any]], Any]]:
        callee, given = operands[0], operands[1:]
        if id(callee) in CREATORS:
            return (*given[::-1], self._creator(callee)), _arrive
        if type(callee) in _DISPATCHERS and self._keywords is not None and _USUAL.issuperset(map(type, given)):
            self.note_idle()  # as below, for the commonest case
            return operands[::-1], _arrive
        arguments = given
        if self._keywords is None:
            given = (tuple(given[0]), *given[1:])
            arguments = (*given[0], *(given[1].values() if given[1:] else ()))
        trust, package = origin = origin_of_callable(callee)
        if package not in _CONVERT_THEIR_OPERANDS and package != "builtins":
            patcher.patch(callee)
        _protect_callback_arguments(arguments, callee)
        if trust is Trust.FOREIGN and package in _SPELT:
            args = given[0] if self._keywords is None else given[: len(given) - len(self._keywords)]
            if recorder := self.recorder(callee, args, keywords := self._keywords_in(given)):
                return (*given[::-1], recorder), _arrive
            if substitute := substitute_for(callee, args, keywords):
                self.stay_armed()
                return (*given[::-1], substitute), _arrive
        if package == estimators.PACKAGE and (guest := estimators.on_lazy_arrays(callee, arguments)):
            self.stay_armed()
            return (*given[::-1], guest), _arrive
        if (trust is Trust.FOREIGN or (trust is Trust.DUCK and _passes_on(callee, package, arguments))) and _applies():
            return self._cross(callee, given, origin)
        if trust is Trust.DUCK:
            if not _USUAL.issuperset(map(type, arguments)):
                patcher.patch(*filter(callable, arguments))
            if self._keywords == () and given:
                given = self._adapted(callee, given)
        self.note_idle()
        return (*given[::-1], callee), _arrive

    def _cross(self, callee: Any, given: tuple[Any, ...], origin: Origin) -> tuple[tuple[Any, ...], Any]:
        if origin.package == XARRAY and type(callee) is MethodType and callee.__name__ == "polyfit":
            origin = origin._replace(package="polyfit")  # it would take lazy weights, being `Hashable`, for a name
        export = self.export(given, origin, may_disarm=origin.package in _CONVERT_THEIR_OPERANDS)
        callbacks = export.callbacks if export else []
        if compilers.reads_bytecode(origin.package, self._keywords_in(given)):
            compilers.prepare(patcher, [callee, *callbacks])
        else:
            patcher.patch(*callbacks, wholly=True)
        owner = callee.__self__ if type(callee) in (MethodType, BuiltinFunctionType) else callee
        operands = given if export is None else export.operands
        if origin.package == XARRAY and any(map(_is_other_librarys, callbacks)) and lazy_arrays_in((owner, operands)):
            callee = functools.partial(_with_guarded_callbacks, callee)
        return (*operands[::-1], callee), _ForeignCall(export, owner, sys._getframe(2))

    def _adapted(self, callee: Any, given: tuple[Any, ...]) -> tuple[Any, ...]:
        """The arguments for the few functions that would see too much or too little as they are."""
        first = given[0]
        if _asks_for_the_type(callee, given):
            self.stay_armed()
            return (first.specimen(), *given[1:]) if type(first) is LazyArray and _applies() else given
        if (callee is eval or callee is exec) and type(first) in (str, CodeType) and patcher.calls:
            self.stay_armed()
            flags = sys._getframe(2).f_code.co_flags & __future__.annotations.compiler_flag
            code = _compiled(first, callee.__name__, flags) if type(first) is str else first
            return (patcher.instrumented(code) if is_users_file(code.co_filename) else code, *given[1:])
        if callee is np.take and type(first) is np.ndarray and given[1:] and this_thread.tracer:
            return lazy_if_looked_up(this_thread.tracer, first, given[1]), *given[1:]
        if tuple(map(type, given)) == (np.ndarray, np.ndarray) and this_thread.tracer:
            is_outer = callee is np.outer or (type(callee) is BuiltinFunctionType and callee.__name__ == "outer")
            if is_outer or (type(callee) is np.ufunc and callee.nin == 2):
                return lazy_if_growing(this_thread.tracer, given, is_outer)
        return given

    def _keywords_in(self, given: tuple[Any, ...]) -> dict[str, Any]:
        if self._keywords is None:
            return given[1] if given[1:] else {}
        return dict(zip(self._keywords[::-1], given[::-1]))

    def _creator(self, function: Callable[..., Any]) -> Callable[..., Any]:
        tracer = current_tracer()
        if tracer is None or (not _applies() and sys._getframe(2).f_code.co_filename in patcher.imported):
            if tracer is None and (this_thread.tracer is None or not this_thread.tracer.recording):
                self.note_idle()
            return function
        if not tracer.pays_here(0):  # a large result is adopted when it arrives
            self.note_idle()
            return function
        return lambda *args, **keywords: tracer.call(function, args, keywords)


@functools.lru_cache(maxsize=256)
def _compiled(text: str, mode: str, flags: int) -> CodeType:
    source = text.lstrip(" \t") if mode == "eval" else text
    return cast(CodeType, compile(source, "<string>", mode, flags, dont_inherit=True))


def _passes_on(callee: Any, package: str, arguments: tuple[Any, ...]) -> bool:
    """Whether it is the like of `map` with a foreign function, or of `setattr` with a foreign object."""
    if callee is setattr or package == "operator":
        return any(origin_of_class(kind).trust is Trust.FOREIGN for kind in set(map(type, arguments)) - _PLAIN)
    return (callee is map or package in _CALL_THEIR_OPERANDS) and any(
        callable(x) and id(x) not in CREATORS and origin_of_callable(x).trust is Trust.FOREIGN for x in arguments
    )


def _is_other_librarys(x: Any) -> bool:
    if not callable(x) or isinstance(x, type):
        return False
    trust, package = origin_of_callable(x)
    return trust is Trust.FOREIGN and package != XARRAY


def _with_guarded_callbacks(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """For the like of `apply_ufunc`, which would hand its lazy arrays to another library."""

    def guarded(x: Any) -> Any:
        return functools.wraps(x)(lambda *a, **k: call_across(x, a, k)) if _is_other_librarys(x) else x

    return function(*map(guarded, args), **{name: guarded(x) for name, x in keywords.items()})


def _asks_for_the_type(callee: Any, arguments: tuple[Any, ...]) -> bool:
    """In a way that a lazy array's `__class__` does not answer."""
    if callee is isinstance:
        return type(arguments[-1]) is not type
    return callee is hasattr or (callee is type and len(arguments) == 1)


def _protect_callback_arguments(operands: Iterable[Any], method: Any = None) -> None:
    if (tracer := this_thread.tracer) is not None and tracer.callback_arguments:
        for x in (*operands, method.__self__ if type(method) is BuiltinFunctionType else None):
            if type(x) is np.ndarray:
                tracer.callback_arguments.release_in(x)


def _calling_library(frame: FrameType) -> str | None:
    """The package that gets what the frame returns, if that is foreign code. Of compiled code it is not known."""
    outermost = this_thread.tracer and this_thread.tracer.outermost
    while (caller := frame.f_back) is not None and caller is not outermost:
        trust, package = origin_of_frame(frame := caller)
        if trust is Trust.FOREIGN or (trust is Trust.USER and not is_delegating(frame)):
            is_foreign = trust is Trust.FOREIGN or id(frame) in _frames_in_foreign_calls  # compiled code has no frames
            return package if is_foreign else None
    return None


class _EntryHook(Hook):
    __slots__ = ()

    def __call__(self, parameters: tuple[Any, ...]) -> tuple[Any, ...]:
        if np.ndarray in map(type, parameters) and (tracer := this_thread.tracer) is not None and tracer.is_adopting:
            large = {id(x): x for x in parameters if is_worth_tracing(tracer, x)}
            if large and _calling_library(sys._getframe(1)) is not None:
                lazy = {key: tracer.adopt_foreign(array) for key, array in large.items()}
                token = tracer.callback_arguments.scope([array.cell for array in lazy.values()])
                return (*[lazy.get(id(x), x) for x in parameters[::-1]], token)
        self.note_idle()
        return (*parameters[::-1], None)


class _ExitHook(Hook):
    __slots__ = ()

    def __call__(self, value: Any) -> Any:
        is_plain = type(value) in _PLAIN
        if is_plain and self.stays_armed:
            return value
        frame, outlives_the_call = sys._getframe(1), not patcher.calls  # as a generator can
        package = "" if outlives_the_call or frame.f_code.co_name in _CONVERSIONS else _calling_library(frame)
        if package is not None and _applies():
            self.stay_armed()
            return value if is_plain else exported(value, package)
        self.note_idle()
        return value


class _LoopHook(Hook):
    __slots__ = ()

    def __call__(self, iterator: Iterator[Any]) -> Iterator[Any]:
        if (tracer := current_tracer()) is not None:
            tracer.loops.enter(iterator)
        self.note_idle()
        return iterator


class _Hooks:
    call, operator, entry, exit, loop = _CallHook, _OperatorHook, _EntryHook, _ExitHook, _LoopHook


def _instrument(code: CodeType) -> CodeType:
    from distexec.trace.splicing import spliced  # only a rank that traces needs the assembler

    started, code = time.perf_counter(), spliced(code, _Hooks())
    if tracer := current_tracer():
        tracer.own_seconds += time.perf_counter() - started
    return code


def _note_import(top_level: FunctionType) -> None:
    """The new module may have names for an argument's memory."""
    if (tracer := current_tracer()) is not None and tracer.arguments and _applies():
        tracer.release_arguments_in([x for x in Reach([top_level]).arrays if type(x) is not LazyArray])


patcher = Patcher(_instrument, _note_import)


@contextmanager
def instrumenting(tracer: Tracer) -> Iterator[None]:
    importlib.import_module("distexec.trace.splicing")  # first, or the assembler could be taken for the user's code
    previous, this_thread.tracer = this_thread.tracer, tracer
    arm_hooks()
    try:
        with patcher.active():
            yield
    finally:
        this_thread.tracer = previous


def call_across(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    """As instrumented code would make the call."""
    (keywords, args, function), finish = _CallHook(None)((function, args, keywords))
    return finish([function(*args, **keywords)])
