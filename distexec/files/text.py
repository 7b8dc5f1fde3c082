"""The lines of a text file, whichever system saved it."""

import codecs
from collections.abc import Iterable
from pathlib import Path

from distexec.errors import UsageError

_BYTE_ORDER_MARKS = {  # UTF-32's begins with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_lines(path: Path) -> list[str]:
    text = _decode(path.read_bytes())
    if "\0" in text:
        raise UsageError(f"{path} is damaged or not text; if it is a workbook, export the sheet as CSV")
    # Files that were joined have byte order marks in the middle, and DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a").replace("\N{MINUS SIGN}", "-")
    for ending in ("\r\r\n", "\r\n", "\r"):  # the first is what the csv module writes on Windows by default
        text = text.replace(ending, "\n")
    return text.removesuffix("\n").split("\n")


def describe_numbers(noun: str, numbers: Iterable[int], at_most: int = 10) -> str:
    """Ascending numbers for a message, as in "lines 1-3, 7"."""
    runs: list[list[int]] = []
    for number in numbers:
        if not runs or number != runs[-1][-1] + 1:
            runs.append([])
        runs[-1].append(number)
    shown = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:at_most])
    more = sum(map(len, runs[at_most:]))
    return f"{noun}{'' if shown.isdigit() else 's'} {shown}{f' and {more:,} more' if more else ''}"


def _decode(data: bytes) -> str:
    # A byte that cannot be decoded does no harm in a heading, and is refused later in a number.
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    if b"\0" in data[:2]:
        return data.decode("utf-16-le" if data[0] else "utf-16-be", "replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
