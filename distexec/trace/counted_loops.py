"""How far the user's `for` loops have come, where their iterators know. It tells the runner what work lies ahead."""

import itertools
import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_WRAPPERS: dict[type, slice] = {enumerate: slice(1), zip: slice(None), map: slice(1, None)}
"""With the places of their iterators among the arguments that pickle would make one from."""
_COUNTING = frozenset({type(iter(range(0))), type(iter([])), type(iter(()))})
_BY_INDEX = type(iter(np.empty(0)))
_OUR_REFERENCES = 2
"""To an iterator whose loop has ended: the record's, and the argument of `sys.getrefcount`."""

_serials = itertools.count()


class Rounds(NamedTuple):
    """Of one run of a loop. They count as they begin."""

    loop: int
    before: int
    """At the start of the segment."""
    begun: int
    total: int


@dataclass(slots=True)
class _Loop:
    serial: int
    counter: Iterator[Any]
    total: int
    before: int = 0


class CountedLoops:
    def __init__(self) -> None:
        self._loops: list[_Loop] = []

    def enter(self, iterator: Iterator[Any]) -> None:
        """A loop that only an error can leave early."""
        if (counter := _counter_in(iterator)) is not None:
            self._drop_ended()
            self._loops.append(_Loop(next(_serials), counter, operator.length_hint(counter)))

    def end_segment(self) -> list[Rounds]:
        """Those in progress."""
        self._drop_ended()
        rounds = [Rounds(x.serial, x.before, x.total - operator.length_hint(x.counter), x.total) for x in self._loops]
        for loop, now in zip(self._loops, rounds):
            loop.before = now.begun
        return rounds

    def _drop_ended(self) -> None:
        while self._loops and sys.getrefcount(self._loops[-1].counter) == _OUR_REFERENCES:
            self._loops.pop()


def _counter_in(iterator: Any) -> Iterator[Any] | None:
    """An iterator that goes in step with this one, and tells how many items remain without the user's code.

    It must end with the loop, since it keeps its sequence alive until then.
    """
    if (places := _WRAPPERS.get(type(iterator))) is not None:
        counters = [_counter_in(inner) for inner in iterator.__reduce__()[1][places]]
        return min(counters, key=operator.length_hint) if counters and all(counters) else None
    is_over_an_array = type(iterator) is _BY_INDEX and type(iterator.__reduce__()[1][0]) is np.ndarray
    return iterator if is_over_an_array or type(iterator) in _COUNTING else None
