"""The lines of a text file, whichever system saved it."""

import json
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from distexec.errors import UsageError


def read_lines(path: Path) -> list[str]:
    from bs4.dammit import UnicodeDammit  # slow to import, and most runs read no table

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it takes an empty file for an undecodable one
    data = path.read_bytes()
    # The first that fits is taken, and Latin-1 fits any bytes, so no statistical guess can change a number.
    text = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252", "latin-1"]).unicode_markup or ""
    if "\0" in text:
        raise UsageError(f"{path} is damaged or not text; if it is a workbook, export the sheet as CSV")
    # Files that were joined have byte order marks in the middle, and DOS ends a file with Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a").replace("\N{MINUS SIGN}", "-")
    return re.sub(r"\r\r?\n|\r", "\n", text).removesuffix("\n").split("\n")  # csv writes \r\r\n on Windows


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
