"""Read a model's class names from a file."""

import json
import re
from pathlib import Path

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.rows import check_file, header_key, read_sheets
from mvcn_fast._photos.samples import clean_label, is_garbled


def read_names(path: Path) -> list[str]:
    """In the order of the head's rows: a name on each line, or JSON with a list, or with a map to or from rows."""
    check_file(path.expanduser())
    try:
        text = path.expanduser().read_text(encoding="utf-8-sig")
        names = _from_json(json.loads(text)) if path.suffix.lower() == ".json" else text.strip().splitlines()
    except UnicodeDecodeError as error:
        raise MVCNError(f"{path} is not UTF-8 text: save it as that.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MVCNError(
            f"{path} must hold a JSON list of names, or map each row from 0 to or from its name."
        ) from error
    names = [clean_label(name) for name in (names if path.suffix.lower() == ".json" else _unnumbered(names, path))]
    if faulty := [place for place, name in enumerate(names or [""], 1) if not name or is_garbled(name)]:
        raise MVCNError(f"Name {faulty[0]} in {path} is blank or garbled: give one name for each class, in order.")
    return names


def read_descriptions(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Read a table of two columns, labels and the words that describe them. A header is optional."""
    header, rows = next(iter(read_sheets(path.expanduser(), encoding).values()), ([], []))
    if not header and rows and any(_DESCRIPTION_HEADER.fullmatch(header_key(cell)) for cell in rows[0].cells):
        header, rows = rows[0].cells, rows[1:]
    keys = [header_key(name) for name in header]
    words = next((at for at, key in enumerate(keys) if _DESCRIPTION_HEADER.fullmatch(key)), 1)
    label = next((at for at, key in enumerate(keys) if key in ("label", "class")), int(words == 0))
    if not rows or not any(row.cell(words) for row in rows):
        raise MVCNError(f"{path} needs two columns, headed label and description.")
    found: dict[str, str] = {}
    for row in rows:
        if row.width > max(len(header), 2):
            raise MVCNError(f"{path} has more cells than columns on {row.place}: put quotes round a description.")
        if row.cell(words) and found.setdefault(row.cell(label), row.cell(words)) != row.cell(words):
            raise MVCNError(f"{path} describes {row.cell(label)!r} twice, the second time on {row.place}: keep one.")
    return found


_DESCRIPTION_HEADER = re.compile("descriptions?|text|prompt|words")
_NUMBERED = [
    re.compile(r"\{?\s*(?P<row>\d{1,6})(\s*[:,;=]\s*|[.)]?\s+)(?P<name>.+?)[,}]?"),
    re.compile(r"(?P<name>.+?)(\s*[:,;=]\s*|\s+)(?P<row>\d{1,6})"),
]


def _unnumbered(lines: list[str], path: Path) -> list[str]:
    """Drop the numbers of `0 cat`, `1: dog` or `cat,0`, where they count the lines. `7 up` and `size 1` are names."""
    has_header = bool(lines) and re.fullmatch(r"(?i)((id|index|class|label|name)[\W_]*){3,}|(id|index)\W+\w+", lines[0])
    for form in _NUMBERED:
        found = [match for line in lines[bool(has_header) :] if (match := form.fullmatch(line.strip()[:1000]))]
        if not found or len(found) < len(lines) - bool(has_header):
            continue
        rows = sorted((int(each["row"]), re.sub(r"""^(["'])(.*)\1$""", r"\2", each["name"])) for each in found)
        first, names = rows[0][0], [name for _, name in rows]
        if 4 * len(set(names)) <= 3 * len(names):  # without its number, `grade 1` would be `grade 2`
            continue
        if first <= 1 and [row for row, _ in rows] == list(range(first, first + len(rows))):
            return names
        if first == 0:
            raise MVCNError(f"The lines of {path} are numbered, but skip or repeat a number: give each class one line.")
    return lines


def _from_json(content: list[object] | dict[str, object]) -> list[str]:
    if not isinstance(content, list):
        is_by_name = all(type(value) is int for value in content.values())
        by_row = {str(row): name for name, row in content.items()} if is_by_name else content
        content = [by_row[str(row)] for row in range(len(content))]
    if not all(isinstance(name, str | int) for name in content):
        raise TypeError
    return [str(name) for name in content]
