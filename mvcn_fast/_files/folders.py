"""Find images in folders, and read classes from the folders' names."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from mvcn_fast._errors import MVCNError
from mvcn_fast._files.images import is_image
from mvcn_fast._files.samples import Listing, abridge, clean_label, is_garbled

# Besides these, every name that starts with a dot.
_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_TRAIN = {"train", "training"}
_VALID = {"valid", "val", "validation"}
_TEST = {"test", "testing"}


def find_images(paths: Iterable[str | Path]) -> Iterator[Path]:
    """Yield each file in `paths` and the images under each folder, lazily and in a stable order."""
    sources = [Path(os.path.expanduser(path)) for path in paths]
    if missing := [str(path) for path in sources if not os.path.exists(path)]:
        raise MVCNError(f"No such file or folder: {', '.join(missing)}.")
    if empty := [str(path) for path in sources if path.is_dir() and not _has_images(path)]:
        raise MVCNError(f"No image in {', '.join(empty)}.")
    for path in sources:
        yield from _walk(path, set()) if path.is_dir() else [path]


def read_folders(root: Path) -> Listing:
    """List `root/CLASS/...`, or `root/train/CLASS/...` and `root/valid/CLASS/...`."""
    listing = Listing(root)
    folders, images = _contents(root)
    if not _is_split(folders):
        _add_classes(listing, root, is_valid=False)
        return listing

    for folder in _named(folders, _TRAIN | _VALID):
        _add_classes(listing, folder, is_valid=folder.name.lower() in _VALID)
    if unused := [listing.show(path) for path in _others(folders) + images]:
        warnings.warn(f"Not used, being outside train/ and valid/ in {root}: {abridge(unused)}.", stacklevel=3)
    if _named(folders, _TRAIN) and not listing.train_labels and not listing.mistakes:
        listing.mistakes.append("The training folder is empty: put a folder of photos for each class in it.")
    return listing


def _is_split(folders: list[Path]) -> bool:
    """Tell train/ and valid/ from classes of those names, as in bus/ car/ train/ or valid/ invalid/."""
    train, others = _named(folders, _TRAIN), _others(folders)
    if not train:
        return not others and any(_holds_classes(folder) for folder in _named(folders, _VALID))
    if not others:
        return True
    if not _holds_classes(train[0]):
        return False
    if _named(folders, _VALID | _TEST):
        return True
    if len(others) > 1 and all(_holds_classes(folder) for folder in others):
        return False  # every class has subfolders, so those of train/ say nothing
    raise MVCNError(
        f"Cannot tell whether {train[0]} is a class or the training set, since {others[0].name}/ lies beside it. "
        "If it is the training set, give its path. If it is a class, move its photos out of their subfolders."
    )


def _add_classes(listing: Listing, parent: Path, *, is_valid: bool) -> None:
    folders, loose = _contents(parent)
    if loose:
        listing.mistakes.append(
            f"Images without a class folder: {abridge([listing.show(path) for path in loose])}. "
            "Put each in a folder named for its class, and give the folder that holds those, or give a CSV of labels."
        )
    if nested := next(filter(_wraps_a_split, folders), None):
        listing.mistakes.append(
            f"{nested} holds a training folder, so it is no class: give its own path, or arrange train/CLASS/."
        )
    for folder in folders:
        images = list(_walk(folder, {_identity(parent), _identity(listing.root)}))
        label = clean_label(folder.name)
        if not label or is_garbled(label):
            listing.mistakes.append(f"The class folder {folder.name!r} has a blank or garbled name: rename it.")
        elif images or folder.name != "models":  # fastai keeps its checkpoints beside the data
            listing.add(label, images, is_valid=is_valid)


def _wraps_a_split(folder: Path) -> bool:
    subfolders = [folder / name for name, is_folder in _entries(folder) if is_folder]
    train = _named(subfolders, _TRAIN)
    return bool(train) and (bool(_named(subfolders, _VALID | _TEST)) or _holds_classes(train[0]))


def _named(folders: list[Path], names: set[str]) -> list[Path]:
    return [folder for folder in folders if folder.name.lower() in names]


def _others(folders: list[Path]) -> list[Path]:
    return [folder for folder in folders if folder.name.lower() not in _TRAIN | _VALID | _TEST and _has_images(folder)]


def _holds_classes(folder: Path) -> bool:
    subfolders, images = _contents(folder)
    return len(images) < sum(map(_has_images, subfolders))


def _has_images(folder: Path) -> bool:
    return next(_walk(folder, set()), None) is not None


def _walk(folder: Path, seen: set[tuple[int, int]]) -> Iterator[Path]:
    """Enter each real folder once, so that symbolic links cannot loop."""
    if (identity := _identity(folder)) in seen:
        return
    seen.add(identity)
    for name, is_folder in _entries(folder):
        if is_folder:
            yield from _walk(folder / name, seen)
        elif is_image(path := folder / name):
            yield path


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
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
                if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
            )
    except OSError as error:
        raise MVCNError(f"Cannot list {folder}: {error.strerror}.") from error
