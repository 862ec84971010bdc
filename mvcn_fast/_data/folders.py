"""Read a folder of photos: through its wrappers, into training and validation parts, and those into classes."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from mvcn_fast._data.class_depth import Place, choose_depth, class_of, warn_of_namesakes
from mvcn_fast._data.folder_tables import (
    has_standard_table,
    outweighs_folder_name,
    read_folder_table,
    tables_in,
)
from mvcn_fast._data.samples import Listing, ReadingOptions, abridge, clean_label, is_garbled, quoted
from mvcn_fast._data.walking import (
    Role,
    contents,
    ends_generically,
    has_images,
    holds_classes,
    identity,
    is_generic,
    role_and_rest,
    role_of,
    subfolders,
    walk,
)
from mvcn_fast._errors import MVCNError

Roles = dict[Path, Role | None]

_PLAIN = {"train", "training", "valid", "val", "validation", "test", "testing"}


def find_images(paths: Iterable[str | Path]) -> Iterator[Path]:
    """Yield each file in `paths` and the images under each folder, lazily and in a stable order."""
    sources = [Path(os.path.expanduser(path)) for path in paths]
    if missing := [str(path) for path in sources if not os.path.exists(path)]:
        raise MVCNError(f"No such file or folder: {abridge(missing)}.")
    if empty := [str(path) for path in sources if path.is_dir() and not has_images(path)]:
        raise MVCNError(f"No image in {abridge(empty)}.")
    for path in sources:
        yield from walk(path, set()) if path.is_dir() else [path]


def read_folders(root: Path, options: ReadingOptions | None = None) -> Listing:
    """List `root/CLASS/...`, `root/train/CLASS/...` and `root/valid/CLASS/...`, or such folders with tables.

    Without `options` the user cannot choose a depth, so a doubt about it is only a warning.
    """
    listing, reading = Listing(root), options or ReadingOptions()
    inner = _unwrapped(root, reading)
    roles = _roles(inner)
    if table := read_folder_table(inner, reading):
        _add_table(listing, table, roles, is_valid=False)
        return listing

    parts = _parts(listing, inner, roles, reading) if _is_split(roles) else {inner: False}
    depth = reading.class_depth
    for folder, is_valid in parts.items():
        if folder != inner and (table := read_folder_table(folder, reading)):
            _add_table(listing, table, {}, is_valid=is_valid)
            continue
        photos = _photos_by_place(listing, folder)
        if depth is None and photos:  # the first part decides: valid/ may have too few classes to tell
            depth = choose_depth(
                photos, listing.show(folder) if folder != root else str(root), may_refuse=bool(options)
            )
        _add_classes(listing, folder, photos, depth or 1, is_valid=is_valid)
    if False in parts.values() and inner not in parts and not listing.train_labels and not listing.mistakes:
        listing.mistakes.append("The training folder is empty: put a folder of photos for each class in it.")
    return listing


def _unwrapped(folder: Path, options: ReadingOptions) -> Path:
    """Past the lone folders that cannot be a class, as in `archive/photos/` and `seg_train/seg_train/`."""
    while not tables_in(folder, options):
        folders, images = contents(folder)
        filled = list(filter(has_images, folders))
        if images or len(filled) != 1 or not _is_wrapper(filled[0], options):
            break
        folder = filled[0]
    return folder


def _is_wrapper(folder: Path, options: ReadingOptions) -> bool:
    tables = tables_in(folder, options)
    if tables and contents(folder)[1] and not (is_generic(folder.name) or role_of(folder.name)):
        return outweighs_folder_name(tables[0], options)
    if tables or _wraps_a_split(folder):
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
        if role is Role.TRAIN and rest and rest in held_out and _holds_labels(folder)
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
        return not others and any(map(_holds_labels, _having(roles, Role.VALID)))
    if not others:
        return True
    if not _holds_labels(train[0]):
        return False
    if _having(roles, Role.VALID, Role.TEST):
        return True
    if len(others) > 1 and all(map(holds_classes, others)):
        return False  # every class has subfolders, so those of train/ say nothing
    raise MVCNError(
        f"Cannot tell whether {train[0]} is a class or the training set, since {others[0].name}/ lies beside it. "
        "If it is the training set, give its path. If it is a class, move its photos out of their subfolders."
    )


def _parts(listing: Listing, parent: Path, roles: Roles, options: ReadingOptions) -> dict[Path, bool]:
    """The folders to read, and whether each is for validation."""
    if unused := [listing.show(path) for path in _others(roles) + contents(parent)[1]]:
        warnings.warn(f"Not used, being outside train/ and valid/ in {listing.root}: {abridge(unused)}.", stacklevel=2)
    listing.unread_test = next((listing.show(test) for test in _having(roles, Role.TEST) if _holds_labels(test)), None)
    return {
        _unwrapped(folder, options): role is Role.VALID
        for role in (Role.TRAIN, Role.VALID)
        for folder in _having(roles, role)
    }


def _add_table(listing: Listing, table: Listing, roles: Roles, *, is_valid: bool) -> None:
    """A table beside train/ and test/ may list the photos of both."""
    listing.mistakes += table.mistakes
    listing.layout = listing.layout or table.layout
    parts = {sample: next(filter(None, map(roles.get, sample.image.parents)), None) for sample in table.train}
    is_split = Role.TRAIN in parts.values()
    held_out = Role.VALID if table.valid or Role.VALID in parts.values() else Role.TEST
    for sample, role in parts.items():
        if not is_split or role in (None, Role.TRAIN, held_out):
            listing.add(sample.label, [sample.image], is_valid=is_valid or (is_split and role is held_out))
    for sample in table.valid:
        listing.add(sample.label, [sample.image], is_valid=True)


def _photos_by_place(listing: Listing, parent: Path) -> dict[Place, list[Path]]:
    folders, loose = contents(parent)
    if loose:
        listing.mistakes.append(
            f"Images without a class folder: {abridge([listing.show(path) for path in loose])}. "
            "Put each in a folder named for its class, and give the folder that holds those, or give a CSV of labels."
        )
    if nested := next(filter(_wraps_a_split, folders), None):
        listing.mistakes.append(
            f"{nested} holds a training folder, so it is no class: give its own path, or arrange train/CLASS/."
        )
        return {}
    photos: dict[Place, list[Path]] = {}
    for folder in folders:
        for photo in walk(folder, {identity(parent), identity(listing.root)}):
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
        if len(group) == depth - 1 and folder.name != "models" and not has_images(folder)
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


def _wraps_a_split(folder: Path) -> bool:
    roles = _roles(folder)
    train = _having(roles, Role.TRAIN)
    return bool(train) and (bool(_having(roles, Role.VALID, Role.TEST)) or _holds_labels(train[0]))


def _holds_labels(folder: Path) -> bool:
    return has_standard_table(folder) or holds_classes(folder)


def _having(roles: Roles, *wanted: Role) -> list[Path]:
    return [folder for folder, role in roles.items() if role in wanted]


def _others(roles: Roles) -> list[Path]:
    return [folder for folder, role in roles.items() if role is None and has_images(folder)]
