"""Replacing the lazy arrays that a call leaves behind, wherever the program has put them."""

import functools
import gc
from collections.abc import Callable
from types import CellType, FrameType, FunctionType, GeneratorType
from typing import Any

from distexec.trace.cell import Cell, ReshapedCell
from distexec.trace.containers import DEEPEST, rebuilt, replace_members
from distexec.trace.lazy import LazyArray
from distexec.trace.origins import origin_of_class


def _arrays_on(cells: list[Cell]) -> list[Any]:
    derived = [x for x in gc.get_referrers(*cells) if type(x) is ReshapedCell]
    return [x for x in gc.get_referrers(*cells, *derived) if type(x) is LazyArray]


def held_outside_frames(cells: list[Cell]) -> list[Cell]:
    """Those with a lazy array that `replace_strays` could replace."""
    if not cells or not (strays := _arrays_on(cells)):
        return []
    holders = [x for x in gc.get_referrers(*strays) if x is not strays and type(x) not in (FrameType, GeneratorType)]
    held = set(map(id, gc.get_referents(*holders)))
    return [x.cell for x in strays if id(x) in held]


def replace_strays(cells: list[Cell], convert: Callable[[LazyArray], Any]) -> None:
    """Searches the heap for whatever holds a lazy array on these cells. Only frames' variables stay as they are."""
    strays = _arrays_on(cells)
    real = {id(stray): convert(stray) for stray in strays}

    def replace(member: Any) -> Any:
        return real.get(id(member), member)

    sought = list(strays)
    for _ in range(DEEPEST):
        holders = [x for x in gc.get_referrers(*sought) if x is not sought and x is not strays] if sought else []
        sought = [x for x in holders if issubclass(type(x), (tuple, frozenset))]
        strays += sought  # keeps their identities from being reused
        real |= {id(x): rebuilt(x, list(map(replace, x))) for x in sought}
        classes = _classes_by_namespace(holders)
        for holder in holders:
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
