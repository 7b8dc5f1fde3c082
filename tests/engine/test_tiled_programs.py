"""The tracer's cases, every spelling and random programs again: rewritten, tiled and run on several ranks."""

import random
from functools import partial
from itertools import cycle

import behaviour_cases
import function_cases
import pytest
from case_tools import assert_same
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_programs import programs, write_worldly_program
from threaded import ranks

from distexec import jit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
spread = partial(jit, spread=True)
seeded = partial(settings, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def on_ranks(cases, counts):
    """Each case once, with the counts in turn."""
    return [pytest.param(case, count, id=f"{case}-{count} ranks") for case, count in zip(cases, cycle(counts))]


@pytest.mark.parametrize(("name", "count"), on_ranks(behaviour_cases.CASES, (2, 3, 5)))
@pytest.mark.slow
def test_behaviour(name, count):
    with ranks(count):
        behaviour_cases.check(name, spread)


@pytest.mark.parametrize(("name", "count"), on_ranks(function_cases.CASES, (2, 3, 5)))
def test_spelling(name, count):
    function, make_arguments = function_cases.CASES[name]
    ours, theirs = make_arguments(), make_arguments()
    with ranks(count):
        assert_same((spread(function)(*ours), ours), (function(*theirs), theirs))


@seeded(max_examples=50)
@given(programs(), st.integers(1, 5), st.sampled_from(["fast_run", "fast_run", "fast_compile", "none"]))
def test_random_program(program, count, mode):
    with ranks(count):
        program.check(spread(mode=mode))


@seeded(max_examples=12)
@given(program=programs(), count=st.integers(1, 3))
@pytest.mark.slow
def test_random_program_in_c(small_limits, program, count):
    with ranks(count):
        program.check(spread)


@pytest.mark.parametrize(("seed", "count"), on_ranks(range(150, 180), (2, 3)))
def test_random_program_that_uses_libraries_objects_and_second_names(seed, count):
    with ranks(count):
        write_worldly_program(random.Random(seed)).check(spread)
