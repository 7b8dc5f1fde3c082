"""Finding the rows and cells of a table in a text file."""

import csv
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from distexec.errors import UsageError
from distexec.files.notation import MISSING, is_number
from distexec.files.text import read_lines

SPACES = " "  # as a delimiter: any run of spaces and tabs

_SAMPLE_ROWS = 100
# A spreadsheet writes #N/A, and ### for a number wider than its column. Neither starts a comment.
_COMMENT = re.compile(rf'^\s*"?(?:%|//)|(?:^"?|\s)(?!{MISSING}|#+[,;])#')
_EMPTY = re.compile(r'[\s,;|"]*')
_TOKEN = re.compile(r'[^\s,;|"]+')
_DECIMAL_COMMA = re.compile(r"\s*[+-]?(nan|inf|(\d+|[1-9]\d?\d?(\.\d\d\d)+)(,\d+)?(e[+-]?\d+)?)\s*", re.IGNORECASE)
_DECLARATION = re.compile(r'"?sep=([,;|\t ])"?[,;\s]*', re.IGNORECASE)  # Excel's way to name the delimiter


class Row(NamedTuple):
    line: int
    text: str


@dataclass
class Sheet:
    """Every line of a file, sorted by what it is. The `rows` begin at the first line that is all numbers."""

    path: Path
    delimiter: str = SPACES
    headings: list[Row] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    comments: list[Row] = field(default_factory=list)
    empty: list[Row] = field(default_factory=list)

    def cells(self, row: Row) -> list[str]:
        if self.delimiter == SPACES:
            return [cell.strip('"') for cell in re.findall(r'"[^"]*"(?![^ \t])|[^ \t]+', row.text.strip())]
        try:
            cells = next(csv.reader([row.text], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:
            raise self.refusal(row, "a cell is far too long; check the quotes and delimiters") from None
        return [cell.strip() for cell in cells]

    def filled(self, row: Row) -> list[int]:
        return [column for column, cell in enumerate(self.cells(row)) if cell]

    def refusal(self, row: Row, cause: str) -> UsageError:
        return UsageError(f"{self.path}, line {row.line}: {cause}")


def read_sheet(path: Path) -> Sheet:
    sheet = Sheet(path)
    lines = read_lines(path)
    for number, line in enumerate(lines, start=1):
        comment = _COMMENT.search(line) if "#" in line or "%" in line or "/" in line else None  # the search is slow
        text = line[: comment.start()] if comment else line
        if _EMPTY.fullmatch(text):
            (sheet.comments if comment else sheet.empty).append(Row(number, line))
        elif sheet.rows or all(map(is_number, _TOKEN.findall(text))):
            sheet.rows.append(Row(number, text))
        else:
            sheet.headings.append(Row(number, text))
    if not sheet.rows:
        raise _no_numbers(sheet)
    header_line = sheet.headings[-1].line if sheet.headings else 0
    for row in sheet.empty:
        if row.text == '""' and row.line > header_line:  # how CSV tells a lone empty cell from an empty row
            raise sheet.refusal(row, "the cell is empty; write nan if the value is missing")
    declared = _DECLARATION.fullmatch(lines[0])
    if declared:
        sheet.comments.insert(0, sheet.headings.pop(0))
    sheet.delimiter = declared[1] if declared else _find_delimiter(sheet)
    return sheet


def _no_numbers(sheet: Sheet) -> UsageError:
    for row in sheet.headings[1:] + sheet.headings[:1]:  # the first is likely a header
        tokens = _TOKEN.findall(row.text)
        if any(token[0].isdigit() or is_number(token) for token in tokens):
            text = next(token for token in tokens if not is_number(token))
            return sheet.refusal(row, f"{text[:40]!r} is not a number; keep only columns of plain numbers")
    return UsageError(f"{sheet.path} holds no numbers; check that it is the right file")


def _find_delimiter(sheet: Sheet) -> str:
    """Commas come last, since next to any other delimiter they are part of the numbers."""
    sample = [re.sub(r'"[^"]*"', "0", row.text) for row in sheet.rows[:_SAMPLE_ROWS]]
    first = sample[0].strip()
    for delimiter in ";|":
        if delimiter in first:
            return delimiter
    if re.search(r"\s,|,\s", first):
        return ","
    if "\t" in first and len({text.count("\t") for text in sample}) == 1:  # otherwise the tabs only align
        return "\t"
    if re.search(r"[ \t]", first) or not any("," in text for text in sample):
        return SPACES
    if all(_DECIMAL_COMMA.fullmatch(row.text) for row in sheet.rows) and not all("." in text for text in sample):
        return _one_column_or_two(sheet)
    return ","


def _one_column_or_two(sheet: Sheet) -> str:
    """The delimiter of rows that all look like 1,5."""
    above = [row for row in sheet.headings + sheet.comments if row.line < sheet.rows[0].line]
    two_names = bool(above) and bool(re.fullmatch(r"[^,]+,(\S[^,]*| \S+)", max(above).text))
    fractions = any(re.search(r"-0,|,0\d\d|,\d\d+[eE]", row.text) for row in sheet.rows)  # unlike any whole number
    if two_names != fractions:
        return "," if two_names else SPACES
    row = next(row for row in sheet.rows if "," in row.text)
    cure = "add the first line 'sep=,' for two or 'sep=;' for one"
    raise sheet.refusal(row, f"{row.text.strip()[:40]!r} could be two columns or one with a decimal comma; {cure}")
