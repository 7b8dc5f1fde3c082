"""Fusion, last step: kernels write straight into the arrays that they update, and chains of updates become one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from distexec.graph import Graph, Node, Op, Operand, View
from distexec.kernels.kernel import Kernel
from distexec.ops.update import Piece, Update
from distexec.rewrite import chains
from distexec.rewrite.builder import Builder, apply_rule

_MOST_PIECES = 64

Pieces = list[tuple[Piece, Sequence[Operand]]]


def write_into_place(graph: Graph) -> Graph:
    position = {value: n for n, node in enumerate(graph.nodes) for value in node.outputs}

    def rule(g: Builder, node: Node) -> Operand | None:
        if not isinstance(node.op, Update):
            return None
        op, base = node.op, node.inputs[0] if node.op.has_base else None
        here = position[node.outputs[0]]

        def may_wait(maker: Node) -> bool:
            """Whether it can run as late as this update without reading what another has overwritten by then."""
            made = position.get(maker.outputs[0], 0)
            return not any(made < g.overwritten.get(value, -1) < here for value, _ in maker.inputs)

        given: Pieces = list(op.with_operands(node.inputs))
        pieces = [new for piece, operands in given for new in _absorbed(g, op, piece, operands, may_wait)]
        if not _can_overwrite(base, pieces) and 2 * sum(piece.view.size for piece, _ in pieces) < op.type.size:
            pieces = given  # a small temporary is cheaper than a copy of the base
        earlier = None if base is None else g.sole_producer(base, Update)
        if earlier is not None and isinstance(earlier.op, Update) and may_wait(earlier):
            first = earlier.inputs[0] if earlier.op.has_base else None
            joined = [*earlier.op.with_operands(earlier.inputs), *pieces]
            if len(joined) <= _MOST_PIECES and (not earlier.op.in_place or _can_overwrite(first, joined)):
                base, pieces = first, joined
        if (result := _rebuilt(g, op, base, _sharing_kernels(pieces))) is not None:
            position[result.value] = here
        return result

    return apply_rule(graph, rule)


def _sharing_kernels(pieces: Pieces) -> Pieces:
    """An array's edges take the kernel of its interior. Their own would be compiled too, or else run as NumPy."""
    kernels = [piece.op for piece, _ in sorted(pieces, key=lambda x: -x[0].view.size) if type(piece.op) is Kernel]

    def shared(op: Op | None) -> Op | None:
        return next((kernel for kernel in kernels if kernel.can_replace(op)), op) if type(op) is Kernel else op

    return [(Piece(piece.view, shared(piece.op), piece.arity), operands) for piece, operands in pieces]


def _rebuilt(g: Builder, old: Update, base: Operand | None, pieces: Pieces) -> Operand | None:
    new = Update(old.type, tuple(piece for piece, _ in pieces))
    base = base if new.gaps else None
    new = replace(new, has_base=base is not None, in_place=_can_overwrite(base, pieces))
    return None if new == old else g.emit(new, *([base] if base else []), *(x for _, xs in pieces for x in xs))


def join_copies(g: Builder, node: Node) -> Operand | None:
    """A copy of a concatenation reads its parts, and slices that are moved about within one array go in one pass."""
    if not isinstance(op := node.op, Update) or op.parts:
        return None
    base, given = node.inputs[0] if op.has_base else None, list(op.with_operands(node.inputs))
    pieces = [new for piece, operands in given for new in _from_the_parts(g, node, piece, *operands)]
    earlier = None if base is None else g.sole_producer(base, Update)
    if earlier is not None and isinstance(earlier.op, Update) and earlier.op.has_base:
        first = earlier.inputs[0]
        if any(x.value == first.value for _, operands in pieces for x in operands):  # so it could not be in place
            base, pieces = first, [*earlier.op.with_operands(earlier.inputs), *pieces]
    return _rebuilt(g, op, base, pieces) if pieces != given and len(pieces) <= _MOST_PIECES else None


def _from_the_parts(g: Builder, node: Node, piece: Piece, operand: Operand) -> Pieces:
    joined, view = g.maker(operand.value), operand.view
    is_only_use = g.uses[operand.value] <= sum(x.value == operand.value for x in node.inputs)
    if joined is None or not isinstance(joined.op, Update) or joined.op.has_base or not is_only_use:
        return [(piece, (operand,))]
    pieces: Pieces = []
    for part, source in zip(joined.op.pieces, joined.inputs):
        if (region := view.preimage(part.view.footprint())) is not None:
            inner = view.part(region).inside(part.view)
            if inner is None or joined.op.parts or g.sole_producer(source, Kernel):
                return [(piece, (operand,))]  # a kernel had better write into its place
            pieces.append((Piece(piece.view.part(region)), (source.then(inner),)))
    return pieces


def _absorbed(
    g: Builder, update: Update, piece: Piece, operands: Sequence[Operand], may_wait: Callable[[Node], bool]
) -> Pieces:
    """The piece, with the operation that makes its operand moved inside."""
    value, view = operands[0]
    maker = g.maker(value)
    if piece.op or maker is None or len(maker.outputs) > 1 or g.uses[value] > 1 or not may_wait(maker):
        return [(piece, operands)]
    undo = View.whole(g.types[value].shape).inside(view) if view.size == g.types[value].size else None
    inner: Pieces = []
    if isinstance(maker.op, Kernel):
        inner = [(Piece(View.whole(g.types[value].shape), maker.op, len(maker.inputs)), maker.inputs)]
    elif isinstance(maker.op, Update) and not maker.op.has_base:
        inner = list(maker.op.with_operands(maker.inputs))
    if undo is None or not inner:
        return [(piece, operands)]
    return [(_aimed(part, piece.view.then(undo).then(part.view), update), xs) for part, xs in inner]


def _aimed(piece: Piece, view: View, update: Update) -> Piece:
    op = piece.op
    if isinstance(op, Kernel):
        op = Kernel.of(op.chain, (*op.strides[:-1], chains.strides_of(update.type.shape, view)))
    return Piece(view, op, piece.arity)


def _can_overwrite(base: Operand | None, pieces: Pieces) -> bool:
    """Whether no piece reads an element of the base after it has been written."""
    for n, (piece, operands) in enumerate(pieces):
        for value, view in operands:
            if base is None or value != base.value:
                continue
            in_step = piece.op is None or (
                isinstance(piece.op, Kernel) and piece.op.is_pointwise and view == piece.view
            )
            if any(view.may_overlap(written.view) for written, _ in pieces[: n if in_step else n + 1]):
                return False
    return True


def overwrite_operands(graph: Graph) -> Graph:
    """A pointwise kernel that is the last to read a large array offers to write its result there, as `x += y` does."""
    last_reader = {value: node.outputs for node in graph.nodes for value, _ in node.inputs}
    last_reader.update((value, ()) for value, _ in graph.outputs)
    original: dict[int, int] = {}

    def rule(g: Builder, node: Node) -> Operand | None:
        type = g.types[node.outputs[0]]
        if not isinstance(node.op, Kernel) or not node.op.is_pointwise or type.nbytes < chains.SMALLEST_BLOCKED // 8:
            return None
        pieces: Pieces = [(Piece(View.whole(type.shape), node.op, len(node.inputs)), node.inputs)]
        for base in node.inputs:
            dies_here = last_reader[original.get(base.value, base.value)] == node.outputs
            if (
                dies_here
                and g.types[base.value] == type
                and base == g.whole(base.value)
                and _can_overwrite(base, pieces)
            ):
                result = g.emit(Update(type, (pieces[0][0],)), base, *node.inputs)
                original[result.value] = node.outputs[0]
                return result
        return None

    return apply_rule(graph, rule)
