"""Proof, before shipping, that programs cannot hang or touch memory that is not theirs."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from distexec.errors import InternalError
from distexec.lower.program import SCALARS, Allocate, Borrow, Free, Program, Receive, Run, Send, Wait, Window
from distexec.ops.exchange import Exchange

Channel = tuple[int, int, int]
"""Sender, receiver and tag. MPI matches the messages of a channel in order."""


def verify(programs: Sequence[Program]) -> None:
    for rank, program in enumerate(programs):
        check_memory(rank, program)
    _check_progress(programs, _match(programs))


def _match(programs: Sequence[Program]) -> dict[tuple[int, int], tuple[int, int]]:
    """For each rank's message, the rank and position of its send."""
    sends: dict[Channel, deque[tuple[int, Send]]] = defaultdict(deque)
    for rank, program in enumerate(programs):
        for position, send in enumerate(program.instructions):
            if type(send) is Send:
                sends[rank, send.peer, send.tag].append((position, send))
    matches = {}
    for rank, program in enumerate(programs):
        for receive in program.instructions:
            if type(receive) is Receive:
                channel = sends[receive.peer, rank, receive.tag]
                if not channel:
                    raise InternalError(f"rank {rank} receives from rank {receive.peer} what is never sent")
                position, send = channel.popleft()
                if send.window.nbytes != receive.window.nbytes:
                    raise InternalError(f"rank {rank} and rank {receive.peer} disagree on a message's size")
                matches[rank, receive.message] = receive.peer, position
    for (sender, receiver, _), unmatched in sends.items():
        if unmatched:
            raise InternalError(f"rank {sender} sends to rank {receiver} what is never received")
    return matches


def _meetings(programs: Sequence[Program]) -> dict[tuple[int, int], list[tuple[int, int]]]:
    """For each rank and position of an exchange: those of the whole team, which must all have come that far."""
    teams: dict[tuple[frozenset[int], int], list[tuple[int, int]]] = defaultdict(list)
    for rank, program in enumerate(programs):
        earlier = Counter[frozenset[int]]()
        for position, run in enumerate(program.instructions):
            if type(run) is Run and isinstance(run.op, Exchange):
                teams[run.op.team, earlier[run.op.team]].append((rank, position))
                earlier[run.op.team] += 1
    for (team, _), members in teams.items():
        if odd := team ^ {rank for rank, _ in members}:
            raise InternalError(f"ranks {sorted(odd)} and the others disagree on who takes part in an exchange")
    return {member: members for members in teams.values() for member in members}


def _check_progress(programs: Sequence[Program], matches: dict[tuple[int, int], tuple[int, int]]) -> None:
    """Play the programs through. Only a `Wait` or an exchange blocks: the end waits for sends whose receives exist."""
    reached, meetings = [0] * len(programs), _meetings(programs)
    waiting: dict[int, list[int]] = defaultdict(list)
    runnable = list(range(len(programs)))
    while runnable:
        rank = runnable.pop()
        instructions, before = programs[rank].instructions, reached[rank]
        while reached[rank] < len(instructions):
            if type(wait := instructions[reached[rank]]) is Wait:
                sender, position = matches[rank, wait.message]
                if reached[sender] <= position:
                    waiting[sender].append(rank)
                    break
            late = [other for other, at in meetings.get((rank, reached[rank]), ()) if reached[other] < at]
            if late:
                waiting[late[0]].append(rank)
                break
            reached[rank] += 1
        if reached[rank] > before:
            runnable += waiting.pop(rank, ())
    if stuck := [rank for rank, program in enumerate(programs) if reached[rank] < len(program.instructions)]:
        raise InternalError(f"deadlock: ranks {stuck} wait for each other")


def check_memory(rank: int, program: Program) -> None:
    sizes: dict[int, int | None] = dict.fromkeys([SCALARS, *(storage for storage, _, _ in program.bound)])
    arriving: dict[int, Window] = {}
    lent: set[int] = set()
    lenders: dict[int, int] = {}

    def require(condition: bool, fault: str) -> None:
        if not condition:
            raise InternalError(f"rank {rank} {fault}")

    def touch(window: Window) -> None:
        require(window.storage in sizes, "uses memory that it does not hold")
        low, high = window.reach
        require(low >= 0 and high <= (sizes[window.storage] or high), "reaches outside a buffer")
        for other in arriving.values():
            if other.storage == window.storage:
                require(not window.overlaps(other), "uses data before it arrives")

    for instruction in program.instructions:
        match instruction:
            case Allocate(storage, nbytes):
                require(storage not in sizes, "allocates twice")
                sizes[storage] = nbytes
            case Borrow(storage, lender):
                require(storage not in sizes, "allocates twice")
                touch(lender)
                sizes[storage], lenders[storage] = lender.nbytes, lender.storage
            case Free(storage):
                require(storage in sizes, "frees memory that it does not hold")
                require(all(window.storage != storage for window in arriving.values()), "frees a receive's buffer")
                del sizes[storage]
                lenders.pop(storage, None)
            case Run(op, inputs, outputs, _, in_place):
                for window in inputs + outputs:
                    touch(window)
                overwritten = [outputs[n] for n in op.overwritable if outputs[n] in inputs] + list(outputs[:in_place])
                require(all(x.storage not in lent for x in overwritten), "overwrites what it is still sending")
                borrowed = {*lenders, *lenders.values()}
                require(all(x.storage not in borrowed for x in overwritten), "overwrites memory that is borrowed")
            case Send(window, _, _, packed):
                touch(window)
                lent.update(() if packed else [window.storage])
            case Receive(message, window):
                touch(window)
                arriving[message] = window
            case Wait(message):
                require(arriving.pop(message, None) is not None, "waits for a receive that it has not posted")
    require(not arriving, "ends with a receive pending")
    for _, _, window in program.kept:
        touch(window)
