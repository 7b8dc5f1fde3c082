"""Writing each rank's program.

All ranks follow one global order of the tasks. A send follows the task that makes its data, and never blocks;
a wait precedes the first task that needs it. So every wait is for something earlier in that order.
"""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from distexec.graph import Alias, ArrayType, Operand, Region, Source, View
from distexec.lower.buffers import Buffer, Buffers, Storage
from distexec.lower.program import (
    SCALARS,
    SLOT_BYTES,
    TAGS,
    Allocate,
    Free,
    Instruction,
    Program,
    Receive,
    Run,
    Send,
    Wait,
    Window,
)
from distexec.ops.elementwise import Cast
from distexec.tile.messages import BEFORE_ALL, Message
from distexec.tile.network import Network
from distexec.tile.placement import Placement
from distexec.tile.tasks import Boundary, Shard, TileTask
from distexec.tile.timing import is_prefetched

_PACKED_SHARE = 1 / 16
"""A message this small beside its buffer is copied, so that the buffer is free at once. Halos are."""
_MOST_POSTED = 64
"""Matching slows down with the number of receives that are posted."""
_MOST_PREFETCHED = 16


class Lowered(NamedTuple):
    programs: list[Program]
    scalars: list[int]
    """The values in the slots of the scalars' storage."""
    results: dict[int, list[Shard]]
    """Where each output and each kept input lies afterwards. `Program.kept` numbers them in this order."""
    peak_at: list[Source]
    """By rank: the line at which it holds the most."""


def lower(placement: Placement, boundary: Boundary, network: Network) -> Lowered:
    graph, tasks, ranks = placement.tiled.graph, placement.tiled.tasks, network.size
    known = {*graph.inputs, *graph.constants} - set(boundary.inputs)
    scalars = sorted(known & {value for task in tasks for value, _ in task.needs})
    kept = [operand.value for operand in graph.outputs] + [v for v, held in boundary.inputs.items() if held.is_kept]
    lowered = Lowered([], scalars, {value: [] for value in kept}, [])
    turns: list[dict[int, TileTask]] = [{} for _ in range(ranks)]
    for turn, number in enumerate(placement.order):
        turns[placement.rank[number]][turn] = tasks[number]
    messages: list[list[tuple[Message, int]]] = [[] for _ in range(ranks)]
    # All that two MPI ranks and their GPUs tell each other goes over one link, so each pair gets a share of its tags.
    tags = TAGS // max(Counter(network.driver).values()) ** 2
    for message, count in _counted(placement.messages, tags):
        messages[message.sender].append((message, count))
        messages[message.receiver].append((message, count))
    for rank in range(ranks):
        writer = _Rank(rank, turns[rank], messages[rank], tags, placement, boundary, lowered)
        lowered.programs.append(writer.program(writer.prefetched(network) if placement.prefetches else deque()))
        lowered.peak_at.append(writer.peak_at)
    return _without_unchanged(lowered, boundary, {operand.value for operand in graph.outputs})


def _counted(messages: Sequence[Message], tags: int) -> Iterator[tuple[Message, int]]:
    """Each with the number of earlier ones between the same ranks, which gives its tag.

    MPI matches equal tags in order, so once they wrap around, none may leave before the last one that had its tag.
    """
    earlier: dict[tuple[int, int], list[Message]] = defaultdict(list)
    for message in messages:
        own = earlier[message.sender, message.receiver]
        if len(own) >= tags:
            last = max(message, own[-tags], key=lambda x: (x.after, not x.is_relayed))
            message = message._replace(after=last.after, is_relayed=last.is_relayed)
        yield message, len(own)
        own.append(message)


def _without_unchanged(lowered: Lowered, boundary: Boundary, outputs: set[int]) -> Lowered:
    """An input that ends where it began need not be stored again."""
    results = {v: x for v, x in lowered.results.items() if v in outputs or tuple(x) != boundary.inputs[v].pieces}
    if len(results) == len(lowered.results):
        return lowered
    old, new = list(lowered.results), {value: number for number, value in enumerate(results)}
    programs = [
        replace(x, kept=tuple((new[old[n]], piece, window) for n, piece, window in x.kept if old[n] in new))
        for x in lowered.programs
    ]
    return lowered._replace(programs=programs, results=results)


class _Rank:
    def __init__(
        self,
        rank: int,
        tasks: dict[int, TileTask],
        messages: list[tuple[Message, int]],
        tags: int,
        placement: Placement,
        boundary: Boundary,
        lowered: Lowered,
    ) -> None:
        self.rank, self.tasks, self.boundary, self.results = rank, tasks, boundary, lowered.results
        self.types, self.order, self.end = placement.tiled.types, placement.order, len(placement.order)
        self.slots = {value: slot for slot, value in enumerate(lowered.scalars)}
        self.incoming = [message for message, _ in messages if message.receiver == rank]
        self.counts = [count for message, count in messages if message.receiver == rank]
        self.tags = tags
        self.outgoing = [(message, 1 + count % tags) for message, count in messages if message.sender == rank]
        self.pieces = [
            (v, n, p) for v, held in boundary.inputs.items() for n, p in enumerate(held.pieces) if p.rank == rank
        ]
        self.buffers = Buffers(self.types, self._touched())
        self.buffers.leave_room([x.value for x in placement.tiled.graph.outputs], self._input_boxes())
        self.instructions: list[Instruction] = []
        self.bound: list[tuple[int, int, int]] = []
        self.posted: set[int] = set()
        self.live: dict[Storage, None] = {}
        self.live_bytes = self.peak_bytes = 0
        self.source = self.peak_at = placement.tiled.tasks[placement.order[-1]].source if placement.order else Source()
        self._note_lifetimes()

    def _touched(self) -> Iterator[tuple[int, Region]]:
        yield from ((value, piece.box) for value, _, piece in self.pieces)
        yield from ((value, region) for value, rank, region in self.boundary.deliveries if rank == self.rank)
        for task in self.tasks.values():
            yield from ((value, region) for value, region in task.needs if value not in self.slots)
            yield from ((value, view.footprint()) for value, view in task.outputs)

    def _input_boxes(self) -> set[tuple[ArrayType, Region]]:
        """In a loop an output is the next segment's input, so it wants room for the halo that a like input has here.

        Rank 0 may hold all of an input, and then only what it reads shows the halo.
        """
        inputs = self.boundary.inputs
        read = Buffers(self.types, (need for task in self.tasks.values() for need in task.needs if need[0] in inputs))
        return self.buffers.boxes(inputs) | read.boxes(inputs)

    def _note_lifetimes(self) -> None:
        for turn, task in self.tasks.items():
            for value, region in task.needs:
                if value not in self.slots:
                    self.buffers.around(value, region).use(turn)
            for operand in task.outputs:
                self.buffers.under(operand).write(operand.view.footprint(), turn)
        for message in self.incoming:
            self.buffers.around(message.value, message.region).write(message.region, message.before)
        for message, _ in self.outgoing:
            buffer = self.buffers.around(message.value, message.region)
            is_held_back = not message.is_relayed and message.after in self.tasks and not self._makes(message)
            buffer.use(message.after + is_held_back)  # it follows a task that must not overwrite it
            buffer.is_lent |= not _is_packed(message, buffer)
        for value in self.results:
            for buffer in self.buffers.of.get(value, ()):
                buffer.is_kept = True

    def _makes(self, message: Message) -> bool:
        return any(value == message.value for value, _ in self.tasks[message.after].outputs)

    def prefetched(self, network: Network) -> deque[int]:
        """The messages to post long before they are needed. Not into a value that may take over another's memory."""
        aliases = {task.outputs[0].value for task in self.tasks.values() if task.op.alias is not Alias.NONE}
        early = (n for n, x in enumerate(self.incoming) if is_prefetched(x, network) and x.value not in aliases)
        return deque(n for n in early if self.counts[n] < self.tags)

    def program(self, prefetched: deque[int]) -> Program:
        sends, arrivals = defaultdict(list), defaultdict(list)
        for message, tag in self.outgoing:
            sends[message.after, message.is_relayed].append((message, tag))
        for number, message in enumerate(self.incoming):
            arrivals[message.before].append(number)
        self._bind_inputs()
        self._send(sends[BEFORE_ALL, False])
        self._free(BEFORE_ALL, list(self.live))
        for turn, following in zip([*self.tasks, self.end], [*self.tasks, self.end, None][1:]):
            self.source = self.tasks[turn].source if turn in self.tasks else self.source
            for start in range(0, len(arrivals[turn]), _MOST_POSTED):
                batch = arrivals[turn][start : start + _MOST_POSTED]
                self._post(batch)
                self.instructions += map(Wait, batch)
            self._send(sends[turn, True])
            if following is None:
                break
            task = self.tasks[turn]
            shares = self.buffers.try_to_alias(task, turn)
            # The next task's data may arrive during this one, unless it is to land where this one still reads.
            early = [n for n in arrivals[following][:_MOST_POSTED] if not shares or not self._lands_in(n, task)]
            while prefetched and self.incoming[prefetched[0]].before <= turn:
                prefetched.popleft()
            self._post([*early, *itertools.islice(prefetched, _MOST_PREFETCHED)])
            self._run(task, self.order[turn], shares)
            self._send(sends[turn, False])
            touched = (self.buffers.under(x).storage for x in task.inputs + task.outputs if x.value not in self.slots)
            self._free(turn, [storage for storage in touched if storage])
        kept = tuple(self._kept())
        return Program(tuple(self.instructions), tuple(self.bound), kept, self.peak_bytes)

    def _lands_in(self, number: int, task: TileTask) -> bool:
        return self.incoming[number].value == task.outputs[0].value

    def _bind_inputs(self) -> None:
        for value, number, piece in self.pieces:
            buffer = self.buffers.around(value, piece.box)
            buffer.valid += piece.valid
            if buffer.storage is not None and buffer.storage.allocation is None:
                continue  # a second copy of what is there
            held = buffer if buffer.box == piece.box and buffer.storage is None else Buffer(buffer.type, piece.box)
            storage = self.buffers.new_storage(held)
            storage.is_spare = self.boundary.inputs[value].is_spare
            self.bound.append((storage.number, value, number))
            self.live[storage] = None
            for region in piece.valid if held is not buffer else ():  # it lacks room for a halo, say
                view = View.box(region)
                copy = Run(
                    Cast(buffer.type.dtype), (held.window(view),), (self._allocated(buffer).window(view),), Source()
                )
                self.instructions.append(copy)

    def _allocated(self, buffer: Buffer) -> Buffer:
        if buffer.storage is None:
            storage = self.buffers.new_storage(buffer)
            storage.allocation = len(self.instructions)
            self.instructions.append(Allocate(storage.number, storage.nbytes))
            self.live[storage] = None
            self.live_bytes += storage.nbytes
            if self.live_bytes > self.peak_bytes:
                self.peak_bytes, self.peak_at = self.live_bytes, self.source
        return buffer

    def _window(self, operand: Operand) -> Window:
        if operand.value in self.slots:
            shape, offset = operand.view.shape, self.slots[operand.value] * SLOT_BYTES
            return Window(SCALARS, shape, self.types[operand.value].dtype, offset, (0,) * len(shape))
        return self._allocated(self.buffers.under(operand)).window(operand.view)

    def _run(self, task: TileTask, number: int, shares: bool) -> None:
        if not (shares and task.op.alias is Alias.SAME_BYTES):
            inputs, outputs = (tuple(map(self._window, operands)) for operands in (task.inputs, task.outputs))
            learns = next((work for work in task.load.work if work.kind.startswith("task ")), None)
            self.instructions.append(Run(task.op, inputs, outputs, task.source, shares, learns, number))

    def _send(self, messages: Sequence[tuple[Message, int]]) -> None:
        for message, tag in messages:
            buffer = self.buffers.around(message.value, message.region)
            window = buffer.window(View.box(message.region))
            self.instructions.append(Send(window, message.receiver, tag, _is_packed(message, buffer)))

    def _post(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            if number in self.posted:
                continue
            self.posted.add(number)
            message = self.incoming[number]
            buffer = self._allocated(self.buffers.around(message.value, message.region))
            window, packed = buffer.window(View.box(message.region)), not message.region.is_dense_in(buffer.box)
            tag = 1 + self.counts[number] % self.tags
            self.instructions.append(Receive(number, window, message.sender, tag, packed))

    def _free(self, turn: int, storages: Sequence[Storage]) -> None:
        for storage in storages:
            if storage in self.live and all(x.last_use <= turn and not x.is_kept for x in storage.buffers):
                del self.live[storage]
                self.live_bytes -= 0 if storage.allocation is None else storage.nbytes
                self.instructions.append(Free(storage.number))

    def _kept(self) -> Iterator[tuple[int, int, Window]]:
        for number, (value, pieces) in enumerate(self.results.items()):
            for buffer in self.buffers.of.get(value, ()):
                piece = Shard(self.rank, buffer.box, tuple(buffer.box.minus(buffer.box.minus(sorted(buffer.valid)))))
                assert buffer.storage is not None
                if piece == Shard.on_host(buffer.type.shape) and (index := buffer.storage.allocation) is not None:
                    self.instructions[index] = Allocate(buffer.storage.number, buffer.nbytes, buffer.type)
                yield number, len(pieces), buffer.window(View.box(buffer.box))
                pieces.append(piece)


def _is_packed(message: Message, buffer: Buffer) -> bool:
    small = message.region.size <= _PACKED_SHARE * buffer.box.size and message.after != BEFORE_ALL
    return small or not message.region.is_dense_in(buffer.box)
