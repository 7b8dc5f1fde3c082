"""A rank's program, made ready for a GPU once, so that running it is little more than a call for each launch.

Small temporaries get fixed places in the GPU's workspace. So a row of small kernels meets the same addresses at
each run, and can be replayed as one CUDA graph.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from distexec.gpu.commands import WORKSPACE_BYTES, Blas, Command, CommandRecorder, Invoke, Launch, Shift, dense, type_of
from distexec.gpu.operations import record
from distexec.graph import Source
from distexec.lower.program import (
    SCALARS,
    SLOT_BYTES,
    Allocate,
    Borrow,
    Convoy,
    Free,
    Program,
    Receive,
    Run,
    Send,
    Wait,
    Window,
)

_SMALL_BYTES, _ALIGNMENT = 32 << 20, 256
_FEW_ROUNDS = 1 << 25
"""A task that has more runs for long enough to hide its launches, and is timed on its own."""
_MOST_LAUNCHES = 256


@dataclass
class LaunchBatch:
    launches: list[Launch]
    movable: list[int]
    """The storages that they use, and whose addresses may differ from run to run."""
    graphs: dict[tuple[int, ...], Any] = field(default_factory=dict)
    """By those addresses. `None` until they have been seen twice."""


class Begin(NamedTuple):
    """The steps up to the next `End` do this many of the program's tasks. The first is from `source`."""

    tasks: int
    source: Source


class End(NamedTuple):
    pass


GpuStep = Allocate | Free | LaunchBatch | Blas | Invoke | Shift | Begin | End | Send | Receive | Wait
_Recorded = Command | Begin | End | Send | Receive | Wait


@dataclass
class Translated:
    """Its messages are all of dense windows."""

    program: Program
    steps: list[GpuStep]
    places: dict[int, int]
    """Where storages lie in the workspace."""
    scalar_bytes: int

    @property
    def sources(self) -> list[str]:
        return list({x.source: None for step in self.steps if type(step) is LaunchBatch for x in step.launches})


def translate(program: Program) -> Translated:
    recorded = list(_recorded(program))
    scalars = (x for run in program.instructions if type(run) is Run for x in run.inputs if x.storage == SCALARS)
    scalar_bytes = max((x.offset + SLOT_BYTES for x in scalars), default=0)
    places = _places(recorded, scalar_bytes)
    unplaced = [x for x in recorded if not (isinstance(x, (Allocate, Free)) and x.storage in places)]
    return Translated(program, list(_batched(_joined(unplaced), places)), places, scalar_bytes)


def _recorded(program: Program) -> Iterator[_Recorded]:
    recorder = CommandRecorder()
    packed: dict[int, tuple[Window, Window]] = {}

    def taken() -> list[Command]:
        commands, recorder.commands = recorder.commands, []
        return commands

    for x in program.instructions:
        if isinstance(x, Run):
            record(recorder, x.op, x.inputs, x.inputs[:1] + x.outputs[1:] if x.in_place else x.outputs)
            yield from (Begin(1, x.source), *taken(), End())
        elif type(x) is Send and x.packed:
            with recorder.scope():
                copy = recorder.copied(x.window)
                yield from (*taken(), x._replace(window=copy))
            yield from taken()
        elif type(x) is Receive and x.packed:
            landing = dense(recorder.new_storage(), type_of(x.window))
            packed[x.message] = landing, x.window
            yield from (Allocate(landing.storage, landing.nbytes), x._replace(window=landing))
        elif type(x) is Wait and x.message in packed:
            landing, window = packed.pop(x.message)
            recorder.copy(landing, window)
            yield from (x, *taken(), Free(landing.storage))
        elif not isinstance(x, (Borrow, Convoy)):  # which only CPUs have
            yield x


def _places(recorded: Sequence[_Recorded], scalar_bytes: int) -> dict[int, int]:
    """What is sent has no place: its copy may outlast its `Free`."""
    temporary = {x.storage for x in recorded if type(x) is Free} - {
        x.window.storage for x in recorded if type(x) is Send
    }
    places = {SCALARS: 0}
    sizes: dict[int, int] = {}
    vacant: dict[int, list[int]] = defaultdict(list)
    top = math.ceil(scalar_bytes / _ALIGNMENT) * _ALIGNMENT
    for x in recorded:
        if type(x) is Allocate and x.storage in temporary and x.nbytes <= _SMALL_BYTES:
            size = sizes[x.storage] = max(1 << (x.nbytes - 1).bit_length(), _ALIGNMENT)
            if vacant[size]:
                places[x.storage] = vacant[size].pop()
            elif top + size <= WORKSPACE_BYTES:
                places[x.storage], top = top, top + size
        elif type(x) is Free and x.storage in places:
            vacant[sizes[x.storage]].append(places[x.storage])
    return places


def _joined(recorded: Sequence[_Recorded]) -> Iterator[_Recorded]:
    """Small tasks in a row become one, with their allocations before them and their frees after."""
    row: list[_Recorded] = []
    held = 0

    def flushed() -> list[_Recorded]:
        nonlocal held
        kinds: dict[type, list[Any]] = defaultdict(list)
        for x in row:
            kinds[type(x)].append(x)
        row.clear()
        held, begun = 0, kinds[Begin]
        tasks = [Begin(len(begun), begun[0].source), *kinds[Launch], End()] if begun else []
        return [*kinds[Allocate], *tasks, *kinds[Free]]

    for unit in _units(recorded):
        rounds = sum(x.rounds for x in unit if type(x) is Launch)
        nbytes = sum(x.nbytes for x in unit if type(x) is Allocate)
        is_task = type(unit[0]) is Begin and all(type(x) in (Begin, Launch, End) for x in unit)
        if (is_task and rounds <= _FEW_ROUNDS) or (type(unit[0]) in (Allocate, Free) and nbytes <= _SMALL_BYTES):
            row += unit
            held += nbytes
            if len(row) > 2 * _MOST_LAUNCHES or held > 2 * _SMALL_BYTES:
                yield from flushed()
        else:
            yield from (*flushed(), *unit)
    yield from flushed()


def _units(recorded: Sequence[_Recorded]) -> Iterator[list[_Recorded]]:
    """Each task's steps together, and every other step alone."""
    unit: list[_Recorded] = []
    for x in recorded:
        unit.append(x)
        if type(x) is End or type(unit[0]) is not Begin:
            yield unit
            unit = []


def _batched(recorded: Iterator[_Recorded], places: dict[int, int]) -> Iterator[GpuStep]:
    launches: list[Launch] = []
    for x in recorded:  # the last is never a launch, since an `End` or a `Free` follows each
        if isinstance(x, Launch):
            launches.append(x)
            continue
        if launches:
            used = {storage for launch in launches for storage, _ in launch.pointers}
            yield LaunchBatch(launches, sorted(used - places.keys()))
            launches = []
        yield x
