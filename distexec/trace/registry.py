"""Spellings: for a NumPy function, the code that records it."""

import importlib
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distexec.trace.members import Member

F = TypeVar("F", bound=Callable[..., Any])


class Untraceable(Exception):
    """Raised by a spelling to have NumPy do this call on real arrays."""


REJECTIONS = (Untraceable, TypeError, ValueError, IndexError, OverflowError)


class Spelling(NamedTuple):
    record: Callable[..., Any]
    """Takes the tracer, then the function's own arguments. Whatever it rejects, NumPy gets to do or to reject."""
    how: str
    """For the manual: how the function is run."""
    is_repeatable: bool = False
    """Whether its calls may be replayed. It must then depend on nothing but its arguments and the tracer."""
    is_worthwhile: Callable[..., bool] | None = None
    """For a library's function: whether a call with these arguments is brought to the tracer at all."""
    is_method: bool = False
    """Of a library's class. `is_worthwhile` then takes the object first."""


@dataclass(frozen=True)
class Public:
    """A library's function by its name, so that it can be spelt, shipped and stored without importing the library."""

    module: str
    name: str
    owner: str = ""
    """The class, if it is a method. The library's own subclasses count too."""

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return getattr(importlib.import_module(self.module), self.name)(*args, **keywords)

    def stands_for(self, function: Any) -> bool:
        found = getattr(sys.modules.get(self.module), self.owner or self.name, None)
        if not self.owner:
            return found is function
        kind = type(getattr(function, "__self__", None))
        return found in kind.__mro__ and f"{kind.__module__}.".startswith(f"{self.module}.")


SPELLINGS: dict[Any, Spelling] = {}
"""By function; by `".name"` for a member of `ndarray`; by `"ufunc.method"` for all ufuncs; by class for tasks;
by `Public` for other libraries."""

_PUBLIC: dict[str, list[Public]] = defaultdict(list)

_SUBSTITUTES: dict[str, list[tuple[Public, Callable[..., Callable[..., Any] | None]]]] = defaultdict(list)

CREATORS: set[int] = set()
"""The identities of the spelt functions that NumPy has no protocol for, because they need no array."""

FIRST_OPERAND: dict[Any, int] = {np.power: 2}
"""By function, the place from which on a number is only converted and computed with, so that a recipe serves for any
other of its type. For a ufunc that is not listed, it is 0. Elsewhere a recipe is for the very same numbers."""

RECIPES: dict[Hashable, Any] = {}
"""What `replay` has learnt of the spellings."""


def spells(
    *keys: Any,
    how: str,
    creates: bool = False,
    repeatable: bool = True,
    first_operand: int | None = None,
    when: Callable[..., bool] | None = None,
) -> Callable[[F], F]:
    """A spelling from outside distexec replaces any other. Within it, the order of imports must not decide."""

    def register(record: F) -> F:
        taken = [key for key in keys if key in SPELLINGS and _is_built_in(record)]
        if twice := [key for key in taken if _is_built_in(SPELLINGS[key].record)]:
            raise ValueError(f"{twice[0]!r} is spelt already, in {SPELLINGS[twice[0]].record.__module__}")
        for key in (key for key in keys if key not in taken):
            is_method = type(key) is Public and bool(key.owner)
            SPELLINGS[key] = Spelling(record, how, repeatable and _is_built_in(record), when, is_method)
            if type(key) is Public:
                _PUBLIC[key.name].append(key)
        FIRST_OPERAND.update({} if first_operand is None else dict.fromkeys(keys, first_operand))
        RECIPES.clear()
        CREATORS.update(map(id, keys) if creates else ())
        return record

    return register


def has_substitute(key: Public) -> Callable[[F], F]:
    """For a call that is not recorded: given the function and its arguments, finds a quicker one that does the same."""

    def register(find: F) -> F:
        _SUBSTITUTES[key.name].append((key, find))
        return find

    return register


def substitute_for(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[..., Any] | None:
    for key, find in _SUBSTITUTES.get(getattr(function, "__name__", ""), ()):
        if key.stands_for(function):
            return find(function, *args, **keywords)
    return None


def _is_built_in(record: Callable[..., Any]) -> bool:
    return str(getattr(record, "__module__", "")).partition(".")[0] == "distexec"


def find(function: Any) -> tuple[Spelling | None, tuple[Any, ...]]:
    """The spelling of a function, and what it takes before the function's arguments."""
    if type(function) is Member:
        return SPELLINGS.get("." + function.__name__), ()
    if spelling := SPELLINGS.get(function):
        return spelling, ()
    if isinstance(function, np.ufunc):
        return SPELLINGS["ufunc.__call__"], (function,)
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return SPELLINGS.get("ufunc." + function.__name__), (ufunc,)
    return SPELLINGS.get(type(function)) or of_a_library(function), (function,)


def of_a_library(function: Any) -> Spelling | None:
    """The spelling of a function that has no protocol to bring it to the tracer."""
    candidates = _PUBLIC.get(getattr(function, "__name__", ""), ())
    return next((SPELLINGS[key] for key in candidates if key.stands_for(function)), None)
