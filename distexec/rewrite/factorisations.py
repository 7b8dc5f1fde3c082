"""Rewrites of solves and factorisations, so that they are done once, and by all ranks."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distexec.graph import ArrayType, Graph, Node, Operand, Pin, Region, View, Work
from distexec.ops.call import Call
from distexec.ops.elementwise import Cast, Iota
from distexec.ops.linalg import Eliminate, Factor, Solve, SolveTriangular
from distexec.ops.product import Gemm
from distexec.ops.update import Piece, Update
from distexec.rewrite.builder import Builder, apply_rule

SMALLEST_IN_PANELS = 2000
"""The order from which a factorisation is cut into panels. Below it, their copies and messages cost what they gain."""
_PANELS = 10
"""Fixed, since rewrites do not know the ranks. More would share the work better, and send more messages."""
_SMALLEST_SHARED, _SMALLEST_SPLIT_INVERSE = 16, 512
"""Rules of thumb: the orders from which solves share a factorisation, and an inverse is cut by columns."""

Span = tuple[int, int]


def _order_of_solve(node: Node) -> int:
    shape = node.inputs[0].view.shape if isinstance(node.op, Solve) else ()
    return shape[0] if len(shape) == 2 else 0


def invert_by_columns(g: Builder, node: Node) -> Operand | None:
    """NumPy inverts by solving for the identity. Spelt out so, the columns can be split over the ranks."""
    op, type = node.op, g.types[node.outputs[0]]
    if not isinstance(op, Call) or op.function is not np.linalg.inv or type.dtype.char not in "dD":
        return None
    if len(type.shape) != 2 or type.shape[0] < _SMALLEST_SPLIT_INVERSE or g.type_of(node.inputs[0]) != type:
        return None
    counts = g.emit(Iota(0, type.shape[0]))
    rows, columns = (Operand(counts.value, counts.view.rearranged(type.shape, (axis,))) for axis in range(2))
    return g.emit(Solve(), node.inputs[0], g.emit(Cast(type.dtype), g.ufunc(np.equal, rows, columns)))


def share_factors(graph: Graph) -> Graph:
    """One factorisation for all solves with a matrix. Their right-hand sides can then be split over the ranks."""
    factored: dict[tuple[Operand, Pin], list[Operand]] = {}

    def rule(g: Builder, node: Node) -> Operand | None:
        if _order_of_solve(node) < _SMALLEST_SHARED:
            return None
        (matrix, sides), key = node.inputs, (node.inputs[0], node.source.pin)
        if key not in factored:
            factored[key] = g.emit_all(Factor(), matrix)
        return g.emit(Eliminate(and_solve=True), *factored[key], sides)

    return apply_rule(graph, rule)


def _panels(order: int) -> list[Span]:
    return list(itertools.pairwise(order * n // _PANELS for n in range(_PANELS + 1)))


def _part(x: Operand, rows: Span | None = None, columns: Span | None = None) -> Operand:
    spans = (span or (0, extent) for span, extent in zip((rows, columns), x.view.shape))
    return Operand(x.value, x.view.part(Region(spans)))


def _assembled(g: Builder, type: ArrayType, blocks: Sequence[tuple[int, int, Operand]]) -> Operand:
    """From blocks, each with its first row and column, and zeros where there is none."""
    places = [Region(((row, row + x.view.shape[0]), (column, column + x.view.shape[1]))) for row, column, x in blocks]
    gaps = Region.whole(type.shape).minus(places)
    zeros = [g.scalar(0, ArrayType(gap.shape, type.dtype)) for gap in gaps]
    update = Update(type, tuple(Piece(View.box(region)) for region in places + gaps), has_base=False)
    return g.emit(update, *(x for _, _, x in blocks), *zeros)


def blocked_lu(graph: Graph) -> Graph:
    """Right-looking LU over panels of columns. The scheduler finds the look-ahead by itself."""
    factored: dict[Operand, tuple[list[list[Operand]], Operand]] = {}

    def eliminate(g: Builder, panel: list[Operand], columns: Operand) -> tuple[Operand, Operand]:
        """The rows that this panel finishes, and those that remain. After the last panel, none do."""
        result, width = g.emit(Eliminate(), *panel, columns), panel[0].view.shape[0]
        rows = result.view.shape[0]
        return _part(result, (0, width)), _part(result, (width, rows)) if width < rows else result

    def factor(g: Builder, matrix: Operand) -> tuple[list[list[Operand]], Operand]:
        spans = _panels(matrix.view.shape[0])
        remaining, panels, upper = [_part(matrix, columns=span) for span in spans], [], []
        for k, (start, stop) in enumerate(spans):
            panels.append(g.emit_all(Factor(), remaining[k]))
            upper.append((start, start, _part(panels[k][0].transposed(), (0, stop - start))))
            for j in range(k + 1, len(spans)):
                finished, remaining[j] = eliminate(g, panels[k], remaining[j])
                upper.append((start, spans[j][0], finished))
        return panels, _assembled(g, g.type_of(matrix), upper)

    def rule(g: Builder, node: Node) -> Operand | None:
        if _order_of_solve(node) < SMALLEST_IN_PANELS or node.source.pin is not None:
            return None
        (matrix, sides), forward = node.inputs, []
        if matrix not in factored:
            factored[matrix] = factor(g, matrix)
        panels, upper = factored[matrix]
        for panel, (start, _) in zip(panels, _panels(matrix.view.shape[0])):
            finished, sides = eliminate(g, panel, sides)
            forward.append((start, 0, finished))
        return g.emit(SolveTriangular(lower=False), upper, _assembled(g, g.types[node.outputs[0]], forward))

    return apply_rule(graph, rule)


def blocked_cholesky(g: Builder, node: Node) -> Operand | None:
    """Right-looking too. Like NumPy it reads only the lower triangle, and works in double precision."""
    op, type = node.op, g.types[node.outputs[0]]
    if not isinstance(op, Call) or op.function is not np.linalg.cholesky or dict(op.keywords).get("upper"):
        return None
    if (
        len(type.shape) != 2
        or type.shape[0] < SMALLEST_IN_PANELS
        or type.dtype.kind != "f"
        or node.source.pin is not None
    ):
        return None
    (matrix,), order, double = node.inputs, type.shape[0], np.dtype(np.float64)
    matrix = matrix if g.type_of(matrix).dtype == double else g.emit(Cast(double), matrix)
    spans, lower = _panels(order), []
    remaining = [_part(matrix, (start, order), (start, stop)) for start, stop in spans]
    for k, (start, stop) in enumerate(spans):
        width = stop - start
        small = replace(op, types=(ArrayType((width, width), double),), cost=Work("factor", width**3 * 8 / 6))
        lower.append((start, start, diagonal := g.emit(small, _part(remaining[k], (0, width)))))
        if stop == order:
            break
        below = _part(remaining[k], (width, order - start)).transposed()
        lower.append((stop, start, panel := g.emit(SolveTriangular(lower=True), diagonal, below).transposed()))
        for j, (first, last) in list(enumerate(spans))[k + 1 :]:
            left, right = _part(panel, (first - stop, order - stop)), _part(panel, (first - stop, last - stop))
            remaining[j] = g.emit(Gemm(scaled=False, summed=True, sign=-1), left, right.transposed(), remaining[j])
    result = _assembled(g, ArrayType(type.shape, double), lower)
    return result if type.dtype == double else g.emit(Cast(type.dtype), result)
