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
from pathlib import Path
from typing import TypeVar

import numpy as np
import pillow_heif
from PIL import Image, UnidentifiedImageError

from mvcn_fast._data.pixels import MAX_PIXELS, TOO_LARGE, check_size, from_array, reduced, upright_rgb
from mvcn_fast._errors import MVCNError

__all__ = ["MAX_PIXELS", "find_unreadable", "has_image_suffix", "is_image", "open_image"]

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

Openable = str | Path | bytes | Image.Image | np.ndarray

_SMALL_PIXELS = 16_000_000  # larger images are decoded one at a time, to bound memory
_ONE_AT_A_TIME = threading.Lock()


def open_image(source: Openable, min_side: int | None = None, centre: bool = False) -> Image.Image:
    """Return `source` as upright 8-bit RGB, on white where it was transparent. `source` is left as it was.

    With `min_side` it is `reduced`, which for a JPEG saves most of the decoding.
    """

    def finished(image: Image.Image) -> Image.Image:
        return upright_rgb(image) if min_side is None else reduced(upright_rgb(image), min_side, centre)

    try:
        with _quiet_pillow():
            if isinstance(source, np.ndarray):
                return finished(from_array(source))
            if isinstance(source, Image.Image):
                return finished(source)
            with _open_header(source) as image:
                if min_side is not None and image.format in ("JPEG", "MPO"):
                    image.draft(None, (min_side, min_side))
                with _ONE_AT_A_TIME if image.width * image.height > _SMALL_PIXELS else nullcontext():
                    result = finished(image)
                    result = result.copy() if result is image else result  # free of the file and its decoder
                    image.close()
                return result
    except Exception as error:  # decoders raise nearly every type on damaged bytes
        name = source if isinstance(source, str | Path) else getattr(source, "filename", "") or "the image"
        raise MVCNError(f"Cannot read {name}: {why_unreadable(error)}.") from error


def find_unreadable(paths: Sequence[Path], *, headers_only: bool = False) -> dict[Path, str]:
    """The reason for each file that `open_image` would refuse. Its header shows all but damage further in."""

    def check(path: Path) -> str | None:
        try:
            with _quiet_pillow(), _open_header(path) if headers_only else open_image(path, min_side=1):
                return None
        except Exception as error:
            return why_unreadable(error)

    reasons = map(check, paths) if headers_only else ahead(check, paths)
    return {path: reason for path, reason in zip(paths, reasons, strict=True) if reason}


def has_image_suffix(name: str) -> bool:
    """Whether `name` ends like an image, be it of a format that we cannot read."""
    return os.path.splitext(name)[1].lower() in _IMAGE_SUFFIXES


def is_image(path: Path) -> bool:
    """Whether the file is meant as an image, by its name or else by its first bytes: downloads often lack a suffix."""
    if has_image_suffix(path.name):
        return True
    try:
        with _quiet_pillow(), _open_header(path):
            return True
    except Exception as error:
        return why_unreadable(error) == TOO_LARGE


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
def _open_header(source: str | Path | bytes) -> Iterator[Image.Image]:
    if not isinstance(source, str | Path | bytes):
        raise MVCNError(f"got a {type(source).__name__}, not a path, bytes, a PIL image or an array")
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
    with (
        io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
        Image.open(file, formats=formats) as image,
    ):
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
