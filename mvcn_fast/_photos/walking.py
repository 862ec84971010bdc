"""Look into folders, past the clutter of operating systems, and read what their names say."""

import os
import re
from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from pathlib import Path

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import is_image

MAX_DEPTH = 64
TOO_DEEP = f"folders nested over the limit of {MAX_DEPTH} levels"
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_CLUTTER |= {"thumbs.db", "desktop.ini"}


def is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER  # Excel notes so that a workbook is open


def holds_classes(folder: Path) -> bool:
    folders, images = contents(folder)
    return len(images) < sum(map(has_images, folders))


def subfolders(folder: Path) -> list[Path]:
    return [folder / name for name, is_folder in _entries(folder) if is_folder]


def has_images(folder: Path) -> bool:
    return next(walk(folder, set()), None) is not None


def walk(folder: Path, seen: set[tuple[int, int]]) -> Iterator[Path]:
    return filter(is_image, all_files(folder, seen))


def all_files(folder: Path, seen: set[tuple[int, int]], depth: int = 0) -> Iterator[Path]:
    """Enter each real folder once, so that symbolic links cannot loop."""
    if depth > MAX_DEPTH:
        raise MVCNError(f"{folder.parents[MAX_DEPTH]} has {TOO_DEEP}: move the photos up.")
    if (real := identity(folder)) in seen:
        return
    seen.add(real)
    for name, is_folder in _entries(folder):
        yield from all_files(folder / name, seen, depth + 1) if is_folder else [folder / name]


def identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the images directly in `folder`."""
    entries = [(folder / name, is_folder) for name, is_folder in _entries(folder)]
    return (
        [path for path, is_folder in entries if is_folder],
        [path for path, is_folder in entries if not is_folder and is_image(path)],
    )


def _entries(folder: Path) -> list[tuple[str, bool]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(
                (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
                for entry in entries
                if not is_clutter(entry.name)
            )
    except OSError as error:
        raise MVCNError(f"Cannot list {folder}: {error.strerror}.") from error


class Role(Enum):
    TRAIN = "train"
    VALID = "valid"
    TEST = "test"


_ROLES = {
    **dict.fromkeys(["train", "training", "trainval"], Role.TRAIN),
    **dict.fromkeys(["valid", "val", "validation", "validate", "dev", "eval"], Role.VALID),
    **dict.fromkeys(["test", "testing", "holdout"], Role.TEST),
}
_GENERIC = re.compile(r"(photo|image|img|pic|picture|data|dataset|set|archive|download|file)s?|jpe?g|png|\d+")
_BATCH = re.compile(r"default|batch|part|shard|chunk|fold|session|upload|export|task|job|obj|media|raw|all|jpegimages")


def words(name: str) -> list[str]:
    """Of `seg_train`, `Train Set`, `PetImages` and `train2017` alike."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def role_and_rest(name: str) -> tuple[Role | None, list[str]]:
    """The role that a word of `name` gives, and the other words that say anything: `seg` of `seg_train_images`."""
    name = re.sub(r"(?i)\b(train|val|valid|test)(?=set|list|data)", r"\1 ", name)
    telling = [word for word in words(name) if not _GENERIC.fullmatch(word)]
    role = next((_ROLES[word] for word in telling if word in _ROLES), None)
    return role, [word for word in telling if _ROLES.get(word, word) != role]


@lru_cache  # a column repeats a few names
def role_of(name: str) -> Role | None:
    """Of `train` and `Training Set`, but not of `bullet_train`."""
    role, rest = role_and_rest(name)
    return None if rest else role


def is_generic(name: str) -> bool:
    """Whether `name` says only that photos are inside, as `images` and `archive (1)` do. A number may be a class."""
    return role_and_rest(name) == (None, []) and any(not word.isdecimal() for word in words(name))


@lru_cache(4096)
def names_no_class(name: str) -> bool:
    """Whether `name` says at most where or how photos were collected, as `images`, `train` and `batch_2` do."""
    is_batch = all(map(_BATCH.fullmatch, role_and_rest(name)[1])) and not all(map(str.isdecimal, words(name)))
    return is_batch or bool(re.fullmatch(r"\d{4}-\d\d-\d\d", name))


def ends_generically(name: str) -> bool:
    """As `flower_photos` and `PetImages` do."""
    return any(map(is_generic, words(name)[-1:]))
