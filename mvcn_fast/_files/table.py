"""Read file names and labels from a CSV file or a DataFrame."""

import csv
import io
import os
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.images import has_image_suffix
from mvcn_fast._files.samples import Listing, abridge, clean_label

_IS_VALID = dict.fromkeys(["true", "1", "1.0", "yes", "y", "t"], True)
_IS_VALID |= dict.fromkeys(["false", "0", "0.0", "no", "n", "f", ""], False)


class _Row(NamedTuple):
    place: str  # for messages: "line 3"
    cells: list[str]

    def cell(self, column: int) -> str:
        return clean_label(self.cells[column]) if column < len(self.cells) else ""

    @property
    def width(self) -> int:
        return max((column + 1 for column in range(len(self.cells)) if self.cell(column)), default=0)


def read_csv(path: Path, root: Path, fn_col: int | str, label_col: int | str) -> Listing:
    """List a CSV file, with or without a header and title lines."""
    rows = _parse(path)
    header, rows = _split_header(rows, root)
    width = header.width if header else Counter(row.width for row in rows).most_common(1)[0][0]
    listing = _read_rows(header.cells if header else [], rows, root, fn_col, label_col)
    if ragged := [row.place for row in rows if row.width > max(width, 2)]:
        listing.mistakes.append(
            f"More cells than columns on {abridge(ragged)}: "
            "put quotes round a name that holds the separator, and give every column a header."
        )
    return listing


def read_frame(frame: Any, root: Path, fn_col: int | str, label_col: int | str) -> Listing:
    """List a pandas DataFrame."""
    values = frame.astype(object).where(frame.notna(), "")
    rows = [_Row(f"row {index}", [_text(cell) for cell in cells]) for index, *cells in values.itertuples(name=None)]
    return _read_rows(
        [str(name) for name in frame.columns], [row for row in rows if row.width], root, fn_col, label_col
    )


def _text(value: object) -> str:
    # One blank row turns a column of whole numbers into floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse(path: Path) -> list[_Row]:
    """The rows that are not blank, split at the separator that sets most image names apart."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise MVCNError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise MVCNError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from error
    if "\0" in text:
        raise MVCNError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".')

    def fit(separator: str) -> tuple[int, int]:
        lines = (line[:10_000] for line in io.StringIO(text) if line.strip())
        rows = [next(csv.reader([line], delimiter=separator)) for line in islice(lines, 100)]
        rows = [row for row in rows if len(row) > 1]
        return sum(any(has_image_suffix(cell.strip(' "')) for cell in row) for row in rows), len(rows)

    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t|", key=fit), skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(_Row(f"line {line}", cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise MVCNError(f"{path} is not valid CSV from line {line} ({error}): check the quotes there.") from error
    if not any(row.width for row in rows):
        raise MVCNError(f"{path} is empty: give each image a line with its file name and its label.")
    return [row for row in rows if row.width]


def _split_header(rows: list[_Row], root: Path) -> tuple[_Row | None, list[_Row]]:
    """The data start at the first row that names an image. The header stands above them, and titles above that."""
    start = next((index for index, row in enumerate(rows) if _image_column(row, root) is not None), None)
    if start is None:
        return rows[0], rows[1:]

    # A first row with a mistyped file name must be reported, not taken for the header.
    known = {
        (column, row.cell(column))
        for row in rows[start:]
        if row.cells != rows[start - 1].cells
        for column in range(row.width)
    }
    names = _image_column(rows[start], root) or 0

    def is_data(row: _Row) -> bool:
        filled = [(column, row.cell(column)) for column in range(row.width) if row.cell(column)]
        return len(filled) > 1 and (
            not known.isdisjoint(filled) or (row.width == rows[start].width and _is_path(row.cell(names)))
        )

    while start and is_data(rows[start - 1]):
        start -= 1
    header = next((row for row in reversed(rows[:start]) if row.width > 1), None)
    return header, [row for row in rows[start:] if header is None or row.cells != header.cells]


def _is_path(text: str) -> bool:
    return " " not in text and ("/" in text or "\\" in text or 2 < len(os.path.splitext(text)[1]) < 5)


def _image_column(row: _Row, root: Path) -> int | None:
    return (
        next((column for column in range(row.width) if _names_image(row.cell(column), root)), None)
        if row.width > 1 or " " not in row.cell(0)
        else None
    )


def _names_image(name: str, root: Path) -> bool:
    return has_image_suffix(name) or os.path.isfile(_locate(name, root))


def _read_rows(header: list[str], rows: list[_Row], root: Path, fn_col: int | str, label_col: int | str) -> Listing:
    listing = Listing(root)
    if not rows:
        return listing
    header = [clean_label(name) for name in header]
    width = max(len(header), max(len(row.cells) for row in rows))
    if width < 2:
        raise MVCNError("The table has one column, but needs file names and labels, separated by commas.")
    names, labels = _find_column(fn_col, "fn_col", header, width), _find_column(label_col, "label_col", header, width)
    if not any(_names_image(row.cell(names), root) for row in rows):
        raise MVCNError(
            f"Column {fn_col!r} names no image in {root}: {rows[0].place} has {rows[0].cell(names)!r}. File names "
            "need their extension; choose other columns with fn_col and label_col (--fn-col, --label-col)."
        )
    keys = [_key(name) for name in header]
    flags = keys.index("is_valid") if "is_valid" in keys else width
    if labels in (names, flags):
        raise MVCNError(f"Column {label_col!r} holds no labels: choose another with label_col (--label-col).")

    faults: dict[str, list[str]] = {}
    for row in rows:
        is_valid = _IS_VALID.get(row.cell(flags).lower())
        if not row.cell(names):
            faults.setdefault("No file name on {}: fill it in or remove the row.", []).append(row.place)
        elif not row.cell(labels):
            faults.setdefault("Empty label on {}: fill it in or remove the row.", []).append(
                f"{row.place} ({row.cell(names)})"
            )
        elif is_valid is None:
            faults.setdefault("is_valid must be true or false on {}.", []).append(f"{row.place} ({row.cell(flags)})")
        else:
            listing.add(row.cell(labels), [_locate(row.cells[names], root)], is_valid=is_valid)
    listing.mistakes += [message.format(abridge(places, 100)) for message, places in faults.items()]
    return listing


def _key(name: str) -> str:
    return clean_label(name).casefold().replace(" ", "_").replace("-", "_")


def _find_column(column: int | str, option: str, header: list[str], width: int) -> int:
    if isinstance(column, str):
        matches = [index for index, name in enumerate(header) if _key(name) == _key(column)]
        if len(matches) > 1:
            raise MVCNError(f"{option}={column!r} matches columns {matches}: give the column's number instead.")
        if matches:
            return matches[0]
        if column.isdecimal() and int(column) < width:  # as a command line passes it
            return int(column)
    elif -width <= column < width:
        return column % width
    found = f"the columns are {', '.join(map(repr, header))}" if header else f"it has {width} columns and no header"
    raise MVCNError(f"The table has no column {option}={column!r}: {found}.")


def _locate(name: str, root: Path) -> Path:
    """The file that `name` means, though it was typed on Windows, or its accents were composed another way."""
    tidy = name.strip().replace("\\", "/")
    for spelling in (name, tidy, unicodedata.normalize("NFC", tidy), unicodedata.normalize("NFD", tidy)):
        if os.path.isfile(path := os.path.normpath(os.path.join(root, os.path.expanduser(spelling)))):
            return Path(path)
    return Path(os.path.normpath(root / tidy))
