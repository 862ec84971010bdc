"""Read file names and labels from a table."""

from collections import defaultdict
from pathlib import Path
from statistics import mode
from typing import Any

from mvcn_fast._data.photo_names import PhotoNames, first_photo, photos_for, split_header
from mvcn_fast._data.rows import Row, SeveralValues, cell_text, flag, json_rows, parse_csv, sheet_rows
from mvcn_fast._data.samples import Listing, ReadingOptions, TableLayout, abridge, clean_label, is_garbled, quoted
from mvcn_fast._data.table_columns import Chosen, Table, choose_columns, warn_of_unread_splits
from mvcn_fast._data.walking import Role
from mvcn_fast._errors import MVCNError

_FORMULA_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!"}
_SEVERAL = "give each photo one label, or name the column of labels with label_col (--label-col)"


class _RowFault(Exception):
    """Its arguments are the cause, the remedy, and what to show of the row."""


def read_frame(frame: Any, options: ReadingOptions) -> Listing:
    """List a pandas DataFrame."""
    values = frame.astype(object).where(frame.notna(), "")
    rows = [Row(f"row {index}", [cell_text(cell) for cell in cells]) for index, *cells in values.itertuples(name=None)]
    header = [str(name) for name in frame.columns]
    listing = read_rows(header, [row for row in rows if row.width], PhotoNames(options.folder or Path.cwd()), options)
    if listing.mistakes and frame.isna().any(axis=None):
        listing.mistakes.append("pandas reads a label such as NA as missing, unless given keep_default_na=False.")
    return listing


def read_rows(
    header: list[str],
    rows: list[Row],
    photos: PhotoNames,
    options: ReadingOptions,
    *,
    only_headed: bool = False,
    is_one_hot: bool = False,
) -> Listing:
    """`header` is empty where the table has none. Test rows are the validation set where there is no other."""
    listing = Listing(photos.root)
    if not rows:
        return listing
    header = [clean_label(name) for name in header]
    table = Table(header + [""] * (max(len(row.cells) for row in rows) - len(header)), rows, photos)
    chosen = choose_columns(table, options, only_headed=only_headed, is_one_hot=is_one_hot)
    warn_of_unread_splits(header, {*chosen.labels, *(split.position for split in chosen.splits)})
    has_valid = any(split.role(row) is Role.VALID for split in chosen.splits for row in rows)

    faults, suffixes = defaultdict(list), set()
    for row in rows:
        try:
            role = _role(row, chosen)
            if role is Role.TEST and (has_valid or not any(map(row.cell, chosen.labels))):
                continue  # competitions withhold the labels of their test photos
            photo, label = _photo(row, table, chosen), _label(row, table, chosen)
        except _RowFault as fault:
            cause, remedy, shown = fault.args
            faults[cause, remedy].append(f"{row.place} ({shown})" if shown else row.place)
            continue
        listing.add(label, [photo], is_valid=role is not Role.TRAIN)
        if not row.cell(chosen.files).endswith(photo.suffix):
            suffixes.add(photo.suffix)
    listing.mistakes += [f"{cause} on {abridge(places)}: {remedy}." for (cause, remedy), places in faults.items()]
    listing.layout = TableLayout(
        photos.root, chosen.files, tuple(chosen.labels), chosen.is_one_hot, tuple(sorted(suffixes))
    )
    return listing


def _role(row: Row, chosen: Chosen) -> Role:
    roles = [split.role(row) for split in chosen.splits]
    if None in roles:
        split = chosen.splits[roles.index(None)]
        raise _RowFault(split.rule, "retype it", quoted(row.cell(split.position)))
    return next((role for role in (Role.TEST, Role.VALID) if role in roles), Role.TRAIN)


def _photo(row: Row, table: Table, chosen: Chosen) -> Path:
    if not row.cell(chosen.files):
        raise _RowFault("No file name", "fill it in or remove the row", "")
    photo, *others = files = table.photos.meant(row.cells[chosen.files])
    if others:
        raise _RowFault("Several photos have the name", "add the extension", ", ".join(file.name for file in files))
    return photo


def _label(row: Row, table: Table, chosen: Chosen) -> str:
    name, column = quoted(row.cell(chosen.files)), chosen.labels[0]
    label = _marked(row, table, chosen) if chosen.is_one_hot else row.cell(column)
    if not label:
        raise _RowFault("Empty label", "fill it in or remove the row", name)
    if not chosen.is_one_hot and isinstance(row.cells[column], SeveralValues):
        raise _RowFault("Several labels", _SEVERAL, f"{name}: {label}")
    if label in _FORMULA_ERRORS or is_garbled(label):
        raise _RowFault("A formula error or control code for a label", "retype it", quoted(label))
    return label


def _marked(row: Row, table: Table, chosen: Chosen) -> str:
    """The header of the one column that is set in a one-hot row, or nothing."""
    marks = {column: flag(row.cell(column)) for column in chosen.labels}
    if unread := [column for column, mark in marks.items() if mark is None]:
        raise _RowFault("A class's column must be 0 or 1", _SEVERAL, quoted(row.cell(unread[0])))
    marked = [column for column, mark in marks.items() if mark]
    if len({table.header[column] for column in marked}) > 1:
        raise _RowFault("Several labels", _SEVERAL, f"{quoted(row.cell(chosen.files))}: {table.names(marked)}")
    return table.header[marked[0]] if marked else ""


ROBOFLOW_TABLE = "_classes.csv"
_WORKBOOKS = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", *_WORKBOOKS)


def read_table(path: Path, options: ReadingOptions, *, only_headed: bool = False) -> Listing:
    """Any suffix but a workbook's and .jsonl means CSV. `only_headed` is as in `choose_columns`."""
    keys, rows = _parse(path, options)
    if not rows:
        raise MVCNError(f"{path} is empty: give each image a line with its file name and its label.")
    photos = _photos(path, rows, options)
    header, rows = (Row("", keys), rows) if keys else split_header(rows, photos)

    names = header.cells if header else []
    is_one_hot = bool(names) and path.name.lower() == ROBOFLOW_TABLE and _is_zeros_and_ones(rows)  # even of one class
    listing = read_rows(names, rows, photos, options, only_headed=only_headed, is_one_hot=is_one_hot)
    width = header.width if header else mode([row.width for row in rows] or [0])
    ragged = [row.place for row in rows if row.width > max(width, 2)]
    if ragged and path.suffix.lower() not in _WORKBOOKS:
        listing.mistakes.append(
            f"More cells than columns on {abridge(ragged)}: "
            "put quotes round a name that holds the separator, and give every column a header."
        )
    return listing


def may_list_photos(path: Path, options: ReadingOptions) -> bool:
    try:
        rows = _parse(path, options)[1]
        return _photos(path, rows, options).finds_any(rows)
    except MVCNError:
        return True  # reading it then names the cause


def _parse(path: Path, options: ReadingOptions) -> tuple[list[str], list[Row]]:
    """The header, where the format sets it apart, and the rows."""
    if (suffix := path.suffix.lower()) == ".jsonl":
        return json_rows(path, options.encoding)
    return [], _sheet_of_photos(path, options) if suffix in _WORKBOOKS else parse_csv(path, options.encoding)


def _is_zeros_and_ones(rows: list[Row]) -> bool:
    return all(flag(cell) is not None for row in rows for cell in row.cells[1:])


def _photos(path: Path, rows: list[Row], options: ReadingOptions) -> PhotoNames:
    return photos_for(path, rows) if options.folder is None else PhotoNames(options.folder)


def _sheet_of_photos(path: Path, options: ReadingOptions) -> list[Row]:
    sheets = sheet_rows(path)
    if len(sheets) > 1:
        titles = [title for title, rows in sheets.items() if first_photo(rows, _photos(path, rows, options))]
        if len(titles) > 1:
            raise MVCNError(
                f"Several sheets of {path} list photos, {abridge(list(map(quoted, titles)))}: hide the others, "
                "or join them into one, with a column 'split' if some are for validation."
            )
        if titles:
            return sheets[titles[0]]
    return next(iter(sheets.values()), [])
