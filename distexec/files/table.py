"""Reading a table of numbers as spreadsheets, savetxt and people write it, refusing what could mean two things."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from distexec.files.memory import check_fits
from distexec.files.notation import LARGEST_EXACT, MISSING, is_number, parse_number, possible_decimals
from distexec.files.row_labels import count_label_columns
from distexec.files.sheet import SPACES, Row, Sheet, read_sheet
from distexec.files.text import describe_numbers

_MEMORY_PER_BYTE = 3  # at the least: the file, its text and its lines
_LIKE_DATA = re.compile(rf"{MISSING}|nan|\W*\d[\W\d]*(e[\W\d]*)?", re.IGNORECASE)
_MARK_NAMES = {".": "point", ",": "comma"}


def read_table(path: Path, notify: Callable[[str], None]) -> np.ndarray:
    """The numbers in float64 or complex128, shaped as by numpy.loadtxt: a single row or column is a vector."""
    check_fits(path, _MEMORY_PER_BYTE * path.stat().st_size)
    sheet = read_sheet(path)
    _set_aside_numbered_header(sheet)
    decimal = _find_decimal(sheet)
    values = _parse(sheet, decimal)
    _check_first_row_is_not_skipped(sheet)
    labels = count_label_columns(sheet, values)
    _check_header_width(sheet, labels)

    skipped = _describe_skipped(sheet)
    if labels:
        values = values[:, labels:].copy()
        skipped.append(f"the first {'column' if labels == 1 else f'{labels} columns'} (row labels)")
    if skipped:
        notify(f"{path}: skipped {'; '.join(skipped)}")
    if decimal == "," and any("," in row.text for row in sheet.rows):
        notify(f"{path}: read commas as decimal marks")
    return values.squeeze()


def _set_aside_numbered_header(sheet: Sheet) -> None:
    """pandas calls nameless columns 0, 1, 2, ..., which looks like data."""
    if sheet.headings or len(sheet.rows) < 2:
        return
    first, second = map(sheet.cells, sheet.rows[:2])
    counting = [str(column) for column in range(len(first))]
    if first == ["", *counting[:-1]] and second[0].isdecimal():
        sheet.headings.append(sheet.rows.pop(0))
    elif first == counting and first[1:] and all("." in cell for row in sheet.rows[1:] for cell in sheet.cells(row)):
        raise sheet.refusal(sheet.rows[0], "this could be data or column numbers; write 0.0 for 0, or put # before it")


def _find_decimal(sheet: Sheet) -> str:
    """The decimal mark of the first cell that can be read in only one way, or else the customary one."""
    customary, unusual = (",", ".") if sheet.delimiter == ";" else (".", ",")
    doubt = None
    for row in sheet.rows:
        if "." in row.text or '"' in row.text or ("," in row.text and sheet.delimiter != ","):
            for cell in sheet.cells(row):
                if len(decimals := possible_decimals(cell)) == 1:
                    return decimals[0]
                if decimals and unusual in cell and not doubt:
                    doubt = row, f"the {_MARK_NAMES[unusual]} in {cell!r} could mark decimals or thousands"
    if doubt:
        raise sheet.refusal(doubt[0], f"{doubt[1]}; save the table with four decimals or without thousands separators")
    return customary


def _parse(sheet: Sheet, decimal: str) -> np.ndarray:
    """NumPy's parser reads ordinary tables. `_parse_row` reads the others, and says what is wrong with them."""
    marks = str.maketrans(".,", ",." if decimal == "," else ".,")
    delimiter = None if sheet.delimiter == SPACES else sheet.delimiter.translate(marks)
    texts = (row.text.translate(marks).rstrip(delimiter) for row in sheet.rows)
    columns = sheet.filled(sheet.rows[0])
    with suppress(ValueError):
        values = np.loadtxt(texts, delimiter=delimiter, quotechar='"', comments=None, ndmin=2)
        # NumPy joins rows after a stray quote, splits at no-break spaces, and rounds huge numbers without a word.
        if values.shape == (len(sheet.rows), len(columns)):
            for index in np.flatnonzero((abs(values) >= LARGEST_EXACT).any(axis=1)):
                _parse_row(sheet, sheet.rows[index], columns, decimal)
            return values
    return np.stack([np.array(_parse_row(sheet, row, columns, decimal)) for row in sheet.rows])


def _parse_row(sheet: Sheet, row: Row, columns: list[int], decimal: str) -> list[float | complex]:
    cells = sheet.cells(row)
    numbers = [_parse_cell(sheet, row, cell, decimal) for cell in cells if cell]
    if (filled := [column for column, cell in enumerate(cells) if cell]) != columns:
        column = min(set(filled) ^ set(columns))
        lacking, having = (row, sheet.rows[0]) if column in columns else (sheet.rows[0], row)
        cause = f"no value in column {column + 1}, where line {having.line} has one; write nan if it is missing"
        raise sheet.refusal(lacking, cause)
    return numbers


def _parse_cell(sheet: Sheet, row: Row, cell: str, decimal: str) -> float | complex:
    try:
        if (number := parse_number(cell, decimal)) is not None:
            return number
    except OverflowError:
        raise sheet.refusal(row, f"{cell[:40]!r} does not fit a float64; save the array as .npy") from None
    cause = "is not a number; write a plain number or nan, or put # before the line to skip it"
    if possible_decimals(cell):
        cause = f"does not have the decimal {_MARK_NAMES[decimal]} of the cells before it; use one mark throughout"
    raise sheet.refusal(row, f"{cell[:40]!r} {cause}")


def _check_first_row_is_not_skipped(sheet: Sheet) -> None:
    """A first row with a faulty cell must not pass for a heading."""
    width = len(sheet.filled(sheet.rows[0]))
    for row in reversed(sheet.headings):
        cells = [cell for cell in sheet.cells(row) if cell]
        numeric = [cell for cell in cells if _LIKE_DATA.fullmatch(cell)]
        measurement = width == 1 and len(cells) <= 2 and re.search(r"(?<![\w.])\d+[.,]\d+(?![\d.])", row.text)
        like_data = measurement or (numeric and len(cells) == width) or len(numeric) > max(len(cells) / 2, 1)
        if like_data and (culprit := next((cell for cell in cells if not is_number(cell)), None)):
            cure = "correct it, or put # before the line if it is a heading"
            raise sheet.refusal(row, f"{culprit[:40]!r} is not a number; {cure}")
        if len(cells) == width:
            return  # this is the header, so whatever is above it is a title


def _check_header_width(sheet: Sheet, labels: int) -> None:
    """Too many names betray a column without values; too few, commas inside numbers."""
    if not sheet.headings or sheet.delimiter == SPACES:
        return
    header = sheet.headings[-1]
    if ", " in header.text or header.text.count('"') % 2:  # a sentence, or the end of a name of several lines
        return
    names, values = sheet.filled(header), sheet.filled(sheet.rows[0])
    if len(names) != 1 and not len(values) - labels <= len(names) <= len(values):
        cause = f"{len(names)} names head {len(values)} columns of values; make them agree, or put # before the line"
        raise sheet.refusal(header, cause)


def _describe_skipped(sheet: Sheet) -> list[str]:
    kinds = {"title or header": sheet.headings, "comment": sheet.comments, "empty": sheet.empty}
    lines = [f"{describe_numbers('line', (row.line for row in rows))} ({why})" for why, rows in kinds.items() if rows]
    columns = [column for column, cell in enumerate(sheet.cells(sheet.rows[0]), start=1) if not cell]
    return [*lines, f"{describe_numbers('column', columns)} (empty)"] if columns else lines
