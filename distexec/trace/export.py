"""Exchanging lazy arrays for real ones on their way to foreign code."""

from __future__ import annotations

import dataclasses
import gc
from collections import ChainMap, UserDict, UserList
from collections.abc import Sized
from itertools import compress
from types import FunctionType, GeneratorType, ModuleType, SimpleNamespace
from typing import Any

from distexec.trace.containers import Substitution, Survey, is_lazy, is_users_class, of_kinds
from distexec.trace.excerpts import is_out_of_reach
from distexec.trace.frames import XARRAY
from distexec.trace.lazy import SMALLEST_SHARED, LazyArray, is_shared, tracer_of
from distexec.trace.origins import Trust, by_class, origin_of_class, origin_of_frame

_LONG = 256
"""Members. A container of more is not searched again and again."""
_KEEPING_DEPTH = 5
"""How many references away from an object it is looked whether that has kept an operand."""


@by_class
def _is_record(kind: type) -> bool:
    """Whether libraries take its attributes for data. Other objects keep their lazy arrays for their own methods."""
    return dataclasses.is_dataclass(kind) or issubclass(kind, (SimpleNamespace, UserDict, UserList, ChainMap))


@by_class
def _is_plain_iterator(kind: type) -> bool:
    """Such as `zip`. Its items do not exist yet, so they are exchanged as they come."""
    return kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__") and not hasattr(kind, "send")


@by_class
def _has_code(kind: type) -> bool:
    """Whether a library may call the user's code through it."""
    return "__call__" in dir(kind) or is_users_class(kind)


def _is_part_of_a_distant_one(x: LazyArray) -> bool:
    """A real view of it would need the whole on this rank."""
    root = x.cell.root
    return not x.is_scalar and root.type.nbytes >= SMALLEST_SHARED and is_out_of_reach(tracer_of(x), root.value)


def _yields_unseen(generator: Any) -> bool:
    """The user's generators exchange what they yield, and foreign ones have nothing lazy."""
    return generator.gi_frame is not None and origin_of_frame(generator.gi_frame).trust is Trust.DUCK


class CleanContainers:
    """The long containers that held no lazy array when a place in the program last passed them on."""

    def __init__(self) -> None:
        self._lengths: dict[int, int] = {}
        self._met: dict[int, int] = {}
        self._moment: object = None

    def begin(self, moment: object) -> None:
        """What was known holds only as long as the tracer's `moment` is the same."""
        if moment is None or moment != self._moment:
            self._lengths, self._moment = {}, moment
        self._met = {}

    def unknown(self, containers: list[Any]) -> list[Any]:
        sized: list[Sized] = of_kinds(containers, (list, dict, tuple, set))
        long = {id(x): len(x) for x in compress(sized, map(_LONG.__lt__, map(len, sized)))}
        self._met |= long
        known = {key for key, length in long.items() if self._lengths.get(key) == length}
        return [x for x in containers if id(x) not in known] if known else containers

    def end(self, were_clean: bool) -> None:
        self._lengths = self._met if were_clean else {}


class Export:
    """Operands with real arrays in place of lazy ones. Foreign code may write to those, and keep them."""

    __slots__ = ("_holders", "_lent", "callbacks", "had_lazies", "operands")

    def __init__(
        self, operands: tuple[Any, ...], reason: str, clean: CleanContainers | None = None, package: str = ""
    ) -> None:
        """If the `package` that they go to is xarray, large ones stay lazy."""
        self._lent: dict[int, tuple[Any, LazyArray]] = {}
        self._holders: set[int] = set()
        narrow = None if clean is None else clean.unknown
        survey = Survey(operands, _is_record, narrow)
        self.callbacks = survey.find(_has_code)
        """The functions and objects among them."""
        # A scalar never changes, so even in an object that is not opened, it can be replaced for good.
        attributes = gc.get_referents(*(x for x in self.callbacks if is_users_class(type(x))))
        inner = Survey(attributes, _is_record, narrow) if attributes else None
        lazies = survey.find(is_lazy)
        scalars = [x for x in inner.find(is_lazy) if x.is_scalar] if inner else []
        self.had_lazies = bool(lazies or scalars)
        if package == XARRAY:
            lazies = [x for x in lazies if not is_shared(x) and not _is_part_of_a_distant_one(x)]
        for tracer in set(map(tracer_of, lazies + scalars)):
            tracer.gather_for_export(lazies + scalars, reason)
        if scalars:
            Substitution(self._exchange).replace(self.callbacks, Survey(self.callbacks, is_users_class), scalars)
        generators = filter(_yields_unseen, survey.find(lambda kind: kind is GeneratorType))
        if targets := [*lazies, *survey.find(_is_plain_iterator), *generators]:
            arrays = [x for x in lazies if not x.is_scalar]
            self._holders = survey.ways_to(arrays) - {id(operands), *map(id, arrays)}
            operands = Substitution(self._exchange).replace(operands, survey, targets)
        self.operands = operands

    def _exchange(self, x: Any) -> Any:
        if type(x) is not LazyArray:
            return map(exported, x)
        real = tracer_of(x).hand_out(x, to_write=True)
        if not x.is_scalar:
            self._lent[id(real)] = real, x
        return real

    def take_back(self, result: Any, owner: Any) -> Any:
        """A result that is an operand is lazy again, and so is what the user's containers held.

        But not if the result, or the `owner` of the method that was called, has kept such a container.
        """
        if not self._lent:
            return result
        if self._holders and not _reaches([result, owner], self._holders):
            lent = [real for real, _ in self._lent.values()]
            Substitution(self._lazy_again).replace(self.operands, Survey(self.operands, _is_record), lent)
        return tuple(map(self._lazy_again, result)) if type(result) is tuple else self._lazy_again(result)

    def _lazy_again(self, x: Any) -> Any:
        real, lazy = self._lent.get(id(x), (None, x))
        return lazy if real is not None and real.shape == lazy.shape else x


def _reaches(objects: list[Any], wanted: set[int]) -> bool:
    for _ in range(_KEEPING_DEPTH):
        if not wanted.isdisjoint(map(id, objects)):
            return True
        objects = gc.get_referents(*of_kinds(objects, set(filter(_holds_state, set(map(type, objects))))))
    return False


def _holds_state(kind: type) -> bool:
    return not issubclass(kind, (type, ModuleType, FunctionType)) and origin_of_class(kind).package != "distexec"


def exported(x: Any, package: str = "") -> Any:
    """For foreign code to keep."""
    return Export((x,), "a library needed it", package=package).operands[0]
