"""A graph is a flat list of equations over numbered values, each assigned once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from distexec.graph.op import Array, ArrayType, Op, Types
from distexec.graph.view import View

Pin = int | str | None
"""Where an operation must run: on a rank, on a "cpu" or a "gpu", or anywhere."""


class Source(NamedTuple):
    """The user's line that a node came from, its place among the segment's steps, and where it was told to run."""

    file: str = "<unknown>"
    line: int = 0
    step: int = 0
    pin: Pin = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


Line = tuple[str, int]
"""A file, and a line of it."""
NO_LINE: Line = Source()[:2]


class Operand(NamedTuple):
    """A value, seen through a view."""

    value: int
    view: View

    def then(self, view: View) -> Operand:
        return Operand(self.value, self.view.then(view))

    def transposed(self) -> Operand:
        return Operand(self.value, self.view.transposed(tuple(range(len(self.view.shape)))[::-1]))


class Node(NamedTuple):
    op: Op
    inputs: tuple[Operand, ...]
    outputs: tuple[int, ...]
    source: Source = Source()


@dataclass(frozen=True)
class Graph:
    """Nodes are in a topological order. Every value is a C-ordered array, and none is empty."""

    types: Types
    inputs: tuple[int, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Operand, ...]
    constants: Mapping[int, Array] = field(default_factory=dict)
    """Scalars of known value: those that rewrites made, and inputs that have not been seen to vary."""
    assumed: frozenset[int] = frozenset()
    """The constants whose values a rewrite has relied on. A plan is reused only while these stay the same."""

    def type_of(self, operand: Operand) -> ArrayType:
        return ArrayType(operand.view.shape, self.types[operand.value].dtype)

    def input_types(self, node: Node) -> Types:
        return tuple(map(self.type_of, node.inputs))

    def whole(self, value: int) -> Operand:
        return Operand(value, View.whole(self.types[value].shape))

    @cached_property
    def uses(self) -> Counter[int]:
        """For each value, the number of operands and outputs that name it."""
        uses = Counter(operand.value for node in self.nodes for operand in node.inputs)
        uses.update(operand.value for operand in self.outputs)
        return uses

    @cached_property
    def producer(self) -> dict[int, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def pruned(self) -> Graph:
        """Without the nodes that neither lead to an output nor can raise."""
        needed = {operand.value for operand in self.outputs}
        kept = []
        for node in reversed(self.nodes):
            if node.op.can_raise or not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(operand.value for operand in node.inputs)
        return self if len(kept) == len(self.nodes) else replace(self, nodes=tuple(reversed(kept)))
