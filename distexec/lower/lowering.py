"""Writing one rank's program: when memory is allocated and freed, and when receives are posted."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from distexec.graph import Alias, Region, Source, View
from distexec.lower.binding import Binding, BoundEvent, BoundReceive, BoundSend, BoundTask
from distexec.lower.blueprint import Blueprint
from distexec.lower.buffers import Buffer, Place, Storage, may_borrow, share_memory
from distexec.lower.lodging import with_parts_lodged
from distexec.lower.program import Allocate, Borrow, Free, Instruction, Program, Receive, Run, Send, Wait, Window
from distexec.ops.layout import Fetch
from distexec.ops.update import Update

_ANSWERED_BYTES = 8 << 10
"""From about here on, MPI sends a message only once its receive is posted."""
_MOST_POSTED = 64
"""Matching slows down with the number of receives that are posted."""
_MOST_PREFETCHED, _PREFETCHED_BYTES = 16, 64 << 20
"""Messages, and the size of their buffers beyond the first."""


def lower(blueprint: Blueprint, rank: int) -> Program:
    return _Writer(blueprint, rank).program()


def _buffers_of(event: BoundEvent) -> list[Buffer]:
    return [place.buffer for place in event.inputs + event.outputs] if isinstance(event, BoundTask) else [event.buffer]


class _Writer:
    def __init__(self, blueprint: Blueprint, rank: int) -> None:
        self.blueprint, self.rank, self.binding = blueprint, rank, Binding(blueprint, rank)
        self.is_cpu = rank < blueprint.cpus
        has_room = self.is_cpu and blueprint.prefetches  # a concatenation is then allocated with its first part
        self.events = with_parts_lodged(self.binding) if has_room else self.binding.events
        self.instructions: list[Instruction] = []
        self.posted: set[int] = set()
        self.storages = itertools.count(1)
        self.live: set[Storage] = set()
        self.live_bytes = self.peak_bytes = 0
        self.lines = deque(
            (n, x.source) for n, x in enumerate(self.events) if isinstance(x, BoundTask) and x.source.line
        )
        """From the first that the present event serves."""
        self.peak_at = Source()
        for turn, event in enumerate(self.events):
            for buffer in _buffers_of(event):
                buffer.last_use = turn
            if isinstance(event, BoundSend) and not event.is_packed:
                event.buffer.is_lent = True
        self.held_back: dict[int, int] = {}
        """By receive: the send before which it is not posted."""
        self.released: dict[int, list[int]] = defaultdict(list)
        """By send: the receives that are posted right after it."""
        self._pair_with_sends()

    def _pair_with_sends(self) -> None:
        """Between hosts, a large message starts when its receiver answers, and an answer queues behind data.

        So where two ranks send each other something, each announces its own and at once answers the other's.
        Otherwise the two directions take turns.
        """
        hosts, latest, last_task = self.blueprint.hosts, dict[int, int](), -1
        for turn, event in enumerate(self.events):
            if isinstance(event, BoundTask):
                last_task = turn
            elif hosts[peer := event.message.peer] == hosts[self.rank]:
                continue
            elif isinstance(event, BoundSend):
                if event.message.region.size * event.buffer.type.dtype.itemsize >= _ANSWERED_BYTES:
                    latest[peer] = turn
            elif peer in latest:
                self.held_back[turn] = latest[peer]
                if latest[peer] > last_task and event.message.serial < self.blueprint.tags:
                    self.released[latest[peer]].append(turn)

    def program(self) -> Program:
        bound = tuple(self._bind_inputs())
        self._free(-1, [buffer for *_, buffer in self.binding.inputs])
        prefetched = deque(self._prefetched() if self.blueprint.prefetches else ())
        for turn, event in enumerate(self.events):
            if len(self.lines) > 1 and self.lines[0][0] < turn:
                self.lines.popleft()
            if isinstance(event, BoundTask):
                while prefetched and prefetched[0] < turn:
                    prefetched.popleft()
                self._run(event, turn, self._within_bounds(prefetched))
            elif isinstance(event, BoundSend):
                buffer, (_, region, peer, serial, _), is_packed = event
                is_packed = is_packed or not region.is_dense_in(buffer.box)  # it may have taken over a larger one
                self.instructions.append(Send(buffer.window(View.box(region)), peer, self._tag(serial), is_packed))
                self._post(self.released.get(turn, ()), turn)
            else:
                if turn not in self.posted or not isinstance(self.events[turn - 1], BoundReceive):
                    self._post(self._arrivals_from(turn), turn)
                self.instructions.append(Wait(turn))
            self._free(turn, _buffers_of(event))
        kept = tuple(self._kept())
        return Program(tuple(self.instructions), bound, kept, self.peak_bytes, self.peak_at)

    def _tag(self, serial: int) -> int:
        return 1 + serial % self.blueprint.tags

    def _bind_inputs(self) -> Iterator[tuple[int, int, int]]:
        checks = [turn for turn, event in enumerate(self.events) if isinstance(event, BoundTask) and event.op.can_raise]
        for value, shard, buffer in self.binding.inputs:
            storage, holding = self._new_storage(buffer), self.blueprint.inputs[value]
            if not holding.is_spare:
                storage.spare_from = max(checks, default=-1) + 1 if holding.is_spare_once_checked else math.inf
            yield storage.number, value, shard

    def _prefetched(self) -> Iterator[int]:
        """The messages to post long before they are needed. Not into a buffer that may take over another's memory."""
        tasks = [event for event in self.events if isinstance(event, BoundTask)]
        aliases = {task.outputs[0].buffer for task in tasks if task.op.alias is not Alias.NONE}
        aliases.update(task.outputs[n].buffer for task in tasks if self.is_cpu for n in task.op.overwritable)
        for turn, event in enumerate(self.events):
            if isinstance(event, BoundReceive) and event.buffer not in aliases:
                message = event.message
                if message.is_prefetched and not message.is_passing and message.serial < self.blueprint.tags:
                    yield turn

    def _within_bounds(self, prefetched: Iterable[int]) -> Iterator[int]:
        buffers: set[Buffer] = set()
        for turn in itertools.islice(prefetched, _MOST_PREFETCHED):
            buffers.update(_buffers_of(self.events[turn]))
            if len(buffers) > 1 and sum(buffer.nbytes for buffer in buffers) > _PREFETCHED_BYTES:
                return
            yield turn

    def _arrivals_from(self, start: int) -> list[int]:
        """Those up to the next task."""
        found: list[int] = []
        for turn in range(start, len(self.events)):
            if isinstance(self.events[turn], BoundTask) or len(found) == _MOST_POSTED:
                break
            found += [turn] * isinstance(self.events[turn], BoundReceive)
        return found

    def _run(self, task: BoundTask, turn: int, prefetched: Iterable[int]) -> None:
        op, inputs, outputs, source, number, learns = task
        for buffer, _ in outputs:
            self._lodge(buffer)
        if type(op) is Fetch and self.is_cpu and self._borrow(op, inputs, outputs[0]):
            return
        shared = share_memory(op, inputs, outputs, turn, self.is_cpu)
        shares = bool(shared) and op.alias is not Alias.NONE

        def may_arrive_meanwhile(arrival: int) -> bool:
            """Not where this task still reads, nor while the wave before still takes up memory."""
            event = self.events[arrival]
            assert isinstance(event, BoundReceive)
            return not event.message.is_passing and event.buffer not in shared

        self._post([*itertools.takewhile(may_arrive_meanwhile, self._arrivals_from(turn + 1)), *prefetched], turn)
        is_lodged = type(op) is Update and not inputs
        if not (shares and op.alias is Alias.SAME_BYTES) and not is_lodged:
            reads, writes = (tuple(map(self._window, places)) for places in (inputs, outputs))
            self.instructions.append(Run(op, reads, writes, source, shares, learns, number))

    def _borrow(self, op: Fetch, inputs: Sequence[Place], result: Place) -> bool:
        """Unless it must be copied."""
        (base, read), *offsets = inputs
        starts = tuple(0 if dim in op.moving else start for dim, start in enumerate(op.view.starts))
        part = Place(base, read.then(op.view._replace(starts=starts)))
        if not may_borrow(part, result):
            return False
        strides = self._window(inputs[0]).strides
        steps = tuple((self._window(offset), strides[dim]) for offset, dim in zip(offsets, op.moving))
        storage = self._new_storage(result.buffer)
        storage.is_borrowed = True
        self.instructions.append(Borrow(storage.number, self._window(part), steps))
        return True

    def _post(self, turns: Sequence[int], now: int) -> None:
        for turn in turns:
            event = self.events[turn]
            if turn not in self.posted and self.held_back.get(turn, -1) <= now and isinstance(event, BoundReceive):
                self.posted.add(turn)
                buffer, (_, region, peer, serial, *_) = event
                window, is_packed = self._window(Place(buffer, View.box(region))), not region.is_dense_in(buffer.box)
                self.instructions.append(Receive(turn, window, peer, self._tag(serial), is_packed))

    def _new_storage(self, buffer: Buffer) -> Storage:
        buffer.move_into(storage := Storage(next(self.storages), buffer.nbytes))
        self.live.add(storage)
        return storage

    def _lodge(self, buffer: Buffer) -> None:
        """A part of a concatenation takes its place there, before it could take over an operand's memory."""
        if buffer.storage is None and buffer.within:
            offset, whole = self._window(buffer.within).offset, buffer.within.buffer
            assert whole.storage is not None
            buffer.move_into(whole.storage, offset)

    def _window(self, place: Place) -> Window:
        buffer, view = place
        self._lodge(buffer)
        if buffer.storage is None:
            storage = self._new_storage(buffer)
            storage.allocation = len(self.instructions)
            self.instructions.append(Allocate(storage.number, storage.nbytes))
            self.live_bytes += storage.nbytes
            if self.live_bytes > self.peak_bytes:
                self.peak_bytes, self.peak_at = self.live_bytes, self.lines[0][1] if self.lines else Source()
        return buffer.window(view)

    def _free(self, turn: int, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            storage = buffer.storage
            if storage in self.live and all(x.last_use <= turn and not x.is_kept for x in storage.buffers):
                self.live.remove(storage)
                self.live_bytes -= 0 if storage.allocation is None else storage.nbytes
                self.instructions.append(Free(storage.number))

    def _kept(self) -> Iterator[tuple[int, int, Window]]:
        for result, shard, buffer in self.binding.kept:
            assert buffer.storage is not None
            is_whole = not self.rank and buffer.box == Region.whole(buffer.type.shape)
            if is_whole and (index := buffer.storage.allocation) is not None:
                self.instructions[index] = Allocate(buffer.storage.number, buffer.nbytes, buffer.type)
            yield result, shard, buffer.window(View.box(buffer.box))
