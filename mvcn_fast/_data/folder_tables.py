"""Read a folder whose labels are in a table inside it, as Hugging Face, Roboflow and Kaggle give them out."""

import warnings
from pathlib import Path

from mvcn_fast._data.samples import Listing, ReadingOptions, abridge
from mvcn_fast._data.table import ROBOFLOW_TABLE, TABLE_SUFFIXES, may_list_photos, read_table
from mvcn_fast._data.walking import (
    Role,
    contents,
    files,
    has_images,
    is_generic,
    role_and_rest,
    role_of,
    subfolders,
    words,
)
from mvcn_fast._errors import MVCNError

_STANDARD = ("metadata.csv", "metadata.jsonl", ROBOFLOW_TABLE)


def has_standard_table(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _STANDARD)


def tables_in(folder: Path, options: ReadingOptions) -> list[Path]:
    """Those that may hold its labels: of a standard name or, where no folder names a class, any that lists photos."""
    if standard := [folder / name for name in _STANDARD if (folder / name).is_file()]:
        return standard
    tables = [
        file
        for file in files(folder)
        if file.suffix.lower() in TABLE_SUFFIXES
        and not file.name.startswith("~$")  # Excel's note that a workbook is open
        and "submission" not in words(file.stem)
        and role_and_rest(file.stem)[0] is not Role.TEST
    ]
    return [] if not tables or _class_folders(folder) else [each for each in tables if may_list_photos(each, options)]


def read_folder_table(folder: Path, options: ReadingOptions) -> Listing | None:
    """None where the folder has no table, or one that adds nothing to its class folders."""
    tables = tables_in(folder, options)
    if not tables:
        return None
    if options.label_col is None and len(_class_folders(folder)) > 1 and not contents(folder)[1]:
        return None if options.class_depth else _unless_as_the_folders(tables[0], options)
    if len(tables) > 1:
        names = abridge([table.name for table in tables])
        raise MVCNError(f"Cannot tell which table in {folder} holds the labels, of {names}: give its own path.")
    try:
        listing = read_table(tables[0], options, only_headed=tables[0].stem == "metadata")
    except MVCNError as error:
        raise MVCNError(f"Cannot take the labels of {folder} from {tables[0].name}. {error}") from error
    listing.mistakes = [f"In {folder.name}/{tables[0].name}: {mistake}" for mistake in listing.mistakes]
    return listing


def outweighs_folder_name(table: Path, options: ReadingOptions) -> bool:
    """A lone folder of photos may be the one new class, with a table of notes on them."""
    if options.class_depth:
        return False
    try:
        read_table(table, options, only_headed=True)
    except MVCNError as error:
        warnings.warn(f"Took {table.parent.name} for a class, and did not use its {table.name}. {error}", stacklevel=2)
        return False
    return True


def _unless_as_the_folders(table: Path, options: ReadingOptions) -> Listing | None:
    """Beside class folders it often holds captions or numbers. It counts where it groups the photos otherwise."""
    try:
        listing = read_table(table, options, only_headed=True)
    except MVCNError as error:
        warnings.warn(f"Took the classes from the folders, and did not use {table}. {error}", stacklevel=2)
        return None
    classes = set(_class_folders(table.parent))
    pairs = {
        (next(filter(classes.__contains__, sample.image.parents), None), sample.label)
        for sample in listing.train + listing.valid
    }
    folders, labels = {folder for folder, _ in pairs}, {label for _, label in pairs}
    is_renaming = len(pairs) == len(folders) == len(labels)
    return None if folders <= {None} or (is_renaming and not listing.valid) else listing


def _class_folders(folder: Path, depth: int = 3) -> list[Path]:
    """The folders of photos whose names say more than `images` or `train`. Wrappers go no deeper than `depth`."""
    found = []
    for inner in filter(has_images, subfolders(folder)):
        is_plain = is_generic(inner.name) or role_of(inner.name)
        found += _class_folders(inner, depth - 1) if is_plain and depth else [inner]
    return found
