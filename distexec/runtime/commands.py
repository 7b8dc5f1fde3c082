"""Commands go down a fixed tree of the ranks, and replies come up it, so no rank sends more than a few messages."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from distexec.cost.profile import COMMAND_BRANCHES
from distexec.runtime.lookout import activity
from distexec.runtime.transport import Transport, wait_until


def parent_of(rank: int) -> int:
    return (rank - 1) // COMMAND_BRANCHES


class Address(NamedTuple):
    """What a command holds for one rank alone."""

    forgotten: Sequence[int]
    """Names to drop first."""
    arguments: bytes | None = None
    """Further ones, pickled."""


class Command(NamedTuple):
    call: bytes | None
    """A function of the worker and its arguments, pickled, so that ranks on the way need not open them. Or: stop."""
    addresses: Mapping[int, Address]
    replies: bool

    def pass_down(self, transport: Transport) -> list[int]:
        """Returns the children that it went to."""
        branches: dict[int, dict[int, Address]] = defaultdict(dict)
        for rank in self.addresses.keys() - {transport.rank}:
            child = rank
            while parent_of(child) != transport.rank:
                child = parent_of(child)
            branches[child][rank] = self.addresses[rank]
        for child in sorted(branches):
            transport.post(pickle.dumps(self._replace(addresses=branches[child])), child)
        return sorted(branches)


def replies_from(children: Iterable[int], transport: Transport) -> dict[int, bytes]:
    """Pickled, by rank: theirs, and those of the ranks below them."""
    return {rank: reply for child in children for rank, reply in next_message(transport, child).items()}


@activity("waiting for the other ranks to finish", idle_worker="waiting for rank 0's next command")
def next_message(transport: Transport, peer: int) -> Any:
    found: list[bytes] = []

    def has_come() -> bool:
        if (message := transport.collect(peer)) is not None:
            found.append(message)
        return bool(found)

    wait_until(has_come)
    return pickle.loads(found[0])
