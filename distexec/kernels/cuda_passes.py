"""A chain of nests as passes over memory, each of which a GPU makes with all its threads at once.

Threads cannot hand each other blocks as the C loops do. So a value is either stored, by a pass of its own, or
computed afresh in the registers of each pass that reads it. Only results and long reductions need be stored.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from distexec.graph import FIXED, Op, Shape, Types, View
from distexec.kernels.blocked import ChainMember
from distexec.kernels.c_expressions import DType
from distexec.kernels.cuda_expressions import identity
from distexec.kernels.nest import Nest
from distexec.ops.elementwise import Elementwise
from distexec.ops.reduction import ArgReduce, Reduce

_TINY, _SHORT = 4, 16
"""A tiny reduction is spelt out wherever it is read. So is a short one, if it is read only once."""
_MOST_INLINED_TERMS = 300


class Element(NamedTuple):
    """Of an array, at each round of a pass. Offset and strides are in elements."""

    array: int
    dtype: DType
    offset: int
    strides: tuple[int, ...]


class Applied(NamedTuple):
    op: Op
    arguments: tuple[int, ...]
    """Earlier terms."""
    dtype: DType


class Literal(NamedTuple):
    text: str
    dtype: DType


PassTerm = Element | Applied | Literal


class Output(NamedTuple):
    term: int
    element: Element


class MemoryPass(NamedTuple):
    """At each index within `extents`, the terms are computed, and the outputs stored or reduced."""

    extents: Shape
    terms: tuple[PassTerm, ...]
    outputs: tuple[Output, ...]
    reduction: Reduce | ArgReduce | None = None
    """Its axes are among those of the pass."""


def _nest(member: ChainMember) -> Nest:
    assert isinstance(member.op, Nest)
    return member.op


def _reduced_size(member: ChainMember) -> int:
    reduction = _nest(member).reduction
    return math.prod(member.inputs[0].view.shape[axis] for axis in reduction.axes) if reduction else 1


def _is_long(member: ChainMember, most: int) -> bool:
    return isinstance(_nest(member).reduction, ArgReduce) or _reduced_size(member) > most


def stored_values(members: Sequence[ChainMember], results: Sequence[int]) -> list[int]:
    stored = []
    terms: dict[int, int] = {}
    for member in members:
        (value,) = member.outputs
        views = [view for reader in members for read, view in reader.inputs if read == value]
        inlined = sum(terms.get(read, 1) for read, _ in member.inputs) + len(_nest(member).terms)
        terms[value] = inlined * _reduced_size(member)
        repeats = max((view.size // view.distinct_size for view in views), default=1)
        is_long = _is_long(member, _SHORT if len(views) == repeats == 1 else _TINY)
        if value in results or is_long or repeats > _TINY or terms[value] > _MOST_INLINED_TERMS:
            stored.append(value)
            del terms[value]
    return stored


def passes(
    members: Sequence[ChainMember], types: Types, stored: Sequence[int], strides: Mapping[int, Shape]
) -> list[MemoryPass]:
    """`strides` has every value that is an operand or is stored. Arrays are numbered as the values are."""
    makers = {member.outputs[0]: member for member in members}
    groups: list[list[int]] = []
    for value in stored:
        last = groups[-1][-1] if groups else value
        is_alike = last != value and types[last].shape == types[value].shape
        if is_alike and not _is_long(makers[last], _TINY) and not _is_long(makers[value], _TINY):
            groups[-1].append(value)
        else:
            groups.append([value])
    found = []
    for group in groups:
        builder = _Builder(makers, types, strides)
        found.append(builder.reducing(group[0]) if _is_long(makers[group[0]], _TINY) else builder.mapping(group))
        for value in group:
            del makers[value]
    return found


class _Builder:
    """A `View` here maps the axes of the pass to those of a value or of a nest."""

    def __init__(self, makers: Mapping[int, ChainMember], types: Types, strides: Mapping[int, Shape]) -> None:
        self.makers, self.types, self.strides = makers, types, strides
        self.terms: dict[PassTerm, int] = {}
        self.known: dict[tuple[int, View], int] = {}

    def mapping(self, values: Sequence[int]) -> MemoryPass:
        at = View.whole(self.types[values[0]].shape)
        outputs = tuple(Output(self._value(value, at), self._element(value, at)) for value in values)
        return MemoryPass(at.shape, tuple(self.terms), outputs)

    def reducing(self, value: int) -> MemoryPass:
        """One thread takes all of a tiny axis that is kept, since its elements are likely to share terms."""
        member = self.makers[value]
        reduction, shape = _nest(member).reduction, member.inputs[0].view.shape
        assert reduction is not None
        kept = [axis for axis in range(len(shape)) if axis not in reduction.axes]
        tiny = [axis for axis in kept if 1 < shape[axis] <= _TINY][-1:]
        extents = tuple(1 if axis in tiny else extent for axis, extent in enumerate(shape))
        outputs = []
        for start in range(shape[tiny[0]] if tiny else 1):
            dims = [(axis, 1, start if axis in tiny else 0) for axis in range(len(shape))]
            element = self._element(value, View.of(extents, [dims[axis] for axis in kept]))
            outputs.append(Output(self._expression(member, View.of(extents, dims)), element))
        return MemoryPass(extents, tuple(self.terms), tuple(outputs), reduction)

    def _number(self, term: PassTerm) -> int:
        return self.terms.setdefault(term, len(self.terms))

    def _element(self, value: int, at: View) -> Element:
        strides = self.strides[value]
        offset = sum(start * stride for start, stride in zip(at.starts, strides))
        return Element(value, self.types[value].dtype, offset, at.strides(strides))

    def _value(self, value: int, at: View) -> int:
        if value not in self.makers:
            return self._number(self._element(value, at))
        if (value, at) not in self.known:
            member = self.makers[value]
            self.known[value, at] = (
                self._spelt_out(member, at) if _nest(member).reduction else self._expression(member, at)
            )
        return self.known[value, at]

    def _expression(self, member: ChainMember, at: View) -> int:
        numbers = [self._value(value, view.then(at)) for value, view in member.inputs]
        for op, arguments, dtype in _nest(member).terms:
            numbers.append(self._number(Applied(op, tuple(numbers[n] for n in arguments), dtype)))
        return numbers[-1]

    def _spelt_out(self, member: ChainMember, at: View) -> int:
        reduction, shape = _nest(member).reduction, member.inputs[0].view.shape
        assert isinstance(reduction, Reduce)
        dtype = self.types[member.outputs[0]].dtype
        total = self._number(Literal(identity(reduction.ufunc.__name__, dtype), dtype))
        for index in itertools.product(*(range(shape[axis]) for axis in reduction.axes)):
            fixed, others = dict(zip(reduction.axes, index)), iter(at.dims)
            dims = [(FIXED, 0, fixed[axis]) if axis in fixed else next(others) for axis in range(len(shape))]
            term = self._expression(member, View.of(at.shape, dims))
            total = self._number(Applied(Elementwise(reduction.ufunc, (dtype,)), (total, term), dtype))
        return total
