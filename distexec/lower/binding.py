"""Giving each read and write of an agenda a buffer, with copies where a read spans several, and each send a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from distexec.graph import ArrayType, Op, Operand, Region, Source, View, Work
from distexec.lower.agenda import Agenda, Arrival, Computation, Departure
from distexec.lower.blueprint import Blueprint
from distexec.lower.buffers import Buffer, Place, Storage
from distexec.lower.program import SCALARS, SLOT_BYTES
from distexec.ops.elementwise import Cast
from distexec.tile.index import RegionIndex, grouped

_PACKED_SHARE = 1 / 16
"""A message this small beside its buffer is copied, so that the buffer is free at once. Halos are."""
_BEFORE_ALL = -1


class BoundTask(NamedTuple):
    op: Op
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]
    source: Source
    task: int | None = None
    learns: Work | None = None


class BoundSend(NamedTuple):
    buffer: Buffer
    message: Departure
    is_packed: bool


class BoundReceive(NamedTuple):
    buffer: Buffer
    message: Arrival


BoundEvent = BoundTask | BoundSend | BoundReceive


class _Buffers:
    """Those of one value, and which of them has which region from when on."""

    def __init__(self, type: ArrayType) -> None:
        self.type, self.all = type, RegionIndex[Buffer]()
        self.writes = RegionIndex[tuple[Buffer, int]]()

    def new(self, box: Region) -> Buffer:
        self.all.add(box, buffer := Buffer(self.type, box))
        return buffer

    def around(self, region: Region) -> list[Buffer]:
        return [buffer for box, buffer in self.all.meeting(region) if box.covers(region)]

    def lacking(self, buffer: Buffer, region: Region) -> list[Region]:
        return region.minus(part for part, (holder, _) in self.writes.meeting(region) if holder is buffer)


class Binding:
    def __init__(self, blueprint: Blueprint, rank: int) -> None:
        agenda = Agenda(blueprint, rank)
        self._types, self._originals, self._tags = agenda.types, agenda.originals, blueprint.tags
        self._values: dict[int, _Buffers] = {}
        self._events: list[BoundEvent] = []
        self._sends: dict[int, list[BoundSend]] = defaultdict(list)
        """By the event that they follow."""
        self._latest_sends: dict[tuple[int, int], int] = {}
        self.inputs = list(self._take_inputs(blueprint, rank))
        """Each is a value, the number of its shard, and that one's buffer."""
        self.kept = list(self._lay_out_results(blueprint, rank))
        """Each is the number of a result and of its shard, and that one's buffer."""
        self._scalars = {value: _slot(n, self._types[value]) for n, value in enumerate(blueprint.scalars)}
        self._lay_out(_touched(agenda.events))
        for event in agenda.events:
            self._bind(event)
        results = list(blueprint.results.items())
        for result, shard, buffer in self.kept:
            value, residence = results[result]
            for region in residence.shards(rank)[shard].valid if len(self._of(value).all.entries) > 1 else ():
                self._fill(value, buffer, region)
        self.events: list[BoundEvent] = [*self._sends[_BEFORE_ALL]]
        for turn, bound in enumerate(self._events):
            self.events += [bound, *self._sends.get(turn, ())]

    def _of(self, value: int) -> _Buffers:
        return self._values.get(value) or self._values.setdefault(value, _Buffers(self._types[value]))

    def _take_inputs(self, blueprint: Blueprint, rank: int) -> Iterator[tuple[int, int, Buffer]]:
        for value, holding in blueprint.inputs.items():
            for number, (box, valid) in enumerate(holding.residence.shards(rank)):
                yield value, number, (buffer := self._of(value).new(box))
                for region in valid:
                    self._of(value).writes.add(region, (buffer, _BEFORE_ALL))

    def _lay_out_results(self, blueprint: Blueprint, rank: int) -> Iterator[tuple[int, int, Buffer]]:
        for result, (value, residence) in enumerate(blueprint.results.items()):
            own = self._of(value)
            for number, (box, _) in enumerate(residence.shards(rank)):
                buffer = next((buffer for buffer in own.around(box) if buffer.box == box), None) or own.new(box)
                buffer.is_kept = True
                yield result, number, buffer

    def _lay_out(self, touched: Iterable[tuple[int, Region]]) -> None:
        regions = defaultdict(set)
        for value, region in touched:
            regions[value].add(region)
        for value in regions.keys() - self._scalars.keys():
            own = self._of(value)
            for box in grouped([x for x in regions[value] if not own.around(x)] if own.all.entries else regions[value]):
                own.new(box)

    def _bind(self, event: Computation | Departure | Arrival) -> None:
        if isinstance(event, Computation):
            inputs = tuple([self._operand(operand) for operand in event.inputs])
            outputs = tuple(
                [Place(self._write(v, view.footprint(), view.footprint()), view) for v, view in event.outputs]
            )
            self._events.append(BoundTask(event.op, inputs, outputs, *event[3:]))
        elif isinstance(event, Arrival):
            self._events.append(BoundReceive(self._write(event.value, event.region, event.need), event))
        else:
            self._send(event)

    def _operand(self, operand: Operand) -> Place:
        value, view = operand
        return Place(self._scalars.get(value) or self._read(value, view.footprint()), view)

    def _write(self, value: int, region: Region, part_of: Region) -> Buffer:
        own = self._values[value]
        found = own.around(part_of) if len(own.all.entries) > 1 else [own.all.entries[0][1]]
        buffer = found[0] if len(found) == 1 else max(found, key=lambda x: (x.is_kept, x.box.size))
        own.writes.add(region, (buffer, len(self._events)))
        return buffer

    def _read(self, value: int, region: Region) -> Buffer:
        """One that has it all, if need be after some copies."""
        own = self._values[value]
        if len(own.all.entries) == 1 and value not in self._originals:
            return own.all.entries[0][1]
        found = own.around(region) or [own.new(region)]
        buffer = min(found, key=lambda x: (sum(part.size for part in own.lacking(x, region)), not x.is_kept))
        self._fill(value, buffer, region)
        return buffer

    def _fill(self, value: int, buffer: Buffer, region: Region) -> None:
        own, copy = self._values[value], Cast(buffer.type.dtype)
        gaps = own.lacking(buffer, region)
        original = self._values.get(self._originals.get(value, -1))
        for holders in (own, original) if gaps else ():
            for written, (holder, _) in holders.writes.meeting(region) if holders else ():
                parts = [part for gap in gaps if (part := gap.overlap(written)) is not None]
                if parts and buffer.is_kept:  # it would want the rest later
                    parts = own.lacking(buffer, written.overlap(buffer.box) or region)
                for part in parts:
                    own.writes.add(part, (buffer, len(self._events)))
                    view = View.box(part)
                    self._events.append(BoundTask(copy, (Place(holder, view),), (Place(buffer, view),), Source()))
                gaps = [rest for gap in gaps for rest in gap.minus([written])]
        assert not gaps, f"nothing supplies {gaps} of v{value}"

    def _send(self, message: Departure) -> None:
        """MPI matches equal tags in order, so once they wrap around, none may leave before the last with its tag."""
        value, region, peer, serial, is_eager = message
        buffer, after = self._read(value, region), len(self._events) - 1
        made = max(turn for _, (holder, turn) in self._values[value].writes.meeting(region) if holder is buffer)
        channel = peer, serial % self._tags
        after = self._latest_sends[channel] = max(made if is_eager else after, self._latest_sends.get(channel, made))
        is_small = region.size <= _PACKED_SHARE * buffer.box.size and made != _BEFORE_ALL
        self._sends[after].append(BoundSend(buffer, message, is_small or not region.is_dense_in(buffer.box)))


def _slot(number: int, type: ArrayType) -> Buffer:
    return Buffer(type, Region.whole(type.shape), storage=Storage(SCALARS, 0), offset=number * SLOT_BYTES, is_kept=True)


def _touched(events: Sequence[Computation | Departure | Arrival]) -> Iterator[tuple[int, Region]]:
    for event in events:
        if isinstance(event, Computation):
            yield from ((value, view.footprint()) for value, view in event.inputs + event.outputs)
        else:
            yield event.value, event.need if isinstance(event, Arrival) else event.region
