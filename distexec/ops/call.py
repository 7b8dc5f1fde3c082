"""Any function as an operation: FFTs, sorts, `linalg`, fancy indexing and users' tasks."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distexec.graph import WHOLE, Alias, Arrays, ArrayType, Op, Signature, Types, Work
from distexec.ops import strips

_WITH_OUT = (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)
_IN_PLACE: dict[Any, Callable[..., None]] = {np.sort: np.ndarray.sort, np.partition: np.ndarray.partition}
"""Each function copies its operand and calls that method."""


class Keywords(tuple[tuple[str, Hashable], ...]):
    """Equal only if they are written alike, since a library may tell 1 from 1.0, and 0.0 from -0.0."""

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


@dataclass(frozen=True)
class Call(Op):
    """`function(*operands, **keywords)`, which returns one array or a tuple of them.

    The function sees only a tile of each dimension that follows a loop, so it must not depend on their lengths.
    """

    function: Callable[..., Any]
    keywords: tuple[tuple[str, Hashable], ...]
    inputs: tuple[tuple[int, ...], ...]
    """For each operand, the loop of each dimension, or `WHOLE`."""
    outputs: tuple[tuple[int, ...], ...]
    types: Types
    """Of the results. Dimensions that follow a loop take their length from the operands."""
    cost: Work
    """For each round of the loops."""
    combine: np.ufunc | None = None
    """Joins partial results, if the results lack a loop."""
    fallible: bool = False
    mutates: bool = False
    """The function changes its first operand and returns nothing. That operand, changed, is the result."""
    label: str = ""
    """What to call it, if not by the function's name."""
    indices: int = field(default=0, compare=False)
    """For fancy indexing: how many operands index the first, transposed to the keyword `order`. The rest are values."""

    def _extents(self, inputs: Types) -> tuple[int, ...]:
        found = {loop: n for loops, t in zip(self.inputs, inputs) for loop, n in zip(loops, t.shape) if loop != WHOLE}
        return tuple(found[loop] for loop in range(len(found)))

    def result_types(self, inputs: Types) -> Types:
        extents = self._extents(inputs)
        return tuple(
            ArrayType(tuple(n if loop == WHOLE else extents[loop] for loop, n in zip(loops, t.shape)), t.dtype)
            for loops, t in zip(self.outputs, self.types)
        )

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        if self.mutates:
            if outputs[0] is not inputs[0]:
                outputs[0][...] = inputs[0]
            others = [x.copy() if np.may_share_memory(x, outputs[0]) else x for x in inputs[1:]]
            self.function(outputs[0], *others, **dict(self.keywords))
        elif self.function in _WITH_OUT:
            strips.transform(self.function, inputs[0], outputs[0], **dict(self.keywords))  # type: ignore[arg-type]
        elif method := _IN_PLACE.get(self.function):
            outputs[0][...] = inputs[0]
            method(outputs[0], **dict(self.keywords))
        else:
            for output, result in zip(outputs, self._results(inputs), strict=True):
                output[...] = result

    def make(self, inputs: Arrays) -> Arrays | None:
        writes_in_place = self.mutates or self.function in _WITH_OUT or self.function in _IN_PLACE
        return None if writes_in_place else self._results(inputs)

    def _results(self, inputs: Arrays) -> Arrays:
        results = self.function(*inputs, **dict(self.keywords))
        return list(results) if isinstance(results, tuple) else [results]

    def signature(self, inputs: Types) -> Signature:
        return Signature(self._extents(inputs), self.inputs, self.outputs, (self.combine,) * len(self.outputs))

    def work(self, inputs: Types) -> Sequence[Work]:
        return (Work(self.cost.kind, self.cost.amount * math.prod(self._extents(inputs))),)

    def traffic(self, inputs: Types, in_place: bool) -> int | None:
        return 2 * sum(t.nbytes for t in inputs[1:]) if in_place else None

    @property
    def alias(self) -> Alias:
        return Alias.OVERWRITES if self.mutates else Alias.NONE

    @property
    def can_raise(self) -> bool:
        return self.fallible

    @property
    def name(self) -> str:
        return self.label or self.function.__name__.lstrip("_")
