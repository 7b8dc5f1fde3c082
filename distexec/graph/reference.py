"""What a graph means, and whether it is well formed: the yardstick for every stage."""

from collections.abc import Sequence

import numpy as np

from distexec.errors import InternalError
from distexec.graph.graph import Graph, Operand
from distexec.graph.op import Array
from distexec.graph.region import Region


def check(graph: Graph) -> None:
    """Raise unless each value is assigned once, before its uses, with the type that its operation states."""
    defined = {*graph.inputs, *graph.constants}

    def check_operand(operand: Operand, user: str) -> None:
        shape = graph.types[operand.value].shape
        if operand.value not in defined:
            raise InternalError(f"{user} reads v{operand.value} before it is assigned")
        if len(operand.view.axes) != len(shape) or not Region.whole(shape).covers(operand.view.footprint()):
            raise InternalError(f"{user} reads outside v{operand.value}")

    for node in graph.nodes:
        user = f"{node.op.name} at {node.source}"
        for operand in node.inputs:
            check_operand(operand, user)
        if node.op.result_types(graph.input_types(node)) != tuple(graph.types[value] for value in node.outputs):
            raise InternalError(f"{user} has results of the wrong type")
        if not defined.isdisjoint(node.outputs):
            raise InternalError(f"{user} assigns a value again")
        defined.update(node.outputs)
    for operand in graph.outputs:
        check_operand(operand, "an output")


def evaluate(graph: Graph, inputs: Sequence[Array]) -> dict[int, Array]:
    """Every value of the graph, computed one node after another."""
    values = {**graph.constants, **dict(zip(graph.inputs, inputs, strict=True))}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            results = [np.empty(*graph.types[value]) for value in node.outputs]
            node.op.run([view.apply(values[value]) for value, view in node.inputs], results)
            values.update(zip(node.outputs, results))
    return values


def interpret(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    values = evaluate(graph, inputs)
    return [view.apply(values[value]) for value, view in graph.outputs]
