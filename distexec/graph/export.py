"""A graph as text, and as a networkx graph."""

from pathlib import Path
from typing import Any

from distexec.graph.graph import Graph, Operand
from distexec.graph.view import FIXED


def to_text(graph: Graph) -> str:
    lines = [f"input v{value}: {graph.types[value]}" for value in graph.inputs if value not in graph.constants]
    for node in graph.nodes:
        results = ", ".join(f"v{value}: {graph.types[value]}" for value in node.outputs)
        operands = ", ".join(_spell(graph, operand) for operand in node.inputs)
        lines.append(f"{results} = {node.op.name}({operands})  # {Path(node.source.file).name}:{node.source.line}")
    lines.append("return " + ", ".join(_spell(graph, operand) for operand in graph.outputs))
    return "\n".join(lines)


def _spell(graph: Graph, operand: Operand) -> str:
    """A view is written as the base's index at the view's `i, j, k, ...`."""
    if operand.value in graph.constants:
        return str(graph.constants[operand.value])
    if operand == graph.whole(operand.value) or not operand.view.axes:
        return f"v{operand.value}"
    indices = []
    for axis, step, start in operand.view.dims:
        term = {1: "", -1: "-"}.get(step, str(step)) + chr(ord("i") + axis)
        indices.append(str(start) if axis == FIXED else f"{term}+{start}" if start else term)
    return f"v{operand.value}[{','.join(indices)}]"


def to_networkx(graph: Graph) -> Any:
    """A `networkx.DiGraph` with a vertex for each input array and each operation."""
    import networkx

    exported = networkx.DiGraph()
    vertex: dict[int, int] = {}

    def add(op: str, values: tuple[int, ...], **attributes: Any) -> int:
        shape, dtype = graph.types[values[0]]
        output = any(operand.value in values for operand in graph.outputs)
        number = len(exported)
        exported.add_node(number, op=op, shape=shape, dtype=str(dtype), output=output, **attributes)
        vertex.update(dict.fromkeys(values, number))
        return number

    for value in graph.inputs:
        if value not in graph.constants:
            add("input", (value,))
    for node in graph.nodes:
        number = add(node.op.name, node.outputs, file=node.source.file, line=node.source.line)
        for value, view in node.inputs:
            if value in vertex:
                exported.add_edge(vertex[value], number, bytes=view.distinct_size * graph.types[value].dtype.itemsize)
    return exported
