"""Levels of the rules that decide which operations a program is traced into, and where its segments end.

A checkpoint resumes only if its segments are traced again as they were. So a change that would alter them applies only
from the level that brought it, and a resumed run goes over its old ground at the level that the checkpoint names.
"""

from enum import IntEnum


class Rules(IntEnum):
    FIRST = 1
    BOUNDARY = 2
    """Libraries get real arrays, large arrays are traced whatever made them, and stored scalars are range-checked."""


LATEST = max(Rules)
