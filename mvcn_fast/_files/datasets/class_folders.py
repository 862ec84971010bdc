"""Class folders, divided into base and novel by two parent folders or by a JSON file. No image is opened."""

import json
from pathlib import Path

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.datasets.common import Dataset, hold_out
from mvcn_fast._files.folders import read_folders
from mvcn_fast._files.samples import Sample, Split, abridge, clean_label


def read_base_and_novel(root: Path) -> Dataset:
    base, novel = _list(root / "base"), _list(root / "novel")
    return Dataset(base if base.valid else hold_out(base.train), novel)


def read_with_split_file(root: Path, split_file: Path) -> Dataset:
    """Episodes come from the novel classes' training images. Classes that the file does not list are left out."""
    base, novel = _read_lists(split_file)
    split = _list(root, base | novel)
    if missing := sorted((base | novel) - {sample.label for sample in split.train}):
        raise MVCNError(f"{split_file} lists classes that have no training images in {root}: {abridge(missing)}.")
    train, valid = _among(split.train, base), _among(split.valid, base)
    return Dataset(Split(train, valid) if valid else hold_out(train), Split(_among(split.train, novel), []))


def _read_lists(path: Path) -> list[set[str]]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise MVCNError(f"Cannot read the split file {path}: {error.strerror}.") from error
    except ValueError as error:
        raise MVCNError(f"The split file {path} is not JSON: {error}.") from error
    lists = [content.get(role) if isinstance(content, dict) else None for role in ("base", "novel")]
    if not all(isinstance(names, list) and names for names in lists):
        raise MVCNError(f'The split file {path} needs two lists of class folders: {{"base": [...], "novel": [...]}}.')
    return [{clean_label(str(name)) for name in names or ()} for names in lists]


def _list(folder: Path, wanted: set[str] | None = None) -> Split:
    listing = read_folders(folder)
    empty = listing.train_labels - {sample.label for sample in listing.train}
    if empty := empty if wanted is None else empty & wanted:
        listing.mistakes.append(f"Empty classes: {abridge(sorted(empty))}. Add photos, or remove the class.")
    if listing.mistakes:
        raise MVCNError(f"Cannot use {folder}. {' '.join(listing.mistakes)}")
    return Split(listing.train, listing.valid)


def _among(samples: list[Sample], labels: set[str]) -> list[Sample]:
    return [sample for sample in samples if sample.label in labels]
