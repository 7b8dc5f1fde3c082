"""How programs and countries spell a number."""

import math
import re

LARGEST_EXACT = 2**53  # float64 holds every whole number up to here
MISSING = r"NA|N/A|NULL|None|#N/A|#NV|#[A-Z/0]+[!?]"  # the last is a spreadsheet's error, such as #DIV/0!

_NOT_FINITE = r"nan|inf|infinity"
_UNSIGNED = rf"(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|{_NOT_FINITE})"
_SPECIAL = re.compile(rf"[+-]?(?:{_NOT_FINITE})|\(?[+-]?{_UNSIGNED}(?:[+-]{_UNSIGNED})?j\)?")
# For each decimal mark, what sets thousands apart: the other mark, an apostrophe, or a space of some width.
_SEPARATORS = {".": ",'\u2019 \xa0\u2009\u202f", ",": ".'\u2019 \xa0\u2009\u202f"}


def _real_number(decimal: str) -> re.Pattern[str]:
    apart = f"[{_SEPARATORS[decimal]}]"
    western, indian = rf"[1-9]\d?\d?(?:{apart}\d\d\d)+", rf"[1-9]\d?(?:,\d\d)+{apart}\d\d\d"
    whole = rf"\d*|{western}|{indian}" if decimal == "." else rf"\d*|{western}"
    return re.compile(rf"[+-]?(?=[{decimal}]?\d)(?:{whole})(?:[{decimal}]\d*)?(?:[ed][+-]?\d+)?")  # Fortran: 1D+3


_REAL = {decimal: _real_number(decimal) for decimal in _SEPARATORS}
_TO_PYTHON = {decimal: str.maketrans(f"{decimal}d", ".e", apart) for decimal, apart in _SEPARATORS.items()}


def parse_number(cell: str, decimal: str) -> float | complex | None:
    """The number that `cell` spells with that decimal mark, if any. OverflowError if float64 cannot hold it."""
    cell = cell.lower()
    if _REAL[decimal].fullmatch(cell):
        plain = cell.translate(_TO_PYTHON[decimal])
        value = float(plain)
        if abs(value) >= LARGEST_EXACT and (
            math.isinf(value) or (plain.lstrip("+-").isdigit() and value != int(plain))
        ):
            raise OverflowError(cell)
        return value
    if _SPECIAL.fullmatch(cell):
        return complex(cell.strip("()")) if "j" in cell else float(cell)
    return None


def possible_decimals(cell: str) -> list[str]:
    """The decimal marks with which `cell` spells a finite real number: both, for 12 and for 1,234."""
    return [decimal for decimal, pattern in _REAL.items() if pattern.fullmatch(cell.lower())]


def is_number(cell: str) -> bool:
    return bool(possible_decimals(cell) or _SPECIAL.fullmatch(cell.lower()))
