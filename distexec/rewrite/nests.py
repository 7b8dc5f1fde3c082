"""Fusion, first step: elementwise operations move into the loop nests that use them."""

import math
from collections import Counter, defaultdict
from dataclasses import replace

from distexec.graph import Graph, Node, Operand, Region, View
from distexec.kernels import kernel
from distexec.kernels.c_expressions import REAL_DTYPES, is_expressible
from distexec.kernels.nest import Nest, Term
from distexec.ops.elementwise import Pointwise
from distexec.ops.layout import Fetch, Reshape
from distexec.ops.picking import Pick
from distexec.ops.reduction import ArgReduce, Reduce
from distexec.ops.update import Piece, Update
from distexec.rewrite.builder import LITTLE_MEMORY, Builder, overwritten_at

_MOST_TERMS = 64
_MOST_REPEATS = 8
_MOST_CELLS = 32
_CELLS_TO_PAY = 5
"""Each cell is a call, so the array must be worth this many kernels."""
_LONGEST_SEARCH = 128
"""A rule of thumb for the row from which NumPy's vectorised `argmin` gains more than fusing does."""

_REARRANGING = (Update, Reshape, Fetch)
"""Their results are often never stored."""

Cells = list[tuple[Region, tuple[Operand, ...]]]


def form_nests(graph: Graph, with_complex: bool = False) -> Graph:
    """Walking backwards, each operation either joins the nests that read it, or starts one and is stored."""
    readers: dict[int, dict[tuple[int, View], None]] = defaultdict(dict)
    """For each value: the nests that read it, by their last node's position, and through which views."""
    stored = {operand.value for operand in graph.outputs}
    contents: dict[int, list[tuple[Node, View]]] = {}
    overwritten = overwritten_at(graph)
    hoarded = Counter[int]()
    """For each nest: the bytes of its operands that the later operations have to store."""

    def can_join(position: int, node: Node, places: dict[tuple[int, View], None]) -> bool:
        if not isinstance(node.op, Pointwise) or node.outputs[0] in stored or not 0 < len(places) <= _MOST_REPEATS:
            return False
        if any(len(contents[nest]) + n > _MOST_TERMS for nest, n in Counter(nest for nest, _ in places).items()):
            return False
        if any(graph.nodes[nest].source.pin != node.source.pin for nest, _ in places):
            return False
        last = max(nest for nest, _ in places)
        if any(position < overwritten.get(value, -1) < last for value, _ in node.inputs):
            return False
        if any(hoarded[nest] > max(LITTLE_MEMORY, graph.types[node.outputs[0]].nbytes) for nest, _ in places):
            return False  # as in a sum over a loop's rounds, all of whose terms would be needed at once
        if len(places) == 1 and all(view.distinct_size == view.size for _, view in places):
            return True
        # Computing it again beats storing it, if it is cheap and made from much less.
        size = node.inputs[0].view.size
        return node.op.effort == "arithmetic" and 4 * sum(view.distinct_size for _, view in node.inputs) <= size

    nodes: list[tuple[int, Node]] = []
    for position, node in reversed(list(enumerate(graph.nodes))):
        if not (is_fusible := _is_fusible(graph, node, with_complex)) or not isinstance(node.op, Pointwise):
            for value in () if isinstance(node.op, _REARRANGING) else node.outputs:
                hoarded.update(dict.fromkeys({nest for nest, _ in readers.get(value, ())}, graph.types[value].nbytes))
        if not is_fusible:
            stored.update(value for value, _ in node.inputs)
            nodes.append((position, node))
            continue
        if isinstance(node.op, Pick):
            stored.add(node.inputs[-1].value)
        places = readers.pop(node.outputs[0], {})
        if not can_join(position, node, places):
            places, contents[position] = {(position, View.whole(node.inputs[0].view.shape)): None}, []
            nodes.append((position, node))
        for nest, view in places:
            contents[nest].append((node, view))
            for operand in node.inputs:
                readers[operand.value][nest, _seen(operand, view).view] = None
    fused = (_nest(graph, node, contents[position]) if position in contents else node for position, node in nodes[::-1])
    return replace(graph, nodes=tuple(fused))


def _is_fusible(graph: Graph, node: Node, with_complex: bool) -> bool:
    if isinstance(node.op, ArgReduce):
        shape = node.inputs[0].view.shape
        if shape[node.op.axis] > _LONGEST_SEARCH and math.prod(shape[node.op.axis + 1 :]) == 1:
            return False  # along a long row, NumPy's search is vectorised, and a C compiler's is not
    dtypes, result = [graph.types[value].dtype for value, _ in node.inputs], graph.types[node.outputs[0]].dtype
    if not with_complex and not REAL_DTYPES.issuperset((*dtypes, result)):
        return False
    return len(node.outputs) == 1 and is_expressible(node.op, dtypes, result)


def _seen(operand: Operand, view: View) -> Operand:
    """The operand, where its node's result is read through this view. A table keeps its further axes."""
    if further := operand.view.shape[len(view.axes) :]:
        own = [(len(view.shape) + axis, 1, 0) for axis in range(len(further))]
        view = View.of(view.shape + further, [*view.dims, *own])
    return operand.then(view)


def _nest(graph: Graph, last: Node, contents: list[tuple[Node, View]]) -> Node:
    made = [Operand(node.outputs[0], view) for node, view in contents[::-1]]
    reads = [[_seen(operand, view) for operand in node.inputs] for node, view in contents[::-1]]
    operands = list(dict.fromkeys(x for arguments in reads for x in arguments if x not in made))
    operands.sort(key=lambda operand: len(operand.view.shape))
    number = {operand: n for n, operand in enumerate(operands + made)}
    terms = tuple(
        Term(node.op, tuple(number[x] for x in arguments), graph.types[node.outputs[0]].dtype)
        for (node, _), arguments in zip(contents[::-1], reads)
        if isinstance(node.op, Pointwise)
    )
    reduction = last.op if isinstance(last.op, (Reduce, ArgReduce)) else None
    return last._replace(op=Nest(terms, reduction), inputs=tuple(operands))


def read_through_concatenations(g: Builder, node: Node) -> Operand | None:
    """Cut a nest where a rolled, padded or joined operand has its seams. Each cell then reads the parts directly."""
    type = g.types[node.outputs[0]]
    if not isinstance(node.op, Nest) or node.op.reduction or type.size < _CELLS_TO_PAY * kernel.SMALLEST_COMPILED:
        return None
    if any(isinstance(term.op, Pick) for term in node.op.terms):
        return None
    cells = [(Region.whole(type.shape), node.inputs)]
    for n in range(len(node.inputs)):
        cells = _cut_at_seams(g, cells, n) or cells
    if cells[0][1] == node.inputs:
        return None
    cells.sort()
    update = Update(type, tuple(Piece(View.box(region)) for region, _ in cells), has_base=False)
    return g.emit(update, *(g.emit(node.op, *operands) for _, operands in cells))


def _cut_at_seams(g: Builder, cells: Cells, n: int) -> Cells | None:
    """Those of operand `n`, unless that makes too many. The operand is then built after all."""
    queue, finer = list(cells), Cells()
    while queue and len(queue) + len(finer) <= _MOST_CELLS:
        region, operands = queue.pop()
        if (parts := _parts(g, operands, n)) is None:
            finer.append((region, operands))
        queue += [(View.box(region).part(part).footprint(), inner) for part, inner in parts or ()]
    return None if queue else finer


def _parts(g: Builder, operands: tuple[Operand, ...], n: int) -> Cells | None:
    """If operand `n` is a concatenation, the region that each of its pieces fills, and the operands there."""
    joined, view = g.maker(operands[n].value), operands[n].view
    if joined is None or not isinstance(joined.op, Update) or joined.op.has_base:
        return None
    if any(isinstance(getattr(g.maker(value), "op", None), Nest) for value, _ in joined.inputs[1:]) and all(
        g.uses[value] <= 1 for value, _ in joined.inputs
    ):
        return None  # its pieces will be computed straight into place
    parts = []
    for piece, source in zip(joined.op.pieces, joined.inputs):
        if (part := view.preimage(piece.view.footprint())) is not None:
            inner = view.part(part).inside(piece.view)
            if inner is None:
                return None
            narrowed = [Operand(value, other.part(part)) for value, other in operands]
            parts.append((part, (*narrowed[:n], source.then(inner), *narrowed[n + 1 :])))
    return parts
