"""MPI knows nothing of GPUs, so their messages to other ranks travel as those of the ranks that drive them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from distexec.lower.program import Instruction, Program, Receive, Send


def through_drivers(rank: int, program: Program, drivers: Mapping[int, int]) -> Program:
    """Afterwards a peer is a GPU only within its driver, and the messages between two MPI ranks have distinct tags.

    Lowering leaves each pair of devices so few tags that all the pairs of a link stay within MPI's bound.
    """
    if not drivers:
        return program
    counts, slots = Counter[int](), {}
    for gpu, driver in sorted(drivers.items()):
        counts[driver] = slots[gpu] = counts[driver] + 1
    devices = 1 + max(counts.values())

    def routed(x: Instruction) -> Instruction:
        if not isinstance(x, (Send, Receive)) or (there := drivers.get(x.peer, x.peer)) == drivers.get(rank, rank):
            return x
        sender, receiver = (slots.get(end, 0) for end in ((rank, x.peer) if type(x) is Send else (x.peer, rank)))
        return x._replace(peer=there, tag=((x.tag - 1) * devices + sender) * devices + receiver + 1)

    return replace(program, instructions=tuple(map(routed, program.instructions)))
