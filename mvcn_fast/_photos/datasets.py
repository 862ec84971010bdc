"""Data sets of base and novel classes."""

import json
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.dataset_formats import (
    MINI_FILES,
    TIERED_FILES,
    XIAN_FILES,
    Dataset,
    hold_out,
    read_mini_imagenet,
    read_tiered_imagenet,
    read_xian,
)
from mvcn_fast._photos.folders import read_folders
from mvcn_fast._photos.images import find_unreadable
from mvcn_fast._photos.samples import Sample, Split, abridge, clean_label

__all__ = ["Dataset", "hold_out", "is_dataset", "read_dataset"]


def read_dataset(
    path: str | Path,
    split_file: str | Path | None = None,
    *,
    features: bool = False,
    skip_unreadable: bool = False,
    for_pretraining: bool = False,
) -> Dataset:
    """Read the data set in the folder `path`, whose format is told by its files. The order is always the same.

    Only the image files that the job needs are checked by decoding them: those of `base.valid` and `novel` or,
    `for_pretraining`, those of `base`. `features` takes Xian et al.'s features even where the images are present.
    """
    root = Path(path).expanduser().resolve()
    if not root.is_dir():
        raise MVCNError(f"{path} is not a folder: give the folder that holds the unpacked data set.")
    if split_file is not None:
        dataset = read_with_split_file(root, Path(split_file).expanduser())
    elif reader := _reader(root, features):
        dataset = reader(root)
    else:
        raise MVCNError(
            f"{path} is no known data set. It needs base/ and novel/, or class folders and a split file "
            f"(--split-file), or the files of mini-ImageNet ({MINI_FILES[0]}, ...), "
            f"tiered-ImageNet ({TIERED_FILES[0]}, ...) or Xian et al. ({', '.join(XIAN_FILES)})."
        )
    if features and not dataset.is_features:
        raise MVCNError(f"{path} comes with no features: only {XIAN_FILES[0]} of Xian et al. has them.")
    _check_classes(dataset, path)

    base, novel = dataset.base, dataset.novel
    needed = base.valid + (base.train if for_pretraining else novel.train + novel.valid)
    if not (unreadable := find_unreadable([sample.image for sample in needed if isinstance(sample.image, Path)])):
        return dataset
    named = abridge([f"{file.relative_to(root)} ({reason})" for file, reason in unreadable.items()])
    if not skip_unreadable:
        raise MVCNError(
            f"Unreadable images in {path}: {named}. "
            "Mend or remove them, or pass skip_unreadable=True (--skip-unreadable)."
        )
    warnings.warn(f"Skipped unreadable images in {path}: {named}.", stacklevel=2)
    dataset = Dataset(_without(base, unreadable), _without(novel, unreadable))
    _check_classes(dataset, path)
    return dataset


def is_dataset(path: object) -> bool:
    """Whether `read_dataset` knows this folder without a split file."""
    return isinstance(path, str | os.PathLike) and _reader(Path(path).expanduser(), False) is not None


def _reader(root: Path, features: bool) -> Callable[[Path], Dataset] | None:
    formats: list[tuple[list[str], Callable[[Path], Dataset]]] = [
        (MINI_FILES, read_mini_imagenet),
        (TIERED_FILES, read_tiered_imagenet),
        (XIAN_FILES, partial(read_xian, features=features)),
    ]
    for names, reader in formats:
        if any((root / name).is_file() for name in names):
            return reader
    return read_base_and_novel if (root / "base").is_dir() and (root / "novel").is_dir() else None


def _check_classes(dataset: Dataset, path: str | Path) -> None:
    base, novel = _labels(dataset.base.train), _labels(dataset.novel.train)
    if not (base and novel and dataset.base.valid):
        raise MVCNError(f"{path} needs base images to train on, others to score, and novel images.")
    if both := sorted(base & novel):
        raise MVCNError(f"These classes of {path} are both base and novel: {abridge(both)}. Keep each on one side.")
    if stray := sorted((_labels(dataset.base.valid) - base) | (_labels(dataset.novel.valid) - novel)):
        raise MVCNError(f"These classes of {path} have validation images, but none to train on: {abridge(stray)}.")


def _labels(samples: list[Sample]) -> set[str]:
    return {sample.label for sample in samples}


def _without(split: Split, files: dict[Path, str]) -> Split:
    return Split(*([sample for sample in part if sample.image not in files] for part in (split.train, split.valid)))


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
    listing.settle()
    empty = listing.train_labels - {sample.label for sample in listing.train}
    if empty := empty if wanted is None else empty & wanted:
        listing.mistakes.append(f"Empty classes: {abridge(sorted(empty))}. Add photos, or remove the class.")
    if listing.mistakes:
        raise MVCNError(f"Cannot use {folder}. {' '.join(listing.mistakes)}")
    return Split(listing.train, listing.valid)


def _among(samples: list[Sample], labels: set[str]) -> list[Sample]:
    return [sample for sample in samples if sample.label in labels]
