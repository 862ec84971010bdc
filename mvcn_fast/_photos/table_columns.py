"""Choose a table's columns of file names, of labels, of boxes, and of training and validation rows."""

import math
import re
import warnings
from collections.abc import Collection
from typing import NamedTuple

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.boxes import HEADERS, BoxColumns, box_columns
from mvcn_fast._photos.photo_names import PhotoNames, is_file_header
from mvcn_fast._photos.rows import Row, flag, header_key, number, spread
from mvcn_fast._photos.samples import ReadingOptions, abridge, quoted
from mvcn_fast._photos.walking import Role, role_of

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
            return _role_in(cell)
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
    roles = set(map(_role_in, values))  # beside two roles, any other word is a mistake to report
    return not can_be_labels and bool(roles) and (None not in roles or len(roles) > 2)


def _role_in(cell: str) -> Role | None:
    """Google's AutoML writes UNASSIGNED for a blank."""
    return Role.TRAIN if cell.casefold() in ("", "unassigned") else role_of(cell)


_LABEL_HEADER = re.compile(r"labels?|(label|class|category)(_?name)?")
_LIKELY_LABEL_HEADER = re.compile(r"target|species|breed|diagnosis|choice|(label|class|category)_?(id|idx|index)")
_DETAIL_HEADER = re.compile(
    r"((image|img)_?)?(width|height)|index|unnamed:.*|score|conf(idence)?|probability|"
    r"notes?|comments?|remarks?|text|caption|prompt|description|url|date|"
    r"annotation_id|annotator|created_at|updated_at|lead_time|agreement"  # Label Studio's own
)


class Undecided(MVCNError):
    """No column is certain to hold the labels."""

    columns: list[int]
    """Those that might."""


class Table(NamedTuple):
    header: list[str]  # a name for every column, blank where it has none
    rows: list[Row]
    photos: PhotoNames

    def key(self, column: int) -> str:
        return header_key(self.header[column])

    def values(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.rows]

    def names(self, columns: list[int]) -> str:
        return abridge([quoted(self.header[column]) if self.header[column] else str(column) for column in columns])


class Chosen(NamedTuple):
    files: int
    labels: list[int]
    is_one_hot: bool
    splits: list[SplitColumn]
    box: BoxColumns | None


def choose_columns(table: Table, options: ReadingOptions, *, only_headed: bool, is_one_hot: bool) -> Chosen:
    """Those asked for, and else those that are certain. With `only_headed`, being the last one left is not enough."""
    if len(table.header) < 2:
        raise _undecided(table, [], "The table has one column, but needs file names and labels, separated by commas.")
    labels = None if options.label_col is None else _find_column(options.label_col, "label_col", table)
    files, box = photo_columns(table, options, labels)
    taken = {files, *(box.positions if box else ())}
    if labels is not None:
        if labels in taken or table.key(labels) == "is_valid":
            raise _no_labels(options)
        return Chosen(files, [labels], False, split_columns(table.header, table.rows, {*taken, labels}), box)
    if is_one_hot:
        return Chosen(files, [at for at, name in enumerate(table.header) if name and at != files], True, [], box)

    headed = [at for at in range(len(table.header)) if at != files and _LABEL_HEADER.fullmatch(table.key(at))]
    splits = split_columns(table.header, table.rows, {*taken, *headed})
    taken |= {split.position for split in splits}
    others = [at for at in range(len(table.header)) if at not in taken and any(row.cell(at) for row in table.rows)]
    if not headed and (one_hot := _one_hot_columns(table, others)):
        return Chosen(files, one_hot, True, splits, box)
    if box and not (headed or any(not _is_detail(table, at) for at in others)):
        raise MVCNError("The table has boxes, but no column of labels: add one headed 'label'.")
    return Chosen(files, [_label_column(table, headed or others, only_headed and not headed)], False, splits, box)


def photo_columns(table: Table, options: ReadingOptions, labels: int | None = None) -> tuple[int, BoxColumns | None]:
    """The column of photos, and those of a box in each."""

    def names_photos(column: int) -> bool:
        return any(table.photos.is_file_name(cell) or table.photos.is_there(cell) for cell in table.values(column))

    wanted = options.fn_col
    files = files_column(table, labels) if wanted is None else _find_column(wanted, "fn_col", table)
    if not names_photos(files):
        if labels is not None and names_photos(labels):
            raise _no_labels(options)
        first = table.rows[0]
        raise MVCNError(
            f"Column {table.names([files])} names no image in {table.photos.root}: {first.place} has "
            f"{abridge([quoted(first.cell(files))])}. Give the photos' folder with folder= (--folder), "
            "or choose other columns with fn_col and label_col (--fn-col, --label-col)."
        )
    if not any(table.header) and sum(math.isfinite(number(cell)) for cell in table.rows[0].cells) >= 4:
        raise MVCNError(f"The table has no header to say what its numbers are: head a box's columns {HEADERS}.")
    return files, box_columns(table.header)


def _no_labels(options: ReadingOptions) -> MVCNError:
    return MVCNError(f"Column {options.label_col!r} holds no labels: choose another with label_col (--label-col).")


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


def files_column(table: Table, labels: int | None = None) -> int:
    def rank(column: int) -> tuple[bool, ...]:
        cells, key = [row.cell(column) for row in spread(table.rows)], table.key(column)
        return (
            any(map(table.photos.is_there, cells)) and not _LABEL_HEADER.fullmatch(key),
            any(map(table.photos.is_file_name, cells)),
            is_file_header(key),
            key != "id",  # beside `image_id` it numbers the rows
        )

    return max((column for column in range(len(table.header)) if column != labels), key=rank)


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


def _label_column(table: Table, columns: list[int], only_headed: bool) -> int:
    """The one column that can be meant. Of a class's number and its name, that is the name."""
    possible = [column for column in columns if not _is_detail(table, column)]
    likely = [column for column in possible if _LIKELY_LABEL_HEADER.fullmatch(table.key(column))]
    if likely:
        possible = [column for column in possible if column in likely or not table.key(column).endswith("_id")]
    elif only_headed:
        raise _undecided(table, possible, shown=possible or columns)
    names = [column for column in possible if not all(map(str.isdecimal, table.values(column)))]
    if len(names) == 1 and (likely or _LABEL_HEADER.fullmatch(table.key(names[0]))):
        cells = [table.values(column) for column in possible]
        if {len(set(each)) for each in cells} == {len(set(zip(*cells, strict=True)))}:
            return names[0]
    if len(possible) != 1:
        raise _undecided(table, possible, shown=possible or columns)
    return possible[0]


def _is_detail(table: Table, column: int) -> bool:
    """Whether it describes or numbers the photos, and so is no label while another column can be."""
    if _DETAIL_HEADER.fullmatch(key := table.key(column)):
        return True
    is_numbering = key == "id" or (column == 0 and not key and table.rows[0].cell(0).isdecimal())
    return is_numbering and len({row.cell(column) for row in table.rows}) == len(table.rows)


def _undecided(table: Table, columns: list[int], message: str = "", shown: Collection[int] = ()) -> Undecided:
    if shown:
        message = (
            f"Cannot tell which column of the table holds the labels, of {table.names(list(shown))}: "
            "head it 'label', or name it with label_col (--label-col)."
        )
    error = Undecided(message or "The table has no column of labels: add one headed 'label'.")
    error.columns = columns
    return error
