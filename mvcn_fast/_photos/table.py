"""Read file names and labels from a table."""

import re
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mode
from typing import Any

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.boxes import BoxColumns
from mvcn_fast._photos.images import open_image
from mvcn_fast._photos.photo_names import PhotoNames, first_photo, photos_for, split_header
from mvcn_fast._photos.pixels import cropped
from mvcn_fast._photos.rows import WORKBOOKS, InMemory, Row, SeveralValues, Sheet, flag, from_frame, read_sheets
from mvcn_fast._photos.samples import (
    Crop,
    Listing,
    ReadingOptions,
    TableLayout,
    abridge,
    is_garbled,
    name_and_box,
    quoted,
)
from mvcn_fast._photos.table_columns import Chosen, Table, choose_columns, photo_columns, warn_of_unread_splits
from mvcn_fast._photos.walking import Role, role_and_rest

ROBOFLOW_TABLE = "_classes.csv"
_FORMULA_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!"}
_SEVERAL = "give each photo one label, or name the column of labels with label_col (--label-col)"


class _RowFault(Exception):
    """Its arguments are the cause, the remedy, and what to show of the row."""


def open_table(
    source: Any, options: ReadingOptions, root: Path | None = None, known: list[Path] | None = None
) -> Table:
    """Find the header and the photos of a table's file or a DataFrame. `root` and `known` are as for `photos_for`."""
    if not isinstance(source, Path):
        return _table(from_frame(source), PhotoNames(options.folder or Path.cwd()))
    root, role = options.folder or root or source.parent.resolve(), role_and_rest(source.stem)[0]
    sheets = {title: sheet for title, sheet in read_sheets(source, options.encoding).items() if sheet.rows}
    if not sheets:
        raise MVCNError(f"{source} is empty: give each image a line with its file name and its label.")
    photos = {title: photos_for(sheet.rows, root, role, known) for title, sheet in sheets.items()}
    titles = [title for title, sheet in sheets.items() if len(sheets) > 1 and first_photo(sheet.rows, photos[title])]
    if len(titles) > 1:
        raise MVCNError(
            f"Several sheets of {source} list photos, {abridge(list(map(quoted, titles)))}: hide the others, "
            "or join them into one, with a column 'split' if some are for validation."
        )
    sheet = sheets[title := next(iter(titles or sheets))]
    if not sheet.header:
        header, rows = split_header(sheet.rows, photos[title])
        sheet = Sheet(header.cells if header else [], rows)
    return _table(sheet, photos[title])


def _table(sheet: Sheet, photos: PhotoNames) -> Table:
    header = Row("", sheet.header)
    width = max([header.width, *(row.width for row in sheet.rows)])
    return Table([header.cell(column) for column in range(width)], sheet.rows, photos)


def read_table(source: Any, options: ReadingOptions, table: Table | None = None, only_headed: bool = False) -> Listing:
    """List a table's file or a DataFrame, which `table` has opened already if it is given.

    Test rows are the validation set where there is no other. `only_headed` is as for `choose_columns`.
    """
    table = table or open_table(source, options)
    listing, name = Listing(table.photos.root), source.name.lower() if isinstance(source, Path) else ""
    if not table.rows:
        return listing
    is_one_hot = name == ROBOFLOW_TABLE and all(flag(cell) is not None for row in table.rows for cell in row.cells[1:])
    chosen = choose_columns(table, options, only_headed=only_headed, is_one_hot=is_one_hot and any(table.header))
    warn_of_unread_splits(table.header, {*chosen.labels, *(split.position for split in chosen.splits)})
    has_valid = any(split.role(row) is Role.VALID for split in chosen.splits for row in table.rows)

    faults, suffixes, root = defaultdict(list), set(), table.photos.root
    for row in table.rows:
        try:
            role = _role(row, chosen)
            if role is Role.TEST and (has_valid or not any(map(row.cell, chosen.labels))):
                continue  # competitions withhold the labels of their test photos
            photo, label = _photo(row, table, chosen.files, chosen.box), _label(row, table, chosen)
        except _RowFault as fault:
            faults[fault.args[:2]].append(f"{row.place} ({fault.args[2]})" if fault.args[2] else row.place)
            continue
        listing.add(label, [photo], is_valid=role is not Role.TRAIN)
        listing.valid_is_test |= role is Role.TEST
        if isinstance(photo, Path | Crop):
            file, cell = Path(photo), row.cell(chosen.files)
            suffixes |= set() if cell.endswith(file.suffix) else {file.suffix}
            root = root if "/" in cell or "\\" in cell else file.parent
    listing.mistakes += [f"{cause} on {abridge(places)}: {remedy}." for (cause, remedy), places in faults.items()]
    if joined := [] if chosen.is_one_hot else _joined_labels(listing.train_labels | listing.valid_labels):
        listing.mistakes.append(
            f"Several labels in one cell, in {abridge(joined)}: give each photo one label. "
            "If such a cell names a class of its own, join its words with underscores."
        )
    listing.layout = TableLayout(root, chosen.files, tuple(chosen.labels), chosen.is_one_hot, tuple(sorted(suffixes)))

    if not name and listing.mistakes and source.isna().any(axis=None):
        listing.mistakes.append("pandas reads a label such as NA as missing, unless given keep_default_na=False.")
    width = max(2, Row("", table.header).width or mode(row.width for row in table.rows))
    if not name.endswith(WORKBOOKS) and (ragged := [row.place for row in table.rows if row.width > width]):
        listing.mistakes.append(
            f"More cells than columns on {abridge(ragged)}: "
            "put quotes round a name that holds the separator, and give every column a header."
        )
    return listing


def photos_in_table(source: Any) -> list[Any]:
    """The photo or the box of each row, in order. The table needs no labels."""
    table = open_table(source, options := ReadingOptions())
    if not table.rows:
        raise MVCNError("The table lists no photo.")
    files, box = photo_columns(table, options)
    photos = []
    for row in table.rows:
        try:
            photos.append(_photo(row, table, files, box))
        except _RowFault as fault:
            raise MVCNError(f"{fault.args[0]} on {row.place} of the table: {fault.args[1]}.") from None
    return photos


def _role(row: Row, chosen: Chosen) -> Role:
    roles = [split.role(row) for split in chosen.splits]
    if None in roles:
        split = chosen.splits[roles.index(None)]
        raise _RowFault(split.rule, "retype it", quoted(row.cell(split.position)))
    return next((role for role in (Role.TEST, Role.VALID) if role in roles), Role.TRAIN)


def _photo(row: Row, table: Table, files: int, columns: BoxColumns | None) -> Any:
    if not row.cell(files):
        raise _RowFault("No file name", "fill it in or remove the row", "")
    cell, edges = row.cells[files], [row.cell(at) for at in columns.positions] if columns else []
    try:
        box = columns.box(edges) if columns else name_and_box(cell)[1]
        if isinstance(cell, InMemory):
            return cropped(open_image(cell.photo), box) if box else cell.photo
    except MVCNError as error:
        raise _RowFault("A wrong box", str(error).rstrip("."), ", ".join(edges)) from None
    photo, *others = found = table.photos.meant(cell)
    if others:
        remedy = "add the extension, or choose one of several folders with folder= (--folder)"
        raise _RowFault(
            "Several photos have the name", remedy, abridge(list(map(Listing(table.photos.root).show, found)))
        )
    return Crop(photo, box) if box else photo


def _label(row: Row, table: Table, chosen: Chosen) -> str:
    name, column = quoted(row.cell(chosen.files)), chosen.labels[0]
    label = _marked(row, table, chosen) if chosen.is_one_hot else row.cell(column)
    if not label:
        raise _RowFault("Empty label", "fill it in or remove the row", name)
    # Label Studio writes several choices, or regions, as JSON in one cell.
    if isinstance(label, SeveralValues | InMemory) or label.startswith(('{"', "{'", "[{", '["', "['")):
        raise _RowFault("Several labels", _SEVERAL, f"{name}: {label}")
    if label in _FORMULA_ERRORS or is_garbled(label):
        raise _RowFault("A formula error or control code for a label", "retype it", quoted(label))
    return label


def _joined_labels(labels: set[str]) -> list[str]:
    """Those that are made of other labels, as `scab rust` is beside `scab` and `rust`, or beside `rust scab`."""
    parts = {label: tuple(re.findall(r"[^\s,;|/+&]+", label.casefold())) for label in labels}
    known, orders = {*parts.values()}, Counter(tuple(sorted(each)) for each in {*parts.values()})

    def is_made_of_labels(words: tuple[str, ...]) -> bool:
        ends = {0}
        for end in range(1, len(words) + 1):
            if any(words[start:end] in known for start in ends if end - start < len(words)):
                ends.add(end)
        return len(words) in ends

    return sorted(
        quoted(label)
        for label, words in parts.items()
        if 1 < len(words) < 50 and (is_made_of_labels(words) or orders[tuple(sorted(words))] > 1)
    )


def _marked(row: Row, table: Table, chosen: Chosen) -> str:
    """The header of the one column that is set in a one-hot row, or nothing."""
    marks = {column: flag(row.cell(column)) for column in chosen.labels}
    if unread := [column for column, mark in marks.items() if mark is None]:
        raise _RowFault("A class's column must be 0 or 1", _SEVERAL, quoted(row.cell(unread[0])))
    marked = [column for column, mark in marks.items() if mark]
    if len({table.header[column] for column in marked}) > 1:
        raise _RowFault("Several labels", _SEVERAL, f"{quoted(row.cell(chosen.files))}: {table.names(marked)}")
    return table.header[marked[0]] if marked else ""
