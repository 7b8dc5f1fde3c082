"""Rewrites of products. They change the order of sums, and nothing else."""

import itertools
from collections import defaultdict

import numpy as np

from distexec.graph import ArrayType, Graph, Node, Operand, Region, View
from distexec.kernels import kernel
from distexec.kernels.c_expressions import REAL_DTYPES
from distexec.ops import blas
from distexec.ops.elementwise import Elementwise, Pointwise
from distexec.ops.product import Gemm, Gram, MatMul
from distexec.ops.reduction import ArgReduce, Reduce
from distexec.ops.update import Piece, Update
from distexec.rewrite.builder import Builder, apply_rule

_LONGEST_CHAIN = 16
_NARROW, _LONG_ROW = 128, 1024
"""Rules of thumb, not timed on this BLAS: the most columns of products to join, and the shortest row left to `gemv`."""
_SMALL_RESULT, _LONG_SUM = 2048, 4096
"""Bytes, and terms. BLAS spends more on packing such a product's operands than on multiplying them."""
_SHORTEST_FOR_BLAS = 5
"""One more than the longest loop that the C kernels unroll."""


def _is_matrix_product(node: Node | None) -> bool:
    return node is not None and isinstance(node.op, MatMul) and len(node.inputs[0].view.shape) == 2


def chain_order(g: Builder, node: Node) -> Operand | None:
    """The cheapest parentheses for a chain of products, by the classic dynamic programme."""
    if not _is_matrix_product(node) or g.types[node.outputs[0]].dtype.kind not in "fc":
        return None
    factors: list[Operand] = []
    queue, present = list(node.inputs[::-1]), node.inputs[0].view.size * node.inputs[1].view.shape[1]
    while queue:
        operand = queue.pop()
        inner = g.sole_producer(operand, MatMul)
        if inner is not None and len(factors) + len(queue) < _LONGEST_CHAIN:
            queue += inner.inputs[::-1]
            present += inner.inputs[0].view.size * inner.inputs[1].view.shape[1]
        else:
            factors.append(operand)
    sides = [factor.view.shape[0] for factor in factors] + [factors[-1].view.shape[1]]
    best = {(i, i + 1): (0, i) for i in range(len(factors))}
    for length in range(2, len(factors) + 1):
        for i, j in zip(range(len(factors)), range(length, len(factors) + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sides[i] * sides[k] * sides[j], k) for k in range(i + 1, j)
            )
    if best[0, len(factors)][0] > 0.8 * present:
        return None

    def product(i: int, j: int) -> Operand:
        return factors[i] if j == i + 1 else g.emit(MatMul(), product(i, best[i, j][1]), product(best[i, j][1], j))

    return product(0, len(factors))


def join_products(graph: Graph) -> Graph:
    """Narrow products of one matrix, as with attention's heads, become one wide product, which packs it once."""
    families: dict[Operand, list[Operand]] = defaultdict(list)
    for node in graph.nodes:
        if _is_matrix_product(node) and node.inputs[1].value in graph.inputs and node.source.pin is None:
            (rows, inner), columns = node.inputs[0].view.shape, node.inputs[1].view.shape[1]
            if _SHORTEST_FOR_BLAS <= columns <= _NARROW and min(rows / 4, inner) > _NARROW:
                families[node.inputs[0]].append(node.inputs[1])
    lefts = {node.outputs[0]: node.inputs[0] for node in graph.nodes if _is_matrix_product(node)}
    parts: dict[tuple[Operand, Operand], Operand] = {}

    def rule(g: Builder, node: Node) -> Operand | None:
        left = lefts.get(node.outputs[0])
        if (
            left is None
            or node.source.pin is not None
            or len(rights := families[left]) < 3
            or node.inputs[1] not in rights
        ):
            return None
        if (left, node.inputs[1]) not in parts:
            (inner, _), dtype = g.type_of(rights[0])
            spans = list(itertools.pairwise([0, *itertools.accumulate(x.view.shape[1] for x in rights)]))
            pieces = tuple(Piece(View.box(Region(((0, inner), span)))) for span in spans)
            wide = g.emit(Update(ArrayType((inner, spans[-1][1]), dtype), pieces, has_base=False), *rights)
            product = g.emit(MatMul(), node.inputs[0], wide)
            for right, span in zip(rights, spans):
                parts[left, right] = product.then(View.box(Region(((0, left.view.shape[0]), span))))
        return parts[left, node.inputs[1]]

    return apply_rule(graph, rule)


def symmetric_products(g: Builder, node: Node) -> Operand | None:
    if not _is_matrix_product(node) or node.inputs[0] != node.inputs[1].transposed():
        return None
    (rows, columns), dtype = g.type_of(node.inputs[1])
    # It can be cut only along the sum, so each tile makes a whole result: too dear for a wide matrix.
    fits = dtype in blas.PREFIXES and _SHORTEST_FOR_BLAS <= columns <= rows
    return g.emit(Gram(), node.inputs[1]) if fits else None


def thin_products(g: Builder, node: Node) -> Operand | None:
    """Where BLAS has no edge, a product is a multiplication and a sum, which fuse with their neighbours."""
    if not isinstance(node.op, MatMul):
        return None
    (a, b), dtype = node.inputs, g.types[node.outputs[0]].dtype
    (m, k), n = a.view.shape[-2:], b.view.shape[-1]
    is_thin = min(m, n) == 1 or k < _SHORTEST_FOR_BLAS or dtype not in blas.PREFIXES
    if not is_thin or dtype not in REAL_DTYPES or a.view.size * n < kernel.SMALLEST_COMPILED:
        return None
    if dtype in blas.PREFIXES and _is_lone_pass(g, a if n == 1 else b):
        return None
    return _as_loops(g, a, b)


def small_products(g: Builder, node: Node) -> Operand | None:
    """A long sum into a small matrix, as of points by their clusters, joins the kernel that makes its terms."""
    if not _is_matrix_product(node) or (result := g.types[node.outputs[0]]).dtype not in REAL_DTYPES:
        return None
    (a, b), makers = node.inputs, [g.maker(value) for value, _ in node.inputs]
    is_small = result.nbytes <= _SMALL_RESULT and a.view.shape[1] >= _LONG_SUM
    lies_by_terms = (a.view.axes[:1], b.view.axes[:1]) == ((1,), (0,))
    if is_small and lies_by_terms and any(maker and isinstance(maker.op, Pointwise) for maker in makers):
        return _as_loops(g, a, b)
    return None


def _as_loops(g: Builder, a: Operand, b: Operand) -> Operand:
    *batch, m, k = a.view.shape
    shape, (*outer, i, j, inner) = (*batch, m, b.view.shape[-1], k), range(len(batch) + 3)
    left = Operand(a.value, a.view.rearranged(shape, (*outer, i, inner)))
    right = Operand(b.value, b.view.rearranged(shape, (*outer, inner, j)))
    return g.emit(Reduce(np.add, (inner,)), g.ufunc(np.multiply, left, right))


def _is_lone_pass(g: Builder, matrix: Operand) -> bool:
    """Whether a wide matrix is read in only this way. Then `gemv` wins, by streaming several rows at once."""
    shape, maker = g.types[matrix.value].shape, g.maker(matrix.value)
    if len(shape) != 2 or min(shape) < _SHORTEST_FOR_BLAS or shape[1] < _LONG_ROW or not matrix.view.is_solid:
        return False
    products = (user for user in g.consumers.get(matrix.value, ()) if isinstance(user.op, MatMul))
    ways = {(n, x.view) for user in products for n, x in enumerate(user.inputs) if x.value == matrix.value}
    is_fused = maker is not None and isinstance(maker.op, Pointwise) and g.uses[matrix.value] <= 2
    return len(ways) == 1 and not is_fused


def fold_into_blas(g: Builder, node: Node) -> Operand | None:
    """`alpha * (a @ b) + c` as one call, unless the arithmetic is about to be fused with other arithmetic anyway."""
    if not isinstance(node.op, Elementwise) or node.op.dtypes[0] not in blas.PREFIXES:
        return None
    if any(isinstance(user.op, (Pointwise, Reduce, ArgReduce)) for user in g.consumers.get(node.outputs[0], ())):
        return None
    if node.op.ufunc is np.multiply:
        product = _scaled_product(g, list(node.inputs))
        return None if product is None else g.emit(Gemm(scaled=True, summed=False), *product)
    signs = {np.add: (1, 1), np.subtract: (0, -1)}.get(node.op.ufunc, ())  # type: ignore[call-overload]
    for sign, term, other in zip(signs, node.inputs, node.inputs[::-1]):
        scaled = g.made_by(term, np.multiply) if g.uses[term.value] == 1 else None
        product = _scaled_product(g, scaled) if scaled else _product(g, term)
        if sign and product:
            return g.emit(Gemm(scaled=bool(scaled), summed=True, sign=sign), *product, other)
    return None


def _product(g: Builder, operand: Operand) -> list[Operand] | None:
    node = g.sole_producer(operand, MatMul)
    if node is None or not _is_matrix_product(node):
        return None
    if node.op.work(tuple(map(g.type_of, node.inputs)))[0].amount < blas.SMALLEST_THREADED:
        return None
    # `Gemm` cannot be cut along its sum, so that must not be the only long axis.
    return list(node.inputs) if 4 * max(operand.view.shape) >= node.inputs[0].view.shape[1] else None


def _scaled_product(g: Builder, factors: list[Operand]) -> list[Operand] | None:
    for matrix, scale in (factors, factors[::-1]):
        if scale.view.distinct_size == 1 and (product := _product(g, matrix)):
            return [*product, Operand(scale.value, scale.view._replace(shape=()))]
    return None
