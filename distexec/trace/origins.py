"""Whose code a function, a class or a frame is, and so whether it may be given lazy arrays."""

import atexit
import builtins
import functools
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from distexec.trace.frames import XARRAY, is_users_file

T = TypeVar("T")


class Trust(Enum):
    USER = "It is instrumented, so whatever it passes on is seen."
    DUCK = "It only holds objects, or uses them through their own methods."
    FOREIGN = "It may hand them to compiled code, or go by their types."


class Origin(NamedTuple):
    trust: Trust
    package: str


_USERS = Origin(Trust.USER, "")
_DUCK_TYPED = tuple(
    f"{name}."
    for name in (
        *("abc", "asyncio", "bisect", "builtins", "collections", "collections_abc", "concurrent", "contextlib"),
        *("copy", "dataclasses", "enum", "functools", "heapq", "inspect", "itertools", "logging"),
        *("numbers", "operator", "queue", "random", "thread", "threading", "types", "typing", "warnings", "weakref"),
        *("numpy.polynomial", "numpy.lib._polynomial_impl", "numpy._core._ufunc_config"),
        *("distexec", "einops", "opt_einsum", "tqdm"),
    )
)
_INTERPRETERS_TYPES = frozenset(
    {x for module in (builtins, types) for x in vars(module).values() if isinstance(x, type)}
    | {type({}.keys()), type({}.values()), type({}.items())}
) - {bytes, bytearray, memoryview, getattr(types, "CapsuleType", None)}
"""Compiled libraries' types may claim the module `builtins` too."""
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_NUMPY, _DISPATCHER = Origin(Trust.DUCK, "numpy"), type(np.concatenate)
_SPECIAL_TYPES = {
    np.ufunc: _NUMPY,
    _DISPATCHER: _NUMPY,
    np.poly1d: _NUMPY,
    type(functools.cache(abs)): Origin(Trust.FOREIGN, "functools"),  # it keeps results where nothing can replace them
}
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)

_users_packages: list[str] = []


def by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """A cache. It lets go at exit, or a class would keep its module's globals, and their files would not be closed."""
    cached = functools.lru_cache(maxsize=1024)(function)
    atexit.register(cached.cache_clear)
    return cached


@contextmanager
def counted_as_users(function: Any) -> Iterator[None]:
    """The package of the function that is to be traced is the user's, even if it is installed."""
    trust, package = origin_of_callable(function := unbound(function))
    is_python = type(function) is types.FunctionType or not _is_compiled(type(function))
    is_library = package in ("numpy", "scipy", *sys.stdlib_module_names) or hasattr(function, "py_func")
    if trust is not Trust.FOREIGN or not is_python or is_library:
        yield
        return
    _users_packages.append(package)
    _forget()
    try:
        yield
    finally:
        _users_packages.remove(package)
        _forget()


def _forget() -> None:
    origin_of_code.cache_clear()
    cast(Any, origin_of_class).cache_clear()


def unbound(function: Any) -> Any:
    while type(function) is types.MethodType or issubclass(type(function), functools.partial):
        function = function.__func__ if type(function) is types.MethodType else function.func
    return function


def origin_of_callable(callee: Any) -> Origin:
    """It reads no attribute that the object could compute."""
    kind = type(callee := unbound(callee))
    if kind is types.FunctionType:
        if callee is np.isscalar or callee is np.iterable:
            return _NUMPY
        return origin_of_code(callee.__code__.co_filename, callee.__globals__.get("__name__"))
    if kind is types.BuiltinFunctionType or kind is types.MethodWrapperType:
        callee = callee.__self__
        if callee is None or type(callee) is types.ModuleType:
            return _installed(getattr(callee, "__name__", ""))
    elif kind.__name__ == "cython_function_or_method":
        return Origin(Trust.FOREIGN, str(callee.__module__).partition(".")[0])
    elif kind in _DESCRIPTORS:
        callee = callee.__objclass__
    return origin_of_class(callee if issubclass(type(callee), type) else type(callee))


def origin_of_frame(frame: types.FrameType) -> Origin:
    return origin_of_code(frame.f_code.co_filename, frame.f_globals.get("__name__"))


@functools.lru_cache(maxsize=1024)
def origin_of_code(path: str, module: str | None) -> Origin:
    is_users = is_users_file(path) or (module or "").partition(".")[0] in _users_packages
    return _USERS if is_users else _installed(module or "")


@by_class
def origin_of_class(kind: type) -> Origin:
    """A class that inherits from a foreign one is foreign."""
    origins = [_SPECIAL_TYPES.get(base) or origin_of_class_body(base) for base in kind.__mro__ or [kind]]
    return next((origin for origin in origins if origin.trust is Trust.FOREIGN), origins[0])


@by_class
def is_labelled(kind: type) -> bool:
    """Whether it is one of xarray's, whose objects may hold large lazy arrays."""
    return origin_of_class(kind).package == XARRAY


def origin_of_class_body(kind: type) -> Origin:
    name = str(kind.__module__)
    if name == "builtins" and _is_compiled(kind):
        return Origin(Trust.DUCK if kind in _INTERPRETERS_TYPES else Trust.FOREIGN, name)
    if _is_compiled(kind):
        return _installed(name)
    path = getattr(sys.modules.get(name), "__file__", None)
    if path is None:
        return _installed(name) if name in sys.stdlib_module_names and name != "builtins" else _USERS
    return origin_of_code(path, name) if path.endswith(".py") or name == "__main__" else _installed(name)


def _is_compiled(kind: type) -> bool:
    is_static = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
    return is_static or type(vars(kind).get("__new__")) is types.BuiltinFunctionType


@functools.lru_cache(maxsize=1024)
def _installed(module: str) -> Origin:
    name = module.removeprefix("_")  # the standard library's compiled halves
    return Origin(Trust.DUCK if f"{name}.".startswith(_DUCK_TYPED) else Trust.FOREIGN, name.partition(".")[0])
