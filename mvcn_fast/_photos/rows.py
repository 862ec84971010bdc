"""The rows of a table as text. pandas and openpyxl are slow to import, so only reading a table imports them."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._photos.annotations import BOX_HEADER, coco_rows, is_coco
from mvcn_fast._photos.images import has_image_suffix, is_in_memory, placeholder, plain_photo
from mvcn_fast._photos.samples import clean_label

WORKBOOKS = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", *WORKBOOKS)
MAX_BYTES, MAX_CELLS = 100 * 10**6, 10**7
MAX_PARQUET_BYTES = 10**9  # it may hold the photos themselves

_FLAGS = dict.fromkeys(["true", "1", "yes", "y", "t", "x"], True)
_FLAGS |= dict.fromkeys(["false", "0", "no", "n", "f", ""], False)


class SeveralValues(str):
    """The text of a cell that holds a list."""


class InMemory(str):
    """The text of a cell that holds a photo itself."""

    photo: Any


class Row(NamedTuple):
    place: str  # for messages: "line 3"
    cells: list[str]

    def cell(self, column: int) -> str:
        text = self.cells[column] if column < len(self.cells) else ""
        return clean_label(text) if text and type(text) is str else text

    @property
    def width(self) -> int:
        return next((at + 1 for at in reversed(range(len(self.cells))) if self.cells[at] and self.cell(at)), 0)


class Sheet(NamedTuple):
    header: list[str]
    """Empty where the format does not set it apart from the rows."""
    rows: list[Row]
    """Those that are not blank."""


def cell_text(value: Any) -> str:
    if isinstance(value, str) or value is None:
        return value or ""
    if is_in_memory(value := plain_photo(value)):
        text = InMemory("a photo in memory")
        text.photo = value
        return text
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return cell_text(value[0]) if len(value) == 1 else SeveralValues(", ".join(map(cell_text, value)))
    # One blank row turns a column of whole numbers into floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def flag(cell: str) -> bool | None:
    """Whether the cell says yes or no, or None if neither."""
    if (word := cell.strip().lower()) in _FLAGS:
        return _FLAGS[word]
    return {0.0: False, 1.0: True}.get(number(word))


def number(cell: str) -> float:
    """NaN for any other text. The decimal mark may be a comma."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return float("nan")


def header_key(name: str) -> str:
    """One spelling for `File Name`, `file-name` and `file_name`."""
    return re.sub("[ .-]", "_", clean_label(name).casefold())


def spread(rows: list[Row]) -> list[Row]:
    """Enough rows, from all over the table, to tell what a column holds."""
    return rows[:: 1 + len(rows) // 100]


def from_frame(frame: Any, places: Iterable[str] | None = None) -> Sheet:
    """An index that does more than number the rows follows the columns, which so keep their positions."""
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        if (name is not None or index.dtype.kind not in "iu") and (name := name or "index") not in frame.columns:
            frame = frame.assign(**{str(name): index})
    values = frame.astype(object).where(frame.notna(), "").to_numpy()
    places = places or (f"row {index}" for index in frame.index)
    rows = (Row(place, list(map(cell_text, cells))) for place, cells in zip(places, values, strict=True))
    return Sheet([str(name) for name in frame.columns], [row for row in rows if row.width])


def read_sheets(path: Path, encoding: str | None, separators: str = "") -> dict[str, Sheet]:
    """Each visible sheet by its title. Only a workbook has several, and any suffix that is not known means CSV."""
    suffix = path.suffix.lower()
    try:
        check_file(path, MAX_PARQUET_BYTES if suffix == ".parquet" else MAX_BYTES)
        if suffix in WORKBOOKS:
            return _workbook(path)
        if suffix == ".parquet":
            return {"": _parquet(path)}
        text = read_text(path, encoding)
        return {"": _json(text, path) if suffix in (".json", ".jsonl") else _csv(text, path, separators)}
    except (MVCNError, MemoryError):
        raise
    except Exception as error:  # the zip, the XML and each parser fail in ways of their own
        cause = "is damaged or has a password" if suffix in WORKBOOKS else "is damaged"
        raise MVCNError(f'{path} {cause} ({briefly(error)}). Save it again, such as in "CSV UTF-8".') from error


def check_file(path: Path, most_bytes: int = MAX_BYTES) -> None:
    try:
        if not path.is_file():
            raise MVCNError(f"Cannot read {path}: {'it is not a file' if path.exists() else 'No such file'}.")
        _check_size(path, path.stat().st_size, most_bytes)
        with path.open("rb") as file:
            if instead := placeholder(file.read(64)):
                raise MVCNError(f"{path} is {instead}.")
    except OSError as error:
        raise MVCNError(f"Cannot read {path}: {error.strerror}.") from error


def _check_size(path: Path, size: int = 0, most_bytes: int = MAX_BYTES, cells: int = 0) -> None:
    if size > most_bytes or cells > MAX_CELLS:
        limit = f"{most_bytes // 10**6:,} MB" if size > most_bytes else f"{MAX_CELLS:,} cells"
        raise MVCNError(f"{path} is over the limit of {limit}: keep only the rows and columns that you need.")


def read_text(path: Path, encoding: str | None) -> str:
    try:
        text = path.read_text(encoding=encoding or "utf-8").removeprefix("\ufeff")
    except LookupError as error:
        raise MVCNError(f"There is no encoding {encoding!r}: try utf-8, cp1252 or utf-16.") from error
    except UnicodeError:
        text = "\0"
    if "\0" in text:  # as UTF-16 looks in other encodings
        raise MVCNError(
            f'{path} is not {encoding or "UTF-8"} text. Save it as "CSV UTF-8", or name its encoding with encoding= '
            '(--encoding): in Western languages Excel writes cp1252, and utf-16 for "Unicode Text".'
        )
    return text


def _csv(text: str, path: Path, separators: str) -> Sheet:
    """Split at the separator that sets most photos' names apart. pandas' own guess goes by the first line alone."""
    import pandas as pd

    if stated := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text):  # Excel's own note
        text, separators = text[stated.end() :], stated[1]
    text = text.rstrip()
    _check_size(path, cells=2 * text.count("\n"))
    lines, unquoted = text.split("\n"), re.sub('"[^"]*"', "", text).split("\n")

    def fit(separator: str) -> tuple[int, int]:
        rows = [line.split(separator) for line in islice(filter(str.strip, lines), 100) if separator in line]
        named = sum(any(has_image_suffix(cell.strip(' "')) for cell in row) for row in rows)
        return named, sum(separator in line for line in unquoted[:100])

    separator = max(separators or (",;\t| " if path.suffix.lower() == ".txt" else ",;\t|"), key=fit)
    width = 1 + max(line.count(separator) for line in lines + unquoted)  # a title makes the first line too short
    _check_size(path, cells=width * len(lines))
    as_written = {"dtype": object, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        frame = pd.read_csv(io.StringIO(text + "\n"), sep=separator, names=range(width), **as_written)
    except pd.errors.ParserError as error:
        start = re.search(r"starting at row (\d+)", str(error))
        raise _bad_quotes(path, int(start[1]) + 1 if start else 1) from error
    rows, line = [], 1
    for cells in frame.fillna("").to_numpy().tolist():
        further = [each for cell in cells if "\n" in cell for each in cell.split("\n")[1:]]
        if any(has_image_suffix(each.split(separator)[0]) or each.endswith(separator) for each in further):
            raise _bad_quotes(path, line)  # a quote that was left open has swallowed a row
        rows.append(Row(f"line {line}", cells))
        line += 1 + len(further)
    return Sheet([], [row for row in rows if row.width])


def _bad_quotes(path: Path, line: int) -> MVCNError:
    return MVCNError(f"{path} is not valid CSV from line {line}: check the quotes there.")


def _json(text: str, path: Path) -> Sheet:
    """An object on each line, a list of objects, COCO's boxes, or one object from photos to labels."""
    import pandas as pd

    _check_size(path, cells=text.count(",") + text.count("\n"))
    if path.suffix.lower() == ".jsonl":
        lines = enumerate(text.split("\n"), 1)  # `splitlines` would also split inside strings
        records = {f"line {at}": _parsed(line) for at, line in lines if line.strip()}
    elif is_coco(content := _parsed(text)):
        return Sheet(BOX_HEADER, [Row(place, list(map(cell_text, cells))) for place, cells in coco_rows(content)])
    elif isinstance(content, dict):
        records = {f"entry {at}": {"file": key, "label": content[key]} for at, key in enumerate(content, 1)}
    else:
        records = {f"entry {at}": each for at, each in enumerate(content if isinstance(content, list) else [0], 1)}
    if odd := next((place for place, record in records.items() if not isinstance(record, dict)), None):
        example = '{"file_name": "1.jpg", "label": "rose"}'
        raise MVCNError(f"{odd.capitalize()} of {path} is not a JSON object: give each photo one such as {example}.")
    _check_size(path, cells=len(records) * len(set().union(*records.values())))
    return from_frame(pd.DataFrame(list(records.values()), dtype=object), records)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None


def _parquet(path: Path) -> Sheet:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError as error:
        raise MVCNError(f"{path} is a Parquet file, which needs pyarrow: run `pip install pyarrow`.") from error
    with ParquetFile(path) as file:
        about = file.metadata
        size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
        _check_size(path, size, MAX_PARQUET_BYTES, about.num_rows * about.num_columns)
        frame = file.read().to_pandas()
    # Hugging Face stores labels as numbers, and their names apart.
    features = json.loads((about.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for column, feature in features.items():
        if "names" in feature:
            frame[column] = frame[column].astype(object).replace(dict(enumerate(feature["names"])))
    return from_frame(frame)


def _workbook(path: Path) -> dict[str, Sheet]:
    """Through openpyxl itself: pandas would drop merged labels and leading zeros, and fill in every empty cell."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(each.file_size for each in archive.infolist() if "/media/" not in each.filename))
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and drop-down lists
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheets, cells = {}, 0
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # or each row is as long as the longest
            rows = {}
            for at, row in enumerate(sheet.iter_rows(), 1):
                _check_size(path, cells=(cells := cells + max(len(row), 1)))
                if any(cell.value is not None for cell in row):
                    rows[at] = Row(f"row {at}", list(map(_shown, row)))
            with sheet._get_source() as source:  # openpyxl lists merges only where it loads each merged cell
                merges = re.findall(rb'mergeCell\s+ref="([A-Z\d:]+)"', source.read())
            for left, top, _, bottom in (openpyxl.utils.range_boundaries(each.decode()) for each in merges):
                if top in rows and (label := rows[top].cell(left - 1)):  # one label beside several photos
                    below = [rows[at] for at in range(top + 1, bottom + 1) if at in rows]
                    _check_size(path, cells=(cells := cells + bottom - top + len(below) * left))
                    for each in below:
                        each.cells.extend([""] * (left - len(each.cells)))
                        each.cells[left - 1] = label
            sheets[sheet.title] = Sheet([], [row for row in rows.values() if row.width])
    return sheets


def _shown(cell: Any) -> str:
    """As Excel shows it, where that may differ in a label or an id: 7 in the format 000 is 007."""
    if isinstance(cell.value, datetime):
        return str(cell.value).removesuffix(" 00:00:00")
    text = cell_text(cell.value)
    is_padded = text.isdecimal() and cell.data_type == "n" and re.fullmatch("0+", cell.number_format)
    return text.zfill(len(cell.number_format)) if is_padded else text
