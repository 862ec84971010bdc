"""Find the photos that a table's cells name, and the header above them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mvcn_fast._data.images import has_image_suffix
from mvcn_fast._data.rows import Row, header_key, spread
from mvcn_fast._data.samples import abridge
from mvcn_fast._data.walking import Role, is_generic, role_and_rest, subfolders
from mvcn_fast._errors import MVCNError


class PhotoNames:
    """Names that start from `root`, with their extension or, as Kaggle's ids, without."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_stem: dict[str, dict[str, list[Path]]] = {}

    def file(self, name: str) -> Path | None:
        """The file of that name, though it was typed on Windows, or its accents were composed another way."""
        tidy = _tidy(name)
        for spelling in dict.fromkeys([name, tidy, *(unicodedata.normalize(form, tidy) for form in ("NFC", "NFD"))]):
            if os.path.isfile(path := self._joined(spelling)):
                return Path(path)
        return None

    def with_suffix(self, name: str) -> list[Path]:
        """The photos called `name` and an extension."""
        folder, stem = os.path.split(self._joined(_tidy(name)))
        if folder not in self._by_stem:
            self._by_stem[folder] = _photos_by_stem(folder)
        return self._by_stem[folder].get(unicodedata.normalize("NFC", stem), []) if name.strip() else []

    def meant(self, name: str) -> list[Path]:
        """One file, which may be missing, or the several that differ in their extension alone."""
        return [file] if (file := self.file(name)) else self.with_suffix(name) or [Path(self._joined(_tidy(name)))]

    def is_there(self, name: str) -> bool:
        return bool(self.file(name) or self.with_suffix(name))

    def is_file_name(self, name: str) -> bool:
        return has_image_suffix(name) or bool(self.file(name))

    def finds_any(self, rows: list[Row]) -> bool:
        return any(self.is_there(cell) for row in spread(rows) for cell in row.cells)

    def _joined(self, name: str) -> str:
        with suppress(ValueError):  # a null byte
            name = os.path.expanduser(name)
        return os.path.normpath(os.path.join(self.root, name))


def photos_for(table: Path, rows: list[Row]) -> PhotoNames:
    """The photos lie beside the table or else, as in Kaggle's downloads, in a folder such as `train_images/`."""
    if (beside := PhotoNames(table.parent.resolve())).finds_any(rows):
        return beside
    role = role_and_rest(table.stem)[0] or Role.TRAIN

    def likely(parent: Path) -> list[Path]:
        return [each for each in subfolders(parent) if role_and_rest(each.name)[0] is role or is_generic(each.name)]

    folders = [folder for outer in likely(beside.root) for folder in (outer, *likely(outer))]
    found = [names for names in map(PhotoNames, folders) if names.finds_any(rows)]
    if len(found) > 1:
        raise MVCNError(
            f"The photos that {table} names are in several folders, {abridge([str(each.root) for each in found])}: "
            "choose one with folder= (--folder)."
        )
    return found[0] if found else beside


def _tidy(name: str) -> str:
    return name.strip().replace("\\", "/")


def _photos_by_stem(folder: str) -> dict[str, list[Path]]:
    photos = defaultdict(list)
    with suppress(OSError, ValueError):  # any cell is tried as a name, so most of these folders do not exist
        for name in sorted(filter(has_image_suffix, os.listdir(folder))):
            photos[unicodedata.normalize("NFC", os.path.splitext(name)[0])].append(Path(folder, name))
    return photos


_FILE_HEADER = re.compile(r"(file|image|img|photo|picture)_?(name|path|file|id)?s?|fname|path|id|id_code")
_HEAD = 1000  # rows. A table with no file name that far down has ids, and trying each cell as a file is slow


def split_header(rows: list[Row], photos: PhotoNames) -> tuple[Row | None, list[Row]]:
    """The header is the nearest row above the first photo that is unlike the data. Titles stand above it."""
    start, names = first_photo(rows, photos) or (1, 0)
    above = [index for index in reversed(range(start)) if rows[index].width > 1]
    # A heading that we know outranks a nearer row, which may hold units, or an id whose photo is missing.
    known = [index for index in above if is_file_header(rows[index].cell(names))]
    for index in known or above:
        header = rows[index]
        data = [row for row in rows[index + 1 :] if row.cells != header.cells]  # joined files repeat their header
        if known or not _resembles(header, data, names):
            return header, data
    return None, [row for index, row in enumerate(rows) if index >= start or row.width > 1]


def is_file_header(name: str) -> bool:
    return bool(_FILE_HEADER.fullmatch(header_key(name)))


def first_photo(rows: list[Row], photos: PhotoNames) -> tuple[int, int] | None:
    """The row and the column. Ids count only where nothing is a file's name, since a title may look like one."""

    def first(names_photo: Callable[[str], object], among: list[Row]) -> tuple[int, int] | None:
        cells = ((i, j, row.cell(j)) for i, row in enumerate(among) for j in range(row.width))
        return next(((i, j) for i, j, cell in cells if names_photo(cell)), None)

    return first(photos.is_file_name, rows[:_HEAD]) or first(photos.with_suffix, rows)


def _resembles(row: Row, data: list[Row], names: int) -> bool:
    """Whether `row` is data with a mistyped file name, which must be reported and not taken for the header."""
    if row.cells == [str(column) for column in range(row.width)]:  # pandas' default header
        return False
    if re.search(r"\w[/\\]\w|\.\w{3}$", row.cell(names)):
        return True
    return any(cell and cell == theirs for other in data for cell, theirs in zip(row.cells, other.cells, strict=False))
