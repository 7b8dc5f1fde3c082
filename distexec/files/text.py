"""The lines of a text file, whichever system saved it."""

import codecs
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from distexec.errors import UsageError


def _as_windows_text(error: Any) -> tuple[str, int]:
    """Excel saves cp1252, whose no-break space and apostrophe may separate a number's thousands."""
    undecoded = error.object[error.start : error.end]
    return undecoded.decode("cp1252", "replace") if error.encoding == "utf-8" else "\ufffd", error.end


codecs.register_error("distexec.cp1252", _as_windows_text)


def decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "distexec.cp1252")


def read_lines(path: Path) -> list[str]:
    text = decoded(path.read_bytes())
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
