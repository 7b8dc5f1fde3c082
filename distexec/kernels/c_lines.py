"""The pieces of which C is written: blocks, loops and the elements of arrays."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from distexec.kernels.c_expressions import C_TYPES, DType

Lines = list[str]

UNROLLED = 4
"""A loop this short goes inside the vectorised one."""


class Loop(NamedTuple):
    axis: int
    rounds: int | str
    """A number, or the C variable that holds it."""
    typical: int
    """The rounds that choices are made for, where the true number is known only at run time."""
    reduced: bool

    @property
    def variable(self) -> str:
        return f"i{self.axis}"

    @property
    def is_tiny(self) -> bool:
        return isinstance(self.rounds, int) and self.rounds <= UNROLLED


class Stride(NamedTuple):
    text: str
    typical: int


class Access(NamedTuple):
    """An array as a nest sees it."""

    pointer: str
    dtype: DType
    offset: str
    strides: dict[int, Stride]
    """In elements, by the axes along which it varies."""
    picked: tuple[tuple[int | str, str], ...] = ()
    """For a table: the extent and the stride of each axis that an index picks from."""

    def __str__(self) -> str:
        steps = [f"i{axis}" + ("" if text == "1" else f" * {text}") for axis, (text, _) in self.strides.items()]
        return f"{self.pointer}[{' + '.join(filter(None, [self.offset, *steps])) or 0}]"

    def pick(self, indices: Sequence[str]) -> str:
        """An index out of range, which a check has already refused, would read the first element."""
        steps = [self.offset] * bool(self.offset)
        for index, (extent, stride) in zip(indices, self.picked):
            place = f"((long){index} + ((long){index} < 0 ? {extent} : 0))"
            steps.append(f"((uint64_t){place} < (uint64_t){extent} ? {place} : 0) * {stride}")
        return str(self._replace(offset=" + ".join(steps)))

    def stride(self, loop: Loop) -> int:
        return self.strides[loop.axis].typical if loop.axis in self.strides else 0

    def size(self, loops: Iterable[Loop]) -> int:
        return math.prod(loop.typical for loop in loops if loop.axis in self.strides)


def block(head: str, body: Lines) -> Lines:
    return [f"{head} {{".lstrip(), *("    " + line for line in body), "}"]


def nested(loops: Sequence[Loop], body: Lines) -> Lines:
    for loop in reversed(loops):
        body = block(f"for (long {loop.variable} = 0; {loop.variable} < {loop.rounds}; {loop.variable}++)", body)
    return body


def array_variables(n: int, ndim: int, dtype: DType) -> Lines:
    """Of the argument `a<n>`: its data `p<n>`, and for each dimension its extent and its stride in elements."""
    lines = [f"{C_TYPES[dtype]} *const p{n} = a{n}->data;"]
    for dim in range(ndim):
        lines.append(f"const long n{n}_{dim} = a{n}->shape[{dim}];")
        lines.append(f"const long s{n}_{dim} = a{n}->strides[{dim}] / {dtype.itemsize};")
    return lines


def element(n: int, subscripts: Sequence[str]) -> str:
    """In terms of `array_variables`."""
    return f"p{n}[{' + '.join(f'{x} * s{n}_{dim}' for dim, x in enumerate(subscripts))}]"
