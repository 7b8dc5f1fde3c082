"""Rolls that no nest has read through: those of one array along one axis become views of one copy with margins."""

from collections import defaultdict
from typing import NamedTuple

from distexec.graph import Graph, Node, Operand, Region, View
from distexec.ops.update import Piece, Update
from distexec.rewrite.builder import Builder, apply_rule

_WIDEST_MARGIN = 1 / 8
"""Of the axis."""


class _Line(NamedTuple):
    value: int
    axis: int


def share_rolls(graph: Graph) -> Graph:
    outputs = {value for value, _ in graph.outputs}
    rolls = {x.outputs: roll for x in graph.nodes if x.outputs[0] not in outputs and (roll := _as_roll(graph, x))}
    shifts: dict[_Line, list[int]] = defaultdict(list)
    for line, shift in rolls.values():
        shifts[line].append(shift)
    wrapped: dict[_Line, Operand] = {}

    def rule(g: Builder, node: Node) -> Operand | None:
        if node.outputs not in rolls or len(shifts[(roll := rolls[node.outputs])[0]]) < 2:
            return None
        (line, shift), shape = roll, g.types[node.outputs[0]].shape
        if node.inputs[0].value != line.value:  # it is a roll of a roll, which has become a view
            return None
        before, after = max(*shifts[line], 0), -min(*shifts[line], 0)
        if line not in wrapped:
            wrapped[line] = _with_margins(g, line, before, after)
        span = before - shift, before - shift + shape[line.axis]
        return wrapped[line].then(View.box(Region.whole(shape).along(line.axis, *span)))

    return apply_rule(graph, rule) if len(shifts) < len(rolls) else graph


def _as_roll(graph: Graph, node: Node) -> tuple[_Line, int] | None:
    """If it rolls a whole value by a little, with the shift."""
    op = node.op
    if type(op) is not Update or op.has_base or op.parts or len(op.pieces) != 2 or node.source.pin is not None:
        return None
    value, shape = node.inputs[0].value, op.type.shape
    axis, shift = max(enumerate(op.pieces[1].view.starts), key=lambda start: start[1])
    if graph.types[value] != op.type or not shift:
        return None
    extent = shape[axis]
    reads = _slabs(shape, axis, (extent - shift, extent), (0, extent - shift))
    is_roll = [piece.view for piece in op.pieces] == _slabs(shape, axis, (0, shift), (shift, extent))
    is_roll &= node.inputs == tuple(Operand(value, view) for view in reads)
    shift = min(shift, shift - extent, key=abs)
    return (_Line(value, axis), shift) if is_roll and abs(shift) <= _WIDEST_MARGIN * extent else None


def _with_margins(g: Builder, line: _Line, before: int, after: int) -> Operand:
    (value, axis), type = line, g.types[line.value]
    extent, end = type.shape[axis], before + type.shape[axis]
    wider = type._replace(shape=(*type.shape[:axis], end + after, *type.shape[axis + 1 :]))
    reads = _slabs(type.shape, axis, (extent - before, extent), (0, extent), (0, after))
    writes = _slabs(wider.shape, axis, (0, before), (before, end), (end, end + after))
    return g.emit(Update(wider, tuple(map(Piece, writes)), has_base=False), *(Operand(value, view) for view in reads))


def _slabs(shape: tuple[int, ...], axis: int, *spans: tuple[int, int]) -> list[View]:
    """Those that are not empty."""
    return [View.box(Region.whole(shape).along(axis, start, stop)) for start, stop in spans if start < stop]
