"""The typed dataflow graph that every stage reads and writes."""

from distexec.graph.graph import Graph, Node, Operand, Pin, Source
from distexec.graph.op import WHOLE, Alias, Array, Arrays, ArrayType, Op, Signature, Tile, Types, Work
from distexec.graph.region import Region, Shape
from distexec.graph.view import FIXED, View, dense_strides

__all__ = [
    "FIXED",
    "WHOLE",
    "Alias",
    "Array",
    "ArrayType",
    "Arrays",
    "Graph",
    "Node",
    "Op",
    "Operand",
    "Pin",
    "Region",
    "Shape",
    "Signature",
    "Source",
    "Tile",
    "Types",
    "View",
    "Work",
    "dense_strides",
]
