"""A segment: the steps that have to run now, and the values to keep from them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, Protocol

from distexec.ops.elementwise import Pointwise
from distexec.trace.counted_loops import Rounds
from distexec.trace.values import Step, Value

_ALWAYS_GATHERED = 64
"""Bytes. Scalars come to this rank unasked: Python is likely to want them."""
_REMAT_BYTES, _REMAT_GROWTH, _REMAT_DEPTH = 1 << 20, 4, 32
"""A rematerialised value is larger than this, over this many times its largest source, and at most this deep."""
_MOST_RERUNS = 2


@dataclass(slots=True)
class Segment:
    steps: list[Step]
    """In the order in which they were recorded."""
    outputs: list[Value]
    """To be stored. An output that is stored already is only to be moved."""
    gathered: set[Value]
    """The outputs that must end up whole on this rank."""
    needed_later: set[Value]
    """Stored values that rematerialised ones read."""
    expendable: Set[Value] = frozenset()
    """Stored values that it may overwrite even if it then fails, since they can be made again."""
    fallible: Sequence[Step] = ()
    """Those of its steps that can raise, if it comes from the tracer."""
    is_forced: bool = False
    """Whether the program goes on with what is gathered, as real arrays."""
    loops: Sequence[Rounds] = ()
    """The counted loops within which it ends."""

    def outlives(self, value: Value) -> bool:
        """Whether anything can still read a stored value after this segment."""
        return value.holders > 0 or value in self.needed_later


class StepFailed(Exception):
    """Raised by a runner, which has changed no stored value if the step is one that can raise."""

    def __init__(self, step: Step | None, error: BaseException) -> None:
        self.step, self.error = step, error

    def unwrap(self) -> BaseException:
        """The error. This forgets it, since a cycle between the two would keep all the user's frames alive."""
        error, self.args = self.error, ()
        self.__context__ = self.__cause__ = self.__traceback__ = None
        del self.error
        return error


class Savings(NamedTuple):
    """Seconds less than NumPy would take, by an estimate."""

    so_far: float
    """By the segments of this call."""
    ahead: float
    """By the pending steps. It is infinite if plain NumPy could not do what the call asks."""
    may_spread: bool = True
    """Whether other ranks could ever add to them."""


ALWAYS_WORTHWHILE = Savings(0.0, math.inf)


class Runner(Protocol):
    """What the tracer is handed to run its segments."""

    def run(self, segment: Segment) -> Iterable[tuple[Value, Value]]:
        """Set `host` or `remote` of each output. Returns each output that lies in an input's memory, with it."""

    def savings(self, pending: Sequence[Step]) -> Savings:
        """They must not depend on timing, or the ends of segments would."""


def select(wanted: list[Value], named: list[Value], must_run: list[Step], largest: float, tires: bool) -> Segment:
    """The segment that gathers `wanted`, and stores those `named` values that are worth it.

    A value far larger than what it is cheaply made from is rematerialised: it stays pending, and its sources are
    stored. So is any of more than `largest` bytes. If it `tires`, one of several steps or a dear one is soon stored.
    """
    steps = ancestry([value.step for value in wanted + named] + list(must_run))
    failed = _failures(steps)
    for value in wanted:
        if value.step in failed:
            raise failed[value.step]

    outputs = dict.fromkeys(wanted)
    needed_later: set[Value] = set()
    queue = [value for value in named if value.step not in failed] if failed else list(named)
    rematerialised: set[Step] = set()
    for value in queue:
        if value not in outputs and _may_wait(value.step, largest):
            rematerialised = _rematerialised(steps, largest)
            break
    while queue:
        value = queue.pop()
        if value in needed_later:
            continue
        needed_later.add(value)
        if value.step in rematerialised and value not in outputs:
            queue += [source for source, _ in value.step.inputs]
        elif value.step is not None:
            outputs[value] = None

    if rematerialised or failed:
        steps = ancestry([value.step for value in outputs] + [step for step in must_run if step not in failed])
    for step in steps if rematerialised and tires else ():
        step.reruns += step in rematerialised
    gathered = {*wanted, *filter(is_always_gathered, outputs)}
    return Segment(steps, in_order(outputs), gathered, needed_later, fallible=must_run)


def in_order(outputs: Iterable[Value]) -> list[Value]:
    return sorted(outputs, key=lambda value: (value.step.number, value.index) if value.step else (-1, 0))


def is_always_gathered(output: Value) -> bool:
    return output.type.nbytes <= _ALWAYS_GATHERED


def _may_wait(step: Step | None, largest: float) -> bool:
    """A quick test, which most steps fail: a pointwise one comes from something too large for it to have grown."""
    if step is None or not _is_large(step):
        return False
    if (nbytes := step.types[0].nbytes) > largest:
        return True
    queue: list[Step | None] = [step]
    seen = set(queue)
    for maker in queue:
        if maker is None or nbytes <= _REMAT_BYTES or not isinstance(maker.op, Pointwise):
            return False
        makers = {value.step for value, _ in maker.inputs if _REMAT_GROWTH * value.type.nbytes >= nbytes}
        queue += makers - seen
        seen |= makers
    return True


def _failures(steps: list[Step]) -> dict[Step | None, BaseException]:
    """The steps that failed, and those that depend on one."""
    failed: dict[Step | None, BaseException] = {}
    for step in steps:
        if error := step.error or (failed and next((failed[v.step] for v, _ in step.inputs if v.step in failed), None)):
            failed[step] = error
    return failed


def _is_large(step: Step) -> bool:
    return math.prod(step.types[0].shape) * 16 > _REMAT_BYTES


def _rematerialised(steps: list[Step], largest: float) -> set[Step]:
    basis: dict[Step | None, tuple[int, int]] = {}  # the bytes of its largest source, and the steps from those
    rematerialised: set[Step] = set()
    for step in steps:
        source_bytes = depth = 0
        for value, _ in step.inputs:
            if value.borrowed:
                break
            nbytes, steps_from = basis.get(value.step) or (value.type.nbytes, 0)
            source_bytes, depth = max(source_bytes, nbytes), max(depth, steps_from + 1)
        else:
            if not _is_large(step) or step.op.can_raise:
                continue
            if (nbytes := step.types[0].nbytes) > largest:
                rematerialised.add(step)
            elif depth <= _REMAT_DEPTH and isinstance(step.op, Pointwise):
                if step.reruns >= _MOST_RERUNS and (depth > 1 or step.op.effort != "arithmetic"):
                    continue
                basis[step] = source_bytes, depth
                if nbytes > _REMAT_BYTES and nbytes > _REMAT_GROWTH * source_bytes:
                    rematerialised.add(step)
    return rematerialised


def ancestry(last: list[Step | None]) -> list[Step]:
    found: dict[Step, None] = {}  # nearly in reverse order, which is quick to sort
    for step in last:
        if step is not None and step not in found:
            found[step] = None
            for value, _ in step.inputs:
                last.append(value.step)
    return sorted(found, key=attrgetter("number"))
