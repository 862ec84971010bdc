"""Choose a table's columns of file names, of labels, and of training and validation rows."""

import re
import warnings
from collections.abc import Callable, Collection
from typing import NamedTuple

from mvcn_fast._data.photo_names import PhotoNames, is_file_header
from mvcn_fast._data.rows import Row, flag, header_key, spread
from mvcn_fast._data.samples import ReadingOptions, abridge, quoted
from mvcn_fast._data.walking import Role, role_of
from mvcn_fast._errors import MVCNError

_SPLIT_HEADERS = {"split", "subset", "partition", "data_split"}
_POSSIBLE_HEADERS = {"set", "data_set", "dataset", "usage", "phase", "stage", "fold"}  # these may mean other things


class SplitColumn(NamedTuple):
    position: int
    name: str
    marks: Role | None  # what `true` means in a column such as is_valid, or None where the cells name their role

    def role(self, row: Row) -> Role | None:
        """None for a cell that cannot be read."""
        cell = row.cell(self.position)
        if self.marks is None:
            return role_of(cell) if cell else Role.TRAIN
        if (is_set := flag(cell)) is None:
            return None
        return self.marks if is_set else Role.VALID if self.marks is Role.TRAIN else Role.TRAIN

    @property
    def rule(self) -> str:
        return f"{self.name} must be {'true or false' if self.marks else 'train, valid or test'}"


def split_columns(header: list[str], rows: list[Row], taken: Collection[int]) -> list[SplitColumn]:
    """Those that a header or, in a table with other columns to spare, their cells show to be such."""
    found = []
    for position, name in enumerate(header):
        key = header_key(name)
        if position in taken:
            continue
        if key.startswith("is_") and (marks := role_of(key.removeprefix("is_"))):
            found.append(SplitColumn(position, name, marks))
        elif _names_roles(key, {row.cell(position) for row in rows} - {""}, can_be_labels=len(header) < 3):
            found.append(SplitColumn(position, name or f"Column {position}", None))
    return found


def warn_of_unread_splits(header: list[str], used: Collection[int]) -> None:
    for position, name in enumerate(header):
        if position not in used and header_key(name) in _SPLIT_HEADERS:
            warnings.warn(
                f"Column {quoted(name)} sets no row apart, since it does not say train, valid or test.", stacklevel=2
            )


def _names_roles(key: str, values: set[str], *, can_be_labels: bool) -> bool:
    if key in _SPLIT_HEADERS or (key in _POSSIBLE_HEADERS and not can_be_labels):
        return any(map(role_of, values))
    return not can_be_labels and len(values) > 1 and all(map(role_of, values))


_LABEL_HEADER = re.compile(r"labels?|(label|class|category)(_?name)?")
_LIKELY_LABEL_HEADER = re.compile(r"target|species|breed|diagnosis|choice|(label|class|category)_?(id|idx|index)")
_DETAIL_HEADER = re.compile(
    r"width|height|[xy]_?(min|max|[12])|index|unnamed:.*|"
    r"notes?|comments?|remarks?|text|caption|prompt|description|url|date"
)


class Table(NamedTuple):
    header: list[str]  # a name for every column, blank where it has none
    rows: list[Row]
    photos: PhotoNames

    def key(self, column: int) -> str:
        return header_key(self.header[column])

    def names(self, columns: list[int]) -> str:
        return abridge([quoted(self.header[column]) if self.header[column] else str(column) for column in columns])


class Chosen(NamedTuple):
    files: int
    labels: list[int]
    is_one_hot: bool
    splits: list[SplitColumn]


def choose_columns(table: Table, options: ReadingOptions, *, only_headed: bool, is_one_hot: bool) -> Chosen:
    """Those asked for, and else those that the header and the cells show. `only_headed` allows no guess at labels."""
    if len(table.header) < 2:
        raise MVCNError("The table has one column, but needs file names and labels, separated by commas.")
    files = None if options.fn_col is None else _find_column(options.fn_col, "fn_col", table)
    labels = None if options.label_col is None else _find_column(options.label_col, "label_col", table)
    # Programs pass 0 and 1 for the usual columns. Where those cannot be right, the table decides.
    if (files, labels) == (0, 1) and not _names_photos(table, 0):
        files = labels = None
    elif (files, labels) == (0, 1) and table.key(1) == "is_valid":
        labels = None

    if files is None:
        files = max((column for column in range(len(table.header)) if column != labels), key=_rank_as_files(table))
        files = files if _names_photos(table, files) else 0  # for the messages below
    if not _names_photos(table, files):
        first = table.rows[0]
        raise MVCNError(
            f"Column {table.names([files])} names no image in {table.photos.root}: {first.place} has "
            f"{abridge([quoted(first.cell(files))])}. Give the photos' folder with folder= (--folder), "
            "or choose other columns with fn_col and label_col (--fn-col, --label-col)."
        )
    if labels is not None:
        if labels == files or table.key(labels) == "is_valid":
            raise MVCNError(
                f"Column {options.label_col!r} holds no labels: choose another with label_col (--label-col)."
            )
        return Chosen(files, [labels], False, split_columns(table.header, table.rows, {files, labels}))

    headed = [at for at in range(len(table.header)) if at != files and _LABEL_HEADER.fullmatch(table.key(at))]
    splits = split_columns(table.header, table.rows, {files, *headed})
    taken = {files, *(split.position for split in splits)}
    others = [at for at in range(len(table.header)) if at not in taken and any(row.cell(at) for row in table.rows)]
    if is_one_hot:
        return Chosen(files, [at for at, name in enumerate(table.header) if name and at != files], True, [])
    if not headed and (one_hot := _one_hot_columns(table, others)):
        return Chosen(files, one_hot, True, splits)
    if only_headed:
        headed = headed or [at for at in others if _LIKELY_LABEL_HEADER.fullmatch(table.key(at))]
        if not headed:
            raise _undecided(table, others)
    return Chosen(files, [_label_column(table, files, headed or others)], False, splits)


def _find_column(column: int | str, option: str, table: Table) -> int:
    width = len(table.header)
    if isinstance(column, str):
        matches = [index for index in range(width) if table.key(index) == header_key(column)]
        if len(matches) > 1:
            raise MVCNError(f"{option}={column!r} matches columns {matches}: give the column's number instead.")
        if matches:
            return matches[0]
        if column.isdecimal() and int(column) < width:  # as a command line passes it
            return int(column)
    elif -width <= column < width:
        return column % width
    found = f"the columns are {table.names(list(range(width)))}"
    raise MVCNError(
        f"The table has no column {option}={column!r}: "
        f"{found if any(table.header) else f'it has {width} columns and no header'}."
    )


def _names_photos(table: Table, column: int) -> bool:
    cells = (row.cell(column) for row in table.rows)
    return any(table.photos.is_file_name(cell) or table.photos.with_suffix(cell) for cell in cells)


def _rank_as_files(table: Table) -> Callable[[int], tuple[bool, ...]]:
    def rank(column: int) -> tuple[bool, ...]:
        cells, key = [row.cell(column) for row in spread(table.rows)], table.key(column)
        return (
            any(map(table.photos.is_there, cells)) and not _LABEL_HEADER.fullmatch(key),
            any(map(table.photos.is_file_name, cells)),
            is_file_header(key),
        )

    return rank


def _one_hot_columns(table: Table, columns: list[int]) -> list[int]:
    """A column of 0 and 1 for each class. A few other cells leave it so, and are then reported."""

    def flags(column: int) -> list[bool | None]:
        return [flag(row.cell(column)) for row in table.rows]

    columns = [column for column in columns if table.header[column] and not _is_detail(table, column)]
    marks = {column: each for column in columns if 2 * (each := flags(column)).count(None) < len(table.rows)}
    if len(marks) < 2 or columns[0] not in marks:
        return []
    single = sum(row.count(True) == 1 for row in zip(*marks.values(), strict=True))
    return list(marks) if 2 * single > len(table.rows) or None not in marks[columns[0]] else []


def _label_column(table: Table, files: int, columns: list[int]) -> int:
    if not columns:
        if files == 0 and not table.key(1).startswith("is_") and not any(row.cell(1) for row in table.rows):
            return 1  # whose cells are then reported as empty
        raise _undecided(table, columns)
    possible = [column for column in columns if not _is_detail(table, column)] or columns
    likely = [column for column in possible if _LIKELY_LABEL_HEADER.fullmatch(table.key(column))]
    if files == 0 and 1 in possible and not (likely and table.key(1).endswith("_id")):
        column = 1
    elif len(likely or possible) == 1:
        (column,) = likely or possible
    else:
        raise _undecided(table, possible)
    if (rest := [other for other in possible if other != column]) or _DETAIL_HEADER.fullmatch(table.key(column)):
        doubt = f"not {table.names(rest)}" if rest else "which is unusual"
        warnings.warn(
            f"Labels come from column {table.names([column])}, {doubt}: "
            "name the one that you mean with label_col (--label-col).",
            stacklevel=2,
        )
    return column


def _is_detail(table: Table, column: int) -> bool:
    """Whether it describes or numbers the photos, and so is no label while another column can be."""
    if _DETAIL_HEADER.fullmatch(key := table.key(column)):
        return True
    is_numbering = key == "id" or (column == 0 and not key and table.rows[0].cell(0).isdecimal())
    return is_numbering and len({row.cell(column) for row in table.rows}) == len(table.rows)


def _undecided(table: Table, columns: list[int]) -> MVCNError:
    if not columns:
        return MVCNError("The table has no column of labels: add one headed 'label'.")
    return MVCNError(
        f"Cannot tell which column of the table holds the labels, of {table.names(columns)}: "
        "head it 'label', or name it with label_col (--label-col)."
    )
