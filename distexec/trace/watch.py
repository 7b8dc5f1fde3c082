"""Knowing, without reading them, that the arrays in a library's object cannot have changed.

Python finds an attribute by comparing its name with the keys of the object's `__dict__`, so a key of our own sees each
use of it. If the reference counts show that there is no other way to the arrays' memory, no use means no change.
"""

import sys
import weakref
from collections import Counter
from typing import Any

import numpy as np

from distexec.graph import Array

_OWN_REFERENCES = 2
"""To a member of a dictionary while it is counted: the dictionary's, and the argument."""

_watched: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class _Key(str):
    uses = 0

    def __eq__(self, other: object) -> bool:
        self.uses += 1
        return str.__eq__(self, other)

    def __hash__(self) -> int:
        return str.__hash__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def _members(x: Any) -> list[Array]:
    return [member for member in (x if type(x) is tuple else (x,)) if isinstance(member, np.ndarray)]


def arrays_of(holder: Any) -> dict[str, list[Array]]:
    """Its attributes that are arrays or tuples of them. This does not count as a use."""
    return {str(name): members for name, x in vars(holder).items() if (members := _members(x))}


def owner_of(array: Array) -> Array:
    return array.base if type(array.base) is np.ndarray else array


class Seal:
    """Unbroken as long as nobody can have written to the arrays of its holder, who must be their only name now."""

    def __init__(self, holder: Any) -> None:
        attributes = vars(holder)
        for name in [name for name in attributes if type(name) is str and _members(attributes[name])]:
            attributes[_Key(name)] = attributes.pop(name)
        _watched[id(holder)] = holder
        owners = _owners(holder)
        sharers = [other for other in _watched.values() if not owners.isdisjoint(_owners(other))]
        self._keys = [name for other in sharers for name in vars(other) if type(name) is _Key]
        self._uses = sum(key.uses for key in self._keys) if _are_the_only_ways(sharers) else None

    @property
    def is_unbroken(self) -> bool:
        return self._uses == sum(key.uses for key in self._keys)


def _owners(holder: Any) -> set[int]:
    return {id(owner_of(array)) for members in arrays_of(holder).values() for array in members}


def _are_the_only_ways(holders: list[Any]) -> bool:
    """To their arrays' memory, as with a matrix and its transpose."""
    parts, references = _parts(holders)
    return all(
        sys.getrefcount(parts[key]) == count + _OWN_REFERENCES and _is_private(parts[key])
        for key, count in references.items()
    )


def _parts(holders: list[Any]) -> tuple[dict[int, Any], Counter[int]]:
    """Their arrays, tuples of arrays and arrays' bases, and how often they and those refer to each through our keys."""
    queue = [x for holder in holders for name, x in vars(holder).items() if type(name) is _Key]
    parts = {}
    for part in queue:
        if id(part) not in parts:
            parts[id(part)] = part
            queue += [x for x in (part if type(part) is tuple else [getattr(part, "base", None)]) if x is not None]
    return parts, Counter(map(id, queue))


def _is_private(part: Any) -> bool:
    return type(part) is tuple or (type(part) is np.ndarray and owner_of(part).flags.owndata)
