"""`real`, `imag` and `conj`. The parts of a complex array are views: they see its writes, and it sees theirs."""

from typing import Any

import numpy as np

from distexec.functions.basics import FUSED, VIEW, assign
from distexec.functions.calls import each
from distexec.graph import Array, ArrayType, View
from distexec.trace.cell import Cell
from distexec.trace.lazy import LazyArray
from distexec.trace.registry import Untraceable, spells
from distexec.trace.tracer import Tracer
from distexec.trace.values import Value


def _replace_part(z: Array, values: Array, part: str) -> Array:
    """Checkpoints know it by this name, and the pass `complex_parts` by its identity."""
    z = z.copy()
    setattr(z, part, values)
    return z


class PartCell(Cell):
    """The real or imaginary part of an array. Each read derives its value anew, and writes pass up."""

    __slots__ = ("array", "part")
    tracer: Tracer

    def __init__(self, array: LazyArray, part: str) -> None:
        super().__init__(array.cell.tracer, ArrayType(array.shape, np.finfo(array.dtype).dtype), None)
        self.array, self.part = LazyArray(array.cell, array.selection), part
        self.strides = tuple(2 * stride for stride in array.element_strides)

    @property
    def root(self) -> Cell:
        return self.array.cell.root

    def read(self) -> Value | None:
        if self.array.cell.read() is None:
            return None
        return each(self.tracer, getattr(np, self.part), self.type.dtype, self.array).cell.value

    def write(self, value: Value) -> None:
        t, array = self.tracer, self.array
        assign(t, array, each(t, _replace_part, array.dtype, array, t.fresh(value), part=self.part))

    def within(self, memory: Array) -> Array:
        return np.asarray(getattr(self.array.within(memory), self.part))


def _spell_part(part: str) -> None:
    @spells(getattr(np, part), "." + part, how=VIEW)
    def record(t: Tracer, val: LazyArray) -> Any:
        if val.cell.tracer is not t:
            raise Untraceable
        if val.dtype.kind == "c":
            return LazyArray(PartCell(val, part), View.whole(val.shape), val.is_scalar, val.writable)
        if part == "real":
            return val
        nothing = t.lift(np.zeros_like(val))
        return LazyArray(nothing.cell, nothing.selection, val.is_scalar, writable=False)


_spell_part("real")
_spell_part("imag")


@spells(".conj", ".conjugate", how=FUSED)
def _conj(t: Tracer, a: Any) -> Any:
    return np.conjugate(a) if a.dtype.kind == "c" else a


@spells(np.angle, how=FUSED)
def _angle(t: Tracer, z: Any, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / np.pi) if deg else radians
