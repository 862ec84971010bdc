import struct
import zlib

import numpy as np
import pytest
from odd_photos import picture, png_bytes
from PIL import Image

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import open_image

pytestmark = pytest.mark.filterwarnings("error")

COLOUR = np.asarray(picture())
GREY = np.asarray(picture().convert("L"))
MAX_SAMPLE_VALUE, ORIENTATION = 281, 274


def in_bits(pixels, bits):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def tiff(values, order="<", deflate=False, planar=False, tags=None, data=None):
    """Pillow writes neither 16-bit colour nor 12 bits."""
    values = np.atleast_3d(values).astype(f"{order}u2")
    height, width, channels = values.shape
    strips = [data] if data else [part.tobytes() for part in (values.transpose(2, 0, 1) if planar else [values])]
    strips = [zlib.compress(strip) if deflate else strip for strip in strips]
    sizes = [len(strip) for strip in strips]
    fields = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 1 if channels == 1 else 2, 277: channels}
    fields |= {273: list(8 + np.cumsum([0, *sizes[:-1]])), 278: height, 279: sizes, 284: 1 + planar, **(tags or {})}
    body, entries = b"".join(strips), b""
    for tag, value in sorted(fields.items()):
        packed = np.array(value, f"{order}u4", ndmin=1).tobytes()
        place = packed if len(packed) == 4 else struct.pack(f"{order}I", 8 + len(body))
        body, entries = body + packed, entries + struct.pack(f"{order}HHI", tag, 4, len(packed) // 4) + place
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(fields)) + entries + bytes(4)


def seen(source, bits=None):
    return np.asarray(open_image(source, bits=bits))


SAVED = {
    "tiff": tiff,
    "big-endian": lambda values: tiff(values, ">"),
    "deflated": lambda values: tiff(values, deflate=True),
    "deflated big-endian": lambda values: tiff(values, ">", deflate=True),
    "array": lambda values: values,
}


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 15, 16])
@pytest.mark.parametrize("form", SAVED)
def test_unscaled_values_give_the_8_bit_photo(form, bits):
    if bits < 16:
        for pixels in (GREY, COLOUR):
            with pytest.raises(MVCNError, match=r"does not say how many.*--pixel-bits"):
                open_image(SAVED[form](in_bits(pixels, bits)))
    stated = bits if bits < 16 else None
    assert np.array_equal(seen(SAVED[form](in_bits(GREY, bits)), stated)[:, :, 0], GREY)
    assert np.array_equal(seen(SAVED[form](in_bits(COLOUR, bits)), stated), COLOUR)


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_other_layouts(bits, tmp_path):
    values = in_bits(COLOUR, bits)
    opaque = np.dstack([values, np.full_like(GREY, 65535, np.uint16)])
    png = png_bytes(96, 64, 16, [row.astype(">u2").tobytes() for row in values])
    turned = tiff(np.rot90(values), tags={ORIENTATION: 6})
    for data in (png, turned, tiff(values, planar=True), tiff(opaque, tags={338: 2})):
        assert np.array_equal(seen(data, bits), COLOUR)
    Image.fromarray(in_bits(GREY, bits)).save(tmp_path / "grey.png")
    assert np.array_equal(seen(tmp_path / "grey.png", bits)[:, :, 0], GREY)


def test_a_dark_photo_stays_dark_where_the_file_declares_its_bits():
    for pixels in (GREY // 8, COLOUR // 8):
        declared = tiff(in_bits(pixels, 12), tags={MAX_SAMPLE_VALUE: 4095})
        assert np.array_equal(seen(declared), seen(pixels))
    assert seen(tiff(in_bits(GREY, 12), tags={MAX_SAMPLE_VALUE: 65535})).max() == GREY.max() // 16
    assert np.array_equal(seen(tiff(in_bits(GREY, 14), tags={MAX_SAMPLE_VALUE: 16383})), seen(GREY))
    assert seen(tiff(np.zeros((1, 2)), tags={258: 12}, data=bytes.fromhex("0a0140")))[0, :, 0].tolist() == [10, 20]


def test_a_declaration_that_the_values_exceed_is_ignored():
    assert np.array_equal(seen(tiff(in_bits(GREY, 16), tags={MAX_SAMPLE_VALUE: 255})), seen(GREY))


@pytest.mark.parametrize("divisor", [3, 12, 40])
def test_a_dim_16_bit_photo_is_not_brightened(divisor):
    for pixels in (GREY // divisor, COLOUR // divisor):
        assert np.array_equal(seen(tiff(in_bits(pixels, 16))), seen(pixels))


def test_an_image_that_the_user_opened_gives_the_same_every_time(tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff(in_bits(COLOUR, 12), tags={MAX_SAMPLE_VALUE: 4095}))
    with Image.open(tmp_path / "a.tif") as image:
        assert np.array_equal(seen(image), COLOUR) and np.array_equal(seen(image), COLOUR)


def test_compressed_planes_are_read_only_with_all_16_bits():
    assert np.array_equal(seen(tiff(in_bits(COLOUR, 16), deflate=True, planar=True)), COLOUR)
    with pytest.raises(MVCNError, match="compressed colour planes"):
        open_image(tiff(in_bits(COLOUR, 12), deflate=True, planar=True))


@pytest.mark.parametrize("pixels", [GREY, COLOUR, GREY // 8])
def test_a_hot_pixel_changes_no_other(pixels):
    values = in_bits(pixels, 12)
    values[0, 0] = 65535
    assert np.array_equal(seen(tiff(values, tags={MAX_SAMPLE_VALUE: 4095}))[1:], seen(pixels)[1:])
    with pytest.raises(MVCNError, match="does not say how many"):
        open_image(tiff(values))
    assert np.array_equal(seen(tiff(values), 12)[1:], seen(pixels)[1:])


def test_stated_bits_that_cannot_be_right():
    with pytest.raises(MVCNError, match="more than the 10 bits"):
        open_image(in_bits(GREY, 12), bits=10)


def test_a_colour_profile_says_nothing_of_the_depth(tmp_path):
    Image.fromarray(in_bits(GREY, 14)).save(tmp_path / "a.png", icc_profile=b"any")
    with pytest.raises(MVCNError, match="does not say how many"):
        open_image(tmp_path / "a.png")


@pytest.mark.parametrize(("scale", "stray"), [(255, 1.02), (255, 900), (255, -0.03), (1, 256.5)])
def test_a_stray_value_in_a_float_photo_changes_no_other(scale, stray, tmp_path):
    values = GREY.astype(np.float32) / scale
    values[0, 0] = stray
    Image.fromarray(values).save(tmp_path / "a.tif")
    assert np.array_equal(seen(tmp_path / "a.tif")[1:], seen(GREY)[1:])


@pytest.mark.parametrize("values", [GREY / 50, GREY * 16.0, GREY / 127.5 - 1, GREY.astype(np.int64) * 16])
def test_numbers_on_another_scale_are_refused(values):
    with pytest.raises(MVCNError, match="values run from"):
        open_image(values)
