"""Results on standard output."""

import json
import unicodedata

from mvcn_fast._data.samples import printable


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def one_line(text: object) -> str:
    """`text` without line breaks or terminal escapes, which a file name or a label may hold."""
    return printable(" ".join(str(text).splitlines()))


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def table(header: list[str], rows: list[list[str]], most: int | None = None) -> list[str]:
    """Lines with aligned columns after a blank one, or none where there is no row."""
    shown = [header, *rows[:most]]
    widths = [max(map(_width, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(_padded, row, widths)).rstrip() for row in shown]
    rest = [f"and {len(rows) - most} more, which --json lists"] if most and len(rows) > most else []
    return ["", *lines, *rest] if rows else []


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    """Joiners and combining marks take no room on a terminal."""
    return sum(unicodedata.category(letter) not in ("Cf", "Mn") for letter in one_line(text))
