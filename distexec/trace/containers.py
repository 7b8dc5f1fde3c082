"""Finding and replacing the arrays in users' lists, dicts and objects."""

from __future__ import annotations

import copy
import dataclasses
import gc
import sys
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from distexec.trace.frames import is_users_file
from distexec.trace.lazy import LazyArray
from distexec.trace.origins import Trust, by_class, is_labelled, origin_of_class

_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), FunctionType, ModuleType, FrameType})
_MUTABLE = (list, dict, deque, set)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_CONTAINERS = (tuple, frozenset, slice, *_MUTABLE, *_DICT_VIEWS)
DEEPEST = 32

Kinds = Callable[[type], bool]


def of_kinds(objects: list[Any], kinds: Container[type]) -> list[Any]:
    """At C's speed, since a list may hold a million numbers."""
    return list(compress(objects, map(kinds.__contains__, map(type, objects))))


class Survey:
    """A breadth-first search through containers, and through the attributes of the objects that it `opens`."""

    def __init__(self, root: Any, opens: Kinds, narrow: Callable[[list[Any]], list[Any]] | None = None) -> None:
        """`narrow` says which of a level's containers to enter."""
        self.opens = opens
        self.containers: list[list[Any]] = []
        """Level by level."""
        self._levels: list[tuple[list[Any], set[type]]] = []
        members, seen = [root], set[int]()
        while members and len(self._levels) <= 2 * DEEPEST:  # an object's dict is a level of its own
            kinds = set(map(type, members))
            self._levels.append((members, kinds))
            found = of_kinds(members, {kind for kind in kinds if issubclass(kind, _CONTAINERS) or opens(kind)})
            unique = dict(zip(map(id, found), found))
            for known in seen.intersection(unique):
                del unique[known]
            seen.update(unique)
            self.containers.append(list(unique.values()) if narrow is None else narrow(list(unique.values())))
            members = gc.get_referents(*self.containers[-1])

    def find(self, is_wanted: Kinds) -> list[Any]:
        found = []
        for members, kinds in self._levels:
            if wanted := set(filter(is_wanted, kinds)):
                found += of_kinds(members, wanted)
        return found

    def ways_to(self, targets: list[Any]) -> set[int]:
        """The identities of these objects, and of the containers through which they are reached."""
        ways, count = set(map(id, targets)), 0
        while len(ways) > count:  # again, since a container is listed only where it was first met
            count = len(ways)
            for containers, (members, _) in reversed(list(zip(self.containers, self._levels[1:]))):
                if not ways.isdisjoint(map(id, members)):
                    ways.update(id(x) for x in containers if not ways.isdisjoint(map(id, gc.get_referents(x))))
        return ways


class Substitution:
    """Replaces each array that can be reached from an object. Whatever is mutable is changed in place.

    So when the function adds to a list or a dict that it was given, the caller sees that, as without distexec.
    """

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert
        self._done: dict[int, tuple[Any, Any]] = {}
        self._ways: set[int] = set()
        self._targets: set[int] = set()
        self._opens: Kinds = is_users_class

    def __call__(self, x: Any) -> Any:
        if type(x) in _ATOMS:
            return x
        survey = Survey(x, is_users_class)
        if labelled := survey.find(is_labelled):  # their real arrays are xarray's, and stay as they are
            inner = Survey(labelled, is_labelled)
            self.replace(labelled, inner, inner.find(is_lazy))
        return self.replace(x, survey, survey.find(_is_array))

    def replace(self, x: Any, survey: Survey, targets: list[Any]) -> Any:
        """Only these, which the survey of `x` has found."""
        self._targets, self._ways, self._opens = set(map(id, targets)), survey.ways_to(targets), survey.opens
        return self._visit(x, 0)

    def _visit(self, x: Any, depth: int) -> Any:
        if id(x) not in self._ways or depth > DEEPEST:
            return x
        if id(x) in self._done:
            return self._done[id(x)][1]
        self._done[id(x)] = x, x
        kind, result, visit = type(x), x, partial(self._visit, depth=depth + 1)
        if id(x) in self._targets:
            result = self._convert(x)
        elif issubclass(kind, (tuple, frozenset)):
            result = rebuilt(x, list(map(visit, x)))
        elif kind is slice:
            result = slice(*map(visit, (x.start, x.stop, x.step)))
        elif issubclass(kind, _DICT_VIEWS):
            visit(*gc.get_referents(x))
        else:
            replace_members(x, visit, self._opens(kind))
        self._done[id(x)] = x, result
        return result


def is_lazy(kind: type) -> bool:
    return kind is LazyArray


def _is_array(kind: type) -> bool:
    return issubclass(kind, (np.ndarray, LazyArray))


def arrays_in(x: Any) -> list[Any]:
    """Real and lazy ones, each once, depth first."""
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
        if issubclass(kind, (tuple, *_MUTABLE, MethodType, partial)) or is_users_class(kind):
            queue += gc.get_referents(member)
            continue
        try:
            copy.deepcopy(member, memo)
        except Exception:
            memo[id(member)] = member
    return copy.deepcopy(x, memo)


@by_class
def is_users_class(kind: type) -> bool:
    name = str(kind.__module__)
    if issubclass(kind, (type, np.ndarray, np.generic)) or name.startswith(("builtins", "distexec.")):
        return False
    module = sys.modules.get(name)
    if module is None and origin_of_class(kind).trust is not Trust.FOREIGN:
        return True
    if name == "__main__" or kind is SimpleNamespace or dataclasses.is_dataclass(kind):
        return True
    return is_users_file(getattr(module, "__file__", None) or np.__file__)


def rebuilt(old: Any, items: list[Any]) -> Any:
    """A tuple or frozenset of the same class, with whatever further attributes it has."""
    if all(new is item for new, item in zip(items, old)):
        return old
    base: Any = tuple if isinstance(old, tuple) else frozenset
    try:
        new = base.__new__(type(old), items)
    except TypeError:  # a compiled class
        return old
    getattr(new, "__dict__", {}).update(getattr(old, "__dict__", {}))
    return new


def replace_members(x: Any, replace: Callable[[Any], Any], with_attributes: bool) -> None:
    """Past whatever the object's own class does on assignment, since to the program nothing changes."""
    kind: Any = type(x)
    if issubclass(kind, (dict, set)) and any(replace(key) is not key for key in x if type(key) not in _ATOMS):
        keyed = [(replace(key), x[key]) if isinstance(x, dict) else replace(key) for key in x]
        x.clear()
        x.update(dict(keyed) if isinstance(x, dict) else keyed)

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
