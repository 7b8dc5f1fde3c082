"""Finding and replacing the arrays in users' lists, dicts and objects."""

from __future__ import annotations

import copy
import dataclasses
import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from distexec.trace.cell import Cell, ReshapedCell
from distexec.trace.frames import is_users_file
from distexec.trace.lazy import LazyArray

_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), FunctionType, ModuleType, FrameType})
_MUTABLE = (list, dict, deque, set)
_DEEPEST = 32


class Substitution:
    """Replaces each array that can be reached from an object. Whatever is mutable is changed in place.

    So when the function adds to a list or a dict that it was given, the caller sees that, as without distexec.
    """

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert
        self._done: dict[int, tuple[Any, Any]] = {}

    def __call__(self, x: Any, depth: int = 0) -> Any:
        kind: Any = type(x)
        if kind in _ATOMS or depth > _DEEPEST:
            return x
        if id(x) in self._done:
            return self._done[id(x)][1]
        self._done[id(x)] = x, x
        result = x
        if issubclass(kind, (np.ndarray, LazyArray)):
            result = self._convert(x)
        elif issubclass(kind, tuple):
            items = [self(item, depth + 1) for item in x]
            if any(new is not old for new, old in zip(items, x)):
                result = tuple.__new__(kind, items)
        elif issubclass(kind, _MUTABLE) or _is_users_class(kind):
            _replace_members(x, lambda member: self(member, depth + 1))
        self._done[id(x)] = x, result
        return result


def arrays_in(x: Any) -> list[Any]:
    """Real and lazy ones."""
    found = []

    def note(array: Any) -> Any:
        found.append(array)
        return array

    Substitution(note)(x)
    return found


def lazy_arrays_in(x: Any) -> list[LazyArray]:
    return [array for array in arrays_in(x) if type(array) is LazyArray]


def copied(x: Any) -> Any:
    """A deep copy, which shares with the original whatever cannot be copied, such as an open file."""
    memo: dict[int, Any] = {}
    queue, seen = [x], set()
    for member in queue:
        kind: Any = type(member)
        if kind in _ATOMS or id(member) in seen:
            continue
        seen.add(id(member))
        if issubclass(kind, (tuple, *_MUTABLE, MethodType, partial)) or _is_users_class(kind):
            queue += gc.get_referents(member)
            continue
        try:
            copy.deepcopy(member, memo)
        except Exception:
            memo[id(member)] = member
    return copy.deepcopy(x, memo)


@lru_cache(maxsize=1024)
def _is_users_class(kind: type) -> bool:
    if issubclass(kind, (type, np.ndarray, np.generic)) or kind.__module__.startswith(("builtins", "distexec.")):
        return False
    module = sys.modules.get(kind.__module__)
    if module is None or kind.__module__ == "__main__" or kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        return True
    return is_users_file(getattr(module, "__file__", None) or np.__file__)


def _replace_members(x: Any, replace: Callable[[Any], Any]) -> None:
    kind: Any = type(x)
    if issubclass(kind, (dict, set)) and any(type(key) is LazyArray for key in x):
        rebuilt = {replace(key): x[key] if isinstance(x, dict) else None for key in x}
        x.clear()
        x.update(rebuilt)

    def replace_all(members: Iterable[tuple[Any, Any]], assign: Callable[..., None]) -> None:
        for key, member in [pair for pair in members if type(pair[1]) not in _ATOMS]:
            if (new := replace(member)) is not member:
                assign(x, key, new)

    if issubclass(kind, dict):
        replace_all(dict.items(x), dict.__setitem__)
    elif issubclass(kind, (list, deque)):
        replace_all(enumerate(x), kind.__setitem__)
    if _is_users_class(kind):
        slots = [name for base in kind.__mro__ for name, a in vars(base).items() if type(a) is MemberDescriptorType]
        replace_all(getattr(x, "__dict__", {}).items(), object.__setattr__)
        replace_all(((name, getattr(x, name, None)) for name in slots), object.__setattr__)


def replace_strays(cells: list[Cell], convert: Callable[[LazyArray], Any]) -> None:
    """Replace the lazy arrays on these cells wherever the program has put them, as in a global or a closure."""
    derived = [x for x in gc.get_referrers(*cells) if type(x) is ReshapedCell]
    strays: list[Any] = [x for x in gc.get_referrers(*cells, *derived) if type(x) is LazyArray]
    real = {id(stray): convert(stray) for stray in strays}
    originals = list(strays)
    for _ in range(_DEEPEST):
        tuples = []
        for holder in gc.get_referrers(*originals) if originals else ():
            if holder is originals or holder is strays:
                continue
            kind: Any = type(holder)
            if kind is CellType:
                holder.cell_contents = real[id(holder.cell_contents)]
            elif isinstance(holder, tuple):
                real[id(holder)] = tuple.__new__(type(holder), [real.get(id(x), x) for x in holder])
                tuples.append(holder)
            elif issubclass(kind, _MUTABLE) or _is_users_class(kind):
                with suppress(AttributeError, TypeError):
                    _replace_members(holder, lambda member: real.get(id(member), member))
        strays += tuples  # keeps their identities from being reused
        originals = tuples
