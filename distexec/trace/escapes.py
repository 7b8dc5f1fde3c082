"""Replacing the lazy arrays that escape from a call, wherever the program has put them."""

import functools
import gc
from collections.abc import Callable
from types import CellType, FrameType, FunctionType, GeneratorType
from typing import Any

from distexec.trace.cell import Cell
from distexec.trace.containers import DEEPEST, of_kinds, rebuilt, replace_members
from distexec.trace.lazy import LazyArray
from distexec.trace.origins import origin_of_class


def replace_escaped(cells: list[Cell], convert: Callable[[LazyArray], Any]) -> None:
    """Searches the heap for what holds a lazy array on these cells. One that only frames name is not converted."""
    roots = set(cells)
    escaped: list[Any] = [x for x in of_kinds(gc.get_objects(), {LazyArray}) if x.cell.root in roots]
    replacements: dict[int, Any] = dict.fromkeys(map(id, escaped))

    def replace(member: Any) -> Any:
        if id(member) in replacements and replacements[id(member)] is None:
            is_lazy = type(member) is LazyArray
            replacements[id(member)] = convert(member) if is_lazy else rebuilt(member, list(map(replace, member)))
        return replacements.get(id(member), member)

    sought = tuple(escaped)
    for _ in range(DEEPEST):
        holders = [x for x in gc.get_referrers(*sought) if x is not sought and x is not escaped] if sought else []
        sought = tuple(x for x in holders if issubclass(type(x), (tuple, frozenset)) and id(x) not in replacements)
        escaped += sought  # keeps their identities from being reused
        replacements |= dict.fromkeys(map(id, sought))
        classes = _classes_by_namespace(holders)
        while holders:  # emptied, or it would be found as a holder itself
            holder = holders.pop()
            _replace_in(classes.get(id(holder), holder), replace)


def _classes_by_namespace(holders: list[Any]) -> dict[int, type]:
    """Python caches what it finds in a class's dict, and crashes if that is changed behind its back."""
    suspects = [x for x in holders if type(x) is dict and "__doc__" in x and "__builtins__" not in x]
    classes = [x for x in gc.get_referrers(*suspects) if issubclass(type(x), type)] if suspects else []
    return {id(gc.get_referents(vars(kind))[0]): kind for kind in classes}


def _replace_in(holder: Any, replace: Callable[[Any], Any]) -> None:
    kind: Any = type(holder)
    if kind is CellType:
        holder.cell_contents = replace(holder.cell_contents)
    elif kind is FunctionType:
        holder.__defaults__ = replace(holder.__defaults__)
    elif kind is functools.partial:
        holder.__setstate__((holder.func, replace(holder.args), holder.keywords, vars(holder)))
    elif issubclass(kind, BaseException):
        holder.args = replace(holder.args)
        replace_members(holder, replace, with_attributes=True)
    elif issubclass(kind, type):
        for name, member in list(vars(holder).items()):
            if replace(member) is not member:
                type.__setattr__(holder, name, replace(member))
    elif (
        not issubclass(kind, (tuple, frozenset, FrameType, GeneratorType))
        and origin_of_class(kind).package != "distexec"
    ):
        replace_members(holder, replace, with_attributes=True)
