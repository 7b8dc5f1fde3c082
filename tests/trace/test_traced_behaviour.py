"""The tracer on the reference interpreter, against NumPy."""

import functools
import random

import numpy as np
import pytest
from behaviour_cases import CASES, check
from hypothesis import HealthCheck, given, settings
from random_programs import programs, write_worldly_program
from reference import ReferenceRunner, call

from distexec.trace.tracer import Tracer


def on_reference(function):
    return functools.partial(call, Tracer(ReferenceRunner()), function)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check(name, on_reference)


@pytest.mark.parametrize("function", [lambda x: (x + 1).shpe, lambda x: x.sum().shpe, lambda x: x.sum().mT])
def test_a_missing_attribute_is_reported_in_numpys_words(function):
    with pytest.raises(AttributeError) as expected:
        function(np.ones(3))
    with pytest.raises(AttributeError) as got:
        on_reference(function)(np.ones(3))
    assert str(got.value) == str(expected.value)


@settings(max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(programs())
def test_random_program(program):
    program.check(on_reference)


@pytest.mark.parametrize("seed", [*range(150), 1066])
def test_random_program_that_uses_libraries_objects_and_second_names(seed):
    write_worldly_program(random.Random(seed)).check(on_reference)
