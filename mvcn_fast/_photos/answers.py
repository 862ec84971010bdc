"""From a photo's scores to its answer, and answers as a CSV file or as folders."""

import csv
import filecmp
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.samples import Crop

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN_RATE = 0.05
NO_FAMILIARITY = "This model cannot tell whether a photo is of none of its classes"


class Prediction(NamedTuple):
    label: str
    probability: float


class Answer(NamedTuple):
    predictions: list[Prediction]
    """The likeliest first."""
    familiarity: float | None
    """None where the model cannot tell, as then is `unknown`."""
    unknown: bool | None

    @property
    def label(self) -> str:
        return self.predictions[0].label

    def row(self) -> dict[str, Any]:
        """As a table has it. The second class is in `label_2`, and so on."""
        first, *others = (each._asdict() for each in self.predictions)
        further = {f"{key}_{rank}": value for rank, each in enumerate(others, 2) for key, value in each.items()}
        return {**first, "familiarity": self.familiarity, "unknown": self.unknown, **further}

    def record(self) -> dict[str, Any]:
        """As JSON has it."""
        predictions = [each._asdict() for each in self.predictions]
        return {"predictions": predictions, "familiarity": self.familiarity, "unknown": self.unknown}


class Predictor:
    """Anything that answers: a `Classifier`, a network whose head is not linear, or an ONNX file."""

    @property
    def names(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def pixel_bits(self) -> int | None:
        """How many of their 16 bits its photos use, where they do not say."""
        raise NotImplementedError

    @property
    def why_no_familiarity(self) -> str | None:
        """What to say where its answers have no familiarity."""
        return f"{NO_FAMILIARITY}, since the file was exported without `--familiarity`."

    def answers(
        self,
        photos: Sequence[Any],
        count: int = 1,
        unknown_rate: float = UNKNOWN_RATE,
        unreadable: dict[Any, str] | None = None,
    ) -> Iterator[Answer]:
        """Stream each photo's answer, with its `count` likeliest classes.

        An unreadable file raises, unless it can be noted in `unreadable`. Its answer then means nothing.
        """
        raise NotImplementedError

    def predict(
        self,
        photos: Any,
        *,
        top_k: int = 1,
        probabilities: bool = False,
        unknown_rate: float = UNKNOWN_RATE,
        skip_unreadable: bool = False,
    ) -> "pd.DataFrame":
        """A row for each photo: `file`, `label`, `probability`, `familiarity` and `unknown`.

        The last two are null where the model cannot tell.

        - `photos`: A file, a folder to search, bytes, a `BytesIO`, a PIL image, an array or a tensor; or a list of
          such.
        - `top_k`: Further classes go into `label_2`, `probability_2` and so on.
        - `probabilities`: Add a column for each class, under its name. One that is taken gets " (class)" after it.
        - `unknown_rate`: The share of photos of known classes that may be flagged as unknown.
        - `skip_unreadable`: Leave out unreadable photos with a warning. One in memory leaves a gap in the index.
        """
        import pandas as pd  # not at the top, like the next, since `mvcn --help` imports this file

        from mvcn_fast._photos.given import file_of, readable_photos

        if top_k < 1:
            raise MVCNError(f"top_k must be at least 1, not {top_k}")
        sources, names, rows, scores = readable_photos(photos, skip_unreadable), self.names, [], []
        answers = self.answers(list(sources.values()), len(names) if probabilities else top_k, unknown_rate)
        for photo, answer in zip(sources.values(), answers, strict=True):
            rows.append({"file": file_of(photo), **answer._replace(predictions=answer.predictions[:top_k]).row()})
            if probabilities:
                scores.append(np.array(itemgetter(*names)(dict(answer.predictions)), ndmin=1))
        columns = None if rows else ["file", "label", "probability", "familiarity", "unknown"]
        frame = pd.DataFrame(rows, list(sources), columns)
        if rows and rows[0]["familiarity"] is None:
            if not vars(self).get("_has_said_why"):
                vars(self)["_has_said_why"] = True
                warnings.warn(str(self.why_no_familiarity), stacklevel=2)
            frame = frame.astype({"familiarity": float, "unknown": "boolean"})  # which still selects rows
        if not probabilities:
            return frame
        headers = [f"{name} (class)" if name in frame else name for name in names]
        return frame.join(pd.DataFrame(scores, frame.index, headers))


def decide(
    logits: np.ndarray, familiarity: float | None, names: Sequence[str], count: int, unknown_rate: float
) -> Answer:
    """Of equal scores the earlier class wins."""
    odds = np.exp(logits.astype(np.float64) - logits.max())
    probabilities = odds / odds.sum()
    rows = np.argsort(-logits, kind="stable")[:count]
    predictions = [Prediction(names[row], float(probabilities[row])) for row in rows]
    return Answer(predictions, familiarity, None if familiarity is None else familiarity < unknown_rate)


def check_unknown_rate(rate: float) -> None:
    if not 0 <= rate < 1:
        raise MVCNError(f"the unknown rate is a share from 0 to below 1, such as 0.05 for 5%, not {rate}")


@contextmanager
def csv_rows(path: Path) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that writes a row. The first row's keys are the header."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer, is_first = csv.writer(file), True

        def write(row: Mapping[str, Any]) -> None:
            nonlocal is_first
            if is_first:
                writer.writerow(row)
                is_first = False
            writer.writerow(map(_as_text, row.values()))

        yield write


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return re.sub(r"^(?=[=+\-@\s])", "'", cell) if isinstance(cell, str) else cell


UNKNOWN = "unknown"
_NAME_BYTES = 200  # filesystems allow 255
_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")  # names that Windows keeps for itself


class Sorter:
    """It never moves a photo, never replaces a file, and writes nothing outside `root`."""

    def __init__(self, root: Path, names: Sequence[str], pixel_bits: int | None = None) -> None:
        self._root, self._bits = root.expanduser().resolve(), pixel_bits
        if self._root.exists() and not self._root.is_dir():
            raise MVCNError(f"{root} is a file: give the name of a folder to sort into.")
        self._folders: dict[str | None, str] = {None: UNKNOWN}
        taken = {UNKNOWN}
        for name in sorted(names, key=lambda name: _safe(name) != name):  # a name that can stay as it is does so
            choices = (f"{_safe(name)} ({number})" if number > 1 else _safe(name) for number in count(1))
            self._folders[name] = next(choice for choice in choices if choice.casefold() not in taken)
            taken.add(self._folders[name].casefold())

    def copy(self, photo: Path | Crop, label: str | None) -> None:
        """None is for an unknown photo. One that is there already is not copied again. A box is cut out."""
        if isinstance(photo, Crop):
            from mvcn_fast._photos.images import open_image  # not at the top, since `mvcn --help` imports this file

            with TemporaryDirectory() as scratch:
                open_image(photo, bits=self._bits).save(cut := Path(scratch, f"{photo.path.stem}.png"))
                return self.copy(cut, label)
        folder = self._root / self._folders[label]
        if folder.resolve().parent != self._root:
            raise MVCNError(f"{folder} is a link that leads out of {self._root}: sort into another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            target = folder / (f"{photo.stem} ({number}){photo.suffix}" if number > 1 else photo.name)
            if not os.path.lexists(target):
                return _copy_anew(photo, target)
            if target.is_file() and filecmp.cmp(photo, target, shallow=False):
                return None


def _safe(name: str) -> str:
    """One visible folder on any system."""
    plain = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name).encode()[:_NAME_BYTES].decode(errors="ignore")
    plain = re.sub(r"^[. ]|[. ]$", "_", plain)
    return f"_{plain}" if not plain or _DEVICES.match(plain) else plain


def _copy_anew(photo: Path, target: Path) -> None:
    with photo.open("rb") as source, target.open("xb") as copy:
        try:
            shutil.copyfileobj(source, copy)
            copy.flush()
        except BaseException:
            target.unlink()
            raise
