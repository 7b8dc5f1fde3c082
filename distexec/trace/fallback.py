"""Calling a function on real arrays, on this rank, between segments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distexec.trace.lazy import ArrayRecorder, LazyArray, is_traceable
from distexec.trace.registry import of_a_library
from distexec.trace.rules import Rules

_CHANGE_FIRST_ARGUMENT = {
    *(np.copyto, np.put, np.putmask, np.place, np.put_along_axis, np.fill_diagonal, operator.setitem),
    *(
        function
        for name, function in vars(operator).items()
        if name[:3] == "__i" and hasattr(operator, "__" + name[3:])
    ),
}
_PLAIN = (np.ndarray, np.generic, int, float, complex, str, type(None))


def nested_map(function: Callable[[Any], Any], x: Any) -> Any:
    """Through the containers in which NumPy's functions take and return arrays."""
    kind = type(x)
    if kind is tuple or kind is list:
        return kind([nested_map(function, item) for item in x])
    if kind is dict:
        return {key: nested_map(function, item) for key, item in x.items()}
    if issubclass(kind, tuple) and hasattr(kind, "_make"):
        return kind._make([nested_map(function, item) for item in x])
    return function(x)


def leaves(x: Any) -> list[Any]:
    found: list[Any] = []
    nested_map(found.append, x)
    return found


def call_on_real(
    tracer: ArrayRecorder, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Arrays are lent read-only where possible, because that leaves their copies on other ranks valid."""
    if not tracer.recording and not keywords and (real := _already_real(args)):
        result = function(*real)
        return args[0] if result is real[0] else result
    lazies = [x for x in leaves((args, keywords)) if type(x) is LazyArray]
    if not lazies:  # any that brought us here are in a container that we do not know, and would do so again
        function = getattr(function, "_implementation", function)
    written = leaves(keywords.get("out"))
    if function in _CHANGE_FIRST_ARGUMENT or function.__name__ == "at" or getattr(function, "mutates", False):
        written += args[:1]
    if tracer.rules >= Rules.BOUNDARY and any(map(_is_callback, leaves((args, keywords)))):
        written = lazies  # it may write, and must not be called twice
    elif of_a_library(function):
        written = lazies  # its compiled code may not ask whether it may write
    tracer.gather(lazies, reason=function.__name__)
    call = _Call(tracer, function, args, keywords)
    try:
        result = call.make([x for x in written if type(x) is LazyArray])
        if not call.aliases_read_only(result):
            return call.wrap(result)
    except (ValueError, TypeError) as error:
        if not call.read_only or not any(word in str(error) for word in ("read-only", "writ", "not acceptable")):
            raise
    return call.wrap(call.make(lazies))


def _is_callback(x: Any) -> bool:
    return callable(x) and not isinstance(x, type)


def _already_real(args: tuple[Any, ...]) -> list[Any] | None:
    """The quick way, for a call that has gone over to NumPy but still names its lazy arrays."""
    real = [x._real if type(x) is LazyArray else x for x in args]
    for x, given in zip(real, args):
        if (x is None and given is not None) or not isinstance(x, _PLAIN):
            return None
    return real


class _Call:
    def __init__(self, tracer: ArrayRecorder, function: Callable[..., Any], args: Any, keywords: Any) -> None:
        self.tracer, self.function, self.args, self.keywords = tracer, function, args, keywords
        self.real: dict[int, tuple[LazyArray, Any]] = {}
        self.read_only: list[Any] = []

    def make(self, written: list[LazyArray]) -> Any:
        self.real = {id(x): (x, self.tracer.hand_out(x, to_write=True)) for x in written}
        self.read_only = []
        return self.function(*nested_map(self._lend, self.args), **nested_map(self._lend, self.keywords))

    def _lend(self, x: Any) -> Any:
        if type(x) is not LazyArray:
            return x
        if id(x) not in self.real:
            real = self.tracer.hand_out(x, to_write=False)
            self.real[id(x)] = x, real
            if not x.is_scalar and x.cell.root.value is not None:
                self.read_only.append(real)
        return self.real[id(x)][1]

    def aliases_read_only(self, result: Any) -> bool:
        arrays = [x for x in leaves(result) if isinstance(x, np.ndarray) and self._lazy_for(x) is None]
        return any(np.may_share_memory(x, lent) for x in arrays if not x.flags.owndata for lent in self.read_only)

    def _lazy_for(self, real: Any) -> LazyArray | None:
        return next((lazy for lazy, lent in self.real.values() if lent is real), None)

    def wrap(self, result: Any) -> Any:
        """Arguments that came back are themselves again, and fresh arrays become lazy, so that tracing goes on."""
        given = [x for x in leaves((self.args, self.keywords)) if type(x) is not LazyArray]
        arrays = [x for x in given if type(x) is np.ndarray] + [lent for _, lent in self.real.values()]
        # A callback could hand back an array that the user still has.
        may_adopt = self.tracer.recording and not any(map(_is_callback, given))
        may_adopt &= not of_a_library(self.function)  # its hook adopts, and sees that such arrays do not pile up
        results = [x for x in leaves(result) if type(x) is np.ndarray]

        def wrap_one(x: Any) -> Any:
            if (lazy := self._lazy_for(x)) is not None:
                return lazy
            if may_adopt and is_traceable(x) and x.flags.writeable and (x.flags.c_contiguous or x.flags.f_contiguous):
                others = arrays + results
                if sum(np.may_share_memory(x, other) for other in others) == 1:
                    return self.tracer.adopt(x)
            return x

        return nested_map(wrap_one, result) if results else result
