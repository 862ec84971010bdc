"""The outcome of a benchmark, as a table, JSON and CSV."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvcn_fast._common.atomic import check_replaceable, replacing_folder
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._paper import pictures
from mvcn_fast._paper.scores import ACCURACIES, Scores
from mvcn_fast._photos.answers import csv_rows

_TABLE, _JSON, _SUMMARY, _EPISODES = "table.md", "results.json", "results.csv", "episodes.csv"
_PICTURES = ("weights.png", "upper_bounds.png", "confusion.png", "linear_steps.png")
_FORMAT = "mvcn_fast benchmark 1"


@dataclass(frozen=True, repr=False)
class Results(Scores):
    """What `run_benchmark` returns. It prints as Markdown tables."""

    def rows(self) -> list[dict[str, Any]]:
        """A row for each method and number of shots, as `pandas.DataFrame` takes them."""
        return [{"method": name, "shots": shots, **score.summary()} for (name, shots), score in self.scores.items()]

    def to_dict(self) -> dict[str, Any]:
        """What results.json holds."""
        rows = [{**row, "recipe": repr(self.recipes[row["method"], row["shots"]])} for row in self.rows()]
        curve = [
            {"shots": shots, "steps": steps, **score.summary()}
            for shots, stages in self.linear_steps.items()
            for steps, score in stages.items()
        ]
        return {"format": _FORMAT, "setup": self.setup, "results": rows, "linear_steps": curve}

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the table, JSON, CSV and pictures: all of them or, if that fails, none."""
        check_output(folder, overwrite)
        episodes = [
            {"method": name, "shots": shots, "episode": episode, **dict(zip(score.episodes, values, strict=True))}
            for (name, shots), score in self.scores.items()
            for episode, values in enumerate(zip(*(part.tolist() for part in score.episodes.values()), strict=True))
        ]
        with replacing_folder(folder, owned=(_TABLE, _JSON, _SUMMARY, _EPISODES, *_PICTURES)) as draft:
            check_output(folder, overwrite)  # another run may have written it since
            (draft / _TABLE).write_text(f"{self}\n", encoding="utf-8")
            (draft / _JSON).write_text(json.dumps(self.to_dict(), indent=2) + "\n", encoding="utf-8")
            _write_csv(draft / _SUMMARY, self.rows())
            _write_csv(draft / _EPISODES, episodes)
            for name, figure in zip(_PICTURES, pictures.pictures(self), strict=True):
                if figure is not None:
                    figure.savefig(draft / name, dpi=130)

    def __repr__(self) -> str:
        setup, rows = self.setup, self.rows()
        parts = [
            f"{setup['base_classes']} base + {setup['ways']} novel classes. Accuracy in percent, with 95% intervals. "
            f"Base accuracy before adding: {setup['base_before']:.2f}."
        ]
        for shots in setup["shots"]:
            header = [f"{shots}-shot", "episodes", *(name.replace("_", " ") for name in ACCURACIES)]
            parts.append(_markdown([header, *(_cells(row) for row in rows if row["shots"] == shots)]))
        return "\n\n".join(parts)

    def _repr_markdown_(self) -> str:
        return repr(self)


def check_output(folder: str | Path, overwrite: bool) -> None:
    """Raise unless saving to `folder` would lose nothing but, with `overwrite`, earlier results."""
    target = check_replaceable(folder)
    if not target.exists() or not any(target.iterdir()):
        return
    if not (target / _JSON).is_file() or _FORMAT.encode() not in (target / _JSON).read_bytes():
        raise MVCNError(f"{folder} holds other files than a benchmark's results: choose another output")
    if not overwrite:
        raise MVCNError(f"{folder} already holds results: replace them with `overwrite=True` or `--overwrite`")


def _cells(row: dict[str, Any]) -> list[str]:
    def cell(name: str) -> str:
        interval = None if name.endswith("bound") else row[f"{name}_ci"]
        return f"{row[name]:.2f}" + ("" if interval is None else f" ± {interval:.2f}")

    # A name is text: never a link, HTML, a formula, a further cell or a terminal's escape.
    name = "".join(char if char.isprintable() else " " for char in row["method"])
    return [re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", name), str(row["episodes"]), *map(cell, ACCURACIES)]


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [[row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in rows]
    lines.insert(1, ["-" * first, *(":".rjust(width, "-") for width in others)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _write_csv(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with csv_rows(path) as write:
        for row in rows:
            write(row)
