"""MPI knows nothing of GPUs, so their messages to other ranks travel as those of the ranks that drive them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from distexec.lower.program import Instruction, Program, Receive, Send


def through_drivers(programs: Mapping[int, Program], drivers: Mapping[int, int]) -> dict[int, Program]:
    """Afterwards a peer is a GPU only within its driver, and the messages between two MPI ranks have distinct tags.

    Lowering leaves each pair of devices so few tags that all the pairs of a link stay within MPI's bound.
    """
    tags: dict[tuple[int, int, int], int] = {}
    counts: Counter[tuple[int, int]] = Counter()

    def routed(rank: int, x: Instruction) -> Instruction:
        if not isinstance(x, (Send, Receive)):
            return x
        here, there = drivers.get(rank, rank), drivers.get(x.peer, x.peer)
        if here == there:
            return x
        key, link = (
            ((rank, x.peer, x.tag), (here, there)) if type(x) is Send else ((x.peer, rank, x.tag), (there, here))
        )
        if key not in tags:
            counts[link] += 1
            tags[key] = counts[link]
        return x._replace(peer=there, tag=tags[key])

    return {
        rank: replace(program, instructions=tuple(routed(rank, x) for x in program.instructions))
        for rank, program in programs.items()
    }
