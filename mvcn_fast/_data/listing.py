"""Turn the user's folders or table into checked photos, and name every mistake before the work starts."""

import hashlib
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Any

from mvcn_fast._data.archive import unpacked
from mvcn_fast._data.folders import find_images, read_folders
from mvcn_fast._data.images import find_unreadable, has_image_suffix, why_unreadable
from mvcn_fast._data.samples import Listing, ReadingOptions, Sample, Split, abridge, quoted
from mvcn_fast._data.table import read_frame, read_table
from mvcn_fast._errors import MVCNError

__all__ = ["Sample", "Split", "find_images", "held_out", "read_split"]

_MOST_CAUSES = 5  # with ten files each, a message still fits on a screen


def read_split(
    data: Any,
    *,
    fn_col: int | str | None = None,
    label_col: int | str | None = None,
    folder: str | Path | None = None,
    encoding: str | None = None,
    class_depth: int | None = None,
    skip_unreadable: bool = False,
    allow_conflicts: bool = False,
) -> Split:
    """Read a folder, a .zip, a table or a DataFrame into samples, sorted by label and then by absolute path.

    A table's file names are relative to `folder`, else to its own folder, else to the working directory.
    `allow_conflicts` admits one image under two labels, which public data sets have. A `Split` is returned as it is.
    """
    if isinstance(data, Split):
        return data
    if class_depth is not None and class_depth < 1:
        raise MVCNError(f"class_depth counts folders from 1, so it cannot be {class_depth}.")
    root = None if folder is None else Path(os.path.expanduser(folder)).resolve()
    listing = _list(data, ReadingOptions(fn_col, label_col, root, encoding, class_depth))
    source = data if isinstance(data, str | os.PathLike) else "the DataFrame"
    mistakes = listing.mistakes

    paths = sorted({sample.image for sample in listing.train + listing.valid}, key=str)
    unreadable = find_unreadable(paths)
    if paths and not any(map(os.path.lexists, paths)):
        mistakes.append(
            f"None of the {len(paths)} files is there, such as {listing.show(paths[0])} in {listing.root}: "
            "give the folder that the names start from with folder= (--folder)."
        )
        raise MVCNError(f"Cannot use {source}. {' '.join(mistakes)}")
    if unreadable and not skip_unreadable:
        mistakes.append(
            f"Unreadable images: {_describe(unreadable, listing)}. "
            "Mend or remove them, or pass skip_unreadable=True (--skip-unreadable)."
        )

    skipped = unreadable if skip_unreadable else {}
    train, valid = _in_order(listing.train, skipped), _in_order(listing.valid, skipped)
    split = Split(train, valid, layout=listing.layout, unread_test=listing.unread_test)
    if empty := _empty_classes(listing, split):
        cause = f" after skipping {_describe(skipped, listing)}" if skipped else ""
        mistakes.append(f"Empty classes{cause}: {abridge(list(map(quoted, empty)))}. Add photos, or remove the class.")
    if not allow_conflicts and (conflicts := _conflicts(split, unreadable, listing)):
        mistakes.append(f"The same image is in two classes: {abridge(conflicts, 5, '; ')}. Keep each in one.")
    if not paths and not mistakes:
        mistakes.append(
            "It holds no image: give a folder with a subfolder of photos for each class, or a CSV of labels."
        )
    if mistakes:
        raise MVCNError(f"Cannot use {source}. {' '.join(mistakes)}")

    if skipped:
        warnings.warn(f"Skipped unreadable images in {source}: {_describe(skipped, listing)}.", stacklevel=2)
    if alike := _spelt_alike(listing.train_labels | listing.valid_labels):
        warnings.warn(f"These labels look alike, but count as separate classes: {abridge(alike)}.", stacklevel=2)
    return split


def held_out(splits: Iterable[Split]) -> list[Sample]:
    """Of each, its validation set if it has one."""
    samples = []
    for split in splits:
        if split.unread_test and not split.valid:
            warnings.warn(
                f"Took the training photos, not those in {split.unread_test}: to use those, give their own path.",
                stacklevel=2,
            )
        samples += split.valid or split.train
    return samples


def old_photos(splits: Iterable[Split]) -> list[Sample]:
    """The photos to learn old classes from: of each split its validation set, or else its training set."""
    return [sample for split in splits for sample in split.valid or split.train]


def _list(data: Any, options: ReadingOptions) -> Listing:
    if hasattr(data, "itertuples"):  # a DataFrame, told without the cost of importing pandas
        return read_frame(data, options)
    if not isinstance(data, str | os.PathLike):
        raise MVCNError(f"The data must be a folder, a .zip, a table or a DataFrame, not a {type(data).__name__}.")
    path = Path(os.path.expanduser(data))
    if not data or not os.path.exists(path):
        raise MVCNError(f"No such file or folder: {str(data)!r}.")
    if path.is_dir():
        return read_folders(path.resolve(), options)
    if has_image_suffix(path.name):
        raise MVCNError(f"{path} is one image: put it in a folder named for its class, and give the folder above that.")
    if path.suffix.lower() == ".zip":
        return read_folders(unpacked(path, options.encoding), options)
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise MVCNError(f'{path} is a kind of workbook that cannot be read. Save it as .xlsx or as "CSV UTF-8".')
    if path.suffix.lower() in (".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise MVCNError(f"{path} is an archive, but no .zip: unpack it first.")
    return read_table(path, options)


def _in_order(samples: list[Sample], skipped: dict[Path, str]) -> list[Sample]:
    kept = {sample for sample in samples if sample.image not in skipped}
    return sorted(kept, key=lambda sample: (sample.label, str(sample.image)))


def _describe(unreadable: dict[Path, str], listing: Listing) -> str:
    names = defaultdict(list)
    for path, reason in unreadable.items():
        names[reason].append(listing.show(path))
    causes = [f"{abridge(group)} ({reason})" for reason, group in names.items()]
    rest = sum(map(len, list(names.values())[_MOST_CAUSES:]))
    return "; ".join(causes[:_MOST_CAUSES]) + (f"; and {rest} more for other reasons" if rest else "")


def _empty_classes(listing: Listing, split: Split) -> list[str]:
    """A class with training images may go without validation images."""
    trained, validated = ({sample.label for sample in samples} for samples in (split.train, split.valid))
    return sorted((listing.train_labels | (listing.valid_labels - validated)) - trained)


def _conflicts(split: Split, unreadable: dict[Path, str], listing: Listing) -> list[str]:
    samples = [sample for sample in split.train + split.valid if sample.image not in unreadable]
    return [
        abridge([f"{listing.show(sample.image)} ({sample.label})" for sample in _labels_first(same_bytes)], 3, " = ")
        for same_size in _disputed(samples, os.path.getsize)  # so that few files need hashing
        for same_bytes in _disputed(same_size, lambda path: hashlib.sha256(path.read_bytes()).digest())
    ]


def _labels_first(samples: list[Sample]) -> list[Sample]:
    """One of each label leads, so that an abridged list still shows the conflict."""
    return list(dict.fromkeys([*{sample.label: sample for sample in samples}.values(), *samples]))


def _disputed(samples: list[Sample], key: Callable[[Path], Hashable]) -> list[list[Sample]]:
    """The groups of samples whose files agree in `key` but whose labels differ."""
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample.image)].append(sample)
    return [group for group in groups.values() if len({sample.label for sample in group}) > 1]


def _spelt_alike(labels: Iterable[str]) -> list[str]:
    groups = defaultdict(list)
    for label in sorted(labels):
        plain = unicodedata.normalize("NFKC", label).casefold().replace("_", " ")
        groups[re.sub(r"\.0*$", "", plain)].append(quoted(label))
    return [" and ".join(group) for group in groups.values() if len(group) > 1]


Unreadable = dict[Path, str]
"""The reason for each file."""


def readable_images(
    paths: str | Path | Iterable[str | Path], skip_unreadable: bool, *, headers_only: bool = False
) -> list[Path]:
    """The given files, and the images under the given folders. `headers_only` leaves damage for `sparing` to find."""
    files = list(find_images([paths] if isinstance(paths, str | os.PathLike) else paths))
    unreadable = find_unreadable(files, headers_only=headers_only)
    if unreadable and headers_only and not skip_unreadable:  # the run ends here, so name them all
        unreadable = find_unreadable(files)
    report_unreadable(unreadable, files, skip_unreadable)
    return [file for file in files if file not in unreadable]


def sparing(opener: Callable[[Any], Any], unreadable: Unreadable, stand_in: Any) -> Callable[[Any], Any]:
    """`opener`, but that an unreadable file is noted, and `stand_in` keeps its place in the batch."""

    def spared(photo: Any) -> Any:
        try:
            return opener(photo)
        except MVCNError as error:
            unreadable[photo] = why_unreadable(error)
            return stand_in

    return spared


def report_unreadable(unreadable: Unreadable, files: Iterable[Path], skip_unreadable: bool) -> None:
    """Raise, or warn where they may be skipped and some file is left."""
    if not unreadable:
        return
    listed = abridge([f"{file} ({reason})" for file, reason in sorted(unreadable.items())])
    if not skip_unreadable:
        raise MVCNError(
            f"Unreadable images: {listed}. Mend or remove them, or pass skip_unreadable=True (--skip-unreadable)."
        )
    if all(file in unreadable for file in files):
        raise MVCNError(f"Unreadable images: {listed}")
    warnings.warn(f"Skipped unreadable images: {listed}", stacklevel=3)
