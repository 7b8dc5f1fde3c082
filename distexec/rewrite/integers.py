"""Products of integers, which go through BLAS."""

import numpy as np

from distexec.graph import Node, Operand
from distexec.ops import integer_product
from distexec.ops.elementwise import Cast
from distexec.ops.product import IntegerMatMul, MatMul
from distexec.rewrite.builder import Builder


def integer_products(g: Builder, node: Node) -> Operand | None:
    """Widened operands, as in `a.astype(int32) @ b.astype(int32)`, are read and sent in their own dtypes."""
    if not isinstance(node.op, MatMul) or not integer_product.pays(tuple(map(g.type_of, node.inputs))):
        return None
    return g.emit(IntegerMatMul(g.types[node.outputs[0]].dtype), *(_narrowest(g, x) for x in node.inputs))


def _narrowest(g: Builder, operand: Operand) -> Operand:
    while (node := g.maker(operand.value)) is not None and isinstance(node.op, Cast):
        (source,), wide = node.inputs, node.op.dtype
        narrow = g.type_of(source).dtype
        if narrow == wide or not np.can_cast(narrow, wide) or source.value in g.overwritten:
            break
        operand = source.then(operand.view)
    return operand
