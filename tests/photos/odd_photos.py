"""Photos as people have them, each beside a plain PNG of what it shows. End-to-end tests use these too."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

pillow_heif.register_heif_opener()

# How a camera stores an upright picture under each EXIF orientation.
_STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def picture(seed=0, size=(96, 64)):
    """A smooth picture with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def write_photos(root, *names):
    """Write a different small picture under each name. All are BMP inside, and so of one size."""
    for name in names:
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(zlib.crc32(name.encode()), (16, 16)).save(path, format="BMP")


def write_pair(kind, folder, photo=None):
    """Write `photo` as `folder/odd/KIND` and return that path and its clean twin's. `kind` is one of `KINDS`."""
    odd, clean = Path(folder, "odd", kind), Path(folder, "clean", f"{kind}.png")
    odd.parent.mkdir(parents=True, exist_ok=True)
    clean.parent.mkdir(parents=True, exist_ok=True)
    shown = _WRITERS[kind](picture() if photo is None else photo, odd)
    Image.fromarray(np.asarray(shown)).convert("RGB").save(clean)
    return odd, clean


def tolerance(kind):
    """The mean difference from the twin, in 8-bit levels, that the format's lossy compression explains."""
    return 3 if Path(kind).suffix.lower() in (".jpg", ".heic", ".avif") else 0


def _save(image, path, **options):
    suffix = path.suffix.lower()
    lossy = {"quality": 95, "subsampling": 0} if suffix == ".jpg" else {"quality": 90}
    image.save(path, **({"lossless": True} if suffix == ".webp" else lossy if tolerance(path) else {}), **options)


def _plain(**options):
    def write(photo, path):
        _save(photo, path, **options)
        return photo

    return write


def _rotated(orientation, **options):
    def write(photo, path):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        _save(Image.fromarray(_STORED[orientation](np.asarray(photo))), path, exif=exif.tobytes(), **options)
        return photo

    return write


def _in_mode(mode):
    def write(photo, path):
        image = photo.convert(mode)
        _save(image, path)
        return image.convert("RGB")

    return write


def _transparent(mode):
    def write(photo, path):
        image = photo.quantize(255) if mode == "P" else photo.convert(mode[:-1])
        shown, corner = image.convert("RGB"), (0, 0, photo.width // 2, photo.height // 3)
        shown.paste("white", corner)
        if mode == "P":
            image.putpalette(image.getpalette() + [0] * (768 - len(image.getpalette())))
            image.paste(255, corner)
            _save(image, path, transparency=255)
        else:
            alpha = Image.new("L", photo.size, 255)
            alpha.paste(0, corner)
            image.putalpha(alpha)
            _save(image, path)
        return shown

    return write


def _grey_16(dtype):
    def write(photo, path):
        grey = np.asarray(photo.convert("L"))
        Image.fromarray((grey.astype(np.uint16) * 257).astype(dtype)).save(path)
        return grey

    return write


def _float_tiff(photo, path):
    grey = np.asarray(photo.convert("L"))
    Image.fromarray(grey.astype(np.float32) / 255).save(path)
    return grey


def png_bytes(width, height, bits, rows):
    """An RGB PNG put together from its parts: Pillow writes neither 16-bit colour nor a header that lies."""
    header = struct.pack(">IIBBBBB", width, height, bits, 2, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    chunks = (b"IHDR" + header, b"IDAT" + data, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def _colour_16_png(photo, path):
    deep = (np.asarray(photo).astype(np.uint16) * 257).astype(">u2")
    path.write_bytes(png_bytes(*photo.size, 16, [row.tobytes() for row in deep]))
    return photo


def _colour_16_tiff(photo, path):
    data = (np.asarray(photo).astype(np.uint16) * 257).astype("<u2").tobytes()
    # Width, height, bits, no compression, RGB, where the strip starts, channels, rows in it, its bytes.
    tags = {256: photo.width, 257: photo.height, 258: 16, 259: 1, 262: 2, 273: 8, 277: 3, 278: photo.height}
    tags[279] = len(data)
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", 9) + directory + bytes(4))
    return photo


def _colour_10_heic(photo, path):
    deep = np.asarray(photo).astype(np.uint16) * 257
    pillow_heif.from_bytes("RGB;16", photo.size, deep.tobytes()).save(path, quality=90)
    return photo


_SECOND_FRAME = {"save_all": True, "append_images": [Image.new("RGB", (96, 64))]}
_WRITERS = {
    **{f"orientation_{turn}.{suffix}": _rotated(turn) for turn in _STORED for suffix in ("jpg", "tiff")},
    **{f"orientation_{turn}.{suffix}": _rotated(turn) for turn in (5, 6) for suffix in ("png", "webp", "heic", "avif")},
    "orientation_6_lzw.tiff": _rotated(6, compression="tiff_lzw"),
    "phone_mpo.jpg": _rotated(6, format="MPO", **_SECOND_FRAME),
    "damaged_exif.jpg": _plain(exif=b"Exif\0\0II*\0\x08\0\0\0\xff\xff\x12"),
    "progressive.jpg": _plain(progressive=True),
    "UPPER.JPG": _plain(),
    "UPPER.HEIC": _plain(),
    "plain.webp": _plain(),
    "plain.bmp": _plain(),
    "animated.png": _plain(**_SECOND_FRAME),
    "png_named.jpeg": _plain(format="PNG"),
    "no_suffix": _plain(format="PNG"),
    "grey.jpg": _in_mode("L"),
    "grey.png": _in_mode("L"),
    "bilevel.png": _in_mode("1"),
    "palette.png": _in_mode("P"),
    "palette.gif": _in_mode("P"),
    "cmyk.jpg": _in_mode("CMYK"),
    "cmyk.tif": _in_mode("CMYK"),
    "transparent.png": _transparent("RGBA"),
    "transparent.webp": _transparent("RGBA"),
    "transparent.tif": _transparent("RGBA"),
    "transparent_grey.png": _transparent("LA"),
    "transparent_palette.png": _transparent("P"),
    "transparent.gif": _transparent("P"),
    "grey_16.png": _grey_16("<u2"),
    "grey_16.tif": _grey_16("<u2"),
    "grey_16_big_endian.tif": _grey_16(">u2"),
    "grey_16.pgm": _grey_16("<u2"),
    "grey_float.tif": _float_tiff,
    "colour_16.png": _colour_16_png,
    "colour_16.tif": _colour_16_tiff,
    "colour_10.heic": _colour_10_heic,
}
KINDS = list(_WRITERS)
