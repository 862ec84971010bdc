import io
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from odd_photos import KINDS, picture, png_bytes, tolerance, write_pair
from PIL import Image

from mvcn_fast._common.errors import MVCNError
from mvcn_fast._photos.images import find_unreadable, open_image
from mvcn_fast._photos.samples import Crop, photo_named

pytestmark = pytest.mark.filterwarnings("error")


def difference(first, second):
    assert (first.mode, first.size) == (second.mode, second.size)
    return np.abs(np.asarray(first).astype(int) - np.asarray(second)).mean()


@pytest.mark.parametrize("kind", KINDS)
def test_odd_file_gives_its_clean_twin(kind, tmp_path):
    odd, clean = write_pair(kind, tmp_path)
    image = open_image(odd)
    with Image.open(clean) as twin:
        assert difference(image, twin) <= tolerance(kind)
    assert open_image(image) is image
    assert difference(open_image(pickle.loads(pickle.dumps(image))), image) == 0
    assert difference(open_image(odd.read_bytes()), image) == 0
    assert find_unreadable([odd]) == {}


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "_6" in kind or "transparent" in kind or "16" in kind])
def test_image_that_the_user_opened_gives_the_same_every_time(kind, tmp_path):
    odd, _ = write_pair(kind, tmp_path)
    with Image.open(odd) as opened:
        for _ in range(2):
            assert difference(open_image(open_image(opened)), open_image(odd)) == 0


def test_half_transparent_blends_with_white():
    assert open_image(Image.new("RGBA", (1, 1), (255, 0, 0, 128))).getpixel((0, 0)) == (255, 127, 127)


def test_transparent_value_of_16_bit_grey(tmp_path):
    Image.fromarray(np.array([[1000, 1001]], np.uint16)).save(tmp_path / "a.png", transparency=1000)
    assert np.asarray(open_image(tmp_path / "a.png", bits=16))[0, :, 0].tolist() == [255, 3]


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels,
        lambda pixels: pixels / 255,
        lambda pixels: pixels.astype(np.float32),
        lambda pixels: pixels.astype(np.int64),
        lambda pixels: pixels.astype(np.uint16) * 257,
        lambda pixels: np.dstack([pixels, np.full_like(pixels[:, :, 0], 255)]),
        np.asfortranarray,
        torch.tensor,
        lambda pixels: torch.tensor(pixels).permute(2, 0, 1),
        lambda pixels: (torch.tensor(pixels).permute(2, 0, 1) / 255).requires_grad_(),
        lambda pixels: Image.fromarray(pixels).save(file := io.BytesIO(), "PNG") or file,
    ],
)
def test_arrays(convert):
    assert difference(open_image(convert(np.asarray(picture()))), picture()) == 0


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((3, 8, 8), np.uint8), "channels last"),
        (np.zeros((0, 8), np.uint8), "no pixels"),
        (np.full((8, 8), -2.0), "values run from -2"),
        (np.full((8, 8), np.nan), "values run from nan"),
        (b"text", "not an image"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (None, "got a NoneType"),
    ],
)
def test_bad_source_in_memory(source, cause):
    with pytest.raises(MVCNError, match=cause):
        open_image(source)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic", "avif", "gif", "bmp"])
@pytest.mark.parametrize("share", [0.05, 0.9])
def test_truncated_file(suffix, share, tmp_path, capfd):
    path = tmp_path / f"cut.{suffix}"
    picture().save(path, **({"quality": 95} if suffix == "jpg" else {}))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    assert "damaged" in find_unreadable([path])[path]
    with pytest.raises(MVCNError, match=rf"cut\.{suffix}: .*damaged"):
        open_image(path)
    assert capfd.readouterr().err == ""


def test_each_unreadable_file_has_its_reason(tmp_path):
    picture().save(tmp_path / "good.jpg")
    picture().save(tmp_path / "thumbnail_inside.NEF", format="TIFF")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "folder.jpg").mkdir()
    (tmp_path / "broken_link.jpg").symlink_to("nowhere")
    reasons = find_unreadable([tmp_path / "good.jpg"] * 300 + list(tmp_path.iterdir()))
    assert {path.name: reason for path, reason in reasons.items()} == {
        "thumbnail_inside.NEF": ".nef is not supported, so export it as JPEG",
        "empty.jpg": "the file is empty",
        "page.jpg": "not an image, or a damaged one",
        "folder.jpg": "not a file",
        "broken_link.jpg": "no such file or directory",
    }


def test_48_megapixel_photo(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.new("RGB", (8000, 6000), "black")
    stored.paste("white", (0, 0, 800, 800))
    stored.save(tmp_path / "big.jpg", exif=exif)
    image = open_image(tmp_path / "big.jpg")
    assert image.size == (6000, 8000)
    assert (image.getpixel((5999, 0)), image.getpixel((0, 0))) == ((255, 255, 255), (0, 0, 0))


def test_size_at_which_pillow_warns_is_read_in_silence(tmp_path):
    Image.new("1", (12000, 9000)).save(tmp_path / "big.tif")
    Image.new("L", (12000, 9000)).save(tmp_path / "big.jpg")
    assert find_unreadable([tmp_path / "big.jpg", tmp_path / "big.tif"]) == {}


@pytest.mark.parametrize("side", [11_000, 60_000])  # below and above the size at which Pillow itself refuses
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    path = tmp_path / "huge.png"
    path.write_bytes(png_bytes(side, side, 8, []))  # it has no pixel data, so decoding would call it truncated
    assert "120 megapixels" in find_unreadable([path])[path]
    with pytest.raises(MVCNError, match=r"huge\.png: .*120 megapixels"):
        open_image(path)


def test_threads_leave_the_settings_of_the_process_alone(tmp_path):
    odd, _ = write_pair("damaged_exif.jpg", tmp_path)
    before = list(warnings.filters), Image.MAX_IMAGE_PIXELS
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_image, [odd] * 100))
    assert (warnings.filters, Image.MAX_IMAGE_PIXELS) == before


def test_layer_imports_neither_torch_nor_pandas():
    code = (
        "import sys, mvcn_fast._photos.listing, mvcn_fast._common.atomic; print({'torch', 'pandas'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("box", [(24, 16, 96, 48), (0.25, 0.25, 1, 0.75), (24.2, 15.8, 120, 48)])
def test_a_box_is_cut_from_the_upright_photo(box, tmp_path):
    crop = Crop(write_pair("orientation_6.png", tmp_path)[0], box)
    assert difference(open_image(crop), picture().crop((24, 16, 96, 48))) == 0
    assert photo_named(str(crop)) == crop
    with pytest.raises(MVCNError, match=r"6\.png#box=100,0,200,9: its box holds none of the photo's 96 x 64"):
        open_image(Crop(crop.path, (100, 0, 200, 9)))
