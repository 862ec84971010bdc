"""Find the photos that a table's cells name, and the header above them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice, takewhile
from operator import eq
from pathlib import Path
from urllib.parse import unquote

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import has_image_suffix
from mvcn_fast._photos.rows import InMemory, Row, header_key, spread
from mvcn_fast._photos.samples import name_and_box
from mvcn_fast._photos.walking import Role, all_files, names_no_class, role_and_rest, subfolders

_ELSEWHERE = re.compile(r"/|[a-zA-Z][a-zA-Z\d]*:/")  # a path on another computer, or an address
_MOST_SEARCHED = 2_000_000  # files


class PhotoNames:
    """Names that start from `root`, with their extension or, as Kaggle's ids, without.

    A name may also be the end of the path of one of `further`, if `may_skip` allows each folder that it leaves out.
    """

    def __init__(self, root: Path, further: Iterable[Path] = (), may_skip: Callable[[str], bool] = bool) -> None:
        self.root, self._may_skip = root, may_skip
        self._by_stem: dict[str, dict[str, list[Path]]] = {}
        self._further = defaultdict(list)
        for photo in further:
            for name in (photo.name, photo.stem):
                self._further[_composed(name)].append(photo)

    def found(self, name: str) -> list[Path]:
        """The file that is meant, though it was typed on Windows or with other accents, or several that may be."""
        name = name_and_box(name)[0]
        if not (tidy := _tidy(name)):
            return []
        for spelling in dict.fromkeys([name, tidy, _composed(tidy), unicodedata.normalize("NFD", tidy)]):
            if os.path.isfile(path := self._joined(spelling)):
                return [Path(path)]
        folder, stem = os.path.split(self._joined(tidy))
        if folder not in self._by_stem:
            self._by_stem[folder] = _photos_by_stem(folder)
        return self._by_stem[folder].get(_composed(stem)) or self._searched(_composed(tidy))

    def meant(self, name: str) -> list[Path]:
        """As `found`, but where there is none, the file that is missing."""
        return self.found(name) or [Path(self._joined(_tidy(name_and_box(name)[0])))]

    def is_there(self, name: str) -> bool:
        return isinstance(name, InMemory) or bool(self.found(name))

    def is_file_name(self, name: str) -> bool:
        """Whether it is a photo's whole name, and no mere id."""
        return has_image_suffix(name_and_box(name)[0]) or os.path.isfile(self._joined(_tidy(name)))

    def share_found(self, rows: list[Row]) -> float:
        """The share of the rows that name a photo that is there."""
        return sum(any(map(self.is_there, row.cells)) for row in spread(rows)) / max(1, len(spread(rows)))

    def _joined(self, name: str) -> str:
        with suppress(ValueError):  # a null byte
            name = os.path.expanduser(name)
        return os.path.normpath(os.path.join(self.root, name))

    def _searched(self, name: str) -> list[Path]:
        if is_elsewhere := _ELSEWHERE.match(name):  # Label Studio writes /data/local-files/?d=PATH
            name = _composed(unquote(name.rpartition("?d=")[2].partition("?")[0]))
        *folders, last = [part for part in name.split("/") if part != "."] or [""]
        photos = self._further.get(last, [])
        if is_elsewhere:  # and puts eight digits before the name of an upload
            photos = photos or self._further.get(re.sub(r"^[\da-f]{8}-", "", last), [])
        shared = {photo: sum(takewhile(bool, map(eq, _folders(photo)[::-1], folders[::-1]))) for photo in photos}
        if is_elsewhere:
            return [photo for photo, count in shared.items() if count == max(shared.values())]
        skipped = slice(len(self.root.parts), -len(folders) or None)
        return [
            photo
            for photo, count in shared.items()
            if count == len(folders) and all(map(self._may_skip, _folders(photo)[skipped]))
        ]


def photos_for(rows: list[Row], root: Path, role: Role | None, known: list[Path] | None = None) -> PhotoNames:
    """The photos lie in `root`, or else below it in folders such as `train_images/`, as in Kaggle's downloads.

    They may lie in any folder where the table names places on another computer, or lies among the `known` photos.
    """
    if (beside := PhotoNames(root)).share_found(rows):
        return beside
    is_elsewhere = any(_ELSEWHERE.match(_tidy(cell)) for row in spread(rows) for cell in row.cells)
    photos = list(known or ())
    if known is None:
        with suppress(MVCNError):  # the search is a favour, and the missing photos get their own message
            tops = [root] if is_elsewhere else [top for top in subfolders(root) if names_no_class(top.name)]
            files = islice((file for top in tops for file in all_files(top, set())), _MOST_SEARCHED)
            photos.extend(file for file in files if has_image_suffix(file.name))
    # Kaggle numbers the training and the test photos alike.
    roles = {folder: role_below(root, folder) for folder in {photo.parent for photo in photos}}
    if (role := role or Role.TRAIN) in roles.values():
        photos = [photo for photo in photos if roles[photo.parent] in (role, None)]
    if (in_plain_folders := PhotoNames(root, photos, names_no_class)).share_found(rows):
        return in_plain_folders
    return anywhere if known and (anywhere := PhotoNames(root, photos)).share_found(rows) else beside


def role_below(root: Path, folder: Path) -> Role | None:
    """The role that the folders on the way from `root` give."""
    return next(filter(None, (role_and_rest(name)[0] for name in folder.parts[len(root.parts) :])), None)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _folders(photo: Path) -> list[str]:
    return list(map(_composed, photo.parts[:-1]))


def _tidy(name: str) -> str:
    return name.strip().replace("\\", "/")


def _photos_by_stem(folder: str) -> dict[str, list[Path]]:
    photos = defaultdict(list)
    with suppress(OSError, ValueError):  # any cell is tried as a name, so most of these folders do not exist
        for name in sorted(filter(has_image_suffix, os.listdir(folder))):
            photos[_composed(os.path.splitext(name)[0])].append(Path(folder, name))
    return photos


_FILE_HEADER = re.compile(r"(file|image|img|photo|picture)_?(name|path|file|id)?s?|fname|path|id|id_code")
_HEAD = 1000  # rows. Trying each cell as a file is slow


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

    return first(photos.is_file_name, rows[:_HEAD]) or first(photos.found, rows[:_HEAD])


def _resembles(row: Row, data: list[Row], names: int) -> bool:
    """Whether `row` is data with a mistyped file name, which must be reported and not taken for the header."""
    if row.cells == [str(column) for column in range(row.width)]:  # pandas' default header
        return False
    if re.search(r"\w[/\\]\w|\.\w{3}$", row.cell(names)):
        return True
    return any(cell and cell == theirs for other in data for cell, theirs in zip(row.cells, other.cells, strict=False))
