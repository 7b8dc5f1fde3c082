"""A segment's ties to the rest of the program."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from distexec.graph import Op
from distexec.tile.distribution import Distribution, Residence


class Holding(NamedTuple):
    """An input of a segment: where it lies, and what may become of it."""

    residence: Residence
    is_kept: bool = False
    """Later segments may read it, so copies of it stay where they arrive."""
    is_spare: bool = False
    """Its memory may be overwritten."""
    reader: Op | None = None
    """Makes any region of it, from a file."""
    is_spare_once_checked: bool = False
    """Its memory may be overwritten after the last task that can raise."""

    @property
    def may_be_overwritten(self) -> bool:
        return self.is_spare or self.is_spare_once_checked


class Boundary(NamedTuple):
    inputs: Mapping[int, Holding]
    """Those with no holding are scalars, which every rank has."""
    deliveries: Sequence[tuple[int, Distribution]]
    """Outputs, and where they must end up."""

    @property
    def is_scattered(self) -> bool:
        return any(any(holding.residence.ranks) for holding in self.inputs.values())
