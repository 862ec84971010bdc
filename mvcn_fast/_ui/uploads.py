"""Dropped files: first their names and sizes, to say where each goes, and then one photo at a time."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mvcn_fast._data.dropped import Filed, filed, is_clutter
from mvcn_fast._data.images import has_image_suffix, open_image
from mvcn_fast._data.walking import Role
from mvcn_fast._errors import MVCNError
from mvcn_fast._model.preprocessing import resizes
from mvcn_fast._ui.session import Session
from mvcn_fast._ui.workspace import Entry

MOST_MEGABYTES = 50  # a file. A 100-megapixel JPEG has fewer
MOST_PHOTOS = 20_000  # in use at once: the page is sent a line for each
TOO_LARGE = f"larger than the limit of {MOST_MEGABYTES} MB"
_TOO_MANY = f"a workspace holds up to {MOST_PHOTOS:,} photos"
_LONGEST_NAME = 255
_DECODING = threading.Semaphore(2)  # bounds the memory, however many tabs upload


class Destination(NamedTuple):
    """No role, for a file that is left out. No refusal either, if it is clutter."""

    role: str = ""
    label: str = ""
    refusal: str = ""


class Uploads:
    def __init__(self, session: Session) -> None:
        self._session, self._resizes = session, resizes(session.original.preprocessing)

    def destinations(self, role: str, label: str, files: Sequence[tuple[str, int]]) -> list[Destination]:
        """For relative paths and their bytes. Labelled photos that have no `label` take their folders' names."""
        paths = [path for path, _ in files if not is_clutter(path)]
        if len(self._session.lesson.places) + len(paths) > MOST_PHOTOS:
            raise MVCNError(f"{_TOO_MANY}, and these {len(paths):,} files would make more")
        photos = [path for path in paths if has_image_suffix(path)]
        by_path = dict(zip(paths, filed(paths), strict=True)) | dict(zip(photos, filed(photos), strict=True))
        return [
            Destination()
            if path not in by_path
            else Destination(refusal=TOO_LARGE)
            if size > MOST_MEGABYTES * 10**6
            else Destination(role, label)
            if label or role == "unsorted"
            else _by_folder(role, by_path[path])
            for path, size in files
        ]

    def add(self, step: str, role: str, label: str, name: str, content: bytes) -> bool:
        """Whether the photo is new in that place."""
        session = self._session
        if len(session.lesson.places) >= MOST_PHOTOS:
            raise MVCNError(_TOO_MANY)
        label = "" if role == "unsorted" else session.lesson.spelt(label)
        with _DECODING:
            photo = session.workspace.photos.add(name[-_LONGEST_NAME:], content, self._check_size)
        with session.turn:
            place = session.lesson.places.get(photo)
            if place and (role == "unsorted" or place == (role, label)):
                return False
            if place and place.role != "unsorted":
                kind = "a test photo" if place.role == "test" else "a photo"
                raise MVCNError(f"it is {kind} of “{place.label}” already, so move or remove it there")
            session.take([Entry(role, label, (photo,))], step)
        return True

    def _check_size(self, file: Path) -> None:
        if self._resizes:
            return
        database, size = self._session.workspace.database, open_image(file).size
        with self._session.turn:
            needed = self._session.original.photo_size or database.note("photo size") or size
            database.set_note("photo size", needed)
        if size != tuple(needed):
            raise MVCNError("this model does not resize its photos, and takes those of {} x {} pixels".format(*needed))


def _by_folder(role: str, place: Filed) -> Destination:
    if place.label is None:
        return Destination(refusal="not in a folder named for its class")
    if role == "test" and place.role is Role.TRAIN:
        return Destination()
    return Destination(role if place.role in (None, Role.TRAIN) else "test", place.label)
