"""What the user's function can reach, found before it runs: a walk over the heap, along the names that it uses."""

import dis
import functools
import gc
import operator
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any, NamedTuple

import numpy as np

from distexec.trace.containers import of_kinds
from distexec.trace.lazy import NUMPY_NUMBERS, LazyArray
from distexec.trace.origins import Trust, origin_of_callable, origin_of_class, origin_of_class_body, origin_of_code
from distexec.trace.patching import original, wrapped_by

_ATOMS = frozenset(
    {int, float, complex, bool, str, bytes, type(None), CodeType, FrameType, TracebackType, *NUMPY_NUMBERS}
)
_LOOK_UP_BY_TEXT = frozenset({"globals", "vars", "eval", "exec", "getattr", "__dict__", "attrgetter", "methodcaller"})
_IMPORT_BY_TEXT = frozenset({"import_module", "__import__", "modules"})
_PLAIN_CONTAINERS = frozenset({list, tuple, dict, set})


class _Names(NamedTuple):
    globals: frozenset[str]
    imports: frozenset[str]
    all: frozenset[str]
    """With attributes."""


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> _Names:
    instructions = list(dis.get_instructions(code))
    own = _Names(
        frozenset(x.argval for x in instructions if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")),
        frozenset(x.argval for x in instructions if x.opname in ("IMPORT_NAME", "IMPORT_FROM")),
        frozenset(code.co_names),
    )
    inner = [_names_in(constant) for constant in code.co_consts if type(constant) is CodeType]
    return _Names(*(frozenset().union(*parts) for parts in zip(own, *inner)))


class Variable(NamedTuple):
    scope: Any
    """A module's dict, or a closure's cell."""
    name: str = ""

    def get(self) -> Any:
        """`None` if it is not assigned."""
        return self.scope.get(self.name) if self.name else next(iter(gc.get_referents(self.scope)), None)

    def update(self, replace: Callable[[Any], Any]) -> None:
        if (new := replace(old := self.get())) is old:
            return
        if self.name:
            self.scope[self.name] = new
        else:
            self.scope.cell_contents = new


def variables_of(function: FunctionType) -> list[Variable]:
    names = sorted(_names_in(original(function.__code__)).globals)
    return [*(Variable(function.__globals__, name) for name in names), *map(Variable, function.__closure__ or ())]


class Reach:
    """Libraries' own modules and classes are not searched, but their objects are.

    Unless it is `thorough`, it looks into no container or object.
    """

    def __init__(self, roots: list[Any], thorough: bool = True) -> None:
        self.arrays: list[Any] = []
        """Real and lazy ones."""
        self.classes: list[type] = []
        """The user's, of the objects that were met."""
        self.variables: list[Variable] = []
        """The globals and free variables that the user's functions name."""
        self._thorough = thorough
        self._seen: dict[int, Any] = {}
        self._names: set[str] = set()
        self._namespaces: list[Any] = []
        """Of the user's modules and classes, whose members count once some code names them."""
        while roots := self._unseen(roots) or self._unseen(self._named_members()):
            members = gc.get_referents(*of_kinds(roots, _PLAIN_CONTAINERS)) if thorough else []
            others = of_kinds(roots, set(map(type, roots)) - _PLAIN_CONTAINERS)
            roots = members + [member for x in others for member in self._visit(x)]

    def _unseen(self, objects: list[Any]) -> list[Any]:
        objects = of_kinds(objects, set(map(type, objects)) - _ATOMS)
        unseen = dict(zip(map(id, objects), objects))
        for known in self._seen.keys() & unseen.keys():
            del unseen[known]
        self._seen |= unseen
        return list(unseen.values())

    def _named_members(self) -> list[Any]:
        takes_any = self._thorough and not self._names.isdisjoint(_LOOK_UP_BY_TEXT)
        return [
            member
            for namespace in self._namespaces
            for name, member in list(namespace.items())
            if takes_any or name in self._names or (type(member) is FunctionType and str(name).startswith("__"))
        ]

    def _visit(self, x: Any) -> list[Any]:
        kind: type = type(x)
        if kind is FunctionType:
            return self._visit_function(x)
        if issubclass(kind, ModuleType):
            if origin_of_code(vars(x).get("__file__") or _nowhere(x), vars(x).get("__name__")).trust is Trust.USER:
                self._namespaces.append(vars(x))
            return []
        if issubclass(kind, type):
            bodies = [vars(base) for base in x.__mro__ if origin_of_class_body(base).trust is Trust.USER]
            self._namespaces += bodies
            self.classes += [x] if bodies else []
            return []
        if issubclass(kind, (np.ndarray, LazyArray)):
            self.arrays.append(x)
            return [] if kind is LazyArray or not self._thorough else _inside_array(x)
        if kind is MethodType or kind is functools.partial:
            return gc.get_referents(x)
        if not self._thorough:
            return []
        if origin_of_class(kind).package == "distexec":
            return [wrapped_by(x)]
        if issubclass(kind, weakref.ref):
            return [weakref.ref.__call__(x)]
        if kind is operator.attrgetter or kind is operator.methodcaller:
            self._names.add(kind.__name__)
        if kind in weakref.ProxyTypes:
            with suppress(ReferenceError):
                return [x.__sizeof__.__self__]
        return [x.base] if kind is np.flatiter else gc.get_referents(x)

    def _visit_function(self, function: FunctionType) -> list[Any]:
        own = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values(), *vars(function).values()]
        if origin_of_callable(function).trust is not Trust.USER:
            return own + gc.get_referents(*function.__closure__ or ()) if self._thorough else []
        names = _names_in(original(function.__code__))
        self._names |= names.all
        if not names.globals.isdisjoint(("globals", "eval", "exec")):
            self._namespaces.append(function.__globals__)
        self.variables += (variables := variables_of(function))
        imported = _imported_by(names, function.__globals__.get("__package__")) if self._thorough else []
        return [*own, *map(Variable.get, variables), *imported]


def _imported_by(names: _Names, package: str | None) -> list[Any]:
    if not names.all.isdisjoint(_IMPORT_BY_TEXT):
        return list(sys.modules.values())
    return [sys.modules.get(prefix + name) for name in names.imports for prefix in ("", f"{package}.")]


def _nowhere(module: ModuleType) -> str:
    """A path for a module without a file: a notebook's is the user's, and one that is built in is not."""
    return "<frozen>" if vars(module).get("__name__") in sys.builtin_module_names else "<notebook>"


def _inside_array(array: Any) -> list[Any]:
    """A subclass's attributes, such as a mask, and the members of an array of objects."""
    return gc.get_referents(array) + (list(np.asarray(array).flat) if array.dtype == object else [])
