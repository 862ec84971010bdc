"""Read the names of classes, or their descriptions, from a table."""

import json
import re
from pathlib import Path

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.rows import TABLE_SUFFIXES, Row, Sheet, check_file, header_key, read_sheets, read_text
from mvcn_fast._photos.samples import clean_label, is_garbled

_NAME = re.compile(r"(label|class|category)(_?names?)?|labels|classes|(display_?)?names?")
_NUMBER = re.compile(r"((label|class|category)_?)?(id|idx|index|number)|")
_DESCRIPTION = re.compile("descriptions?|text|prompt|words")
_NUMBERED = [
    re.compile(r"\{?\s*(?P<row>\d{1,6})(\s*[:,;=|]\s*|[.)]?\s+)(?P<name>.+?)\}?"),
    re.compile(r"(?P<name>.+?)(\s*[:,;=|]\s*|\s+)(?P<row>\d{1,6})"),
]


def read_descriptions(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Without a header, a title or a heading could not be told from a class, so the table must have one."""
    keys, rows = _headed(path, encoding, _DESCRIPTION)
    if path.suffix.lower() == ".json" and keys == ["file", "label"]:  # a map
        keys = ["label", "description"]
    described = [at for at, key in enumerate(keys) if _DESCRIPTION.fullmatch(key)]
    others = [at for at, key in enumerate(keys) if key and at not in described]
    named = [at for at in others if not _NUMBER.fullmatch(keys[at])]
    labels = [at for at in others if keys[at] == "label"] or named or others
    if len(described) != 1 or len(labels) != 1 or not any(row.cell(described[0]) for row in rows):
        raise MVCNError(f"{path} needs a first line that heads one column label and one description, and rows below.")
    found: dict[str, str] = {}
    for row in rows:
        label, words = row.cell(labels[0]), row.cell(described[0])
        if words and not label:
            raise MVCNError(f"{path} has a description without a label on {row.place}: fill it in.")
        if words and found.setdefault(label, words) != words:
            raise MVCNError(f"{path} describes {label!r} twice, the second time on {row.place}: keep one.")
    return found


def read_names(path: Path) -> list[str]:
    """In the order of the head's rows: a name on each line, a table, or JSON with a list or a map to or from rows."""
    names = [clean_label(name) for name in (_from_json if path.suffix.lower() == ".json" else _from_table)(path)]
    if faulty := [place for place, name in enumerate(names or [""], 1) if not name or is_garbled(name)]:
        raise MVCNError(f"Name {faulty[0]} in {path} is blank or garbled: give one name for each class, in order.")
    return names


def _sheet(path: Path, encoding: str | None, separators: str) -> Sheet:
    sheets = [sheet for sheet in read_sheets(path.expanduser(), encoding, separators).values() if sheet.rows]
    if len(sheets) > 1:
        raise MVCNError(f"{path} has several sheets: hide all but the one that lists the classes.")
    return sheets[0] if sheets else Sheet([], [])


def _headed(path: Path, encoding: str | None, heading: re.Pattern[str]) -> tuple[list[str], list[Row]]:
    """The keys of the widest of the first rows with that heading, and the rows below it. Titles stand above it."""
    header, rows = _sheet(path, encoding, ",;\t|")
    headers = [row for row in rows[:20] if any(heading.fullmatch(header_key(cell)) for cell in row.cells)]
    # Further down a plain or a numbered list, `label` is a class.
    headers = [row for row in headers if (row.width > 1 or row is rows[0]) and not any(map(str.isdecimal, row.cells))]
    if headers and not header:
        first = max(headers, key=lambda row: row.width)
        header = first.cells[: first.width]
        rows = [row for row in rows[rows.index(first) + 1 :] if row.cells != first.cells or row.width == 1]
    if len(header) > 1 and (ragged := next((row for row in rows if row.width > len(header)), None)):
        raise MVCNError(f"{path} has more cells than columns on {ragged.place}: put quotes round the text.")
    return list(map(header_key, header)), rows


def _name_columns(keys: list[str], rows: list[Row]) -> list[int]:
    """Of a class's number and its name, the name."""
    headed = [at for at, key in enumerate(keys) if _NAME.fullmatch(key)]
    headed = [at for at in headed if not all(row.cell(at).isdecimal() for row in rows)] or headed
    return [at for at in headed if keys[at] == "label"] or headed


def _from_table(path: Path) -> list[str]:
    keys, rows = _headed(path, None, _NAME)
    if len(keys) > 1:
        columns = _name_columns(keys, rows)
        counts = [at for at, key in enumerate(keys) if _NUMBER.fullmatch(key) or _NAME.fullmatch(key)]
        counts = [at for at in counts if at not in columns and all(row.cell(at).isdecimal() for row in rows)]
        if len(columns) != 1:
            raise MVCNError(f"Cannot tell which column of {path} holds the names: head it 'label'.")
        names = [row.cell(columns[0]) for row in rows]
        return (counts and _in_order([int(row.cell(counts[-1])) for row in rows], names, path)) or names
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    if len(rows) == 1:  # all on one line
        return rows[0].cells[: rows[0].width]
    if not is_table:  # a comma belongs to the name, as in ImageNet's "tench, Tinca tinca"
        places = {row.place for row in rows}
        rows = [row for row in _sheet(path, None, "\t").rows if row.place in places]
    cells = [[cell for at in range(row.width) if (cell := row.cell(at))] for row in rows]
    lines = [" ".join(each).rstrip(",; ") for each in cells]
    has_header = bool(lines) and re.fullmatch(r"(?i)((id|index|class|label|name)[\W_]*){2,}|(id|index)\W+\w+", lines[0])
    if numbered := _unnumbered(lines[bool(has_header) :], path):
        return numbered
    if is_table and any(len(each) > 1 for each in cells):
        raise MVCNError(f"{path} has several columns: head that of the names 'label', or put quotes round each name.")
    by_line = {int(row.place.split()[-1]): _unquoted(line) for row, line in zip(rows, lines, strict=True)}
    return [by_line.get(at, "") for at in range(min(by_line, default=0), max(by_line, default=0) + 1)]


def _unnumbered(lines: list[str], path: Path) -> list[str]:
    """Drop the numbers of `0 cat`, `1: dog` or `cat,0`, where they count the lines. `7 up` and `size 1` are names."""
    for form in _NUMBERED:
        found = [match for line in lines if (match := form.fullmatch(line[:1000]))]
        names = [_unquoted(each["name"]) for each in found]
        is_named = len(found) == len(lines) and 4 * len(set(names)) > 3 * len(names)  # unlike `grade 1`, `grade 2`
        if is_named and (names := _in_order([int(each["row"]) for each in found], names, path)):
            return names
    return []


def _in_order(numbers: list[int], names: list[str], path: Path) -> list[str]:
    """Nothing, if the numbers do not count the rows."""
    first = min(numbers, default=0)
    if first <= 1 and sorted(numbers) == list(range(first, first + len(numbers))):
        return [name for _, name in sorted(zip(numbers, names, strict=True))]
    if first == 0:
        raise MVCNError(f"The lines of {path} are numbered, but skip or repeat a number: give each class one line.")
    return []


def _unquoted(name: str) -> str:
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", name)


def _from_json(path: Path) -> list[str]:
    check_file(path.expanduser())
    text = read_text(path.expanduser(), None)
    try:
        if not isinstance(content := json.loads(text), list):
            is_by_name = all(type(value) is int for value in content.values())
            by_row = {str(row): name for name, row in content.items()} if is_by_name else content
            content = [by_row[str(row)] for row in range(len(content))]
        if not all(isinstance(name, str | int) for name in content):
            raise TypeError
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MVCNError(
            f"{path} must hold a JSON list of names, or map each row from 0 to or from its name."
        ) from error
    return [str(name) for name in content]
