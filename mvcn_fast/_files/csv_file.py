"""Find the header and the rows of a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from statistics import mode

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.images import has_image_suffix
from mvcn_fast._files.samples import Listing, abridge
from mvcn_fast._files.table import Row, names_image, read_rows


def read_csv(path: Path, root: Path, fn_col: int | str, label_col: int | str) -> Listing:
    """List a CSV file, with or without a header and title lines."""
    rows = _parse(path)
    header, rows = _split_header(rows, root)
    width = header.width if header else mode([row.width for row in rows] or [0])
    listing = read_rows(header.cells if header else [], rows, root, fn_col, label_col)
    if ragged := [row.place for row in rows if row.width > max(width, 2)]:
        listing.mistakes.append(
            f"More cells than columns on {abridge(ragged)}: "
            "put quotes round a name that holds the separator, and give every column a header."
        )
    return listing


def _parse(path: Path) -> list[Row]:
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
            rows.append(Row(f"line {line}", cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise MVCNError(f"{path} is not valid CSV from line {line} ({error}): check the quotes there.") from error
    if not any(row.width for row in rows):
        raise MVCNError(f"{path} is empty: give each image a line with its file name and its label.")
    return [row for row in rows if row.width]


def _split_header(rows: list[Row], root: Path) -> tuple[Row | None, list[Row]]:
    """The header is the nearest row above the first image that is unlike the data. Titles stand above it."""
    images = ((i, j) for i, row in enumerate(rows) for j in range(row.width) if names_image(row.cell(j), root))
    start, names = next(images, (1, 0))
    for index in reversed(range(start)):
        header = rows[index]
        data = [row for row in rows[index + 1 :] if row.cells != header.cells]  # joined files repeat their header
        if header.width > 1 and not _resembles(header, data, names):
            return header, data
    return None, [row for index, row in enumerate(rows) if index >= start or row.width > 1]


def _resembles(row: Row, data: list[Row], names: int) -> bool:
    """Whether `row` is data with a mistyped file name, which must be reported and not taken for the header."""
    if row.cells == [str(column) for column in range(row.width)]:  # pandas' default header
        return False
    if re.search(r"\w[/\\]\w|\.\w{3}$", row.cell(names)):
        return True
    return any(cell and cell == theirs for other in data for cell, theirs in zip(row.cells, other.cells, strict=False))
