"""Telling the row labels that pandas and R write before each row from a column of data."""

import re

import numpy as np

from distexec.files.sheet import SPACES, Row, Sheet

_ONLY_QUOTED_CELL = re.compile(r'\s*"\d+(\.\d+)*"[^"]+')
"""R calls a repeated row 3.1."""
_PANDAS_NO_NAME = re.compile(r"Unnamed: \d+(\.\d+)?")
"""What a nameless column is called once it has been read and saved again."""
_CURE = "give it a name if it is data, or else save without labels (index=False, row.names=FALSE)"


def count_label_columns(sheet: Sheet, values: np.ndarray) -> int:
    """How many of the first columns are labels. If they could as well be data, the table is refused."""
    columns = sheet.filled(sheet.rows[0])
    header = sheet.headings[-1] if sheet.headings else None
    named = _named(sheet, header) if header else []
    lacking = len(columns) - len(named)
    if len(columns) < 2:
        return 0
    is_quoted = all(_ONLY_QUOTED_CELL.fullmatch(row.text) for row in sheet.rows)
    nameless = [column for column in columns if column not in named]
    if header and named and nameless and nameless[-1] < named[0]:
        if _are_whole(values[:, : len(nameless)]) or is_quoted:
            return len(nameless)
        raise sheet.refusal(header, f"the first column has no name, so it could be row labels; {_CURE}")
    if lacking == 0:
        for above in sheet.headings[-2:-1] if _are_whole(values[:, 0]) else ():
            if _named(sheet, above) == columns[1:]:  # the last heading may hold units
                raise sheet.refusal(above, f"the first column has no name here, so it could be row labels; {_CURE}")
        return 0
    if is_quoted:
        return 1
    if header and lacking == 1 and all(sheet.cells(row)[columns[0]].isdecimal() for row in sheet.rows):
        is_indented = sheet.delimiter == SPACES and header.text[0].isspace()
        if is_indented or len(np.unique(values[:, 0])) == len(values):
            cause = "there is a name too few, so the first column could be row labels"
            raise sheet.refusal(header, f"{cause}; {_CURE}, or put # before a title")
    return 0


def _named(sheet: Sheet, heading: Row) -> list[int]:
    cells = enumerate(sheet.cells(heading))
    return [column for column, cell in cells if cell and not _PANDAS_NO_NAME.fullmatch(cell)]


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())
