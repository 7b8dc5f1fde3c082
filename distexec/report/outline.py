"""A plan, boiled down to what a report shows: each rank's steps, and the messages between them."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

from distexec.cost.profile import Profile
from distexec.graph import NO_LINE, Line, Source
from distexec.lower.lowered import Lowered
from distexec.lower.program import Allocate, Free, Program, Receive, Run, Send, Wait
from distexec.tile.boundary import Boundary
from distexec.tile.placement import Placement

Spans = Sequence[float]
"""The start and the end of each of a rank's steps in turn. Empty if they were not timed."""


class PlanLike(Protocol):
    @property
    def placement(self) -> Placement: ...
    @property
    def lowered(self) -> Lowered: ...
    @property
    def boundary(self) -> Boundary: ...
    @property
    def untiled(self) -> Sequence[tuple[Source, str]]: ...


class Cause(Enum):
    """What time goes on."""

    PYTHON = "Python and tracing"
    PLANNING = "planning and compiling"
    INPUTS = "moving inputs"
    COMPUTING = "computing"
    MESSAGES = "messages between tasks"
    RESULTS = "gathering results"
    OVERHEAD = "starting ranks and tasks"
    UNTIMED = "work that was not timed"
    RECORDING = "keeping this record"


@dataclass
class Transfer:
    sender: int
    receiver: int
    nbytes: int
    after: int
    """The sender's step that it follows, or -1."""
    cause: Cause
    line: Line
    """That needs it or, for a result, that made it."""
    wait: int = -1
    """The receiver's step that takes it."""
    relays: int | None = None
    """The sender's step that took the message that this one passes on."""


@dataclass(slots=True)
class RankStep:
    """A `Run`, or the `Wait` for a message."""

    name: str
    line: Line
    held: int
    """Bytes that the rank holds meanwhile."""
    task: int | None = None
    message: Transfer | None = None


class Outline(NamedTuple):
    steps: list[list[RankStep]]
    """By rank."""
    messages: list[Transfer]
    memory: Counter[Line]
    """The most that a line's own results take on one rank at one time."""

    def sent(self, message: Transfer, spans: Sequence[Spans], start: float) -> float:
        theirs = spans[message.sender]
        return theirs[2 * message.after + 1] if theirs and message.after >= 0 else start


def outline_of(programs: Sequence[Program], resident: Counter[int]) -> Outline:
    outline = Outline([], [], Counter())
    on_the_way: dict[tuple[int, int, int], deque[Transfer]] = defaultdict(deque)
    scattered = {value for program in programs[1:] for _, value, _ in program.bound}
    for rank, program in enumerate(programs):
        outline.steps.append(_steps(program, resident[rank], outline.memory))
        for tag, message in _sends(rank, program, scattered):
            on_the_way[rank, message.receiver, tag].append(message)
            outline.messages.append(message)
    for rank, (program, steps) in enumerate(zip(programs, outline.steps)):
        posted = {
            x.message: on_the_way[x.peer, rank, x.tag].popleft() for x in program.instructions if type(x) is Receive
        }
        for number, x in enumerate(x for x in program.instructions if type(x) in (Run, Wait)):
            if type(x) is Wait:
                steps[number].message, posted[x.message].wait = posted[x.message], number
    _find_purposes(outline)
    return outline


def _steps(program: Program, held: int, memory: Counter[Line]) -> list[RankStep]:
    steps: list[RankStep] = []
    sizes: dict[int, int] = {}
    unwritten: set[int] = set()
    makers: dict[int, Line] = {}
    by_line: Counter[Line] = Counter()
    for x in program.instructions:
        if type(x) is Allocate:
            sizes[x.storage] = x.nbytes
            held += x.nbytes
            unwritten.add(x.storage)
        elif type(x) is Free:
            held -= sizes.get(x.storage, 0)
            if x.storage in makers:
                by_line[makers.pop(x.storage)] -= sizes[x.storage]
        elif type(x) is Run:
            line = x.source[:2]
            for storage in unwritten.intersection(window.storage for window in x.outputs):
                unwritten.remove(storage)
                makers[storage] = line
                by_line[line] += sizes[storage]
                memory[line] = max(memory[line], by_line[line])
            steps.append(RankStep(x.op.name, line, held, x.task))
        elif type(x) is Wait:
            steps.append(RankStep("wait", NO_LINE, held))
    return steps


def resident_bytes(plan: PlanLike) -> Counter[int]:
    """By rank: the inputs that it holds already. What is whole on rank 0 is taken to be the caller's own."""
    held: Counter[int] = Counter()
    for value, holding in plan.boundary.inputs.items():
        for rank, count in holding.residence.elements.items():
            if rank or rank not in holding.residence.whole_on:
                held[rank] += count * plan.placement.tiled.types[value].dtype.itemsize
    return held


def _sends(rank: int, program: Program, scattered: set[int]) -> list[tuple[int, Transfer]]:
    """With their tags. Parts of values that earlier segments left `scattered` are not inputs to the user's mind."""
    sends = []
    step = -1
    written = {storage: NO_LINE for storage, value, _ in program.bound if value in scattered}
    landing: dict[int, int] = {}
    received: dict[int, int] = {}
    for x in program.instructions:
        if type(x) is Run:
            step += 1
            if x.task is not None:
                written.update((window.storage, x.source[:2]) for window in x.outputs)
        elif type(x) is Receive:
            landing[x.message] = x.window.storage
        elif type(x) is Wait:
            step += 1
            received[landing[x.message]] = step
        elif type(x) is Send:
            line = written.get(x.window.storage)
            cause, relays = (Cause.MESSAGES, None) if line else (Cause.INPUTS, received.get(x.window.storage))
            sends.append((x.tag, Transfer(rank, x.peer, x.window.nbytes, step, cause, line or NO_LINE, relays=relays)))
    return sends


def _find_purposes(outline: Outline) -> None:
    """What no task follows on rank 0 is a result. A relayed message is of the kind that it passes on."""
    for message in outline.messages:
        origin = message
        while origin.relays is not None and (earlier := outline.steps[origin.sender][origin.relays].message):
            origin = earlier
        message.cause, message.line = origin.cause, origin.line
    for rank, steps in enumerate(outline.steps):
        reader = None
        for step in reversed(steps):
            if step.task is not None:
                reader = step.line
            elif step.message:
                if reader is None and rank == 0:
                    step.message.cause = Cause.RESULTS
                step.line = step.message.line = reader or step.message.line


def rank_names(profile: Profile) -> list[str]:
    return [f"rank {n} (GPU)" if rank.gpu else f"rank {n}" for n, rank in enumerate(profile.ranks)]
