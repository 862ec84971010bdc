"""The rows of a table as text, from CSV, JSON Lines or an Excel workbook."""

import csv
import io
import json
import re
import warnings
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mvcn_fast._data.images import has_image_suffix
from mvcn_fast._data.samples import clean_label
from mvcn_fast._errors import MVCNError, briefly

_FLAGS = dict.fromkeys(["true", "1", "yes", "y", "t", "x"], True)
_FLAGS |= dict.fromkeys(["false", "0", "no", "n", "f", ""], False)


class Row(NamedTuple):
    place: str  # for messages: "line 3"
    cells: list[str]

    def cell(self, column: int) -> str:
        return clean_label(self.cells[column]) if column < len(self.cells) else ""

    @property
    def width(self) -> int:
        return next((column + 1 for column in reversed(range(len(self.cells))) if self.cell(column)), 0)


class SeveralValues(str):
    """The text of a cell that holds a list."""


def cell_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return cell_text(value[0]) if len(value) == 1 else SeveralValues(", ".join(map(cell_text, value)))
    if value is None:
        return ""
    # One blank row turns a column of whole numbers into floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def flag(cell: str) -> bool | None:
    """Whether the cell says yes or no, or None if neither."""
    if (word := cell.strip().lower()) in _FLAGS:
        return _FLAGS[word]
    try:
        return {0.0: False, 1.0: True}.get(float(word.replace(",", ".")))
    except ValueError:
        return None


def header_key(name: str) -> str:
    """One spelling for `File Name`, `file-name` and `file_name`."""
    return re.sub("[ -]", "_", clean_label(name).casefold())


def spread(rows: list[Row]) -> list[Row]:
    """Enough rows, from all over the table, to tell what a column holds."""
    return rows[:: 1 + len(rows) // 100]


def read_text(path: Path, encoding: str | None) -> str:
    try:
        text = path.read_text(encoding=encoding or "utf-8").removeprefix("\ufeff")
    except OSError as error:
        raise MVCNError(f"Cannot read {path}: {error.strerror}.") from error
    except LookupError as error:
        raise MVCNError(f"There is no encoding {encoding!r}: try utf-8, cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise _other_encoding(path, encoding) from error
    if "\0" in text:  # as UTF-16 looks in other encodings
        raise _other_encoding(path, encoding)
    return text


def _other_encoding(path: Path, encoding: str | None) -> MVCNError:
    return MVCNError(
        f'{path} is not {encoding or "UTF-8"} text. Save it as "CSV UTF-8", or name its encoding with encoding= '
        '(--encoding): in Western languages Excel writes cp1252, and utf-16 for "Unicode Text".'
    )


def parse_csv(path: Path, encoding: str | None) -> list[Row]:
    """The rows that are not blank, split at the separator that sets most image names apart."""
    text = read_text(path, encoding)

    def fit(separator: str) -> tuple[int, int]:
        lines = (line[:10_000] for line in io.StringIO(text) if line.strip())
        rows = [next(csv.reader([line], delimiter=separator)) for line in islice(lines, 100)]
        rows = [row for row in rows if len(row) > 1]
        return sum(any(has_image_suffix(cell.strip(' "')) for cell in row) for row in rows), len(rows)

    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t|", key=fit), skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(f"line {line}", cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise MVCNError(f"{path} is not valid CSV from line {line} ({error}): check the quotes there.") from error
    return [row for row in rows if row.width]


def json_rows(path: Path, encoding: str | None) -> tuple[list[str], list[Row]]:
    """The keys of all the objects, and a row for each object."""
    lines = enumerate(read_text(path, encoding).split("\n"), 1)  # `splitlines` would also split inside strings
    records = {number: _record(line, number, path) for number, line in lines if line.strip()}
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [Row(f"line {at}", [cell_text(record.get(key)) for key in header]) for at, record in records.items()]
    return header, [row for row in rows if row.width]


def _record(line: str, number: int, path: Path) -> dict[str, object]:
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise MVCNError(
            f'Line {number} of {path} is not a JSON object: give each photo a line such as {{"file_name": "1.jpg", '
            '"label": "rose"}.'
        )
    return record


def sheet_rows(path: Path) -> dict[str, list[Row]]:
    """The rows that are not blank, of each visible sheet that has any."""
    import openpyxl  # takes as long to import as all the rest of this layer

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and drop-down lists
            book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
    except MemoryError:
        raise
    except Exception as error:  # the zip, the XML and openpyxl each fail in ways of their own
        raise MVCNError(
            f'{path} is damaged or has a password ({briefly(error)}). Save it again, as a workbook or as "CSV UTF-8".'
        ) from error
    sheets = {sheet.title: _rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    return {title: rows for title, rows in sheets.items() if rows}


def _rows(sheet: Any) -> list[Row]:
    rows = [Row(f"row {number}", list(map(_shown, cells))) for number, cells in enumerate(sheet.iter_rows(), 1)]
    for merged in sheet.merged_cells.ranges:  # one label beside several photos
        column = merged.min_col - 1
        for row in rows[merged.min_row : merged.max_row]:
            row.cells[column] = rows[merged.min_row - 1].cells[column]
    return [row for row in rows if row.width]


def _shown(cell: Any) -> str:
    """As Excel shows it, where that may differ in a label or an id: 7 in the format 000 is 007."""
    if isinstance(cell.value, datetime):
        return str(cell.value).removesuffix(" 00:00:00")
    text = cell_text(cell.value)
    is_padded = cell.data_type == "n" and text.isdecimal() and re.fullmatch("0+", cell.number_format)
    return text.zfill(len(cell.number_format)) if is_padded else text
