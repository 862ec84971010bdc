"""Dropped files: first their names and sizes, to say where each goes, and then one photo at a time."""

import io
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from mvcn_fast._backbones.preprocessing import resizes
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.archive import safe_parts
from mvcn_fast._photos.folders import read_folders
from mvcn_fast._photos.images import has_image_suffix, open_image
from mvcn_fast._photos.label_files import LABEL_SUFFIXES
from mvcn_fast._photos.pixels import ANY_BITS, cropped
from mvcn_fast._photos.samples import Crop, Listing, ReadingOptions, name_and_box
from mvcn_fast._photos.walking import holds_classes, is_clutter, subfolders
from mvcn_fast._web.page.session import Session
from mvcn_fast._web.page.workspace import Entry

MOST_MEGABYTES = 50  # a file. A 100-megapixel JPEG has fewer
MOST_LABEL_MEGABYTES = 30  # a drop's label files together, which come in one request and as base64
MOST_PHOTOS = 20_000  # in use at once: the page is sent a line for each
TOO_LARGE = f"larger than the limit of {MOST_MEGABYTES} MB"
_TOO_MANY = f"a workspace holds up to {MOST_PHOTOS:,} photos"
_STAND_IN = b"P1 1 1 0"  # a photo of one pixel
_LONGEST_NAME = 255
_DECODING = threading.Semaphore(2)  # bounds the memory, however many tabs upload


class Dropped(NamedTuple):
    path: str
    size: int
    content: bytes | None = None
    """Of a file that may hold labels, once the page has been asked for it."""


class Destination(NamedTuple):
    """No role, for a file that is left out. No refusal either, if it is clutter or holds labels."""

    role: str = ""
    label: str = ""
    refusal: str = ""
    boxes: Sequence[tuple[str, str, str]] = ()
    """The role, the label and the name under which to send the photo for each of its boxes."""
    is_wanted: bool = False
    """Whether the page must send the list again, with this file's content."""


class Uploads:
    def __init__(self, session: Session) -> None:
        self._session, self._resizes = session, resizes(session.original.backbones[0].preprocessing)

    def destinations(self, role: str, label: str, files: Sequence[Dropped]) -> list[Destination]:
        """Labelled photos that have no `label` take the one that the command line would give them."""
        kept = [file for file in files if not any(map(is_clutter, file.path.split("/")))]
        count = sum(not _may_hold_labels(file) for file in kept)
        if len(self._session.lesson.places) + count > MOST_PHOTOS:
            raise MVCNError(f"{_TOO_MANY}, and these {count:,} files would make more")
        is_placed = label or role == "unsorted"
        found = {file.path: Destination(role, label) for file in kept} if is_placed else _read(role, kept)
        found |= {file.path: Destination(refusal=TOO_LARGE) for file in kept if file.size > MOST_MEGABYTES * 10**6}
        return [found.get(file.path, Destination()) for file in files]

    def add(self, step: str, role: str, label: str, name: str, content: bytes, is_frame: bool = False) -> bool:
        """Whether the photo is new in that place. Where `name` ends in a box, only that is kept.

        The camera's frames of one step are a burst.
        """
        session = self._session
        if len(session.lesson.places) >= MOST_PHOTOS:
            raise MVCNError(_TOO_MANY)
        label = "" if role == "unsorted" else session.lesson.spelt(label)
        bits = session.original.pixel_bits
        with _DECODING:
            if box := name_and_box(name)[1]:
                cropped(open_image(content, bits=bits), box).save(file := io.BytesIO(), "PNG")
                name, content = f"{name}.png", file.getvalue()
            photo = session.workspace.photos.add(
                name[-_LONGEST_NAME:], content, self._check_size, step if is_frame else None, bits
            )
        with session.turn:
            place = session.lesson.places.get(photo)
            if place and (role == "unsorted" or place == (role, label)):
                return False
            if place and place.role != "unsorted":
                where = "as a test photo of" if place.role == "test" else "to"
                raise MVCNError(f"you have already added this photo {where} “{place.label}”, so it stays there")
            session.take([Entry(role, label, (photo,))], step)
        return True

    def _check_size(self, file: Path) -> None:
        if self._resizes:
            return
        database, size = self._session.workspace.database, open_image(file, bits=ANY_BITS).size
        with self._session.turn:
            needed = self._session.original.backbones[0].photo_size or database.note("photo size") or size
            database.set_note("photo size", needed)
        if size != tuple(needed):
            raise MVCNError("this model takes only photos of {} x {} pixels".format(*needed))


def _may_hold_labels(file: Dropped) -> bool:
    return file.path.lower().endswith(LABEL_SUFFIXES)


def _read(role: str, files: Sequence[Dropped]) -> dict[str, Destination]:
    """Lay the drop out in a temporary folder, with its label files and a stand-in for each photo, and read that."""
    notes = list(filter(_may_hold_labels, files))
    if sum(file.size for file in notes) > MOST_LABEL_MEGABYTES * 10**6:
        raise MVCNError(f"the tables and notes of one drop may have up to {MOST_LABEL_MEGABYTES} MB")
    if unsent := [file for file in notes if file.content is None]:
        waiting = Destination(refusal=f"{unsent[0].path} may hold its label, but was not sent")
        return {file.path: waiting._replace(is_wanted=_may_hold_labels(file)) for file in files}

    with TemporaryDirectory(prefix="mvcn_fast-") as temporary:
        root = Path(temporary).resolve()
        paths = {_laid_out(file, root): file.path for file in files}
        try:
            listing = _listing(root)
        except MVCNError as error:
            raise MVCNError(str(error).replace(f"{root}{os.sep}", "").replace(str(root), "the drop")) from error
    found = {
        file.path: Destination(
            refusal="its class is not clear: put it in a folder with the class's name"
            if _is_photo(file)
            else "not a photo"
        )
        for file in files
        if not _may_hold_labels(file)
    }
    for samples, place in (listing.train, "" if role == "test" and listing.valid else role), (listing.valid, "test"):
        for sample in samples:
            if not isinstance(sample.image, Path | Crop):
                raise MVCNError("the photos are inside a table, which the page cannot take: give it to `mvcn add`")
            if (path := paths.get(Path(sample.image))) is None:
                raise MVCNError(f"a table lists {sample.image.name}, which is not among the dropped files")
            if isinstance(sample.image, Crop) and place:
                box = place, sample.label, str(Crop(Path(path), sample.image.box))
                found[path] = Destination(boxes=[*found[path].boxes, box])
            elif found[path].label not in ("", sample.label):
                raise MVCNError(f"{path} is listed as “{found[path].label}” and as “{sample.label}”: keep one")
            else:
                found[path] = Destination(place, place and sample.label, boxes=found[path].boxes)
    return found


def _is_photo(file: Dropped) -> bool:
    """Downloads often lack a suffix."""
    name = file.path.rpartition("/")[2]
    return has_image_suffix(name) or not ("." in name or name.isupper())


def _laid_out(file: Dropped, root: Path) -> Path | None:
    """None for a name that no file here can have."""
    with suppress(OSError, ValueError):
        (path := root.joinpath(*safe_parts(file.path))).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_STAND_IN if _is_photo(file) else file.content or b"")
        return path
    return None


def _listing(root: Path) -> Listing:
    """A lone folder is read as `mvcn add FOLDER` reads it, unless its own name is the only class there is."""
    options, folders = ReadingOptions(with_test=True), subfolders(root)
    lone = folders[0] if len(folders) == 1 and len(os.listdir(root)) == 1 else root
    listing = read_folders(lone, options)
    if lone != root and listing.loose and not holds_classes(lone):
        listing = read_folders(root, options)
    listing.loose.clear()  # each gets a refusal of its own, and the others go on
    listing.settle()
    if listing.mistakes:
        raise MVCNError(" ".join(listing.mistakes))
    return listing
