"""Rebuilding a graph node by node, with a rule that may replace each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from distexec.graph import Alias, ArrayType, Graph, Node, Op, Operand, Source, View
from distexec.ops.elementwise import Cast, Elementwise

LITTLE_MEMORY = 16 << 20
"""Bytes, by which fusing may raise the peak without a second thought."""

Rule = Callable[["Builder", Node], Operand | Sequence[Operand] | None]
"""Returns what stands for the node's results, or `None` to keep the node. The node's operands are already rebuilt."""


class Builder:
    def __init__(self, graph: Graph) -> None:
        self.old = graph
        self.types, self.constants, self.assumed = list(graph.types), dict(graph.constants), set(graph.assumed)
        self.nodes: list[Node] = []
        self.producer: dict[int, Node] = {}
        self.uses = graph.uses.copy()
        self.source = Source()

    def type_of(self, operand: Operand) -> ArrayType:
        return ArrayType(operand.view.shape, self.types[operand.value].dtype)

    def whole(self, value: int) -> Operand:
        return Operand(value, View.whole(self.types[value].shape))

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        for value in node.outputs:
            self.producer[value] = node

    def emit_all(self, op: Op, *operands: Operand) -> list[Operand]:
        first = len(self.types)
        self.types += op.result_types(tuple(map(self.type_of, operands)))
        self.keep(Node(op, operands, tuple(range(first, len(self.types))), self.source))
        return [self.whole(value) for value in self.nodes[-1].outputs]

    def emit(self, op: Op, *operands: Operand) -> Operand:
        return self.emit_all(op, *operands)[0]

    def ufunc(self, ufunc: np.ufunc, *operands: Operand) -> Operand:
        dtypes = ufunc.resolve_dtypes((*(self.type_of(operand).dtype for operand in operands), None))
        return self.emit(Elementwise(ufunc, dtypes[-1:]), *operands)

    def scalar(self, number: Any, like: ArrayType) -> Operand:
        self.constants[len(self.types)] = np.array(number, like.dtype)
        self.types.append(ArrayType((), like.dtype))
        return Operand(len(self.types) - 1, View.whole(()).broadcast(like.shape))

    def constant(self, operand: Operand) -> Any:
        """The operand's value if it is a known scalar. A rule that acts on it must `assume` it."""
        known = self.constants.get(operand.value)
        return None if known is None else known[()]

    def assume(self, *operands: Operand) -> None:
        self.assumed.update(operand.value for operand in operands)

    def maker(self, value: int) -> Node | None:
        """The node that makes a value, unless it is pinned otherwise than the present one, and so is to stay apart."""
        node = self.producer.get(value)
        return node if node is not None and node.source.pin == self.source.pin else None

    def made_by(self, operand: Operand, ufunc: np.ufunc) -> list[Operand] | None:
        """If the operand is a result of this ufunc, its arguments, under the same view."""
        node = self.maker(operand.value)
        if node is None or not isinstance(node.op, Elementwise) or node.op.ufunc is not ufunc:
            return None
        return [argument.then(operand.view) for argument in node.inputs]

    def sole_producer(self, operand: Operand, kind: type[Op]) -> Node | None:
        """The node of this kind that makes exactly this operand, if nothing else uses it."""
        node = self.maker(operand.value)
        fits = node is not None and isinstance(node.op, kind) and self.uses[operand.value] <= 1
        return node if fits and operand == self.whole(operand.value) else None

    @cached_property
    def consumers(self) -> dict[int, list[Node]]:
        """In the old graph."""
        consumers = defaultdict(list)
        for node in self.old.nodes:
            for value in {operand.value for operand in node.inputs}:
                consumers[value].append(node)
        return consumers

    @cached_property
    def overwritten(self) -> dict[int, int]:
        return overwritten_at(self.old)

    def is_output_copy(self, node: Node) -> bool:
        return isinstance(node.op, Cast) and any(output.value in node.outputs for output in self.old.outputs)


def overwritten_at(graph: Graph) -> dict[int, int]:
    """For each value that a node would like to overwrite, that node's position. A later read would cost a copy."""
    return {node.inputs[0].value: n for n, node in enumerate(graph.nodes) if node.op.alias is Alias.OVERWRITES}


def apply_rule(graph: Graph, rule: Rule) -> Graph:
    """Visits each node once, in topological order. Returns the same graph if the rule never fires."""
    g = Builder(graph)
    replaced: dict[int, Operand] = {}

    def current(operand: Operand) -> Operand:
        return replaced[operand.value].then(operand.view) if operand.value in replaced else operand

    for node in graph.nodes:
        for operand in node.inputs if replaced else ():
            if operand.value in replaced:
                node = Node(node.op, tuple(map(current, node.inputs)), node.outputs, node.source)
                break
        g.source = node.source
        results = rule(g, node)
        if results is None:
            g.keep(node)
            continue
        for value, result in zip(node.outputs, [results] if isinstance(results, Operand) else results, strict=True):
            replaced[value] = result
            g.uses[result.value] += g.uses[value]
    if not replaced:
        return graph

    # Each output becomes an array of its own, so one that has turned into a view or a twin is copied.
    outputs: list[Operand] = []
    for old in graph.outputs:
        new = current(old)
        if new != old and (
            new != g.whole(new.value) or new.value not in g.producer or new in (*outputs, *graph.outputs)
        ):
            g.source = graph.producer[old.value].source
            new = g.emit(Cast(g.types[new.value].dtype), new)
        outputs.append(new)
    return Graph(
        tuple(g.types), graph.inputs, tuple(g.nodes), tuple(outputs), g.constants, frozenset(g.assumed)
    ).pruned()
