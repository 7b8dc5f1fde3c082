"""Operations that map each element on its own. Their operands all have the result's shape, by broadcast views."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from distexec.graph import Arrays, ArrayType, Op, Region, Signature, Tile, Types, Work

_DIVISIONS = {"divide", "sqrt", "reciprocal"}
_ARITHMETIC = {
    *("add", "subtract", "multiply", "negative", "positive", "absolute", "fabs", "square", "sign", "conjugate"),
    *("maximum", "minimum", "fmax", "fmin", "floor", "ceil", "trunc", "rint", "copysign", "signbit"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isnan", "isinf", "isfinite"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("invert", "left_shift", "right_shift", "cast", "where", "imaginary", "complex"),
    *("degrees", "radians", "rad2deg", "deg2rad", "heaviside"),
}


class Pointwise(Op):
    def signature(self, inputs: Types) -> Signature:
        loops = tuple(range(len(inputs[0].shape)))
        return Signature(inputs[0].shape, (loops,) * len(inputs), (loops,) * len(self.result_types(inputs)))

    @property
    def effort(self) -> str:
        """Its kind of work: "arithmetic", "division" or "function"."""
        return "arithmetic" if self.name in _ARITHMETIC else "division" if self.name in _DIVISIONS else "function"

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work(f"numpy {self.effort}", inputs[-1].nbytes),)


@dataclass(frozen=True)
class Elementwise(Pointwise):
    """A ufunc, on operands that already have the dtypes of its loop."""

    ufunc: np.ufunc
    dtypes: tuple[np.dtype[Any], ...]
    """Of the results."""

    def result_types(self, inputs: Types) -> Types:
        return tuple(ArrayType(inputs[0].shape, dtype) for dtype in self.dtypes)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        self.ufunc(*inputs, out=tuple(outputs))

    @cached_property
    def can_raise(self) -> bool:
        return self.ufunc is np.power and self.dtypes[0].kind == "i"  # on a negative exponent

    @property
    def name(self) -> str:
        return self.ufunc.__name__


@dataclass(frozen=True)
class Cast(Pointwise):
    """Also a copy, and from a broadcast scalar a fill."""

    dtype: np.dtype[Any]

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(inputs[0].shape, self.dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        drops_imaginary = inputs[0].dtype.kind == "c" and self.dtype.kind in "iuf"  # NumPy would warn, on some rank
        np.copyto(outputs[0], inputs[0].real if drops_imaginary else inputs[0], casting="unsafe")


@dataclass(frozen=True)
class Where(Pointwise):
    def result_types(self, inputs: Types) -> Types:
        return (inputs[1],)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = np.where(*inputs)

    def make(self, inputs: Arrays) -> Arrays:
        return [np.where(*inputs)]


@dataclass(frozen=True)
class Imaginary(Pointwise):
    """That part of a complex number. The real part is a `Cast`."""

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(inputs[0].shape, np.finfo(inputs[0].dtype).dtype),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = inputs[0].imag


@dataclass(frozen=True)
class Complex(Pointwise):
    """From its real and imaginary parts."""

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType(inputs[0].shape, np.result_type(inputs[0].dtype, np.complex64)),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0].real, outputs[0].imag = inputs  # type: ignore[misc,unused-ignore]


@dataclass(frozen=True)
class Iota(Op):
    """The integers from `start` up to `stop`."""

    start: int
    stop: int

    def result_types(self, inputs: Types) -> Types:
        return (ArrayType((self.stop - self.start,), np.dtype(np.intp)),)

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        outputs[0][...] = np.arange(self.start, self.stop)

    def signature(self, inputs: Types) -> Signature:
        return Signature((self.stop - self.start,), (), ((0,),))

    def tile(self, inputs: Types, box: Region) -> Tile:
        return Tile(Iota(self.start + box[0][0], self.start + box[0][1]), (), (box,))
