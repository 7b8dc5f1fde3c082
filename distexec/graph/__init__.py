"""The typed dataflow graph that every stage reads and writes.

The tracer builds a `Graph`, rewrites make new ones from it, and the tiler cuts it into tasks. It is a flat list of
equations in single-assignment form, with no mutation. Slices, transposes and broadcasts are not nodes but `View`s on
the edges: affine maps of indices, which compose. `Op` is all that later stages know of an operation. `reference`
checks a graph's types and interprets it node by node, which defines what it means.
"""

from distexec.graph.graph import NO_LINE, Graph, Line, Node, Operand, Pin, Source
from distexec.graph.op import WHOLE, Access, Alias, Array, Arrays, ArrayType, Op, Signature, Tile, Types, Work
from distexec.graph.region import Region, Shape
from distexec.graph.view import FIXED, View, dense_strides, innermost_run, without_broadcast

__all__ = [
    "FIXED",
    "NO_LINE",
    "WHOLE",
    "Access",
    "Alias",
    "Array",
    "ArrayType",
    "Arrays",
    "Graph",
    "Line",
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
    "innermost_run",
    "without_broadcast",
]
