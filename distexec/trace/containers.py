"""Finding and replacing the arrays in users' lists, dicts and objects."""

from __future__ import annotations

import copy
import dataclasses
import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from distexec.trace.frames import is_users_file
from distexec.trace.lazy import LazyArray

_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), FunctionType, ModuleType, FrameType})
_MUTABLE = (list, dict, deque, set)
DEEPEST = 32
DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


class Substitution:
    """Replaces each array that can be reached from an object. Whatever is mutable is changed in place.

    So when the function adds to a list or a dict that it was given, the caller sees that, as without distexec.
    It `opens` the attributes of some classes' objects: by default, the user's.
    """

    def __init__(self, convert: Callable[[Any], Any], opens: Callable[[type], bool] | None = None) -> None:
        self._convert, self._opens = convert, opens or _is_users_class
        self._done: dict[int, tuple[Any, Any]] = {}

    def __call__(self, x: Any, depth: int = 0) -> Any:
        kind: Any = type(x)
        if kind in _ATOMS or depth > DEEPEST:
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
                result = rebuilt(x, items)
        elif kind is slice and LazyArray in map(type, (x.start, x.stop, x.step)):
            result = slice(*self((x.start, x.stop, x.step), depth))
        elif issubclass(kind, DICT_VIEWS):
            self(gc.get_referents(x), depth)
        elif (is_open := self._opens(kind)) or issubclass(kind, _MUTABLE):
            replace_members(x, lambda member: self(member, depth + 1), is_open)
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


def rebuilt(old: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """A tuple of the same class, with whatever further attributes it has. A compiled class cannot be copied so."""
    try:
        new = tuple.__new__(type(old), items)
    except TypeError:
        return old
    getattr(new, "__dict__", {}).update(getattr(old, "__dict__", {}))
    return new


def replace_members(x: Any, replace: Callable[[Any], Any], with_attributes: bool) -> None:
    """Past whatever the object's own class does on assignment, since to the program nothing changes."""
    kind: Any = type(x)
    if issubclass(kind, (dict, set)) and LazyArray in map(type, x):
        keyed = {replace(key): x[key] if isinstance(x, dict) else None for key in x}
        x.clear()
        x.update(keyed)

    def replace_all(members: Iterable[tuple[Any, Any]], assign: Callable[..., None], target: Any = x) -> None:
        for key, member in [pair for pair in members if type(pair[1]) not in _ATOMS]:
            if (new := replace(member)) is not member:
                assign(target, key, new)

    if issubclass(kind, dict):
        replace_all(dict.items(x), dict.__setitem__)
    elif issubclass(kind, (list, deque)):
        base: Any = list if issubclass(kind, list) else deque
        replace_all(enumerate(base.__iter__(x)), base.__setitem__)
    if with_attributes:
        attributes = object.__getattribute__(x, "__dict__") if kind.__dictoffset__ else {}
        replace_all(attributes.items(), dict.__setitem__, attributes)
        replace_all(_slots(x), lambda target, slot, new: slot.__set__(target, new))


def _slots(x: Any) -> Iterator[tuple[MemberDescriptorType, Any]]:
    for base in type(x).__mro__:
        for slot in vars(base).values() if "__slots__" in vars(base) else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):  # not yet assigned
                    yield slot, slot.__get__(x)
