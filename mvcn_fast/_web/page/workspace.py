"""The folder in which `mvcn ui` keeps its photos and every step that the user took."""

import hashlib
import io
import json
import os
import re
import secrets
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from PIL import Image

from mvcn_fast._common.atomic import replacing_file
from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import has_image_suffix, open_image
from mvcn_fast._photos.pixels import LEAST_SIDE

_VERSION = 2
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS photos (id TEXT PRIMARY KEY, name TEXT, file TEXT);
CREATE TABLE IF NOT EXISTS bursts (id TEXT PRIMARY KEY, burst TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS features (backbone TEXT, photo TEXT, floats BLOB NOT NULL, PRIMARY KEY (backbone, photo));
CREATE TABLE IF NOT EXISTS entries (position INTEGER PRIMARY KEY, step TEXT NOT NULL, entry TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS undone (position INTEGER PRIMARY KEY, step TEXT UNIQUE NOT NULL);
PRAGMA user_version = {_VERSION};
"""


class Database:
    def __init__(self, path: Path) -> None:
        self._connection, self._turn = sqlite3.connect(path, check_same_thread=False), threading.Lock()
        if self.read("PRAGMA user_version")[0][0] > _VERSION:
            raise sqlite3.DatabaseError("a newer release of mvcn_fast wrote it")
        self._connection.executescript(_SCHEMA)

    def read(self, query: str, *values: object) -> list[Any]:
        with self._turn:
            return self._connection.execute(query, values).fetchall()

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        """All the rows, or none."""
        with self._turn, self._connection:
            self._connection.executemany(statement, rows)

    def note(self, name: str) -> Any:
        return next((json.loads(value) for (value,) in self.read("SELECT value FROM notes WHERE name = ?", name)), None)

    def set_note(self, name: str, value: object) -> None:
        self.write("REPLACE INTO notes VALUES (?, ?)", [(name, json.dumps(value))])

    def close(self) -> None:
        with self._turn:
            self._connection.close()


EDITS = ("rename", "merge", "remove")


class Entry(NamedTuple):
    action: str
    name: str = ""
    """The class that the photos are of, a new name, or the second backbone."""
    photos: Sequence[str] = ()
    classes: Sequence[str] = ()
    """Those that an edit takes."""


class Journal:
    """A step is what one undo takes back. A drop's entries come one by one, so those of other steps may lie between."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._entries: list[tuple[str, Entry]] = []
        for step, text in database.read("SELECT step, entry FROM entries ORDER BY position"):
            action, name, photos, classes = json.loads(text)
            self._entries.append((step, Entry(action, name, tuple(photos), tuple(classes))))
        self.undone: list[str] = [step for (step,) in database.read("SELECT step FROM undone ORDER BY position")]
        """In the order in which they were undone."""

    def append(self, step: str, entries: Sequence[Entry]) -> None:
        rows = [(step, json.dumps(entry)) for entry in entries]
        self._database.write("INSERT INTO entries (step, entry) VALUES (?, ?)", rows)
        self._entries += [(step, entry) for entry in entries]

    def mark(self, step: str, undone: bool) -> None:
        statement = "REPLACE INTO undone (step) VALUES (?)" if undone else "DELETE FROM undone WHERE step = ?"
        self._database.write(statement, [(step,)])
        self.undone = [each for each in self.undone if each != step] + [step] * undone

    def entries(self, without: Collection[str]) -> list[Entry]:
        left_out = set(without)
        return [entry for step, entry in self._entries if step not in left_out]

    def steps(self) -> dict[str, list[Entry]]:
        """The earliest first."""
        steps: dict[str, list[Entry]] = {}
        for step, entry in self._entries:
            steps.setdefault(step, []).append(entry)
        return steps


THUMBNAIL_SIDE = 320  # a tile's pixels on a sharp screen


class Photo(NamedTuple):
    name: str
    """As the user knows it. It is never part of a path."""
    path: Path
    thumbnail: Path
    burst: str
    """What the frames of one burst of the camera share. Any other photo has its own id."""


class Photos(Mapping[str, Photo]):
    def __init__(self, folder: Path, database: Database) -> None:
        self._folder, self._database = folder, database
        rows = database.read("SELECT id, name, file, burst FROM photos LEFT JOIN bursts USING (id)")
        self._photos = {row[0]: self._photo(*row) for row in rows}

    def __getitem__(self, photo: str) -> Photo:
        return self._photos[photo]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._photos))

    def __len__(self) -> int:
        return len(self._photos)

    def add(
        self,
        name: str,
        content: bytes,
        check: Callable[[Path], None],
        burst: str | None = None,
        bits: int | None = None,
    ) -> str:
        """The photo's id. What does not decode, or fails `check`, is not kept."""
        photo = hashlib.sha256(content).hexdigest()[:20]
        if (known := self._photos.get(photo)) and known.path.is_file() and known.thumbnail.is_file():
            return photo
        # Decoders go by the content, but camera RAW is refused by its suffix, and a table's reader needs one.
        file = photo + (os.path.splitext(name)[1].lower() if has_image_suffix(name) else ".jpg")
        with replacing_file(self._folder / "photos" / file) as draft:
            draft.write_bytes(content)
            try:
                image = open_image(draft, LEAST_SIDE, bits=bits)
            except MVCNError as error:
                raise MVCNError(str(error).removeprefix(f"Cannot read {draft}: ").rstrip(".")) from error
            check(draft)
        stored = self._photo(photo, name, file, burst)
        with replacing_file(stored.thumbnail) as draft:
            draft.write_bytes(as_jpeg(image, THUMBNAIL_SIDE))
        if burst:
            self._database.write("REPLACE INTO bursts VALUES (?, ?)", [(photo, burst)])
        self._database.write("REPLACE INTO photos (id, name, file) VALUES (?, ?, ?)", [(photo, name, file)])
        self._photos[photo] = stored
        return photo

    def _photo(self, photo: str, name: str, file: str, burst: str | None) -> Photo:
        return Photo(name, self._folder / "photos" / file, self._folder / "thumbnails" / f"{photo}.jpg", burst or photo)


def as_jpeg(image: Image.Image, side: int) -> bytes:
    """It shrinks `image` to fit a square."""
    image.thumbnail((side, side))
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


_DATABASE, _LOCK, _TOKEN = "work.sqlite", "work.lock", "token"


class Workspace:
    """One process at a time has it, and only its owner may enter. What a call stores is on the disk when it returns."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self._is_new = not self.folder.exists()
        if not self._is_new and not self._is_ours():
            raise MVCNError(f"{folder} holds something else: give --workspace a new or empty folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self.folder / _LOCK, timeout=0, thread_local=False))
                self.database = Database(self.folder / _DATABASE)
                held.callback(self.database.close)
                self.journal, self.photos = Journal(self.database), Photos(self.folder, self.database)
            except Timeout as error:
                raise MVCNError(
                    f"another `mvcn ui` is working in {folder}: use its page, stop it, or give another --workspace"
                ) from error
            except sqlite3.Error as error:
                raise MVCNError(f"cannot use {folder / _DATABASE} ({error}): restore it from a copy") from error
            self._held = held.pop_all()

    def token(self) -> str:
        """The secret that opens the page. It stays the same, so that an open tab outlives a restart."""
        file = self.folder / _TOKEN
        if not (file.is_file() and file.read_text().strip()):
            _write_private(file, secrets.token_urlsafe(32))
        return file.read_text().strip()

    def close(self) -> None:
        """One that was never served, as after a mistyped model, leaves nothing."""
        is_unused = not self.photos and not self.journal.steps() and not (self.folder / _TOKEN).exists()
        self._held.close()
        if is_unused and self._is_new:
            for name in (_DATABASE, _LOCK):
                (self.folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                self.folder.rmdir()

    def _is_ours(self) -> bool:
        if not self.folder.is_dir():
            return False
        names = {path.name for path in self.folder.iterdir() if not path.name.startswith(".")}
        return _DATABASE in names or names <= {_LOCK}


def usual_workspace(model: str) -> Path:
    return Path(re.sub(r"\W+", "_", Path(model).resolve().name).strip("_") + "_workspace")


def earlier_work(folder: Path) -> tuple[dict[str, Any], int] | None:
    """Return a workspace's note of its base and its number of photos, without taking it. None where it has no step."""
    if not os.path.isfile(file := folder / _DATABASE):
        return None
    query = "SELECT value, (SELECT count(*) FROM photos) FROM notes, entries WHERE name = 'base' LIMIT 1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as connection:
        return next(((json.loads(noted), photos) for noted, photos in connection.execute(query)), None)
    return None


def link_to(address: str, folder: Path) -> str:
    """A file's URI that leads a browser to `address`. A browser's arguments show in every user's process list."""
    _write_private(file := folder / "open.html", f'<meta http-equiv="refresh" content="0;url={address}">')
    return file.as_uri()


def _write_private(file: Path, text: str) -> None:
    with replacing_file(file) as draft:
        draft.write_text(text)
    file.chmod(0o600)
