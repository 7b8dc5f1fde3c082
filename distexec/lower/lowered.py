"""All ranks' programs. Rank 0 writes them if they are few or short, and otherwise leaves each rank to write its own."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from distexec.lower.blueprint import Blueprint
from distexec.lower.lowering import lower
from distexec.lower.program import Program
from distexec.lower.verify import check_memory, verify
from distexec.tile.boundary import Boundary
from distexec.tile.boxes import Floats, sizes
from distexec.tile.network import Network
from distexec.tile.placement import Placement

FEW_RANKS, FEW_INSTRUCTIONS = 8, 4000
"""Rank 0 writes all programs if there are no more ranks, or no more tiles and messages."""
_IDLE = Program((), (), (), 0)


class RankLoad(NamedTuple):
    tasks: int
    sent_bytes: int
    peak_bytes: int


class Lowered:
    def __init__(self, placement: Placement, boundary: Boundary, network: Network, spare: Sequence[int]) -> None:
        """`spare` has each rank's free bytes, so that those with the least are among the ones that are looked at."""
        self.blueprint, self._size = Blueprint.of(placement, boundary, network), network.size
        self.results, self.scalars = self.blueprint.results, self.blueprint.scalars
        involved = {rank for _, x in placement.moves for hop in x.hops for rank in hop.ranks}
        self.ranks = sorted({0, *placement.working, *involved}.union(*(x.ranks for x in self.results.values())))
        """Those that take part."""
        self.is_complete = (
            len(self.ranks) <= FEW_RANKS or len(placement.start) + placement.message_count <= FEW_INSTRUCTIONS
        )
        self.written: dict[int, Program] = {}
        """Those of all ranks if it `is_complete`, and otherwise a sample."""
        if self.is_complete:
            self.written = {rank: lower(self.blueprint, rank) for rank in self.ranks}
            self.loads = [_load(self.written.get(rank, _IDLE)) for rank in range(self._size)]
        else:
            self.loads = self._sampled(placement, network, np.array(spare))

    def _sampled(self, placement: Placement, network: Network, spare: Floats) -> list[RankLoad]:
        """Ranks that are not written out are taken to need the memory of the heaviest, in proportion to their bytes."""
        tasks, sent, handled = np.zeros((3, self._size))
        for tiling in (step.tiling for step in placement.steps):
            tasks += np.bincount(tiling.tiles.ranks, minlength=self._size)
            for place, type in enumerate(tiling.operation.results):
                nbytes = sizes(tiling.written(place)) * type.dtype.itemsize
                handled += np.bincount(tiling.tiles.ranks, nbytes, self._size)
        for hop, nbytes in placement.hops:
            sent += np.bincount(hop.senders, nbytes, self._size)
            handled += np.bincount(hop.arrivals.ranks, nbytes, self._size)
        heaviest, tightest = (1 + int(x[1:].argmax()) for x in (handled, handled / np.maximum(spare, 1)))
        chosen = {0, heaviest, tightest, *set(self.ranks).intersection(network.gpus)}
        self.written = {rank: lower(self.blueprint, rank) for rank in sorted(chosen.intersection(self.ranks))}
        peaks = handled * (self.written.get(heaviest, _IDLE).peak_bytes / max(handled[heaviest], 1))
        loads = list(map(RankLoad, *(x.astype(np.int64).tolist() for x in (tasks, sent, peaks))))
        for rank, program in self.written.items():
            loads[rank] = _load(program)
        return loads

    def program(self, rank: int) -> Program:
        return self.written.get(rank) or (lower(self.blueprint, rank) if rank in self.ranks else _IDLE)

    @cached_property
    def programs(self) -> list[Program]:
        """By rank. On many ranks this takes long."""
        return [self.program(rank) for rank in range(self._size)]

    def verify(self) -> None:
        """A rank that writes its own program checks its own memory."""
        if self.is_complete:
            verify(self.programs)
        for rank, program in () if self.is_complete else self.written.items():
            check_memory(rank, program)


def _load(program: Program) -> RankLoad:
    return RankLoad(program.tasks, program.sent_bytes, program.peak_bytes)
