"""Spliced code keeps its lines, for tracebacks and profilers."""

import pytest

from distexec.trace.hooks import _Hooks
from distexec.trace.splicing import spliced


@pytest.mark.parametrize("width", [60, 125, 130, 200, 250, 300])
def test_the_table_of_lines_covers_the_code_exactly_after_a_long_line(width):
    names = {}
    exec(f"def f(x):\n    y = 1\n    y = {' ' * width}x + y\n    return y", names)
    code = spliced(names["f"].__code__, _Hooks())
    *_, (_, end, last) = ranges = list(code.co_lines())
    assert (end, last) == (len(code.co_code), 4)
    assert {line for *_, line in ranges} <= {None, 1, 2, 3, 4}
