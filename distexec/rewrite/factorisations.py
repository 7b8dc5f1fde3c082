"""Rewrites of solves and factorisations, so that they are done once, and by all ranks."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distexec.graph import WHOLE, ArrayType, Graph, Node, Operand, Pin, Region, View, Work
from distexec.ops.call import Call
from distexec.ops.elementwise import Cast, Iota, Where
from distexec.ops.linalg import (
    Cholesky,
    Eliminate,
    EliminatePanel,
    Factor,
    FactorPanel,
    FactorWithSwaps,
    OrderRows,
    Solve,
    SolveTriangular,
)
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
Block = tuple[int, int, Operand]
"""With its first row and column."""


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
    return g.emit(Solve(), node.inputs[0], g.emit(Cast(type.dtype), _row_against_column(g, np.equal, type.shape[0])))


def _row_against_column(g: Builder, comparison: np.ufunc, order: int) -> Operand:
    counts = g.emit(Iota(0, order))
    rows, columns = (Operand(counts.value, counts.view.rearranged((order, order), (axis,))) for axis in range(2))
    return g.ufunc(comparison, rows, columns)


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


def _panels_for_lu(order: int) -> list[Span]:
    return _panels(order, max(_PANELS, min(order // _NARROWEST_PANEL, _USUAL_PANELS), order // _WIDEST_PANEL))


def _part(x: Operand, rows: Span | None = None, columns: Span | None = None) -> Operand:
    spans = (span or (0, extent) for span, extent in zip((rows, columns), x.view.shape))
    return Operand(x.value, x.view.part(Region(spans)))


def _assembled(g: Builder, type: ArrayType, blocks: Sequence[Block]) -> Operand:
    """With zeros where there is no block."""
    places = [Region(((row, row + x.view.shape[0]), (column, column + x.view.shape[1]))) for row, column, x in blocks]
    gaps = Region.whole(type.shape).minus(places)
    zeros = [g.scalar(0, ArrayType(gap.shape, type.dtype)) for gap in gaps]
    update = Update(type, tuple(Piece(View.box(region)) for region in places + gaps), has_base=False)
    return g.emit(update, *(x for _, _, x in blocks), *zeros)


def _transposed(blocks: Sequence[Block]) -> list[Block]:
    return [(column, row, x.transposed()) for row, column, x in blocks]


def blocked_lu(graph: Graph) -> Graph:
    """Right-looking LU. One rank factorises a panel of columns, and all update the rest, each its own columns.

    The first solve's right-hand sides go along as further columns, so that a panel's factors are soon dropped.
    """
    factored: dict[Operand, list[_Panel]] = {}

    def rule(g: Builder, node: Node) -> Operand | Sequence[Operand] | None:
        if isinstance(node.op, FactorWithSwaps) and _suits_panels(g, node):
            return _factors_and_swaps(g, node.inputs[0].transposed())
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
    for start, stop in _panels_for_lu(order)[:-1]:
        *factors, diagonal = g.emit_all(FactorPanel(), _part(rest, columns=(0, stop - start)))
        finished, rest = g.emit_all(EliminatePanel(), *factors, _part(rest, columns=(stop - start, columns - start)))
        panels.append(_Panel(factors, diagonal, _part(finished, columns=(0, order - stop))))
        forward.append(_part(finished, columns=(order - stop, columns - stop)))
    width, square = rest.view.shape[0], _part(rest, columns=(0, rest.view.shape[0]))
    panels.append(_Panel(g.emit_all(Factor(), square), square, square))
    return panels, forward, _part(rest, columns=(width, rest.view.shape[1]))


def _suits_panels(g: Builder, node: Node) -> bool:
    shape = g.types[node.outputs[0]].shape
    return len(shape) == 2 and shape[0] == shape[1] >= SMALLEST_IN_PANELS and node.source.pin is None


def _factors_and_swaps(g: Builder, matrix: Operand) -> list[Operand]:
    """The results of `FactorWithSwaps`. A panel's part of L is put in order once, when all later swaps are known."""
    type, rest, blocks, panels = g.type_of(matrix), matrix, list[Block](), []
    order = type.shape[0]
    for start, stop in _panels_for_lu(order):
        factors, swaps = g.emit_all(FactorWithSwaps(), _part(rest, columns=(0, stop - start)).transposed())
        panels.append((start, stop, factors, swaps))
        blocks.append((start, start, _part(factors, columns=(0, stop - start))))
        if stop < order:
            rows, others = g.emit(OrderRows(order - start), swaps), _part(rest, columns=(stop - start, order - start))
            finished, rest = g.emit_all(EliminatePanel(), factors, rows, others)
            blocks.append((stop, start, finished.transposed()))
    *panels, (*_, later) = panels
    for start, stop, factors, swaps in panels[::-1]:
        width, counted = stop - start, g.type_of(later)
        below = _part(factors, columns=(width, order - start))
        loops, cost = ((0, WHOLE), (WHOLE,)), Work("sequential", order - stop)
        take = Call(np.take, (("axis", 1), ("mode", "clip")), loops, loops[:1], (g.type_of(below),), cost)
        blocks.append((start, stop, g.emit(take, below, g.emit(OrderRows(order - stop), later))))
        pieces = tuple(Piece(View.box(Region([span]))) for span in ((0, width), (width, order - start)))
        joined = Update(counted._replace(shape=(order - start,)), pieces, has_base=False)
        later = g.emit(joined, swaps, g.ufunc(np.add, later, g.scalar(width, counted)))
    return [_assembled(g, type, blocks), later]


def blocked_cholesky(g: Builder, node: Node) -> Operand | None:
    """Right-looking too. It reads only one triangle. NumPy's function works in double precision."""
    op, type = node.op, g.types[node.outputs[0]]
    if type.dtype.kind != "f" or not _suits_panels(g, node):
        return None
    if isinstance(op, Cholesky):
        matrix = node.inputs[0] if op.lower else node.inputs[0].transposed()
        blocks = _lower_factor(g, matrix, lambda square: g.emit(Cholesky(lower=True, clears_the_rest=True), square))
        blocks = blocks if op.clears_the_rest else _with_upper_triangle(g, blocks, matrix)
        return _assembled(g, type, blocks if op.lower else _transposed(blocks))
    if not isinstance(op, Call) or op.function is not np.linalg.cholesky or dict(op.keywords).get("upper"):
        return None

    def factor(square: Operand) -> Operand:
        cost = Work("factor", square.view.shape[0] ** 3 * 8 / 6)
        return g.emit(replace(op, types=(g.type_of(square),), cost=cost), square)

    (matrix,), double = node.inputs, np.dtype(np.float64)
    matrix = matrix if g.type_of(matrix).dtype == double else g.emit(Cast(double), matrix)
    result = _assembled(g, ArrayType(type.shape, double), _lower_factor(g, matrix, factor))
    return result if type.dtype == double else g.emit(Cast(type.dtype), result)


def _lower_factor(g: Builder, matrix: Operand, factor: Callable[[Operand], Operand]) -> list[Block]:
    order = matrix.view.shape[0]
    spans, lower = _panels(order), []
    remaining = [_part(matrix, (start, order), (start, stop)) for start, stop in spans]
    for k, (start, stop) in enumerate(spans):
        lower.append((start, start, diagonal := factor(_part(remaining[k], (0, stop - start)))))
        if stop == order:
            break
        below = _part(remaining[k], (stop - start, order - start)).transposed()
        lower.append((stop, start, panel := g.emit(SolveTriangular(lower=True), diagonal, below).transposed()))
        for j, (first, last) in list(enumerate(spans))[k + 1 :]:
            left, right = _part(panel, (first - stop, order - stop)), _part(panel, (first - stop, last - stop))
            remaining[j] = g.emit(Gemm(scaled=False, summed=True, sign=-1), left, right.transposed(), remaining[j])
    return lower


def _with_upper_triangle(g: Builder, lower: Sequence[Block], matrix: Operand) -> list[Block]:
    blocks = []
    for row, column, x in lower:
        height, width = x.view.shape
        mirrored = _part(matrix, (column, column + width), (row, row + height))
        if row == column:
            blocks.append((row, row, g.emit(Where(), _row_against_column(g, np.less, width), mirrored, x)))
        else:
            blocks += [(row, column, x), (column, row, mirrored)]
    return blocks
