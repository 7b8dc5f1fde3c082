"""Rewrites that only remove work, and leave every bit of every result as it was."""

from collections.abc import Hashable

import numpy as np

from distexec.graph import Graph, Node, Operand
from distexec.ops.elementwise import Cast, Pointwise
from distexec.ops.layout import Reshape
from distexec.ops.update import Update
from distexec.rewrite.builder import Builder, apply_rule
from distexec.rewrite.patterns import pattern_rule

_SMALLEST_BYPASSED_SHARE = 1 / 64


def merge(graph: Graph) -> Graph:
    """Common subexpressions."""
    seen: dict[Hashable, Node] = {}

    def rule(g: Builder, node: Node) -> list[Operand] | None:
        known = [g.constants.get(value) for value, _ in node.inputs]
        key = [x if k is None else (k.dtype, k.tobytes(), x.view) for x, k in zip(node.inputs, known)]
        twin = seen.setdefault((node.op, node.source.pin, *key), node)
        if twin is node or g.is_output_copy(node):
            return None
        g.assume(*(x for pair in zip(node.inputs, twin.inputs) if pair[0] != pair[1] for x in pair))
        return [g.whole(value) for value in twin.outputs]

    return apply_rule(graph, rule)


# Not `x + 0`, `x * 0` or `x / x`: they differ for negative zero, infinity or NaN.
identities = pattern_rule(
    (lambda x: x * 1, lambda x: x),
    (lambda x: x / 1, lambda x: x),
    (lambda x: x - 0, lambda x: x),
    (lambda x: x**1, lambda x: x),
    (lambda x: +x, lambda x: x),
    (lambda x: np.negative(-x), lambda x: x),
    (lambda x: abs(-x), lambda x: abs(x)),
)


def drop_copies(g: Builder, node: Node) -> Operand | None:
    """Values never change, so a copy is needless, unless it saves something from being overwritten in place."""
    (source, *_) = node.inputs or (None,)
    if source is None or source.value in g.overwritten or node.source.pin is not None:
        return None
    if isinstance(node.op, Reshape):
        if (earlier := g.sole_producer(source, Reshape)) is not None:
            return g.emit(node.op, earlier.inputs[0])
        view = source.view.with_unit_axes(node.op.shape)
        return None if view is None else Operand(source.value, view)
    if not isinstance(node.op, Cast) or node.op.dtype != g.type_of(source).dtype or g.is_output_copy(node):
        return None
    # Operations other than elementwise ones are quicker on a dense copy than on a view with gaps.
    is_dense = source == g.whole(source.value)
    fits = (isinstance(c.op, (Pointwise, Update)) for c in g.consumers.get(node.outputs[0], ()))
    return source if is_dense or all(fits) else None


def bypass_updates(g: Builder, node: Node) -> list[Operand] | None:
    """Read what an update wrote, or left alone, from where it was before. Then disjoint writes are independent."""
    inputs = list(node.inputs)
    first = 1 if isinstance(node.op, Update) and node.op.has_base else 0
    for n in range(first, len(inputs)):
        while (earlier := _before_update(g, inputs[n])) is not None:
            inputs[n] = earlier
    return None if tuple(inputs) == node.inputs else g.emit_all(node.op, *inputs)


def _before_update(g: Builder, operand: Operand) -> Operand | None:
    node = g.maker(operand.value)
    if node is None or not isinstance(node.op, Update) or node.op.parts:
        return None
    written = sum(piece.view.size for piece in node.op.pieces) / node.op.type.size
    if node.op.has_base and written > 1 / 2:
        return None  # a stencil: its kernel is to write into place, not also into an array of its own
    for piece, (source,) in reversed(list(node.op.with_operands(node.inputs))):
        if piece.view.may_overlap(operand.view):
            inner = operand.view.inside(piece.view)
            return None if inner is None or source.value in g.overwritten else source.then(inner)
    # Keeping the old array alive may cost a copy of it, which a small write is not worth.
    return node.inputs[0].then(operand.view) if written >= _SMALLEST_BYPASSED_SHARE else None


def fold_constants(g: Builder, node: Node) -> list[Operand] | None:
    known = [g.constants.get(value) for value, _ in node.inputs]
    if (
        not isinstance(node.op, Pointwise)
        or node.op.can_raise
        or g.is_output_copy(node)
        or any(k is None for k in known)
    ):
        return None
    results = [np.empty((), g.types[value].dtype) for value in node.outputs]
    with np.errstate(all="ignore"):
        node.op.run([k for k in known if k is not None], results)
    g.assume(*node.inputs)
    return [g.scalar(result, g.types[value]) for result, value in zip(results, node.outputs)]


def hoist_broadcasts(g: Builder, node: Node) -> list[Operand] | None:
    """Along an axis on which no operand varies, compute once."""
    if not isinstance(node.op, Pointwise) or g.is_output_copy(node):
        return None
    shape = node.inputs[0].view.shape
    varying = {axis for _, view in node.inputs for axis in view.axes}
    small = tuple(extent if axis in varying else 1 for axis, extent in enumerate(shape))
    if small == shape:
        return None
    results = g.emit_all(node.op, *(Operand(value, view._replace(shape=small)) for value, view in node.inputs))
    return [Operand(value, view.broadcast(shape)) for value, view in results]
