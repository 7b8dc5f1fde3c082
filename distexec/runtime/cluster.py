"""Rank 0's handle on all the ranks."""

import io
import itertools
import os
import pickle
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

import cloudpickle
import numpy as np

from distexec.errors import UsageError
from distexec.lower.program import Program
from distexec.ops.cores import cores_reached, shares_of_cores
from distexec.runtime.commands import Address, Command, replies_from
from distexec.runtime.routing import through_drivers
from distexec.runtime.transport import Transport
from distexec.runtime.worker import Worker

if TYPE_CHECKING:
    from distexec.lower.blueprint import Blueprint

T = TypeVar("T")


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """A first Ctrl-C waits for the end of the block, so that a notebook keeps its ranks. A second does not."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def defer(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.write(2, b"distexec: waiting for the ranks to finish this segment; interrupt again to end them\n")

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        if signal.signal(signal.SIGINT, signal.default_int_handler) is not defer:
            raise KeyboardInterrupt


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """SciPy's ufuncs name no module, so pickle would take any that has them, even one that only rank 0 has."""

    def reducer_override(self, x: Any) -> Any:
        name = x.__name__ if type(x) is np.ufunc else ""
        if name and getattr(sys.modules.get("scipy.special"), name, None) is x:
            return pkgutil.resolve_name, (f"scipy.special:{name}",)
        return super().reducer_override(x)


def _pickled_programs(command: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(command)
    return file.getvalue()


class Cluster:
    def __init__(self, transport: Transport) -> None:
        self.transport, self.size = transport, transport.size
        self.local = Worker(transport)
        self.is_open = True
        self.drivers: dict[int, int] = {}
        """The MPI rank that drives each GPU."""
        self._names = itertools.count()
        self._forgotten: list[list[int]] = [[] for _ in range(self.size)]
        self.allowances, self.memories, versions = zip(*self.everywhere(Worker.introduce))
        self.hosts, self.cores = tuple(own.host for own in self.allowances), tuple(own.cores for own in self.allowances)
        self.shares = shares_of_cores(self.allowances)
        """Each rank's threads, while all work."""
        self.cores_reached = cores_reached(self.allowances)
        """How many the ranks keep busy together."""
        if len(set(versions)) > 1:
            self.close()
            odd = next(rank for rank, version in enumerate(versions) if version != versions[0])
            raise UsageError(
                f"rank 0 has {versions[0]}, but rank {odd} has {versions[odd]}: install the same on each host"
            )
        if self.size > 1:
            self.everywhere(Worker.set_threads, self.shares)

    def new_name(self) -> int:
        return next(self._names)

    def forget(self, name: int, ranks: Iterable[int]) -> None:
        """Other ranks hear of it with their next command."""
        self.local.forget_with_gpus([name])
        for rank in self._mpi_ranks(ranks):
            if rank:
                self._forgotten[rank].append(name)

    def _mpi_ranks(self, ranks: Iterable[int]) -> list[int]:
        return sorted({self.drivers.get(rank, rank) for rank in ranks})

    def catch_up(self) -> None:
        """Let ranks drop now what they are to forget."""
        if self.is_open:  # any command carries the names
            self._command(
                [rank for rank, names in enumerate(self._forgotten) if names], pickle.dumps((Worker.forget, ((),)))
            )

    def _command(
        self, ranks: Iterable[int], call: bytes | None, own: Mapping[int, bytes] | None = None, replies: bool = False
    ) -> list[int]:
        """Returns the ranks that will pass the replies on."""
        addresses = {}
        for rank in ranks:
            addresses[rank], self._forgotten[rank] = Address(self._forgotten[rank], own[rank] if own else None), []
        return Command(call, addresses, replies).pass_down(self.transport)

    def on(self, ranks: Sequence[int], function: Callable[..., T], *arguments: Any) -> list[T]:
        """Call `function(worker, *arguments)` on these ranks at once. Rank 0 is the first of them.

        GPUs, which come last, take part only in `Worker.run`.
        """
        if ranks[-1] >= self.size:
            assert cast(object, function) is Worker.run
            replies = self.on(self._mpi_ranks(ranks), Worker.run_with_gpus, *arguments)
            outcomes = {rank: outcome for reply in replies for rank, outcome in reply.items()}
            return cast(list[T], [outcomes[rank] for rank in ranks])
        if len(ranks) == 1:
            return [function(self.local, *arguments)]
        if not self.is_open:
            raise UsageError("the other ranks have stopped, and the arrays that lay on them are gone")
        with _interrupt_deferred():
            try:
                children = self._command(ranks[1:], pickle.dumps((function, arguments)), replies=True)
                own, others = function(self.local, *arguments), replies_from(children, self.transport)
                return [own, *(pickle.loads(others[rank]) for rank in ranks[1:])]
            except BaseException as error:  # the others are in the middle of it, and would wait for ever
                traceback.print_exc(file=sys.stderr)
                self.transport.abort(130 if isinstance(error, KeyboardInterrupt) else 1)
                raise

    def everywhere(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        return self.on(range(self.size), function, *arguments)

    def ship(
        self,
        name: int,
        programs: Mapping[int, Program],
        blueprint: "Blueprint | None" = None,
        others: Sequence[int] = (),
    ) -> None:
        """The `others` write their own programs, from the blueprint."""
        drivers = self.drivers if max(programs) >= self.size else {}
        parcels = {r: {} if r in others else {r: Program((), (), (), 0)} for r in self._mpi_ranks(programs)}
        for rank, program in programs.items():
            parcels[drivers.get(rank, rank)][rank] = through_drivers(rank, program, drivers)
        if self.is_open:
            own = {rank: _pickled_programs((parcel,)) for rank, parcel in parcels.items() if rank}
            if others:
                self._command(others, _pickled_programs((Worker.expand, (name, blueprint, drivers))))
            self._command(own, pickle.dumps((Worker.load, (name,))), own)
        self.local.load(name, parcels[0])

    def close(self) -> None:
        self._command(range(1, self.size if self.is_open else 0), None)
        self.is_open = False
