"""Labelled images, as the readers return them."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Sample:
    image: Any  # a Path, or anything that `open_image` takes
    label: str

    def __fspath__(self) -> str:
        """Tools that take `dls.items` for paths can open it."""
        return os.fspath(self.image)


@dataclass(frozen=True)
class Split:
    train: list[Sample]
    valid: list[Sample]


@dataclass
class Listing:
    """What a reader found, before any image is opened."""

    root: Path  # messages give paths relative to it
    train: list[Sample] = field(default_factory=list)
    valid: list[Sample] = field(default_factory=list)
    train_labels: set[str] = field(default_factory=set)  # with those of empty folders
    valid_labels: set[str] = field(default_factory=set)
    mistakes: list[str] = field(default_factory=list)

    def add(self, label: str, paths: Iterable[Path], *, is_valid: bool) -> None:
        (self.valid_labels if is_valid else self.train_labels).add(label)
        (self.valid if is_valid else self.train).extend(Sample(path, label) for path in paths)

    def show(self, path: Path) -> str:
        """`path` as a one-line message gives it."""
        text = str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)
        return text if text.isprintable() else repr(text)


def clean_label(text: str) -> str:
    """One spelling for labels that look alike: macOS decomposes accents, and spreadsheets collect stray spaces."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\u200b", "").replace("\ufeff", "").split()))


def is_garbled(label: str) -> bool:
    """Whether `label` holds control codes, or bytes of a file name that were not UTF-8."""
    return any(unicodedata.category(letter) in ("Cc", "Cs") for letter in label)


def abridge(items: list[str], limit: int = 10) -> str:
    """List offenders that share one cause, and count the rest."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
