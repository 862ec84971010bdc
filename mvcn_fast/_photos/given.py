"""The photos that a user gives to one call, by the part that they play in it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mvcn_fast._photos.images import ahead, check_readable
from mvcn_fast._photos.listing import find_images, held_out, old_photos, read_split, readable_images, report_unreadable
from mvcn_fast._photos.samples import Sample, Split

Reader = Callable[..., Split]
"""`read_split`, or a function that takes further kinds of data too."""
_OF_ONE_TABLE = ("fn_col", "label_col", "folder")


@dataclass(frozen=True)
class TeachingPhotos:
    new: Split
    old: Sequence[Sample] = ()
    unlabelled: Sequence[Any] = ()


def read_teaching_photos(
    data: Any, base_data: Any = None, unlabelled: Any = None, read: Reader = read_split, **reading: Any
) -> TeachingPhotos:
    """`reading` holds the options of `read_split`. Those that describe one table hold for `data` alone."""
    if isinstance(data, TeachingPhotos):
        return data
    general = {name: value for name, value in reading.items() if name not in _OF_ONE_TABLE}
    return TeachingPhotos(
        Split([], []) if data is None else read(data, **reading),
        [] if base_data is None else read_old_photos(base_data, read, **general),
        [] if unlabelled is None else [*readable_photos(unlabelled, reading.get("skip_unreadable", False)).values()],
    )


def read_training_photos(
    data: Any, unlabelled: Any = None, read: Reader = read_split, **reading: Any
) -> TeachingPhotos:
    """Labelled photos of any classes, from one source or a list, and unlabelled ones."""
    if isinstance(data, TeachingPhotos):
        return data
    splits = [read(source, **reading) for source in (data if isinstance(data, list) else [data])]
    train, valid = ([sample for split in splits for sample in getattr(split, part)] for part in ("train", "valid"))
    return replace(read_teaching_photos(None, None, unlabelled, **reading), new=Split(train, valid))


def read_old_photos(data: Any, read: Reader = read_split, **reading: Any) -> list[Sample]:
    """Photos to learn old classes from: like `read_held_out`, but never a test set."""
    return old_photos(_splits(data, read, reading))


def read_held_out(data: Any, read: Reader = read_split, **reading: Any) -> list[Sample]:
    """Photos to score, from one source or a list: of each its validation set, or else its test set, or else all."""
    return held_out(_splits(data, read, reading))


def readable_photos(photos: Any, skip_unreadable: bool = False) -> dict[int, Any]:
    """Photos without labels, from files, folders, tables or memory, by their place once folders are searched."""
    if hasattr(photos, "itertuples"):
        return dict(enumerate(readable_images(photos, skip_unreadable)))
    is_list = hasattr(photos, "__iter__") and not (isinstance(photos, str | bytes) or hasattr(photos, "read"))
    given = list(photos) if is_list and getattr(photos, "ndim", 0) not in (2, 3) else [photos]
    if all(isinstance(each, str | Path) for each in given):
        return dict(enumerate(readable_images(given, skip_unreadable)))
    found = [each for item in given for each in (find_images([item]) if isinstance(item, str | Path) else [item])]
    names = [file_of(each) or f"photo {at + 1}" for at, each in enumerate(found)]
    reasons: Any = {name: why for name, why in zip(names, ahead(check_readable, found), strict=True) if why}
    # One batch of a stream may hold nothing readable, which is no reason to end the stream.
    report_unreadable(reasons, [*names, "the next batch"], skip_unreadable)
    return {at: each for at, each in enumerate(found) if names[at] not in reasons}


def file_of(photo: Any) -> str | None:
    """Return the name of a photo's file, or None for a photo in memory."""
    return str(photo) if isinstance(photo, str | os.PathLike) else None


def _splits(data: Any, read: Reader, reading: dict[str, Any]) -> list[Split]:
    sources = data if isinstance(data, list | tuple) else [data]
    return [read(source, allow_conflicts=True, **reading) for source in sources]
