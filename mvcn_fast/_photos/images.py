"""Decode a photo, however it was saved, to upright 8-bit RGB."""

import io
import os
import re
import stat
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pillow_heif
from PIL import Image, UnidentifiedImageError

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.pixels import ANY_BITS, TOO_LARGE, check_size, cropped, from_array, reduced, upright_rgb
from mvcn_fast._photos.samples import Crop

pillow_heif.register_heif_opener()

_SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png .apng",
    "WEBP": ".webp",
    "TIFF": ".tif .tiff",
    "AVIF": ".avif",
    "HEIF": ".heic .heif .hif",
    "BMP": ".bmp",
    "GIF": ".gif",
    "JPEG2000": ".jp2 .j2k",
    "PPM": ".ppm .pgm .pbm .pnm",
}
# Refused by name: many RAW files are TIFFs inside, of which Pillow would read the thumbnail.
_CAMERA_RAW = ".3fr .arw .cr2 .cr3 .crw .dng .erf .iiq .mrw .nef .nrw .orf .pef .raf .raw .rw2 .rwl .sr2 .srw .x3f"
_OTHER_UNSUPPORTED = ".dcm .exr .hdr .jxl .jxr .psd .svg .tga .xcf"
_UNSUPPORTED_SUFFIXES = {*_CAMERA_RAW.split(), *_OTHER_UNSUPPORTED.split()}
_IMAGE_SUFFIXES = _UNSUPPORTED_SUFFIXES.union(*map(str.split, _SUFFIXES_BY_FORMAT.values()))

Openable = str | Path | Crop | bytes | io.BytesIO | Image.Image | np.ndarray
"""A torch tensor opens too, and so does a function that returns any of these."""

_SMALL_PIXELS = 16_000_000  # larger images are decoded one at a time, to bound memory
_ONE_AT_A_TIME = threading.Lock()


def open_image(
    source: Openable, min_side: int | None = None, centre: bool = False, bits: int | None = None
) -> Image.Image:
    """Return `source` as upright 8-bit RGB, on white where it was transparent. `source` is left as it was.

    With `min_side` it is `reduced`, which for a JPEG saves most of the decoding. `bits` is the depth of a 16-bit photo
    that declares none.
    """

    def finished(image: Image.Image) -> Image.Image:
        image = upright_rgb(image, bits)
        return image if min_side is None else reduced(image, min_side, centre)

    try:
        with _quiet_pillow():
            photo = plain_photo(source() if callable(source) else source)
            if isinstance(photo, Crop):
                return finished(cropped(_whole(photo.path, photo.path.stat().st_mtime_ns, bits), photo.box))
            if isinstance(photo, np.ndarray):
                return finished(from_array(photo, bits))
            if isinstance(photo, Image.Image):
                return finished(photo)
            with _open_header(photo) as image:
                if min_side is not None and image.format in ("JPEG", "MPO"):
                    image.draft(None, (min_side, min_side))
                with _ONE_AT_A_TIME if image.width * image.height > _SMALL_PIXELS else nullcontext():
                    result = finished(image)
                    result = result.copy() if result is image else result  # free of the file and its decoder
                    image.close()
                return result
    except Exception as error:  # decoders raise nearly every type on damaged bytes
        name = source if isinstance(source, str | os.PathLike) else getattr(source, "filename", "") or "the image"
        raise MVCNError(f"Cannot read {name}: {why_unreadable(error)}.") from error


@lru_cache(2)
def _whole(path: Path, version: int, bits: int | None) -> Image.Image:
    """A table lists the boxes of one photo together, so that it is seldom decoded twice."""
    return open_image(path, bits=bits)


def plain_photo(photo: Any) -> Any:
    """Turn an open file into its bytes, and a tensor into an array with its channels last. Anything else stays."""
    if isinstance(photo, io.BytesIO):
        return photo.getvalue()
    if isinstance(photo, io.BufferedIOBase) and photo.seekable():
        photo.seek(0)
        return photo.read()
    if isinstance(photo, bytearray | memoryview):
        return bytes(photo)
    if isinstance(photo, dict) and photo.keys() == {"bytes", "path"}:  # as Hugging Face stores a photo
        return photo["bytes"] or photo["path"]
    if hasattr(photo, "detach"):  # a tensor, told without the cost of importing torch
        values = (photo.float() if photo.is_floating_point() else photo).numpy(force=True)
        return values.transpose(1, 2, 0) if values.ndim == 3 and len(values) in (1, 3, 4) else values
    return photo


def is_in_memory(photo: Any) -> bool:
    """Whether what `plain_photo` returned is a photo itself, and not a file's name or some other value."""
    return isinstance(photo, bytes | Image.Image) or (isinstance(photo, np.ndarray) and photo.ndim > 1)


def check_readable(photo: Any, *, header_only: bool = False) -> str | None:
    """The reason why `open_image` would refuse `photo`, if any. A header shows all but damage further in."""
    try:
        if header_only and not isinstance(photo, Crop):
            with _quiet_pillow(), _open_header(photo):
                return None
        open_image(photo, min_side=1, bits=ANY_BITS)  # its depth is for the model to know
    except Exception as error:
        return why_unreadable(error)
    return None


def find_unreadable(paths: Sequence[Any], *, headers_only: bool = False) -> dict[Any, str]:
    """The reason for each file or box that `open_image` would refuse."""
    check = partial(check_readable, header_only=headers_only)
    reasons = map(check, paths) if headers_only else ahead(check, paths)
    return {path: reason for path, reason in zip(paths, reasons, strict=True) if reason}


def placeholder(start: bytes) -> str | None:
    """What a file that begins so is, where a download has left it in place of the real one."""
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, so fetch the file itself with `git lfs pull`"
    if start.lstrip().lower().startswith(b"<!doctype html"):
        return "a web page, so download the file itself"
    return None


def has_image_suffix(name: str) -> bool:
    """Whether `name` ends like an image, be it of a format that we cannot read."""
    return os.path.splitext(name)[1].lower() in _IMAGE_SUFFIXES


def is_image(path: Path) -> bool:
    """Whether the file is meant as an image, by its name or else by its first bytes: downloads often lack a suffix."""
    return has_image_suffix(path.name) or check_readable(path, header_only=True) in (None, TOO_LARGE)


@contextmanager
def _quiet_pillow() -> Iterator[None]:
    """Mute Pillow's warnings on size and metadata. Unlike `warnings.catch_warnings`, this is safe in threads."""
    filters: list = warnings.filters  # type: ignore[assignment]
    entry = ("ignore", None, Warning, re.compile(r"PIL\."), 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        if entry in filters:
            filters.remove(entry)


@contextmanager
def _open_header(source: Any) -> Iterator[Image.Image]:
    if not isinstance(source, str | os.PathLike | bytes):
        raise MVCNError(f"got a {type(source).__name__}, not a path, bytes, a PIL image, an array or a tensor")
    if not isinstance(source, bytes):
        source = Path(source)
        status = source.stat()
        if not stat.S_ISREG(status.st_mode):
            raise MVCNError("not a file")
        if status.st_size == 0:
            raise MVCNError("the file is empty")
        if source.suffix.lower() in _UNSUPPORTED_SUFFIXES:
            raise MVCNError(f"{source.suffix.lower()} is not supported, so export it as JPEG")
    Image.init()
    # Only these formats: some of Pillow's others, such as EPS, hand the file to another program.
    formats = [name for name in _SUFFIXES_BY_FORMAT if name in Image.OPEN]
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        if instead := placeholder(file.read(64)):
            raise MVCNError(instead)
        with Image.open(file, formats=formats) as image:
            check_size(*image.size)
            yield image


def why_unreadable(error: BaseException) -> str:
    if isinstance(error, MVCNError):
        return str(error) if error.__cause__ is None else why_unreadable(error.__cause__)
    if isinstance(error, MemoryError):
        return "too large for the memory at hand, so scale it down"
    if isinstance(error, Image.DecompressionBombError):
        return TOO_LARGE
    if isinstance(error, UnidentifiedImageError):
        return "not an image, or a damaged one"
    if isinstance(error, UnicodeEncodeError):
        return "its name needs a UTF-8 locale"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return "damaged or truncated"


Photo = TypeVar("Photo")
Result = TypeVar("Result")


def ahead(function: Callable[[Photo], Result], photos: Iterable[Photo]) -> Iterator[Result]:
    """`map` on threads, since Pillow decodes without the interpreter's lock. It holds two results for each thread."""
    threads = min(8, os.cpu_count() or 1)
    waiting: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for photo in photos:
            waiting.append(pool.submit(function, photo))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
