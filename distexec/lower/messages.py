"""Which regions travel between which ranks. Each element reaches a rank at most once."""

from collections import Counter, defaultdict
from typing import NamedTuple

from distexec.graph import Region
from distexec.lower.program import TAGS
from distexec.tile.placement import Placement
from distexec.tile.tasks import Boundary

BEFORE_ALL = -1


class Message(NamedTuple):
    value: int
    region: Region
    sender: int
    receiver: int
    tag: int
    after: int
    """The turn, in the placement's order, of the task that makes it."""
    before: int
    """The turn of the first task that needs it. Deliveries come after the last."""


def find_messages(placement: Placement, boundary: Boundary) -> list[Message]:
    """In the order in which they are needed."""
    origins: dict[int, list[tuple[Region, int, int]]] = defaultdict(list)
    present: dict[tuple[int, int], list[Region]] = defaultdict(list)
    messages: list[Message] = []
    counts: Counter[tuple[int, int]] = Counter()

    def make(value: int, region: Region, rank: int, turn: int) -> None:
        origins[value].append((region, rank, turn))
        present[value, rank].append(region)

    def need(value: int, region: Region, rank: int, turn: int) -> None:
        missing = region.minus(present[value, rank]) if value in origins else []
        for made, sender, after in origins[value] if missing else ():
            for part in [part for gap in missing if (part := gap.overlap(made)) is not None]:
                messages.append(Message(value, part, sender, rank, 1 + counts[sender, rank] % TAGS, after, turn))
                counts[sender, rank] += 1
                present[value, rank].append(part)
            missing = [rest for gap in missing for rest in gap.minus([made])]
        assert not missing, f"nothing makes {missing} of v{value}"

    for value, holding in boundary.inputs.items():
        for piece in holding.pieces:
            for region in piece.valid:
                make(value, region, piece.rank, BEFORE_ALL)
    for turn, number in enumerate(placement.order):
        task, rank = placement.tiled.tasks[number], placement.rank[number]
        for value, region in task.needs:
            need(value, region, rank, turn)
        for value, view in task.outputs:
            make(value, view.footprint(), rank, turn)
    for value, rank, region in boundary.deliveries:
        need(value, region, rank, len(placement.order))
    return messages
