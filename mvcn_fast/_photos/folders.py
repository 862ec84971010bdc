"""Read a folder of photos: through its wrappers, into training and validation parts, and those into classes."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.class_depth import Place, choose_depth, class_of, warn_of_namesakes
from mvcn_fast._photos.held_out_lists import set_apart
from mvcn_fast._photos.label_files import LabelFiles
from mvcn_fast._photos.masks import without_masks
from mvcn_fast._photos.samples import Crop, Listing, ReadingOptions, abridge, clean_label, is_garbled, quoted
from mvcn_fast._photos.walking import (
    MAX_DEPTH,
    Role,
    all_files,
    contents,
    ends_generically,
    has_images,
    holds_classes,
    identity,
    is_generic,
    names_no_class,
    role_and_rest,
    role_of,
    subfolders,
    walk,
)

Roles = dict[Path, Role | None]

_PLAIN = {"train", "training", "valid", "val", "validation", "test", "testing"}


def find_images(paths: Iterable[Any]) -> Iterator[Any]:
    """Yield each file or box in `paths` and the images under each folder, lazily and in a stable order."""
    sources = [path if isinstance(path, Crop) else Path(os.path.expanduser(path)) for path in paths]
    if missing := [str(path) for path in sources if not os.path.exists(path)]:
        raise MVCNError(f"No such file or folder: {abridge(missing)}.")
    if empty := [str(path) for path in sources if os.path.isdir(path) and not has_images(Path(path))]:
        raise MVCNError(f"No image in {abridge(empty)}.")
    for path in sources:
        yield from walk(Path(path), set()) if os.path.isdir(path) else [path]


def read_folders(root: Path, options: ReadingOptions | None = None) -> Listing:
    """List `root/CLASS/...`, `root/train/CLASS/...` and `root/valid/CLASS/...`, or such folders with tables.

    Without `options` the user cannot choose a depth, so a doubt about it is only a warning.
    """
    reading = options or ReadingOptions()
    files = LabelFiles(root, reading)
    listing = files.read(folders_first=not options or bool(reading.class_depth))
    is_listed = bool(listing.train or listing.valid or listing.mistakes)
    inner = _unwrapped(root)
    roles = _roles(inner)
    if is_listed:  # a part that no table speaks of may have class folders
        paths = (
            Path(sample.image) for sample in listing.train + listing.valid if isinstance(sample.image, os.PathLike)
        )
        listed = {above for folder in {file.parent for file in paths} for above in (folder, *folder.parents)}
        unlisted = {folder: role for folder, role in roles.items() if folder not in listed}
        unlisted = {} if listing.train and _others(roles) else unlisted
        parts = {part: is_valid for part, is_valid in _parts(listing, unlisted, reading).items() if holds_classes(part)}
    elif _is_split(roles):
        if unused := [listing.show(path) for path in _others(roles) + contents(inner)[1]]:
            warnings.warn(f"Not used, being outside train/ and valid/ in {root}: {abridge(unused)}.", stacklevel=2)
        parts = _parts(listing, roles, reading)
    else:
        parts = {inner: False}

    depth = reading.class_depth
    for folder, is_valid in parts.items():
        photos = _photos_by_place(listing, folder)
        if depth is None and photos:  # the first part decides: valid/ may have too few classes to tell
            depth = choose_depth(
                photos, listing.show(folder) if folder != root else str(root), may_refuse=bool(options)
            )
        _add_classes(listing, folder, photos, depth or 1, is_valid=is_valid)
    if (
        False in parts.values()
        and inner not in parts
        and not (listing.train_labels or listing.mistakes or listing.loose)
    ):
        listing.mistakes.append("The training folder is empty: put a folder of photos for each class in it.")
    if options:  # the paper's data sets fix their own parts
        set_apart(listing, files)
    return listing


def _unwrapped(folder: Path) -> Path:
    """Past the lone folders that cannot be a class, as in `archive/photos/` and `seg_train/seg_train/`."""
    for _ in range(MAX_DEPTH):  # a link may lead back
        folders, images = contents(folder)
        filled = list(filter(has_images, folders))
        if images or len(filled) != 1 or not _is_wrapper(filled[0]):
            break
        folder = filled[0]
    return folder


def _is_wrapper(folder: Path) -> bool:
    if _wraps_a_split(folder):
        return role_of(folder.name) is None or folder.name == folder.parent.name
    filled = list(filter(has_images, subfolders(folder)))
    if is_generic(folder.name):
        return bool(filled)
    if role_of(folder.name):
        return folder.name == folder.parent.name and holds_classes(folder)
    is_doubled = folder.name in (folder.parent.name, *(inner.name for inner in filled if holds_classes(inner)))
    return holds_classes(folder) and (is_doubled or (ends_generically(folder.name) and len(filled) > 1))


def _roles(parent: Path) -> Roles:
    """Of each subfolder. `seg_train` has one only beside its like, such as `seg_test`, and with classes inside."""
    names = {folder: role_and_rest(folder.name) for folder in subfolders(parent)}
    held_out = [rest for role, rest in names.values() if role in (Role.VALID, Role.TEST)]
    paired = [
        rest
        for folder, (role, rest) in names.items()
        if role is Role.TRAIN and rest and rest in held_out and holds_classes(folder)
    ]
    roles = {folder: role if not rest or rest in paired else None for folder, (role, rest) in names.items()}
    plain = {role for folder, role in roles.items() if folder.name.lower() in _PLAIN}
    # Beside train/, a trainval/ or a train2/ is as likely a copy as more of the same.
    return {
        folder: None if role in plain and folder.name.lower() not in _PLAIN else role for folder, role in roles.items()
    }


def _is_split(roles: Roles) -> bool:
    """Tell train/ and valid/ from classes of those names, as in bus/ car/ train/ or valid/ invalid/."""
    train, others = _having(roles, Role.TRAIN), _others(roles)
    if not train:
        return not others and any(map(holds_classes, _having(roles, Role.VALID)))
    if not others:
        return True
    if not holds_classes(train[0]):
        return False
    if _having(roles, Role.VALID, Role.TEST):
        return True
    if len(others) > 1 and all(map(holds_classes, others)):
        return False  # every class has subfolders, so those of train/ say nothing
    raise MVCNError(
        f"Cannot tell whether {train[0]} is a class or the training set, since {others[0].name}/ lies beside it. "
        "If it is the training set, give its path. If it is a class, move its photos out of their subfolders."
    )


def _parts(listing: Listing, roles: Roles, options: ReadingOptions) -> dict[Path, bool]:
    """The folders to read, and whether each is for validation."""
    parts = {
        _unwrapped(folder): role is Role.VALID for role in (Role.TRAIN, Role.VALID) for folder in _having(roles, role)
    }
    listing.has_unread_test |= bool(tests := _having(roles, Role.TEST))
    if options.with_test:  # competitions give theirs without labels, as in test/test/ and test/unknown/
        for test in filter(holds_classes, map(_unwrapped, tests)):
            if not all(names_no_class(each.name) or each.name == "unknown" for each in subfolders(test)):
                parts[test] = True
    return parts


def _photos_by_place(listing: Listing, parent: Path) -> dict[Place, list[Path]]:
    folders, loose = contents(parent)
    listing.loose += loose
    if nested := next(filter(_wraps_a_split, folders), None):
        listing.mistakes.append(
            f"{nested} holds a training folder, so it is no class: give its own path, or arrange train/CLASS/."
        )
        return {}
    photos: dict[Place, list[Path]] = {}
    found = (photo for folder in folders for photo in walk(folder, {identity(parent), identity(listing.root)}))
    for photo in without_masks(found):
        photos.setdefault(photo.parts[len(parent.parts) : -1], []).append(photo)
    return photos


def _add_classes(
    listing: Listing, parent: Path, photos: dict[Place, list[Path]], depth: int, *, is_valid: bool
) -> None:
    warn_of_namesakes(photos, depth)
    groups = {place[: depth - 1] for place in photos if len(place) >= depth} | {()}
    empty: dict[Place, list[Path]] = {
        (*group, folder.name): []
        for group in groups
        for folder in subfolders(parent.joinpath(*group))
        # fastai keeps its checkpoints beside the data.
        if len(group) == depth - 1 and folder.name != "models" and not has_images(folder) and not _holds_lists(folder)
    }
    garbled = set()
    for place, paths in (photos | empty).items():
        name = class_of(place, depth)
        if (label := clean_label(name)) and not is_garbled(label):
            listing.add(label, paths, is_valid=is_valid)
        else:
            garbled.add(quoted(name))
    if garbled:
        listing.mistakes.append(f"A class folder has a blank or garbled name: rename {abridge(sorted(garbled))}.")


def _holds_lists(folder: Path) -> bool:
    return any(role_and_rest(file.stem)[0] for file in all_files(folder, set()))


def _wraps_a_split(folder: Path) -> bool:
    roles = _roles(folder)
    train = _having(roles, Role.TRAIN)
    return bool(train) and (bool(_having(roles, Role.VALID, Role.TEST)) or holds_classes(train[0]))


def _having(roles: Roles, *wanted: Role) -> list[Path]:
    return [folder for folder, role in roles.items() if role in wanted]


def _others(roles: Roles) -> list[Path]:
    return [folder for folder, role in roles.items() if role is None and has_images(folder)]
