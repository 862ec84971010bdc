"""Labelled images, as the readers return them."""

import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mvcn_fast._common.errors import printable

_NO_LABEL = re.compile(
    r"[\W_]*(no[ _-]?label|unlabell?ed|not[ _-]labell?ed|unannotated)[\W_]*|-1(\.0*)?", re.IGNORECASE
)
_LONGEST_ITEM = 300  # has room for a long path with its cause, but not for a cell that swallowed a file


@dataclass(frozen=True)
class Crop:
    """A box in a photo's file. `os.fspath` gives the file, and `str` a name that `photo_named` reads back."""

    path: Path
    box: tuple[float, ...]
    """Left, top, right and bottom in the upright photo: pixels or, where none is over 1, shares of its sides."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return f"{self.path}#box={','.join(f'{edge:g}' for edge in self.box)}"

    @property
    def name(self) -> str:
        return os.path.basename(str(self))


_BOX = re.compile(r"#box=((?:-?\d+(?:\.\d+)?(?:e-\d+)?(?:,|$)){4})$")


def name_and_box(text: str) -> tuple[str, tuple[float, ...]]:
    """Split what `str` gives for a `Crop`. The box is empty for a plain name."""
    found = _BOX.search(text)
    return (text[: found.start()], tuple(map(float, found[1].rstrip(",").split(",")))) if found else (text, ())


def photo_named(text: str) -> Path | Crop:
    name, box = name_and_box(text)
    return Crop(Path(name), box) if box else Path(name)


@dataclass(frozen=True)
class Sample:
    image: Any  # a Path, a Crop, or anything else that `open_image` takes
    label: str

    def __fspath__(self) -> str:
        """Tools that take `dls.items` for paths can open it."""
        return os.fspath(self.image)


@dataclass(frozen=True)
class ReadingOptions:
    """What the user said about the data. None leaves it to the data."""

    fn_col: int | str | None = None
    label_col: int | str | None = None
    folder: Path | None = None
    encoding: str | None = None
    class_depth: int | None = None
    with_test: bool = False
    """Whether a test folder, or a table for testing, is read into the validation set. Otherwise it is not touched."""


@dataclass(frozen=True)
class TableLayout:
    """How a table was read, so that further rows can be read the same way."""

    root: Path
    files: int
    labels: tuple[int, ...]
    is_one_hot: bool
    suffixes: tuple[str, ...]  # of the photos whose names lacked them


@dataclass(frozen=True)
class Split:
    train: list[Sample]
    valid: list[Sample]
    layout: TableLayout | None = field(default=None, compare=False, kw_only=True)
    valid_is_test: bool = field(default=False, compare=False, kw_only=True)
    """Whether `valid` holds a table's test rows, for want of others."""
    read_test: Callable[[], list[Sample]] = field(default=list, compare=False, repr=False, kw_only=True)
    """Reads the test set beside the training set, whose mistakes matter only to those who score it."""


@dataclass
class Listing:
    """What a reader found, before any image is opened."""

    root: Path  # messages give paths relative to it
    train: list[Sample] = field(default_factory=list)
    valid: list[Sample] = field(default_factory=list)
    train_labels: set[str] = field(default_factory=set)  # with those of empty folders
    valid_labels: set[str] = field(default_factory=set)
    mistakes: list[str] = field(default_factory=list)
    layout: TableLayout | None = None
    loose: list[Path] = field(default_factory=list)  # outside every class folder
    valid_is_test: bool = False
    has_unread_test: bool = False

    def add(self, label: str, paths: Iterable[Any], *, is_valid: bool) -> None:
        (self.valid_labels if is_valid else self.train_labels).add(label)
        (self.valid if is_valid else self.train).extend(Sample(path, label) for path in paths)

    def settle(self) -> None:
        """Count loose photos as a mistake, and leave out those that tools mark as having no label."""
        if self.loose:
            self.mistakes.append(
                f"Images without a class folder: {abridge(list(map(self.show, self.loose)))}. Put each in a folder "
                "named for its class, and give the folder that holds those, or give a CSV of labels."
            )
        labels = self.train_labels | self.valid_labels
        marks = set(filter(_NO_LABEL.fullmatch, labels))
        if marks and {label.lstrip("+") for label in labels} == {"-1", "1"}:
            self.mistakes.append("Cannot tell whether -1 is a class, or marks photos without a label: rename it.")
            return
        if any("label" in words for words in (re.split(r"[\W_]|(?<=label)", each.lower()) for each in labels - marks)):
            marks = {mark for mark in marks if mark.startswith("-1")}  # beside `torn_label`, `no_label` is a class
        if count := sum(sample.label in marks for sample in self.train + self.valid):
            named = abridge(sorted(map(quoted, marks)))
            warnings.warn(
                f"Left out {count} photos that {named} marks as unlabelled: rename it if it is a class.", stacklevel=2
            )
        self.train, self.valid = (
            [each for each in part if each.label not in marks] for part in (self.train, self.valid)
        )
        self.train_labels -= marks
        self.valid_labels -= marks

    def show(self, photo: Any) -> str:
        """`photo` as a one-line message gives it."""
        if isinstance(photo, Path | Crop):
            return printable(str(photo).removeprefix(os.path.join(self.root, "")))
        label = next(sample.label for sample in self.train + self.valid if sample.image is photo)
        places = [id(sample.image) for sample in self.train + self.valid if sample.label == label]
        return f"photo {places.index(id(photo)) + 1} of {quoted(label)}"


def clean_label(text: str) -> str:
    """One spelling for labels that look alike: macOS decomposes accents, and spreadsheets collect stray spaces."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\u200b", "").replace("\ufeff", "").split()))


def is_garbled(label: str) -> bool:
    """Whether `label` holds control codes, or bytes of a file name that were not UTF-8."""
    return any(unicodedata.category(letter) in ("Cc", "Cs") for letter in label)


def quoted(text: str) -> str:
    """As `repr`, which would escape the joiners."""
    mark = '"' if "'" in text and '"' not in text else "'"
    return f"{mark}{printable(text)}{mark}"


def shorten(text: str, limit: int) -> str:
    """The middle goes, since a cause or a remedy stands at the end."""
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-(limit // 2) :]}"


def abridge(items: list[str], limit: int = 10, separator: str = ", ") -> str:
    """List offenders that share one cause, and count the rest."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(shorten(item, _LONGEST_ITEM) for item in items[:limit]) + rest
