"""Bring pixels of any mode, depth, size and orientation to upright 8-bit RGB."""

import io
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from mvcn_fast._common.errors import MVCNError

MAX_PIXELS = 120_000_000  # admits 108-megapixel phones; Pillow holds 4 bytes a pixel
TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels, so scale it down"


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise MVCNError(TOO_LARGE)
    if width * height == 0:
        raise MVCNError("it has no pixels")


def upright_rgb(image: Image.Image, bits: int | None = None) -> Image.Image:
    """Return `image` itself if it is upright RGB already, and else a new image."""
    check_size(*image.size)
    result = with_colour_narrowed(image, bits)
    result.load()  # before reading the orientation: loading a TIFF turns it and drops the tag
    with suppress(Exception):  # damaged metadata is no reason to refuse sound pixels
        if result.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            ImageOps.exif_transpose(result := result.copy(), in_place=True)
    result = _to_rgb(result, declared_bits(image), bits)
    if result is not image:
        result.info = {}  # or the next call would turn it again
    return result


def _to_rgb(image: Image.Image, declared: int | None, stated: int | None) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
        grey = _from_numbers(values) if image.mode == "F" else narrowed(values, _depth(values, declared, stated))
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def from_array(values: np.ndarray, bits: int | None = None) -> Image.Image:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    if values.ndim != 2 and not (values.ndim == 3 and values.shape[2] in (2, 3, 4)):
        raise MVCNError(f"an array must be height x width, with up to 4 channels last, not {values.shape}")
    check_size(*values.shape[:2])
    if values.dtype != np.uint8:
        values = narrowed(values, _depth(values, None, bits)) if values.dtype.str[1:] == "u2" else _from_numbers(values)
    return Image.fromarray(values)


def cropped(image: Image.Image, box: Sequence[float]) -> Image.Image:
    """The part of `image` that lies in a `Crop`'s box. A detector's boxes may reach past the edge."""
    sides = np.array(image.size * 2)
    edges = np.multiply(box, sides if max(box) <= 1 else 1)
    left, top, right, bottom = np.clip(np.rint(edges), 0, sides).astype(int).tolist()
    if left >= right or top >= bottom:
        raise MVCNError(f"its box holds none of the photo's {image.width} x {image.height} pixels")
    return image.crop((left, top, right, bottom))


def _within(values: np.ndarray, low: float, high: float) -> bool:
    """Whether 99% of the values lie in the range, so that hot pixels and overshoot decide nothing."""
    return int(np.count_nonzero((values < low) | (values > high))) <= values.size // 100


def _from_numbers(values: np.ndarray) -> np.ndarray:
    """Scale values whose type has no range of its own: from 0 to 1 or from 0 to 255, and nothing in between."""
    is_whole = values.dtype.kind in "iu" or (values.max() > 1 and np.array_equal(values, np.rint(values)))
    if np.isfinite(values).all():
        if not is_whole and _within(values, -0.1, 1.25):
            return np.rint(np.clip(values, 0, 1) * 255.0).astype(np.uint8)
        if _within(values, -16, 272) and (is_whole or not _within(values, -16, 16)):
            return np.rint(np.clip(values.astype(np.float32), 0, 255)).astype(np.uint8)
    raise MVCNError(
        f"its values run from {values.min():g} to {values.max():g}, so give it unnormalised, from 0 to 1 or with 8 bits"
    )


ANY_BITS = -1
"""For a look at a photo in which its brightness does not matter: the fewest bits that hold its values."""
_S_MAX_SAMPLE_VALUE = 341
_WIDE_COLOUR = re.compile(r"RGB[AX]?;16[BLN]|[RGBA]")  # a single letter is one plane of a TIFF
_NATIVE = "L" if sys.byteorder == "little" else "B"


def declared_bits(image: Image.Image) -> int | None:
    """How many of the 16 bits are in use, where the file says."""
    tags = getattr(image, "tag_v2", {})
    if np.max(tags.get(ExifTags.Base.BitsPerSample, 0)) == 12:
        return 12
    for tag in (ExifTags.Base.MaxSampleValue, _S_MAX_SAMPLE_VALUE):
        # Other values are the photo's own maximum.
        if bits := next((bits for bits in range(8, 17) if np.all(np.equal(tags.get(tag, 0), 2**bits - 1))), None):
            return bits
    return 16 if image.format in ("PPM", "JPEG2000") else None  # Pillow stretches these from the depth that they state


def checked_bits(bits: int | None) -> int | None:
    if bits is not None and not (isinstance(bits, int) and 8 <= bits <= 16):
        raise MVCNError(f"`pixel_bits` (--pixel-bits) must be a whole number from 8 to 16, not {bits!r}")
    return bits


def _depth(values: np.ndarray, declared: int | None, stated: int | None) -> int:
    """The bits in use: those that the file declares, or else that the user states, or else all 16 if it shows them."""
    needed = next((bits for bits in range(8, 17) if _within(values, 0, 2**bits - 1)), None)
    if needed is None:
        raise MVCNError(f"its values run from {values.min()} to {values.max()}, so save it with 8 or 16 unsigned bits")
    if declared and needed <= declared:
        return declared
    if stated and stated != ANY_BITS:
        if needed > stated:
            raise MVCNError(f"it has more than the {stated} bits that the model's `pixel_bits` (--pixel-bits) states")
        return stated
    if needed == 16 or not (values % 257).any():  # an 8-bit photo, stretched
        return 16
    if stated is None:
        raise MVCNError(
            f"it does not say how many of its 16 bits it uses, and {needed} hold its values, so state the camera's "
            "depth with `pixel_bits=` in `Classifier.load` (--pixel-bits), as 10, 12 or 14, or as 16 if it is just dark"
        )
    return needed


def narrowed(values: np.ndarray, bits: int) -> np.ndarray:
    """The top 8 of the bits in use."""
    return (np.clip(values, 0, 2**bits - 1) >> (bits - 8)).astype(np.uint8)


def with_colour_narrowed(image: Image.Image, stated: int | None) -> Image.Image:
    """`image` itself, unless it is 16-bit colour and still undecoded. Of that, Pillow would keep the high bytes."""
    if not (isinstance(image, ImageFile.ImageFile) and image.format in ("PNG", "TIFF") and _is_wide_colour(image)):
        return image
    assert image.fp is not None
    image.fp.seek(0)
    data, declared = image.fp.read(), declared_bits(image)
    upper = _decoded(data, image.tell(), low_bytes=False)
    if (declared or stated) == 16 or ((declared or stated) in (None, ANY_BITS) and _shows_top_bit(upper)):
        return upper
    if image.tile[0].codec_name == "libtiff" and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:  # type: ignore[attr-defined]
        if (declared or stated) == ANY_BITS:
            return upper
        raise MVCNError(
            "its compressed colour planes can be read only with all 16 bits, so save it with 8 bits or uncompressed, "
            "or state `pixel_bits=16` (--pixel-bits) if it is just dark"
        )
    values = np.asarray(upper).astype(np.uint16) << 8 | np.asarray(_decoded(data, image.tell(), low_bytes=True))
    colour, alpha = values[..., :3], values[..., 3:]
    bits = _depth(colour, declared, stated)
    alpha = narrowed(
        alpha, bits if alpha.max(initial=0) < 2**bits else 16
    )  # it may fill all 16, whatever the colours do
    upper.frombytes(np.dstack([narrowed(colour, bits), alpha]).tobytes())
    return upper


def _shows_top_bit(upper: Image.Image) -> bool:
    return not _within(np.asarray(upper)[..., :3], 0, 127)


def _is_wide_colour(image: ImageFile.ImageFile) -> bool:
    if not (image.tile and image.fp and _WIDE_COLOUR.fullmatch(_layout(image.tile[0]))):
        return False
    return bool(np.max(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, 16)) == 16)


def _layout(tile: Any) -> str:
    return tile.args if isinstance(tile.args, str) else tile.args[0]


def _decoded(data: bytes, frame: int, *, low_bytes: bool) -> Image.Image:
    """One byte of each value. Told the wrong byte order, Pillow keeps the low one."""
    with Image.open(io.BytesIO(data), formats=["PNG", "TIFF"]) as image:
        image.seek(frame)
        for index, tile in enumerate(image.tile):
            channels, _, depth = _layout(tile).partition(";")
            order = depth[-1].replace("N", _NATIVE) if depth else "L" if data.startswith(b"II") else "B"
            layout = f"{channels};16{'BL'.replace(order, '') if low_bytes else order}"
            image.tile[index] = tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
        return image.copy()


LEAST_SIDE = 336
"""No photo is reduced below this: a 224-pixel input with room to crop, and a 12-megapixel JPEG's cheapest decoding."""
LONGEST = 32
"""Times the shorter side. Resizing by that side would blow a longer strip up to gigabytes."""


def side_for(input_size: Sequence[int]) -> int:
    """The shorter side that a photo keeps, so that a crop of two thirds still fills the model's input."""
    return max(LEAST_SIDE, max(input_size) * 3 // 2)


def reduced(image: Image.Image, min_side: int, centre: bool) -> Image.Image:
    """`image` itself, unless it is at least twice as large as needed, or a strip.

    A strip loses its ends where the model sees only the `centre` anyway, and is squeezed otherwise.
    """
    if (factor := min(image.size) // min_side) > 1:
        image = image.reduce(factor)
    width, height = (min(side, LONGEST * min(image.size) + side % 2) for side in image.size)
    if (width, height) == image.size:
        return image
    if not centre:
        return image.resize((width, height), Image.Resampling.BOX)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))
