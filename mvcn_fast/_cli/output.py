"""Results on standard output."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from mvcn_fast._common.errors import printable

if TYPE_CHECKING:
    from mvcn_fast.classifier import Classifier

_NEVER_WRAPS = 100_000  # columns. A file's name must stay whole, to be copied


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_saved(model: "Classifier", output: Path, as_json: bool) -> None:
    """Print the report of the change, if it has one, and where the model went."""
    if as_json:
        report = asdict(model.report) if model.report else {}
        return print_json({"output": str(output), "classes": len(model.classes), **report})
    lines = [*str(model.report or "").splitlines(), f"Saved {len(model.classes)} classes to {output}"]
    print(*map(one_line, lines), sep="\n")


def print_report(model: "Classifier") -> None:
    """Print it on standard error, before the reason why the model was not saved."""
    print(*map(one_line, str(model.report).splitlines()), sep="\n", file=sys.stderr)


def one_line(text: object) -> str:
    """`text` without line breaks or terminal escapes, which a file name or a label may hold."""
    return printable(" ".join(str(text).splitlines()))


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def table(header: list[str], rows: list[list[str]], most: int | None = None) -> list[str]:
    """Lines with aligned columns after a blank one, or none where there is no row."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    for row in [header, *rows[:most]]:
        grid.add_row(*(Text(one_line(cell)) for cell in row))  # as `Text`, a name is never read as markup
    console = Console(width=_NEVER_WRAPS, color_system=None, force_jupyter=False)
    lines = ["".join(part.text for part in line).rstrip() for line in console.render_lines(grid, pad=False)]
    rest = [f"and {len(rows) - most} more, which --json lists"] if most and len(rows) > most else []
    return ["", *lines, *rest] if rows else []
