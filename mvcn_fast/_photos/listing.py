"""Turn the user's folders or table into checked photos, and name every mistake before the work starts."""

import hashlib
import io
import os
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.archive import unpacked
from mvcn_fast._photos.folders import find_images, read_folders
from mvcn_fast._photos.images import (
    ahead,
    check_readable,
    find_unreadable,
    has_image_suffix,
    plain_photo,
    why_unreadable,
)
from mvcn_fast._photos.masks import without_masks
from mvcn_fast._photos.rows import TABLE_SUFFIXES, cell_text
from mvcn_fast._photos.samples import (
    Crop,
    Listing,
    ReadingOptions,
    Sample,
    Split,
    abridge,
    clean_label,
    is_garbled,
    quoted,
)
from mvcn_fast._photos.table import photos_in_table, read_table

__all__ = ["Sample", "Split", "find_images", "held_out", "old_photos", "read_split"]

_MOST_CAUSES = 5  # with ten files each, a message still fits on a screen

Unreadable = dict[Any, str]
"""The reason for each photo, by its `key_of`."""


def key_of(photo: Any) -> Hashable:
    """A file, a box or bytes are their own key. Arrays and PIL images cannot be one."""
    return photo if isinstance(photo, Hashable) else id(photo)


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
    """Read a folder, a .zip, a table, a DataFrame or `{label: photos}` into samples, sorted by label and then path.

    A table's file names are relative to `folder`, else to its own folder, else to the working directory.
    `allow_conflicts` admits one image under two labels, and labels that look alike, which public data sets have.
    A `Split` is returned as it is.
    """
    if isinstance(data, Split):
        return data
    if class_depth is not None and class_depth < 1:
        raise MVCNError(f"class_depth counts folders from 1, so it cannot be {class_depth}.")
    root = None if folder is None else Path(os.path.expanduser(folder)).resolve()
    options = ReadingOptions(fn_col, label_col, root, encoding, class_depth)
    listing = _list(data, options)
    source = str(data) if isinstance(data, str | os.PathLike) else f"the {type(data).__name__}"
    check = partial(_checked, source=source, skip_unreadable=skip_unreadable, allow_conflicts=allow_conflicts)
    split = check(listing)
    if listing.has_unread_test:
        return replace(split, read_test=partial(_read_test, Path(data).expanduser().absolute(), options, check))
    return split


def _read_test(data: Path, options: ReadingOptions, check: Callable[[Listing], Split]) -> list[Sample]:
    listing = _list(data, replace(options, with_test=True))
    listing.settle()
    if not (listing.valid or listing.mistakes):
        warnings.warn(f"Took the training photos of {data}, since its test photos have no labels.", stacklevel=2)
        return []
    labels = {sample.label for sample in listing.valid}
    return check(replace(listing, train=[], train_labels=set(), valid_labels=labels, loose=[])).valid


def _checked(listing: Listing, source: str, skip_unreadable: bool, allow_conflicts: bool) -> Split:
    listing.settle()
    mistakes = listing.mistakes
    photos = {key_of(sample.image): sample.image for sample in sorted(listing.train + listing.valid, key=_path)}
    reasons = zip(photos, ahead(check_readable, photos.values()), strict=True)
    unreadable = {key: reason for key, reason in reasons if reason}
    if photos and all(isinstance(photo, os.PathLike) and not os.path.lexists(photo) for photo in photos.values()):
        mistakes.append(
            f"None of the {len(photos)} files is there, such as {listing.show(next(iter(photos)))} in {listing.root}: "
            "give the folder that the names start from with folder= (--folder)."
        )
        raise MVCNError(f"Cannot use {source}. {' '.join(mistakes)}")
    described = _describe([(photos[key], reason) for key, reason in unreadable.items()], listing)
    if unreadable and not skip_unreadable:
        mistakes.append(
            f"Unreadable images: {described}. Mend or remove them, or pass skip_unreadable=True (--skip-unreadable)."
        )

    skipped = unreadable if skip_unreadable else {}
    train, valid = _in_order(listing.train, skipped), _in_order(listing.valid, skipped)
    split = Split(train, valid, layout=listing.layout, valid_is_test=listing.valid_is_test)
    if empty := _empty_classes(listing, split):
        cause = f" after skipping {described}" if skipped else ""
        mistakes.append(f"Empty classes{cause}: {abridge(list(map(quoted, empty)))}. Add photos, or remove the class.")
    if not allow_conflicts and (conflicts := _conflicts(split, unreadable, listing)):
        mistakes.append(f"The same image is in two classes: {abridge(conflicts, 5, '; ')}. Keep each in one.")
    if not allow_conflicts:
        mistakes += spelling_mistakes(listing.train_labels)
    if not photos and not mistakes:
        mistakes.append(
            "It holds no image: give a folder with a subfolder of photos for each class, or a CSV of labels."
        )
    if mistakes:
        raise MVCNError(f"Cannot use {source}. {' '.join(mistakes)}")

    if skipped:
        warnings.warn(f"Skipped unreadable images in {source}: {described}.", stacklevel=2)
    if alike := _spelt_alike(listing.train_labels | listing.valid_labels):
        warnings.warn(f"These labels look alike, but count as separate classes: {abridge(alike)}.", stacklevel=2)
    return split


def held_out(splits: Iterable[Split]) -> list[Sample]:
    """The photos to score: of each split its validation set, or else its test set, or else all that it has."""
    return [sample for split in splits for sample in split.valid or split.read_test() or split.train]


def old_photos(splits: Iterable[Split]) -> list[Sample]:
    """The photos to learn old classes from: of each split its validation set, or else its training set."""
    parts = (split.train or split.valid if split.valid_is_test else split.valid or split.train for split in splits)
    return [sample for part in parts for sample in part]


def is_frame(data: Any) -> bool:
    """Whether it is a DataFrame, told without the cost of importing pandas."""
    return hasattr(data, "itertuples")


def _list(data: Any, options: ReadingOptions) -> Listing:
    if is_frame(data):
        return read_table(data, options)
    if isinstance(data, Mapping):
        return _list_by_label(data, options.folder or Path.cwd())
    if not isinstance(data, str | os.PathLike):
        raise MVCNError(
            "The data must be a folder, a .zip, a table, a DataFrame or a dict from labels to photos, "
            f"not a {type(data).__name__}."
        )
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
    if path.suffix.lower() == ".xml":
        raise MVCNError(f"{path} is XML: for Pascal VOC, give the folder that holds the photos and their XML files.")
    if path.suffix.lower() in (".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise MVCNError(f"{path} is an archive, but no .zip: unpack it first.")
    return read_table(path, options)


def _list_by_label(data: Mapping[Any, Any], root: Path) -> Listing:
    """Each label has a photo or a folder, or a list or a batch of such."""
    listing = Listing(root)
    for key, given in data.items():
        if not (label := clean_label(cell_text(key))) or is_garbled(label):
            listing.mistakes.append(f"The label {key!r} is blank or garbled: retype it.")
            continue
        is_one = isinstance(given, str | bytes | io.IOBase) or getattr(given, "ndim", 0) in (2, 3)
        listing.add(label, [], is_valid=False)
        for photo in map(plain_photo, given if isinstance(given, Iterable) and not is_one else [given]):
            path = root / os.path.expanduser(photo) if isinstance(photo, str | Path) else None
            photos = without_masks(find_images([path])) if path and path.is_dir() else [path or photo]
            listing.add(label, photos, is_valid=False)
    return listing


def _path(sample: Sample) -> str:
    return str(sample.image) if isinstance(sample.image, os.PathLike) else ""


def _in_order(samples: list[Sample], skipped: Unreadable) -> list[Sample]:
    kept = {(key, each.label): each for each in samples if (key := key_of(each.image)) not in skipped}
    return sorted(kept.values(), key=lambda sample: (sample.label, _path(sample)))


def _describe(unreadable: list[tuple[Any, str]], listing: Listing) -> str:
    names: dict[str, list[str]] = defaultdict(list)
    for photo, reason in unreadable:
        names[reason].append(listing.show(photo) if len(names[reason]) < 10 else "")  # the rest are only counted
    causes = [f"{abridge(group)} ({reason})" for reason, group in names.items()]
    rest = sum(map(len, list(names.values())[_MOST_CAUSES:]))
    return "; ".join(causes[:_MOST_CAUSES]) + (f"; and {rest} more for other reasons" if rest else "")


def _empty_classes(listing: Listing, split: Split) -> list[str]:
    """A class with training images may go without validation images."""
    trained, validated = ({sample.label for sample in samples} for samples in (split.train, split.valid))
    return sorted((listing.train_labels | (listing.valid_labels - validated)) - trained)


def _conflicts(split: Split, unreadable: Unreadable, listing: Listing) -> list[str]:
    def content(photo: Path | Crop) -> Hashable:
        return hashlib.sha256(Path(photo).read_bytes()).digest()

    files = [each for each in split.train + split.valid if _path(each) and each.image not in unreadable]
    return [
        abridge([f"{listing.show(sample.image)} ({sample.label})" for sample in _labels_first(same_bytes)], 3, " = ")
        # First by size, so that few files need hashing.
        for same_size in _disputed(files, lambda photo: (os.path.getsize(photo), getattr(photo, "box", ())))
        for same_bytes in _disputed(same_size, content)
    ]


def _labels_first(samples: list[Sample]) -> list[Sample]:
    """One of each label leads, so that an abridged list still shows the conflict."""
    return list(dict.fromkeys([*{sample.label: sample for sample in samples}.values(), *samples]))


def _disputed(samples: list[Sample], key: Callable[[Any], Hashable]) -> list[list[Sample]]:
    """The groups of samples whose files agree in `key` but whose labels differ."""
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample.image)].append(sample)
    return [group for group in groups.values() if len({sample.label for sample in group}) > 1]


def spelling_mistakes(labels: Iterable[str]) -> list[str]:
    alike = abridge(_spelt_alike(labels))
    return [f"These labels look alike: {alike}. Spell one class one way, and name two apart."] if alike else []


def _spelt_alike(labels: Iterable[str]) -> list[str]:
    groups = defaultdict(list)
    for label in sorted(labels):
        plain = unicodedata.normalize("NFKC", label).casefold()
        groups[re.sub(r"\.0*$", "", re.sub(r"_|(?<=\w)-(?=\w)", " ", plain))].append(quoted(label))
    return [" and ".join(group) for group in groups.values() if len(group) > 1]


def readable_images(paths: Any, skip_unreadable: bool, *, headers_only: bool = False) -> list[Any]:
    """The given files, the images under the given folders, and the photos or boxes that the given tables list.

    `headers_only` leaves damage for `sparing` to find.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) or is_frame(paths) else list(paths)
    files: list[Any] = []
    for is_listing, sources in groupby(given, _lists_photos):
        if is_listing:
            tables = (each if is_frame(each) else Path(each).expanduser() for each in sources)
            files += [photo for table in tables for photo in photos_in_table(table)]
        else:
            files += find_images(sources)
    on_disk = [photo for photo in files if isinstance(photo, os.PathLike)]
    unreadable = find_unreadable(on_disk, headers_only=headers_only)
    if unreadable and headers_only and not skip_unreadable:  # the run ends here, so name them all
        unreadable = find_unreadable(on_disk)
    report_unreadable(unreadable, files, skip_unreadable)
    return [file for file in files if key_of(file) not in unreadable]


def _lists_photos(source: Any) -> bool:
    return is_frame(source) or (str(source).lower().endswith(TABLE_SUFFIXES) and not os.path.isdir(source))


def sparing(opener: Callable[[Any], Any], unreadable: Unreadable, stand_in: Any) -> Callable[[Any], Any]:
    """`opener`, but that an unreadable file is noted, and `stand_in` keeps its place in the batch."""

    def spared(photo: Any) -> Any:
        try:
            return opener(photo)
        except MVCNError as error:
            unreadable[key_of(photo)] = why_unreadable(error)
            return stand_in

    return spared


def report_unreadable(unreadable: Unreadable, files: Iterable[Any], skip_unreadable: bool) -> None:
    """Raise, or warn where they may be skipped and some file is left."""
    if not unreadable:
        return
    named = (
        (key if isinstance(key, str | os.PathLike) else "a photo in memory", why) for key, why in unreadable.items()
    )
    listed = abridge(sorted(f"{name} ({reason})" for name, reason in named))
    if not skip_unreadable:
        raise MVCNError(
            f"Unreadable images: {listed}. Mend or remove them, or pass skip_unreadable=True (--skip-unreadable)."
        )
    if all(key_of(file) in unreadable for file in files):
        raise MVCNError(f"Unreadable images: {listed}")
    warnings.warn(f"Skipped unreadable images: {listed}", stacklevel=3)
