"""Finding the rounds of a loop in a long segment, so that one plan and its few kernels can serve them all.

Steps that the same expression made in the same form are alike. Those that recur equally often mark the rounds of one
loop. The outermost loop is taken that leaves little to plan.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from distexec.planning.estimate import of_step
from distexec.trace.frames import place_of
from distexec.trace.values import Step, Value, target_of

_FEWEST_STEPS, _FEWEST_ROUNDS = 32, 3
"""A stretch takes several rounds if they are short, and those still fuse with each other."""
_SECONDS_A_THREAD = 4e-3
"""The least that NumPy would take for a stretch. It then hardly pays for being a segment."""
_SHORTEST_STEADY = 2e-3
_LITTLE_TO_PLAN, _MOST_TO_PLAN, _MOST_REDUNDANT = 0.45, 0.7, 0.25
"""Shares of the segment."""
_MOST_LOOPS = 8
_MOST_KEPT = 2
"""Times the bytes that are live anyway."""


class Stretch(NamedTuple):
    """Some consecutive steps."""

    start: int
    stop: int
    runs_ahead: int
    """How many like it there are from here on, with itself."""


class _Cut(NamedTuple):
    marker: Hashable
    """The kind of step before which it cuts."""
    spans: Sequence[tuple[int, int, Hashable]]
    """Each one's start, stop and kinds of step."""
    left_to_plan: float


def stretches_of(steps: Sequence[Step], threads: int, most_bytes: float, marking: set[Hashable]) -> list[Stretch]:
    """None, if the segment is better kept whole. No more than `most_bytes` pass from one to the next.

    `marking` has the kinds of step at which earlier segments were cut, so that all of a loop's are cut alike.
    """
    if len(steps) < _FEWEST_ROUNDS * _FEWEST_STEPS:
        return []
    least_seconds, estimates = _SECONDS_A_THREAD * threads, [of_step(step) for step in steps]
    seconds = [own.seconds for own in estimates]
    if sum(seconds) < _FEWEST_ROUNDS * least_seconds:
        return []
    if any(own.nbytes > most_bytes for own in estimates):
        return []  # if that is refused, nothing is to have run
    kinds = [(place_of(*step.site), step.form) for step in steps]
    elapsed, live = [0.0, *itertools.accumulate(seconds)], _live_bytes(steps)

    def cut_at(marks: list[int]) -> _Cut:
        ends = [0, marks[0]] if marks[0] else [0]
        for mark in marks:
            is_enough = mark - ends[-1] >= _FEWEST_STEPS and elapsed[mark] - elapsed[ends[-1]] >= least_seconds
            ends += [mark] * is_enough
        spans = [(start, stop, tuple(kinds[start:stop])) for start, stop in zip(ends, [*ends[1:], len(steps)])]
        distinct = sum({kind: stop - start for start, stop, kind in spans}.values())
        return _Cut(kinds[marks[0]], spans, max(distinct / len(steps), _LITTLE_TO_PLAN))

    cuts = [cut_at(marks) for marks in _loops(kinds, live, marking) if max(live[n] for n in marks) <= most_bytes]
    cut = min(cuts, key=lambda cut: (cut.left_to_plan, cut.marker not in marking), default=None)
    if cut is None or cut.left_to_plan > _MOST_TO_PLAN:
        return []
    firsts = _firsts(steps)
    redundant = sum([own for step, own in zip(steps, seconds) if firsts[step] is not step])
    if redundant > _MOST_REDUNDANT * elapsed[-1] and _kept_for_reuse(firsts) <= _MOST_KEPT * max(live):
        return []  # one plan would do that work once
    marking.add(cut.marker)
    ahead, stretches = Counter(kind for _, _, kind in cut.spans), []
    for start, stop, kind in cut.spans:
        stretches.append(Stretch(start, stop, ahead[kind]))
        ahead[kind] -= 1
    return stretches


def steady_stretch_of(steps: Sequence[Step], earlier: Sequence[object]) -> list[Stretch]:
    """Where a mask decides some lengths in each round, the steps that it leaves alike, and those before and after.

    `earlier` has the forms that the same lines had last. None, unless that stretch is most of the work.
    """
    if len(earlier) != len(steps):
        return []
    elapsed = [0.0, *itertools.accumulate([of_step(step).seconds for step in steps])]
    changed = [-1, *(n for n, step in enumerate(steps) if step.form is not earlier[n]), len(steps)]
    spans = [(before + 1, after) for before, after in itertools.pairwise(changed)]
    start, stop = max(spans, key=lambda span: elapsed[span[1]] - elapsed[span[0]])
    if len(spans) == 1 or elapsed[stop] - elapsed[start] < max(_SHORTEST_STEADY, elapsed[-1] / 2):
        return []
    return [Stretch(a, b, 1) for a, b in itertools.pairwise([0, start, stop, len(steps)]) if a < b]


def _loops(kinds: Sequence[Hashable], live: Sequence[int], marking: set[Hashable]) -> list[list[int]]:
    """For each, the outermost first: the positions of that one of its steps before which least is live."""
    positions: dict[Hashable, list[int]] = defaultdict(list)
    for position, kind in enumerate(kinds):
        positions[kind].append(position)
    by_count = defaultdict(list)
    for kind, marks in positions.items():
        if len(marks) >= _FEWEST_ROUNDS:
            by_count[len(marks)].append((kind not in marking, max(live[n] for n in marks[1:-1]), marks))
    return [min(by_count[count])[-1] for count in sorted(by_count)[:_MOST_LOOPS]]


def _live_bytes(steps: Sequence[Step]) -> list[int]:
    """Before each step: of the results of earlier ones that it or a later one reads."""
    positions = {step: position for position, step in enumerate(steps)}
    changes = [0] * (len(steps) + 1)
    for value, last in last_reads(steps).items():
        if value.step is not None:
            changes[positions[value.step] + 1] += value.type.nbytes
            changes[last + 1] -= value.type.nbytes
    return list(itertools.accumulate(changes))


def last_reads(steps: Sequence[Step]) -> dict[Value, int]:
    return {value: position for position, step in enumerate(steps) for value, _ in step.inputs}


def _kept_for_reuse(firsts: Mapping[Step, Step]) -> int:
    """The bytes of the results that a later round would read in place of its own."""
    makers = {value.step for step, first in firsts.items() if first is step for value, _ in step.inputs}
    reused = {firsts[maker] for maker in makers if maker is not None and firsts[maker] is not maker}
    return sum([type.nbytes for step in reused for type in step.types])


def _firsts(steps: Sequence[Step]) -> dict[Step, Step]:
    """For each, the first that computes the same."""
    firsts: dict[Hashable, Step] = {}
    same: dict[Step, Step] = {}

    def identity(value: Value) -> Hashable:
        if value.step is not None:
            return same[value.step], value.index
        return value if value.type.shape or value.host is None else value.host.tobytes()

    for step in steps:
        key = step.form, target_of(step.op), *[(identity(value), view.starts) for value, view in step.inputs]
        same[step] = firsts.setdefault(key, step)
    return same
