"""One rank's part in a gather or a scatter by index, in which only the picked elements travel.

*Owners* hold the cells of the base. *Askers* hold parts of the indices, and want or bring the elements. Which messages
there are is known only at run time, so the ranks settle that among themselves. One that has failed sends each of its
messages empty, so that they all still end.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from distexec.errors import InternalError
from distexec.graph import Alias, Array, Arrays, ArrayType, Op, Region, Shape, Types, View
from distexec.ops.layout import Fetch, Store
from distexec.ops.picking import ByIndex, Picking

_COUNT = ArrayType((1,), np.dtype(np.intp))


class Mail(Protocol):
    """Between two ranks, messages arrive in the order in which they were sent. A rank may write to itself."""

    is_complete: bool
    """Until this rank fails, or hears of a failure."""

    def send(self, array: Array | None, type: ArrayType, peer: int) -> None:
        """With no array, an empty message in place of one of this type."""

    def receive(self, expected: Sequence[tuple[ArrayType, int]]) -> list[Array | None]: ...

    def attempting(self) -> Any:
        """A context that takes an exception as this rank's failure."""


class Roles(NamedTuple):
    owners: Mapping[int, Region]
    """By rank: its cell of the base."""
    askers: Mapping[int, Region]
    """By rank: its part of the picks. They come in the picks' order, so that the last of two writes wins."""


@dataclass(frozen=True, eq=False)
class Exchange(Op):
    """Its operands are an owner's cell, an asker's parts of the other arrays, and any scalars."""

    picking: Picking
    base: ArrayType
    value_dtypes: tuple[np.dtype[Any], ...]
    """Of what a write by index brings."""
    roles: Roles
    rank: int
    label: str

    @cached_property
    def team(self) -> frozenset[int]:
        return frozenset({*self.roles.owners, *self.roles.askers})

    def result_types(self, inputs: Types) -> Types:
        raise InternalError("an exchange is no function of one rank's operands")

    def run(self, inputs: Arrays, outputs: Arrays) -> None:
        raise InternalError("an exchange needs the other ranks")

    @property
    def alias(self) -> Alias:
        return Alias.OVERWRITES if self.picking.writes and self.rank in self.roles.owners else Alias.NONE

    @property
    def name(self) -> str:
        return self.label

    def carry_out(self, inputs: Arrays, outputs: Arrays, mail: Mail) -> None:
        how, is_owner = self.picking.how, self.rank in self.roles.owners
        cell, others = inputs[0] if is_owner else None, inputs[is_owner:]
        if self.picking.writes and is_owner and mail.is_complete:
            if outputs[0] is not cell:
                outputs[0][...] = cell
            cell = outputs[0]
        if isinstance(how, ByIndex):
            self._by_index(how, cell, others, outputs, mail)
        else:
            self._sliding(how, cell, others, outputs, mail)

    def _sliding(self, how: Fetch | Store, cell: Any, others: Arrays, outputs: Arrays, mail: Mail) -> None:
        """Every rank has the offsets, so each knows whom to expect."""
        (owners, askers), window, writes = self.roles, how.window(others), self.picking.writes
        own, asked = owners.get(self.rank), askers.get(self.rank)
        as_owner = [] if own is None else list(_common(window.preimage(own), askers))
        as_asker = [] if asked is None else list(_common(asked, {n: window.preimage(x) for n, x in owners.items()}))

        def in_cell(part: Region) -> Array:
            return window.part(part).relative_to(owners[self.rank]).apply(cell)

        def in_picks(part: Region) -> Array:
            return View.box(part.relative_to(askers[self.rank])).apply(others[0] if writes else outputs[0])

        given, source, taken, target = (
            (as_asker, in_picks, as_owner, in_cell) if writes else (as_owner, in_cell, as_asker, in_picks)
        )
        for peer, part in given:
            mail.send(source(part).copy() if mail.is_complete else None, self._of(part.shape), peer)
        for (_, part), array in zip(taken, mail.receive([(self._of(part.shape), peer) for peer, part in taken])):
            if mail.is_complete:
                target(part)[...] = array

    def _of(self, shape: Shape) -> ArrayType:
        return ArrayType(shape, self.base.dtype)

    def _by_index(self, how: ByIndex, cell: Any, others: Arrays, outputs: Arrays, mail: Mail) -> None:
        orders = self._ask(how, others, mail) if self.rank in self.roles.askers else []
        if self.rank in self.roles.owners:
            self._serve(how, cell.transpose(how.order), mail)
        if orders and not how.writes:
            picks = self.roles.askers[self.rank].shape
            result = np.moveaxis(outputs[0], range(how.position, how.position + len(picks)), range(len(picks)))
            expected = [(self._of((len(places), *rest.shape)), owner) for owner, places, rest in orders]
            for (_, places, rest), rows in zip(orders, mail.receive(expected)):
                if mail.is_complete:
                    result[(*np.unravel_index(places, picks), *rest.key)] = rows

    def _ask(self, how: ByIndex, operands: Arrays, mail: Mail) -> list[tuple[int, Array, Region]]:
        """Returns each owner that was asked, with the places of its picks and its span of the other axes."""
        owners, orders, letters = self.roles.owners, [], {}
        with mail.attempting():
            if mail.is_complete:
                points = how.points(operands[: how.arrays], self.base.shape)
                for owner, places, corner, rest in self._by_owner(how, points):
                    key = (*np.unravel_index(places, operands[0].shape), *rest.key) if how.writes else ()
                    letters[owner] = [points[:, places] - corner, *(x[key] for x in operands[how.arrays :])]
                    orders.append((owner, places, rest))
        for owner in owners:
            parts = letters.get(owner, []) if mail.is_complete else []
            mail.send(
                np.array([parts[0].shape[1] if parts else 0], np.intp) if mail.is_complete else None, _COUNT, owner
            )
            for part in parts:
                mail.send(np.ascontiguousarray(part), ArrayType(part.shape, part.dtype), owner)
        return orders if mail.is_complete else []

    def _by_owner(self, how: ByIndex, points: Array) -> Iterator[tuple[int, Array, Array, Region]]:
        """Each owner of some picks, their places, its cell's corner on the picked axes, and its span of the rest."""
        cells = {rank: Region(cell[axis] for axis in how.order) for rank, cell in self.roles.owners.items()}
        starts = [sorted({cell[n][0] for cell in cells.values()}) for n in range(how.arrays)]
        lines = np.zeros(points.shape[1], np.min_scalar_type(math.prod(map(len, starts))))  # small, for a radix sort
        for own, along in zip(starts, points):
            lines = lines * len(own) + (np.searchsorted(own, along, "right") - 1).astype(lines.dtype)
        order, ends = lines.argsort(kind="stable"), np.bincount(lines, minlength=math.prod(map(len, starts))).cumsum()
        for rank, cell in cells.items():
            corner = [start for start, _ in cell[: how.arrays]]
            line = np.ravel_multi_index(list(map(bisect_left, starts, corner)), list(map(len, starts)))
            if len(places := order[ends[line - 1] if line else 0 : ends[line]]):
                yield rank, places, np.array(corner)[:, None], Region(cell[how.arrays :])

    def _serve(self, how: ByIndex, cell: Array, mail: Mail) -> None:
        askers = list(self.roles.askers)
        counts = mail.receive([(_COUNT, asker) for asker in askers])
        for asker, count in [(asker, int(x[0])) for asker, x in zip(askers, counts) if x is not None and x[0]]:
            rows = (count, *cell.shape[how.arrays :])
            types = [ArrayType((how.arrays, count), _COUNT.dtype), *(ArrayType(rows, x) for x in self.value_dtypes)]
            (points, *values), found = mail.receive([(type, asker) for type in types]), None
            with mail.attempting():
                if points is not None and mail.is_complete:
                    found = _apply(how, cell, tuple(points), values)
            if not how.writes:
                mail.send(found, self._of(rows), asker)


def _apply(how: ByIndex, cell: Array, points: tuple[Array, ...], values: Sequence[Any]) -> Array | None:
    if not how.writes:
        return np.ascontiguousarray(cell[points])
    if how.ufunc is None:
        cell[points] = values[0]
    else:
        how.ufunc.at(cell, points, *values)
    return None


def _common(region: Region | None, others: Mapping[int, Region | None]) -> Iterator[tuple[int, Region]]:
    for rank, other in others.items():
        if region is not None and other is not None and (part := region.overlap(other)) is not None:
            yield rank, part
