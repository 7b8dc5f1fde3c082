"""Giving the user's functions instrumented code while a call is traced, and their own back afterwards."""

import functools
import logging
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

from distexec.trace.origins import Trust, origin_of_callable, origin_of_class_body, origin_of_code, unbound

_NEVER_COMPUTE = frozenset({"__repr__", "__str__", "__format__", "__hash__", "__del__", "__annotate_func__"})
_CALL_NO_METHODS = frozenset({"", "abc", "builtins", "typing"})
"""The packages of base classes that, unlike `Thread`, call none of a subclass's ordinary methods."""
_originals: dict[int, weakref.ref[CodeType]] = {}
"""By the identity of the instrumented code. Code objects from different files can be equal."""


def original(code: CodeType) -> CodeType:
    return (id(code) in _originals and _originals[id(code)]()) or code


class Patcher:
    """Functions are patched as they are met, since most of a large program never runs."""

    def __init__(self, instrument: Callable[[CodeType], CodeType], on_import: Callable[[FunctionType], None]) -> None:
        """`on_import` is shown a module's top level, before that runs."""
        self._instrument, self.on_import = instrument, on_import
        self._codes: dict[int, CodeType] = {}
        self._functions: weakref.WeakKeyDictionary[FunctionType, CodeType] = weakref.WeakKeyDictionary()
        self._classes: set[tuple[type, bool]] = set()
        self._lock = threading.Lock()
        self.calls = 0
        """In progress, on all threads."""
        self.imported: set[str] = set()
        """The files that those have imported."""

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._lock:
            self.calls += 1
            if self.calls == 1:
                sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            with self._lock:
                self.calls -= 1
                if not self.calls:
                    self._undo()

    def _undo(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)
        for function in list(self._functions):
            self.restore(function)
        self._classes.clear()
        self.imported.clear()

    def instrumented(self, code: CodeType) -> CodeType:
        if id(code) in _originals:
            return code
        if id(code) not in self._codes:
            try:
                result = self._instrument(code)
            except Exception as error:
                notice = "distexec: cannot instrument %s in %s (%r), so less of it is traced"
                logging.getLogger("distexec").warning(notice, code.co_qualname, code.co_filename, error)
                result = code.replace()
            self._codes[id(code)], _originals[id(result)] = result, weakref.ref(code)
            weakref.finalize(code, self._codes.pop, id(code)).atexit = False
            weakref.finalize(result, _originals.pop, id(result)).atexit = False
        return self._codes[id(code)]

    def patch(self, *objects: Any, wholly: bool = False) -> None:
        """Whatever calling or using them may run unseen. With `wholly`, a library may call any of their methods."""
        for x in map(unbound, objects):
            if type(x) is FunctionType:
                self._patch_function(x)
            else:
                self.patch_class(x if issubclass(type(x), type) else type(x), wholly)
            if (inner := wrapped_by(x)) is not None:
                self.patch(inner)

    def _patch_function(self, function: FunctionType) -> None:
        code = function.__code__
        if id(code) not in _originals and self.calls and origin_of_callable(function).trust is Trust.USER:
            self._functions[function], function.__code__ = code, self.instrumented(code)

    def patch_class(self, kind: type, wholly: bool = False) -> None:
        """Ordinary methods can wait until the user's code calls them."""
        if (kind, wholly) in self._classes or not self.calls:
            return
        self._classes.add((kind, wholly))
        wholly |= any(origin_of_class_body(base).package not in _CALL_NO_METHODS for base in kind.__mro__ or ())
        for name, function in methods_of(kind):
            is_implicit = name.startswith("__") and name not in _NEVER_COMPUTE
            if wholly or is_implicit or not name:
                self.patch(function)

    def restore(self, function: FunctionType) -> None:
        code = self._functions.pop(function, None)
        if code is not None and original(function.__code__) is code:  # unless a reloader has given it new code
            function.__code__ = code

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """As a finder in `sys.meta_path`: the top level of a user's module is instrumented too."""
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        is_source = spec is not None and type(spec.loader) is SourceFileLoader
        if spec and spec.origin and is_source and origin_of_code(spec.origin, name).trust is Trust.USER:
            spec.loader = _Loader(name, spec.origin, self)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, patcher: Patcher) -> None:
        super().__init__(name, path)
        self._patcher = patcher

    def exec_module(self, module: ModuleType) -> None:
        plain = module.__loader__ = SourceFileLoader(self.name, self.path)
        if module.__spec__ is not None:
            module.__spec__.loader = plain
        code = plain.get_code(self.name)
        assert code is not None
        self._patcher.imported.add(code.co_filename)
        self._patcher.on_import(FunctionType(code, vars(module)))
        exec(self._patcher.instrumented(code), vars(module))


def wrapped_by(decorated: Any) -> Any:
    """The function inside a decorator's wrapper, or `None`."""
    with suppress(AttributeError, TypeError):
        return object.__getattribute__(decorated, "__dict__").get("__wrapped__") if callable(decorated) else None
    return None


def methods_of(kind: type) -> Iterator[tuple[str, Any]]:
    """Those that the user wrote, with their names. A property's have none."""
    for base in kind.__mro__ or ():
        for name, member in list(vars(base).items()) if origin_of_class_body(base).trust is Trust.USER else ():
            if issubclass(type(member), property):
                yield from (("", part) for part in (member.fget, member.fset) if part is not None)
            elif type(member) is functools.cached_property:
                yield "", member.func
            elif type(member) in (staticmethod, classmethod):
                yield name, member.__func__
            elif type(member) is FunctionType:
                yield name, member
