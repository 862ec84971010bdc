"""Unpack a .zip of photos for as long as the program runs."""

import atexit
import shutil
import zipfile
from functools import cache
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

from mvcn_fast._common.errors import MVCNError, briefly
from mvcn_fast._photos.images import placeholder
from mvcn_fast._photos.samples import quoted
from mvcn_fast._photos.walking import MAX_DEPTH, TOO_DEEP

MAX_UNPACKED = 4 * 10**9  # a thousand phone photos. The temporary folder is often in memory, and every run unpacks anew
_BLOCK = 4096  # what the smallest file or folder takes on a disk, so that the limit bounds their number too
_UTF8_NAME = 0x800


def unpacked(path: Path, encoding: str | None) -> Path:
    """A temporary folder with the archive's name. A Learner reads its photos at any time, so it stays until exit."""
    status = path.stat()
    return _unpack(path.resolve(), encoding, version=(status.st_size, status.st_mtime_ns))


@cache
def _unpack(path: Path, encoding: str | None, version: tuple[int, int]) -> Path:
    temporary = TemporaryDirectory(prefix="mvcn_fast-")
    atexit.register(temporary.cleanup)
    folder = Path(temporary.name).resolve() / path.name
    try:
        with path.open("rb") as file:
            if instead := placeholder(file.read(64)):
                raise MVCNError(f"it is {instead}")
        with zipfile.ZipFile(path) as archive:
            _extract(archive, folder, encoding)
    except BaseException as error:
        temporary.cleanup()
        if isinstance(error, MemoryError) or not isinstance(error, Exception):
            raise
        # zipfile and its decompressors raise many types on damaged bytes.
        raise MVCNError(f"Cannot unpack {path}: {_reason(error)}.") from error
    return folder


def _extract(archive: zipfile.ZipFile, folder: Path, encoding: str | None) -> None:
    """Only plain files are written, and zipfile reads no more of each than its stated size."""
    entries = (member for member in archive.infolist() if member.filename != "/")  # Dropbox lists the top folder so
    members = [(member, safe_parts(_name(member, encoding))) for member in entries]
    folders = {parts[:depth] for _, parts in members for depth in range(1, len(parts))}
    size = sum(max(member.file_size, _BLOCK) for member, _ in members) + _BLOCK * len(folders)
    if size > MAX_UNPACKED:
        raise MVCNError(
            f"it holds {size / 10**9:.1f} GB, over the limit of {MAX_UNPACKED / 10**9:g} GB, "
            "so unpack it yourself and give the folder"
        )
    if any(member.flag_bits & 1 for member, _ in members):
        raise MVCNError("it has a password, so unpack it yourself and give the folder")
    folder.mkdir()
    for member, parts in members:
        target = folder.joinpath(*parts)
        if member.filename.endswith(("/", "\\")):
            target.mkdir(parents=True, exist_ok=True)
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(member) as source, target.open("xb") as file:
            shutil.copyfileobj(source, file)


def _name(member: zipfile.ZipInfo, encoding: str | None) -> str:
    """macOS writes UTF-8 without saying so, which zipfile takes for cp437."""
    if member.flag_bits & _UTF8_NAME or member.orig_filename.isascii():
        return member.filename
    try:
        return member.orig_filename.encode("cp437").decode(encoding or "utf-8")
    except UnicodeError as error:
        raise MVCNError(
            f"the name {quoted(member.filename)} is not {encoding or 'UTF-8'}, so give the encoding of its names "
            "with encoding= (--encoding): in Western languages Windows writes cp850 or cp437"
        ) from error


def safe_parts(name: str) -> tuple[str, ...]:
    path = PureWindowsPath(name)  # splits at either slash, and knows drives
    if path.anchor or any(PureWindowsPath(part).drive or not part.strip(". ") for part in path.parts):
        raise MVCNError(f"the name {quoted(name[:200])} leads out of the archive")
    if len(path.parts) > MAX_DEPTH + 1:
        raise MVCNError(f"it has {TOO_DEEP}")
    return path.parts


def _reason(error: Exception) -> str:
    if isinstance(error, MVCNError):
        return str(error)
    if isinstance(error, FileExistsError):
        return f"it holds {quoted(Path(error.filename).name)} twice"
    return f"{briefly(error)}. Download it again, or unpack it yourself and give the folder"
