"""Making the parts of a concatenation in their places, so that joining them copies nothing.

The compiler does that for a kernel with one result and no other reader. This serves any task, along the first axis.
"""

from collections.abc import Set
from dataclasses import replace

from distexec.graph import Alias
from distexec.lower.binding import Binding, BoundEvent, BoundTask
from distexec.lower.buffers import Buffer, Place
from distexec.ops.update import Piece, Update


def with_parts_lodged(binding: Binding) -> list[BoundEvent]:
    """Its events, less those copies. The buffers of the parts learn where they are to lie."""
    seen = {buffer for *_, buffer in binding.inputs}
    movable: set[Buffer] = set()
    events: list[BoundEvent] = []
    for event in binding.events:
        if not isinstance(event, BoundTask):
            seen.add(event.buffer)
            events.append(event)
            continue
        new = {buffer for buffer, _ in event.outputs} - seen
        seen |= new
        events.append(_lodged(event, movable) if new else event)
        if event.op.alias is Alias.NONE:
            movable |= {buffer for buffer in new if not buffer.is_kept}
    return events


def _lodged(task: BoundTask, movable: Set[Buffer]) -> BoundTask:
    op, (whole, written) = task.op, task.outputs[0]
    if type(op) is not Update or op.has_base or sum(piece.view.size for piece in op.pieces) != op.type.size:
        return task  # or one piece may overwrite another
    pieces: list[Piece] = []
    inputs: list[Place] = []
    for piece, operands in op.with_operands(task.inputs):
        part, place = operands[0], Place(whole, written.then(piece.view))
        if piece.op is None and part.buffer in movable and not part.buffer.within and _lie_alike(part, place):
            part.buffer.within = place
        else:
            pieces.append(piece)
            inputs += operands
    if len(pieces) == len(op.pieces):
        return task
    return task._replace(op=replace(op, pieces=tuple(pieces)), inputs=tuple(inputs))


def _lie_alike(part: Place, place: Place) -> bool:
    """Whether the first is all of its buffer, and its memory could be the second's."""
    is_whole = part.view.distinct_size == part.view.size == part.buffer.box.size
    is_alike = (part.view.shape, part.buffer.type.dtype) == (place.view.shape, place.buffer.type.dtype)
    return is_whole and is_alike and part.layout == (0, place.layout[1])
