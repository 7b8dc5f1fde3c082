"""Rewrites of solves and factorisations, so that they are done once, and by all ranks."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distexec.graph import ArrayType, Graph, Node, Operand, Pin, Region, View, Work
from distexec.ops.call import Call
from distexec.ops.elementwise import Cast, Iota
from distexec.ops.linalg import Eliminate, EliminatePanel, Factor, FactorPanel, Solve, SolveTriangular
from distexec.ops.product import Gemm, MatMul
from distexec.ops.update import Piece, Update
from distexec.rewrite.builder import Builder, apply_rule

SMALLEST_IN_PANELS = 2000
"""The order from which a factorisation is cut into panels. Below it, their copies and messages cost what they gain."""
_PANELS = 10
"""Fixed, since rewrites do not know the ranks. More would share the work better, and send more messages."""
_USUAL_PANELS, _NARROWEST_PANEL, _WIDEST_PANEL = 40, 144, 512
"""For LU, whose panels one rank factorises while the others wait. BLAS is slower on narrower ones."""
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
        return g.emit(Eliminate(), *factored[key], sides)

    return apply_rule(graph, rule)


def _panels(order: int, count: int = _PANELS) -> list[Span]:
    return list(itertools.pairwise(order * n // count for n in range(count + 1)))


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
    """Right-looking LU. One rank factorises a panel of columns, and all update the rest, each its own columns.

    The first solve's right-hand sides go along as further columns, so that a panel's factors are soon dropped.
    """
    factored: dict[Operand, list[_Panel]] = {}

    def rule(g: Builder, node: Node) -> Operand | None:
        if (order := _order_of_solve(node)) < SMALLEST_IN_PANELS or node.source.pin is not None:
            return None
        (matrix, sides), type, forward = node.inputs, g.types[node.outputs[0]], []
        if matrix in factored:
            for panel in factored[matrix][:-1]:
                finished, sides = g.emit_all(EliminatePanel(), *panel.factors, sides)
                forward.append(finished)
        else:
            both = _assembled(
                g, type._replace(shape=(order, order + type.shape[1])), [(0, 0, matrix), (0, order, sides)]
            )
            factored[matrix], forward, sides = _factorised(g, both)
        *panels, last = factored[matrix]
        solution = g.emit(Eliminate(), *last.factors, sides)
        for panel, finished in zip(panels[::-1], forward[::-1]):
            reduced = g.ufunc(np.subtract, finished, g.emit(MatMul(), panel.beside, solution))
            solved, width = g.emit(SolveTriangular(lower=False), panel.diagonal, reduced), finished.view.shape[0]
            taller = type._replace(shape=(width + solution.view.shape[0], type.shape[1]))
            solution = _assembled(g, taller, [(0, 0, solved), (width, 0, solution)])
        return solution

    return apply_rule(graph, rule)


class _Panel(NamedTuple):
    factors: Sequence[Operand]
    diagonal: Operand
    beside: Operand
    """Its rows of U: the square on the diagonal, and what lies to the right of that."""


def _factorised(g: Builder, rest: Operand) -> tuple[list[_Panel], list[Operand], Operand]:
    """Of a square matrix with sides to its right: the panels, the sides' rows that each finishes, and their last."""
    (order, columns), panels, forward = rest.view.shape, [], []
    count = max(_PANELS, min(order // _NARROWEST_PANEL, _USUAL_PANELS), order // _WIDEST_PANEL)
    for start, stop in _panels(order, count)[:-1]:
        *factors, diagonal = g.emit_all(FactorPanel(), _part(rest, columns=(0, stop - start)))
        finished, rest = g.emit_all(EliminatePanel(), *factors, _part(rest, columns=(stop - start, columns - start)))
        panels.append(_Panel(factors, diagonal, _part(finished, columns=(0, order - stop))))
        forward.append(_part(finished, columns=(order - stop, columns - stop)))
    width, square = rest.view.shape[0], _part(rest, columns=(0, rest.view.shape[0]))
    panels.append(_Panel(g.emit_all(Factor(), square), square, square))
    return panels, forward, _part(rest, columns=(width, rest.view.shape[1]))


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
