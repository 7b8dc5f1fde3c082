"""`np.zeros` and its like take no array, so NumPy offers no hook for them. So the user's `np` becomes a stand-in.

NumPy's own module is never touched: compiled libraries call `np.empty` too, and write to what they get.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from distexec.trace.active import current_tracer, this_thread
from distexec.trace.frames import is_our_file, is_users_file
from distexec.trace.reach import unbound
from distexec.trace.registry import CREATORS
from distexec.trace.tracer import Tracer


class _Creator:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        tracer = current_tracer()
        return self._function(*args, **keywords) if tracer is None else tracer.call(self._function, args, keywords)

    def __reduce__(self) -> Any:
        return getattr, (_stand_ins()[id(np)], self._function.__name__)


class _NumPy(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def __reduce__(self) -> Any:
        return importlib.import_module, ("numpy",)


@functools.cache
def _stand_ins() -> dict[int, Any]:
    """By the identity of what each stands for."""
    creators = {function.__name__: _Creator(function) for function in CREATORS}
    module = _NumPy("numpy")
    vars(module).update({name: x for name, x in vars(np).items() if name != "__getattr__"}, **creators)
    return {id(np): module, **{id(function): creators[function.__name__] for function in CREATORS}}


def _namespace_of(x: object) -> dict[str, Any] | None:
    kind = type(x)
    if kind is FunctionType:
        return x.__globals__  # type: ignore[attr-defined,no-any-return]
    module = x if kind is ModuleType else sys.modules.get((x if issubclass(kind, type) else kind).__module__)
    return None if module is None else vars(module)


def _users_namespaces(function: Callable[..., Any]) -> list[dict[str, Any]]:
    """The function's own globals, and those of the user's other modules that they lead to."""
    function = unbound(function)
    own = _namespace_of(function)
    found = (
        [own] if own and not is_our_file(own.get("__file__") or "") and "scipy" not in own.get("__name__", "") else []
    )
    seen = {id(own)}
    for namespace in found:
        for x in [getattr(function, "__wrapped__", None), *namespace.values()]:
            other = _namespace_of(x)
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                if (path := other.get("__file__")) and is_users_file(path):
                    found.append(other)
    return found


@contextmanager
def lazy_creation(tracer: Tracer, function: Callable[..., Any]) -> Iterator[None]:
    stand_ins = _stand_ins()
    swapped = [
        (namespace, name, x)
        for namespace in _users_namespaces(function)
        for name, x in list(namespace.items())
        if id(x) in stand_ins
    ]
    previous, this_thread.tracer = getattr(this_thread, "tracer", None), tracer
    for namespace, name, x in swapped:
        namespace[name] = stand_ins[id(x)]
    try:
        yield
    finally:
        this_thread.tracer = previous
        for namespace, name, x in swapped:
            if namespace.get(name) is stand_ins[id(x)]:
                namespace[name] = x
