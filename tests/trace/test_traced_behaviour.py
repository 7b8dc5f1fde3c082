"""The tracer on the reference interpreter, against NumPy."""

import functools

import pytest
from behaviour_cases import CASES, check
from hypothesis import HealthCheck, given, settings
from random_programs import programs
from reference import ReferenceRunner, call

from distexec.trace.tracer import Tracer


def on_reference(function):
    return functools.partial(call, Tracer(ReferenceRunner()), function)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check(name, on_reference)


@settings(max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(programs())
def test_random_program(program):
    program.check(on_reference)
