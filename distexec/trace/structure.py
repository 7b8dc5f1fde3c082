"""From a segment to a graph, and to the key under which its plan is found again."""

from collections.abc import Hashable, Iterable, Set

import numpy as np

from distexec.graph import Array, ArrayType, Graph, Node, Operand, Region, Source, View
from distexec.ops.layout import Fetch, Store
from distexec.trace.frames import line_of
from distexec.trace.segment import Segment
from distexec.trace.values import Step, Value, target_of

Ties = tuple[tuple[int, int], ...]
"""Entries of `starts`, each with an earlier one that it is taken to equal, so that their reads can be merged."""


class Structure:
    """A segment with its values numbered. The values of scalars and the starts of slices are not part of its key."""

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.inputs: list[Value] = []
        """The stored values that it reads. In the graph, these are values 0, 1, ..."""
        self.starts: list[int] = []
        """Of every view, dimension by dimension. For an update, those of its target come last."""
        self._numbers: dict[Value, int] = {}
        self._first_result: dict[Step, int] = {}
        key: list[Hashable] = []
        results, starts, first_result = 0, self.starts, self._first_result
        for step in segment.steps:
            form = step.form or step.find_form()
            key.append(form if step.pin is None else (form, step.pin))
            for value, view in step.inputs:
                key.append(first_result[value.step] + value.index if value.step else self.label(value))
                starts += view.starts
            if form.updates:
                starts += target_of(step.op).starts  # type: ignore[union-attr]
            first_result[step] = results
            results += len(step.types)
        for value in segment.outputs:
            key.append((self.label(value), value in segment.gathered))
        for value in self.inputs:
            key.append(value.type)
        self.key, self.results = tuple(key), results

    def label(self, value: Value) -> int:
        """Results count up from 0, and inputs down from -1."""
        if value.step is not None:
            return self._first_result[value.step] + value.index
        if value not in self._numbers:
            self._numbers[value] = len(self.inputs)
            self.inputs.append(value)
        return ~self._numbers[value]

    def scalars(self) -> dict[int, Array]:
        """The inputs that travel with the command to run, by their numbers."""
        return {n: value.host for n, value in enumerate(self.inputs) if not value.type.shape and value.host is not None}

    def graph(self, moving: Set[int] = frozenset(), varying: Set[int] = frozenset(), ties: Ties = ()) -> Graph:
        """The `moving` entries of `starts` become inputs, after all others. Scalars not in `varying` are constants."""
        types = [value.type for value in self.inputs] + [ArrayType((), np.dtype(np.intp))] * len(moving)
        offset = {start: Operand(len(self.inputs) + n, View.whole(())) for n, start in enumerate(sorted(moving))}
        offset |= {entry: offset[leader] for entry, leader in ties}
        inputs = tuple(range(len(types)))
        types += [type for step in self.segment.steps for type in step.types]
        nodes: list[Node] = []
        cursor = 0

        def number(value: Value) -> int:
            label = self.label(value)
            return ~label if label < 0 else len(inputs) + label

        def moving_part(view: View) -> tuple[tuple[int, ...], list[Operand]]:
            nonlocal cursor
            first, cursor = cursor, cursor + len(view.starts)
            dims = tuple(dim for dim in range(len(view.starts)) if first + dim in offset)
            return dims, [offset[first + dim] for dim in dims]

        def operand(value: Value, view: View, source: Source) -> Operand:
            dims, offsets = moving_part(view)
            if not dims:
                return Operand(number(value), view)
            reach = view.footprint()
            for dim in dims:
                reach = reach.along(dim, 0, value.type.shape[dim])
            distinct, widen = view.relative_to(reach).without_broadcast()
            types.append(ArrayType(distinct.shape, value.type.dtype))
            reads = (Operand(number(value), View.box(Region(reach))), *offsets)
            nodes.append(Node(Fetch(distinct, dims), reads, (len(types) - 1,), source))
            return Operand(len(types) - 1, widen)

        for position, step in enumerate(self.segment.steps):
            source = Source(step.site[0].co_filename, line_of(*step.site), position, step.pin)
            op, operands = step.op, [operand(value, view, source) for value, view in step.inputs]
            if (target := target_of(step.op)) is not None:
                dims, offsets = moving_part(target)
                op, operands = (Store(target, dims), operands + offsets) if dims else (op, operands)
            first = len(inputs) + self._first_result[step]
            nodes.append(Node(op, tuple(operands), tuple(range(first, first + len(step.types))), source))
        outputs = tuple(Operand(number(value), View.whole(value.type.shape)) for value in self.segment.outputs)
        constants = {n: scalar for n, scalar in self.scalars().items() if n not in varying}
        return Graph(tuple(types), inputs, tuple(nodes), outputs, constants)

    def values_of(self, graph: Graph, numbers: Iterable[int]) -> list[Value]:
        """Those that some inputs and outputs of its graph stand for, after any rewrites."""
        outputs = dict(zip((operand.value for operand in graph.outputs), self.segment.outputs))
        return [outputs.get(number) or self.inputs[number] for number in numbers]

    def with_kin(self, changed: Set[int]) -> frozenset[int]:
        """These entries of `starts`, and those that the same code made in other rounds, which may yet change."""
        origins = [
            (step.site, step.op.name, position, dim)
            for step in self.segment.steps
            for position, view in enumerate([view for _, view in step.inputs] + [target_of(step.op)])
            for dim in range(len(view.starts) if view else 0)
        ]
        suspects = {origins[entry] for entry in changed}
        return frozenset(entry for entry, origin in enumerate(origins) if origin in suspects)
