"""What a segment is told of the loops within which it ends."""

import weakref

import numpy as np
import pytest
from reference import ReferenceRunner, call

from distexec.trace.tracer import Tracer


def rounds_at_each_end(program):
    """For each segment and loop: the rounds before it, those begun, and all."""
    runner, found = ReferenceRunner(), []
    run = runner.run
    runner.run = lambda segment: found.append([rounds[1:] for rounds in segment.loops]) or run(segment)
    assert call(Tracer(runner), program, np.ones((3, 2))) == program(np.ones((3, 2)))
    return found


ITERABLES = {
    "range": lambda x: range(10, 1, -3),
    "list": lambda x: [1, 2, 3],
    "real array": lambda x: np.random.default_rng(0).random(3),
    "lazy array": lambda x: x,
    "wrapped": lambda x: enumerate(zip(range(9), x)),
}


@pytest.mark.parametrize("name", ITERABLES)
def test_the_rounds_of_a_loop_are_counted(name):
    def program(x):
        total = 0
        for _ in ITERABLES[name](x):
            total += float(x.sum())
        return total + float(x.max())

    assert rounds_at_each_end(program) == [[(0, 1, 3)], [(1, 2, 3)], [(2, 3, 3)], []]


def test_nested_loops_are_given_from_the_outermost_on():
    def inner(x):
        total = 0
        for n in range(5):
            if n == 3:
                total += float(x.sum())
                continue
        return total

    def program(x):
        total = 0
        for _ in range(2):
            total += inner(x)
        return total

    assert rounds_at_each_end(program) == [[(0, 1, 2), (0, 4, 5)], [(1, 2, 2), (0, 4, 5)]]


class Endless:
    def __getitem__(self, index):
        return [1, 2][index]

    def __len__(self):
        raise AssertionError("Python would not have asked")


def leaves_early(x):
    for _ in range(100):
        if x.sum() > 0:
            break
    for _ in range(100):
        if x.max() > 0:
            return 1


def has_no_length(x):
    total = 0
    for _ in zip(Endless(), range(9)):
        total += float(x.sum())
    return total


def fails_in_a_loop(x):
    try:
        for n in range(100):
            x[n]
    except IndexError:
        return float(x.sum()) + float(x.max())


@pytest.mark.parametrize("program", [leaves_early, has_no_length, fails_in_a_loop])
def test_nothing_is_promised_of_a_loop_that_may_end_at_any_time_or_has(program):
    assert rounds_at_each_end(program) == [[], []]


def test_a_sequence_that_outlasts_its_loop_is_not_kept_alive():
    def program(x):
        table = np.random.default_rng(0).random(9)
        for _ in zip(table, [1, 2]):
            pass
        reference = weakref.ref(table)
        del table
        return reference() is None

    assert rounds_at_each_end(program) == []
