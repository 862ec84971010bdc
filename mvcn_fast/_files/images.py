"""Decode a photo, however it was saved, to upright 8-bit RGB."""

import io
import os
import re
import stat
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from mvcn_fast._errors import MVCNError

pillow_heif.register_heif_opener()

MAX_PIXELS = 120_000_000  # admits 108-megapixel phones; Pillow holds 4 bytes a pixel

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
_UNSUPPORTED_SUFFIXES = frozenset(
    ".3fr .arw .cr2 .cr3 .crw .dng .erf .iiq .mrw .nef .nrw .orf .pef .raf .raw .rw2 .rwl .sr2 .srw .x3f "
    ".dcm .exr .hdr .jxl .jxr .psd .svg .tga .xcf".split()
)
_IMAGE_SUFFIXES = _UNSUPPORTED_SUFFIXES.union(*map(str.split, _SUFFIXES_BY_FORMAT.values()))

_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels, so scale it down"
_SMALL_PIXELS = 16_000_000


def open_image(source: str | Path | bytes | Image.Image | np.ndarray) -> Image.Image:
    """Return `source` as upright 8-bit RGB, on white where it was transparent. `source` is left as it was."""
    try:
        with _quiet_pillow():
            if isinstance(source, np.ndarray):
                return _upright_rgb(_from_array(source))
            if isinstance(source, Image.Image):
                return _upright_rgb(source)
            with _open_header(source) as image:
                upright = _upright_rgb(image)
                return upright.copy() if upright is image else upright  # free of the file and its decoder
    except MemoryError:
        raise
    except Exception as error:  # decoders raise nearly every type on damaged bytes
        name = source if isinstance(source, str | Path) else getattr(source, "filename", "") or "the image"
        raise MVCNError(f"Cannot read {name}: {_reason(error)}.") from error


def find_unreadable(paths: Sequence[Path]) -> dict[Path, str]:
    """Decode every file, and return the reason for each one that `open_image` would refuse."""
    one_at_a_time = threading.Lock()

    def check(path: Path) -> str | None:
        try:
            with _open_header(path) as image:
                if image.format in ("JPEG", "MPO"):
                    image.draft(None, (1, 1))  # reads all the data, but builds 1/64 of the pixels
                with one_at_a_time if image.width * image.height > _SMALL_PIXELS else nullcontext():
                    _upright_rgb(image)
                    image.close()
        except MemoryError:
            raise
        except Exception as error:
            return _reason(error)
        return None

    reasons: list[str | None] = []
    with _quiet_pillow(), ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(paths), 256):  # `map` queues its whole input at once
            reasons += pool.map(check, paths[start : start + 256])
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
        return _reason(error) == _TOO_LARGE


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
        _check_size(*image.size)
        yield image


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise MVCNError(_TOO_LARGE)
    if width * height == 0:
        raise MVCNError("it has no pixels")


def _reason(error: Exception) -> str:
    if isinstance(error, MVCNError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, UnidentifiedImageError):
        return "not an image, or a damaged one"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return "damaged or truncated"


def _upright_rgb(image: Image.Image) -> Image.Image:
    _check_size(*image.size)
    image.load()  # before reading the orientation: loading a TIFF turns it and drops the tag
    try:
        transpose = _TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata is no reason to refuse sound pixels
        transpose = None
    result = _to_rgb(image)
    if transpose is not None:
        result = result.transpose(transpose)
    if result is not image:
        result.info = {}  # or the next call would turn it again
    return result


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
        grey = _to_8_bits(values)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(values: np.ndarray) -> Image.Image:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    if values.ndim != 2 and not (values.ndim == 3 and values.shape[2] in (2, 3, 4)):
        raise MVCNError(f"an array must be height x width, with up to 4 channels last, not {values.shape}")
    _check_size(*values.shape[:2])
    return Image.fromarray(_to_8_bits(values))


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    low, high = values.min(), values.max()
    if (values.dtype.kind, values.itemsize) == ("u", 2) or (
        values.dtype.kind in "iu" and low >= 0 and 255 < high < 2**16
    ):
        return (values >> 8).astype(np.uint8)  # the high byte, as Pillow takes of 16-bit colour
    if not (low >= 0 and high <= 255):
        raise MVCNError(f"its values run from {low:g} to {high:g}, so save it with 8 or 16 unsigned bits a channel")
    scale = 255.0 if values.dtype.kind in "fb" and high <= 1 else 1.0
    return np.rint(values * scale).astype(np.uint8)
