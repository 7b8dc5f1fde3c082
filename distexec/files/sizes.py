"""Numbers of bytes, as people write them."""

import math
import numbers
import re
from typing import Any

from distexec.errors import UsageError

_PREFIXES = ("", "k", "M", "G", "T", "P")
UNLIMITED = 1 << 60
"""Bytes. No machine has so many, and sums of larger numbers would overflow."""


def parse_size(size: object) -> int:
    """From a number of bytes, or text such as `2GB` or `512MiB`. A bare `2G` is binary, as for Slurm and Docker."""
    nbytes: Any = math.nan
    if isinstance(size, numbers.Real) and not isinstance(size, bool):
        nbytes = size if isinstance(size, int) else float(size)  # an int may be too large for a float
    elif found := re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?|\.\d+)\s*([kmgtp]?)(i?b?)\s*", str(size).lower()):
        number, prefix, unit = found.groups()
        nbytes = float(number) * (1000 if unit == "b" else 1024) ** [p.lower() for p in _PREFIXES].index(prefix)
    if not 1 <= nbytes < math.inf:
        raise UsageError(f"a memory limit is a size such as 2GB or 512MiB, not {size!r}")
    return int(min(nbytes, UNLIMITED))


def size_text(nbytes: int) -> str:
    power = min((len(str(nbytes)) - 1) // 3, len(_PREFIXES) - 1)
    return f"{nbytes / 1000**power:.4g} {_PREFIXES[power]}B"
