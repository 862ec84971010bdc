"""Results on standard output."""

import json


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def one_line(text: object) -> str:
    """`text` without line breaks or terminal escapes, which a file name or a label may hold."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in " ".join(str(text).splitlines()))


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"
